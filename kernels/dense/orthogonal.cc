#include <span>
#include <stdexcept>
#include <string_view>

#include "kernels/dense/variant.h"

// Eigen 3.4.0's divide and conquer can lose its way on a matrix of low rank, and then index outside its vectors. So
// here its checks of such an index are on, and throw, in an Eigen of yet another name. The others would only cost time.
namespace sluice::internal {
struct EigenCheckFailed : std::logic_error {
  EigenCheckFailed() : std::logic_error("one of Eigen's checks failed") {}
};
consteval bool ChecksAnIndex(std::string_view condition) { return condition.starts_with("index >= 0"); }
}  // namespace sluice::internal
#define eigen_assert(condition)                                                                      \
  (!sluice::internal::ChecksAnIndex(#condition) || __builtin_expect(static_cast<bool>(condition), 1) \
       ? void()                                                                                      \
       : throw sluice::internal::EigenCheckFailed())
#undef Eigen
#ifdef SLUICE_FOR_AVX2
#define Eigen CheckedEigenForAvx2
#else
#define Eigen CheckedEigen
#endif

#include "kernels/dense/products.h"
// That header must come first.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>

namespace sluice::internal::SLUICE_VARIANT {

// The secular equation, 1 + sum z^2 / (d^2 - x^2), over the terms that are `kept`. With x as an offset from a pole at
// `shift`, `shifted` has d less that. Eigen's own loop divides one number at a time, and is a third of an SVD.
template <typename T>
T Secular(T offset, const T* z, const T* d, const T* shifted, T shift, std::span<const Eigen::Index> kept) {
  using Group = Eigen::Array<T, 8, 1>;
  Group sums = Group::Zero();
  size_t i = 0;
  for (; i + Group::SizeAtCompileTime <= kept.size(); i += Group::SizeAtCompileTime) {
    const auto gather = [&](const T* from) {
      const Eigen::Index* at = &kept[i];
      if (at[7] - at[0] == 7) return Group(Group::Map(from + at[0]));
      return Group(from[at[0]], from[at[1]], from[at[2]], from[at[3]], from[at[4]], from[at[5]], from[at[6]],
                   from[at[7]]);
    };
    const Group top = gather(z);
    sums += top / (gather(shifted) - offset) * (top / (gather(d) + shift + offset));
  }
  T sum = 1 + sums.sum();
  for (const Eigen::Index j : kept.subspan(i)) sum += z[j] / (shifted[j] - offset) * (z[j] / (d[j] + shift + offset));
  return sum;
}

}  // namespace sluice::internal::SLUICE_VARIANT

#define SLUICE_SECULAR_EQUATION(T)                                                                                   \
  template <>                                                                                                        \
  auto Eigen::BDCSVD<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>>::secularEq(                                   \
      RealScalar x, const ArrayRef& col0, const ArrayRef& diag, const IndicesRef& perm, const ArrayRef& diagShifted, \
      RealScalar shift) -> RealScalar {                                                                              \
    return sluice::internal::SLUICE_VARIANT::Secular(x, col0.data(), diag.data(), diagShifted.data(), shift,         \
                                                     {perm.data(), static_cast<size_t>(perm.size())});               \
  }
SLUICE_FOR_EACH_TYPE(SLUICE_SECULAR_EQUATION)

namespace sluice::internal {
namespace SLUICE_VARIANT {
namespace {

template <typename T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
template <typename T>
using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <typename T>
Matrix<T> Read(const T* a, int64_t rows, int64_t cols) {
  return Eigen::Map<const Rows<T>>(a, rows, cols);
}
template <typename T>
void Write(const Matrix<T>& a, T* to) {
  Eigen::Map<Rows<T>>(to, a.rows(), a.cols()) = a;
}

template <typename T>
void Qr(const T* a, int64_t rows, int64_t cols, int64_t width, T* q, T* r) {
  const Eigen::HouseholderQR<Matrix<T>> qr(Read(a, rows, cols));
  Matrix<T> columns = Matrix<T>::Identity(rows, width);
  columns.applyOnTheLeft(qr.householderQ());
  Write(columns, q);
  Write<T>(qr.matrixQR().topRows(width).template triangularView<Eigen::Upper>(), r);
}

template <typename T>
bool SelfAdjointEig(const T* a, int64_t side, typename Matrix<T>::RealScalar* values, T* vectors) {
  const Eigen::SelfAdjointEigenSolver<Matrix<T>> solver(Read(a, side, side),
                                                        vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  std::copy_n(solver.eigenvalues().data(), side, values);
  if (vectors) Write(solver.eigenvectors(), vectors);
  return solver.info() == Eigen::Success;
}

// Whether the values have the matrix's norm, and the factors do to one vector what the matrix does.
template <typename T>
bool IsSound(const Matrix<T>& a, const Eigen::BDCSVD<Matrix<T>>& svd) {
  using Real = typename Matrix<T>::RealScalar;
  using Vector = Eigen::Vector<T, Eigen::Dynamic>;
  const int64_t side = svd.singularValues().size();
  const Real norm = Eigen::Map<const Vector>(a.data(), a.size()).stableNorm(),
             slack = 8 * static_cast<Real>(a.rows() + a.cols()) * std::numeric_limits<Real>::epsilon();
  if (!(std::abs(svd.singularValues().stableNorm() - norm) <= slack * norm)) return false;
  if (!svd.computeU()) return true;
  Vector probe = Vector::Zero(svd.matrixV().cols()), scaled = Vector::Zero(svd.matrixU().cols()), unscaled = scaled;
  for (int64_t i = 0; i < side; ++i) {
    unscaled[i] = probe[i] = std::cos(static_cast<Real>(i)) / std::sqrt(static_cast<Real>(side));
    scaled[i] = probe[i] * svd.singularValues()[i];
  }
  const Vector x = svd.matrixV() * probe, y = svd.matrixU() * unscaled, image = a * x, wanted = svd.matrixU() * scaled;
  const auto keeps_length = [&](const Vector& turned) { return std::abs(turned.norm() - probe.norm()) <= slack; };
  return keeps_length(x) && keeps_length(y) && Vector(image - wanted).stableNorm() <= slack * norm;
}

template <typename T>
void Svd(const T* data, int64_t rows, int64_t cols, bool full, typename Matrix<T>::RealScalar* s, T* u, T* v) {
  const Matrix<T> a = Read(data, rows, cols);
  const int vectors = full ? Eigen::ComputeFullU | Eigen::ComputeFullV : Eigen::ComputeThinU | Eigen::ComputeThinV;
  const auto write = [&](const auto& svd) {
    std::copy_n(svd.singularValues().data(), std::min(rows, cols), s);
    if (!u) return;
    Write(svd.matrixU(), u);
    Write(svd.matrixV(), v);
  };
  try {
    constexpr int64_t kFewestToDivide = 16;
    if (cols >= kFewestToDivide) {
      const Eigen::BDCSVD<Matrix<T>> svd(a, u ? vectors : 0);
      if (IsSound(a, svd)) return write(svd);
    }
  } catch (const EigenCheckFailed&) {
    // Jacobi's method is slow, but sure.
  }
  write(Eigen::JacobiSVD<Matrix<T>>(a, u ? vectors : 0));
}

}  // namespace

template <typename T>
OrthogonalKernels<T> Orthogonal() {
  return {Qr<T>, Svd<T>, SelfAdjointEig<T>};
}

#define SLUICE_INSTANTIATE(T) template OrthogonalKernels<T> Orthogonal();
SLUICE_FOR_EACH_TYPE(SLUICE_INSTANTIATE)

}  // namespace SLUICE_VARIANT

#ifndef SLUICE_FOR_AVX2
bool Schur(const std::complex<double>* a, int64_t side, std::complex<double>* u, std::complex<double>* t) {
  const Eigen::ComplexSchur<portable::Matrix<std::complex<double>>> schur(portable::Read(a, side, side));
  portable::Write(schur.matrixU(), u);
  portable::Write(schur.matrixT(), t);
  return schur.info() == Eigen::Success;
}
#endif

}  // namespace sluice::internal
