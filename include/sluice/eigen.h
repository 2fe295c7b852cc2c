// Views tensors as Eigen arrays and matrices. Opt-in: it needs Eigen 3.4 on the include path.
#pragma once

#include <Eigen/Core>

#include "sluice/tensor.h"

namespace sluice {

template <typename T>
using RowMajorMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// The last axis gives the columns, and all the others the rows. A map lasts as long as the Tensor object.
template <Element T>
Eigen::Map<const RowMajorMatrix<T>> AsMatrix(const Tensor& t) {
  return {t.values<T>().data(), t.shape().size(0, t.rank() - 1), t.rank() ? t.dim(-1) : 1};
}
template <Element T>
Eigen::Map<RowMajorMatrix<T>> AsMutableMatrix(Tensor& t) {
  return {t.mutable_values<T>().data(), t.shape().size(0, t.rank() - 1), t.rank() ? t.dim(-1) : 1};
}

// All the elements, flat.
template <Element T>
Eigen::Map<const Eigen::Array<T, Eigen::Dynamic, 1>> AsArray(const Tensor& t) {
  return {t.values<T>().data(), t.size()};
}
template <Element T>
Eigen::Map<Eigen::Array<T, Eigen::Dynamic, 1>> AsMutableArray(Tensor& t) {
  return {t.mutable_values<T>().data(), t.size()};
}

}  // namespace sluice
