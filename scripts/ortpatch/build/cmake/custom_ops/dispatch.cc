// Chooses the kernels as MLAS does, without the rest of MLAS.

#include "quickgelu.h"

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

const MLAS_QUICKGELU_DISPATCH& MlasGetQuickGeluDispatch() {
#if defined(__aarch64__)
  const bool wide_sve = (getauxval(AT_HWCAP) & HWCAP_SVE) != 0 && MlasSveIsWiderThanNeon();
  return wide_sve ? MlasQuickGeluDispatchSve : MlasQuickGeluDispatchNeon;
#else
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return MlasQuickGeluDispatchAvx512;
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c")) {
    return MlasQuickGeluDispatchAvx2;
  }
  return MlasQuickGeluDispatchPortable;
#endif
}
