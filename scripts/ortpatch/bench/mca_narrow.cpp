// One product with one packed block of weights, between two calls of Mark. mca_narrow.py traces it.
// Arguments: M N K, the MLAS_NARROW_FORMAT, and the kernels.

#include <cstdlib>
#include <cstring>
#include <vector>

#include "mlas_sgemm_narrow.h"
#include "mlasi.h"

extern "C" __attribute__((noipa)) void Mark() {}

// The stock kernels ask for this at start-up. Its own file would need the rest of MLAS.
bool MLASCALL MlasFp16AccelerationSupported() { return false; }

int main(int, char** argv) {
  const auto number = [&](int index) { return std::strtoul(argv[index], nullptr, 10); };
  const size_t m = number(1), n = number(2), k = number(3);
  const auto format = static_cast<MLAS_NARROW_FORMAT>(number(4));

  // No branch depends on the weights, so zeros stand for all their packed forms.
  const std::vector<float> a(m * k, 1.0f), weights(n * k);
  std::vector<float> c(m * n);

  MLAS_SGEMM_DATA_PARAMS ours;
  ours.A = a.data();
  ours.lda = k;
  ours.B = weights.data();
  ours.BIsPacked = true;
  ours.C = c.data();
  ours.ldc = n;

  const bool is_stock = std::strcmp(argv[5], "stock") == 0;
  GetMlasPlatform();
  Mark();
  if (is_stock) {
    // Not MlasGemm, which in this tree has a kernel of ours for one row.
    for (size_t row = 0; row < m;) {
      row += MlasSgemmKernelZero(&a[row * k], weights.data(), &c[row * n], k, m - row, n, k, n, 1.0f);
    }
  } else {
    MlasGemmNarrowBatch(format, CblasNoTrans, m, n, k, &ours, 1, nullptr);
  }
  Mark();
}
