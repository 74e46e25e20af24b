// One product with 4-bit weights, between two calls of Mark. mca_nbits.py traces it.
// Arguments: M N K, the block size, whether A is rounded to int8, whether there are zero points, and the kernels.

#include <cstdlib>
#include <cstring>
#include <vector>

#include "mlas_qnbit.h"
#include "mlas_qpanel.h"

extern "C" __attribute__((noipa)) void Mark() {}

// The stock kernels ask for this at start-up. Its own file would need the rest of MLAS.
bool MLASCALL MlasFp16AccelerationSupported() { return false; }

int main(int, char** argv) {
  const auto number = [&](int index) { return std::strtoul(argv[index], nullptr, 10); };
  const size_t m = number(1), n = number(2), k = number(3), block_size = number(4);
  const bool int8 = number(5), has_zero_points = number(6);

  // No branch depends on the weights, so zeros stand for all their packed forms.
  const std::vector<float> a(m * k, 1.0f), weights(n * k);
  std::vector<float> c(m * n), workspace(m * k + 64);
  const void* zero_points = has_zero_points ? weights.data() : nullptr;

  MLAS_QNBIT_GEMM_DATA_PARAMS<float> stock;
  stock.A = a.data();
  stock.lda = k;
  stock.QuantBDataWorkspace = weights.data();
  stock.PackedQuantBData = reinterpret_cast<const std::byte*>(weights.data());
  stock.QuantBScale = weights.data();
  stock.QuantBZeroPoint = zero_points;
  stock.C = c.data();
  stock.ldc = n;
  const auto type = int8 && MlasIsQNBitGemmAvailable(4, block_size, SQNBIT_CompInt8) ? SQNBIT_CompInt8 : SQNBIT_CompFp32;

  MLAS_QPANEL_GEMM_PARAMS ours;
  ours.M = m;
  ours.A = a.data();
  ours.Codes = weights.data();
  ours.Scales = {weights.data(), MLAS_QPANEL_VALUE_TYPE::Float};
  ours.ZeroPoints = {zero_points, MLAS_QPANEL_VALUE_TYPE::Byte};
  ours.C = c.data();
  ours.QuantizeA = int8;
  ours.Dispatch = MlasFindQPanelDispatch(nullptr);

  const bool is_stock = std::strcmp(argv[7], "stock") == 0;
  Mark();
  if (is_stock) {
    MlasQNBitGemmBatch(m, n, k, 1, 4, block_size, type, &stock, workspace.data(), nullptr);
  } else {
    MlasQPanelGemm({n, k, 4, block_size}, ours, workspace.data(), nullptr);
  }
  Mark();
}
