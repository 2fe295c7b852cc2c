#include "kernels/dense/dense.h"

namespace sluice::internal {
namespace {

using Complex = std::complex<double>;

#ifdef __x86_64__
bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#define SLUICE_BEST(T, Kind) (HasAvx2() ? avx2::Kind<T>() : portable::Kind<T>())
#define SLUICE_FOR_FLOATS(Kind) avx2::Kind<float>()
#else
bool HasAvx2() { return false; }
#define SLUICE_BEST(T, Kind) portable::Kind<T>()
#define SLUICE_FOR_FLOATS(Kind) \
  {                             \
  }
#endif

}  // namespace

DType DenseType(DType dtype) {
  if (IsComplex(dtype)) return DType::kComplex128;
  return dtype != DType::kDouble && HasAvx2() ? DType::kFloat : DType::kDouble;
}

template <>
TriangularKernels<float> BestTriangular() {
  return SLUICE_FOR_FLOATS(Triangular);
}
template <>
TriangularKernels<double> BestTriangular() {
  return SLUICE_BEST(double, Triangular);
}
template <>
TriangularKernels<Complex> BestTriangular() {
  return portable::Triangular<Complex>();
}

template <>
OrthogonalKernels<float> BestOrthogonal() {
  return SLUICE_FOR_FLOATS(Orthogonal);
}
template <>
OrthogonalKernels<double> BestOrthogonal() {
  return SLUICE_BEST(double, Orthogonal);
}
template <>
OrthogonalKernels<Complex> BestOrthogonal() {
  return portable::Orthogonal<Complex>();
}

}  // namespace sluice::internal
