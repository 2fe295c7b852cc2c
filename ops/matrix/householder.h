// Reductions by Householder reflections, the first step of every orthogonal decomposition. Eigen makes the reflections,
// and so settles their signs as it does for TensorFlow. Its own blocked reductions would take minutes to compile.
#pragma once

#include "ops/matrix/problem.h"

namespace sluice::internal {

// Turns `a` into the upper triangular R of a = Q R, and returns the first `columns` of Q.
// With an `order`, the longest remaining column goes next, and `order` receives where each one came from.
template <typename T>
Matrix<T> ReduceToTriangle(Matrix<T>& a, int64_t columns, std::vector<int64_t>* order = nullptr);

// Turns the square `a` into the H of a = Q H Q', which has only zeros below its first lower diagonal, and returns Q.
template <typename T>
Matrix<T> ReduceToHessenberg(Matrix<T>& a);

}  // namespace sluice::internal
