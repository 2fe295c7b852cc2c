#include "tests/simulated_gpu/arithmetic.h"

#include <Eigen/Core>

#include "sluice/dispatch.h"
#include "tests/simulated_gpu/machine.h"

namespace sluice::simulated {

template <typename T>
std::vector<T> Elements::Read(int64_t offset, int64_t count, int64_t stride, int64_t outer_count,
                              int64_t outer_stride) const {
  std::vector<T> values(count * outer_count);
  Dispatch<FloatTypes>(dtype, [&]<typename Stored>() {
    const Stored* first = static_cast<const Stored*>(data) + offset;
    for (int64_t j = 0; j < outer_count; ++j) {
      for (int64_t i = 0; i < count; ++i) values[j * count + i] = static_cast<T>(first[i * stride + j * outer_stride]);
    }
  });
  return values;
}

template <typename T>
void Elements::Write(int64_t offset, const T* values, int64_t count) const {
  Dispatch<FloatTypes>(dtype, [&]<typename Stored>() {
    Stored* first = static_cast<Stored*>(const_cast<void*>(data)) + offset;
    for (int64_t i = 0; i < count; ++i) first[i] = static_cast<Stored>(values[i]);
  });
}

template <typename T>
void AddProduct(int64_t m, int64_t n, int64_t k, const T* a, bool transpose_a, const T* b, bool transpose_b, T* c) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  const auto copy = [](const T* x, bool transposed, int64_t rows, int64_t columns) -> Matrix {
    if (transposed) return Eigen::Map<const Matrix>(x, columns, rows).transpose();
    return Eigen::Map<const Matrix>(x, rows, columns);
  };
  Eigen::Map<Matrix>(c, m, n).noalias() += copy(a, transpose_a, m, k) * copy(b, transpose_b, k, n);
}

double Relu(double x) { return x < 0 || (x != x && controls().fault == Fault::kReluDropsNan) ? 0 : x; }

template std::vector<float> Elements::Read(int64_t, int64_t, int64_t, int64_t, int64_t) const;
template std::vector<double> Elements::Read(int64_t, int64_t, int64_t, int64_t, int64_t) const;
template void Elements::Write(int64_t, const float*, int64_t) const;
template void Elements::Write(int64_t, const double*, int64_t) const;
template void AddProduct(int64_t, int64_t, int64_t, const float*, bool, const float*, bool, float*);
template void AddProduct(int64_t, int64_t, int64_t, const double*, bool, const double*, bool, double*);

}  // namespace sluice::simulated
