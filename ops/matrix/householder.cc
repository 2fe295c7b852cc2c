#include "ops/matrix/householder.h"

#include <Eigen/Householder>
#include <numeric>

namespace sluice::internal {
namespace {

// H = I - tau v v', which works on the last v.size() rows or columns of a matrix.
template <typename T>
class Reflection {
 public:
  // The one that clears `column` of `a` below `row`. It does so, and reflects the later columns too.
  Reflection(Matrix<T>& a, int64_t row, int64_t column) : v_(a.col(column).tail(a.rows() - row)) {
    double length = 0;
    v_.makeHouseholderInPlace(tau_, length);
    v_[0] = 1;
    a.col(column).tail(v_.size()).setZero();
    a(row, column) = length;
    Reflect(a, tau_, column + 1);
  }

  // H' m and m H'.
  void UndoOnTheLeft(Matrix<T>& m) const { Reflect(m, Eigen::numext::conj(tau_), 0); }
  void UndoOnTheRight(Matrix<T>& m) const {
    const int64_t first = m.cols() - v_.size();
    Vector image = Vector::Zero(m.rows());
    for (int64_t j = 0; j < v_.size(); ++j) image += v_[j] * m.col(first + j);
    for (int64_t j = 0; j < v_.size(); ++j) m.col(first + j) -= Eigen::numext::conj(tau_ * v_[j]) * image;
  }

 private:
  using Vector = Eigen::Vector<T, Eigen::Dynamic>;

  void Reflect(Matrix<T>& m, T tau, int64_t first_column) const {
    for (int64_t j = first_column; j < m.cols(); ++j) {
      auto part = m.col(j).tail(v_.size());
      part -= tau * v_.dot(part) * v_;
    }
  }

  Vector v_;
  T tau_;
};

template <typename T>
Matrix<T> ProductOf(const std::vector<Reflection<T>>& reflections, int64_t rows, int64_t columns) {
  Matrix<T> q = Matrix<T>::Identity(rows, columns);
  for (auto each = reflections.rbegin(); each != reflections.rend(); ++each) each->UndoOnTheLeft(q);
  return q;
}

}  // namespace

template <typename T>
Matrix<T> ReduceToTriangle(Matrix<T>& a, int64_t columns, std::vector<int64_t>* order) {
  if (order) {
    order->resize(a.cols());
    std::iota(order->begin(), order->end(), 0);
  }
  std::vector<Reflection<T>> reflections;
  for (int64_t i = 0; i < std::min(a.rows(), a.cols()); ++i) {
    if (order) {
      std::vector<double> lengths;
      for (int64_t j = i; j < a.cols(); ++j) lengths.push_back(a.col(j).tail(a.rows() - i).squaredNorm());
      const int64_t longest = i + (std::ranges::max_element(lengths) - lengths.begin());
      a.col(i).swap(a.col(longest));
      std::swap((*order)[i], (*order)[longest]);
    }
    reflections.emplace_back(a, i, i);
  }
  return ProductOf(reflections, a.rows(), columns);
}

template <typename T>
Matrix<T> ReduceToHessenberg(Matrix<T>& a) {
  std::vector<Reflection<T>> reflections;
  for (int64_t i = 0; i + 1 < a.rows(); ++i) reflections.emplace_back(a, i + 1, i).UndoOnTheRight(a);
  return ProductOf(reflections, a.rows(), a.rows());
}

template Matrix<double> ReduceToTriangle(Matrix<double>&, int64_t, std::vector<int64_t>*);
template Matrix<Complex> ReduceToTriangle(Matrix<Complex>&, int64_t, std::vector<int64_t>*);
template Matrix<double> ReduceToHessenberg(Matrix<double>&);
template Matrix<Complex> ReduceToHessenberg(Matrix<Complex>&);

}  // namespace sluice::internal
