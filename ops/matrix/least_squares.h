#pragma once

#include "ops/matrix/problem.h"

namespace sluice::internal {

// The shortest x that brings `a x` nearest to `b`, whatever the rank of `a`. Singular values count as zero if they are
// below `epsilon` times the largest and the matrix's smaller side.
template <typename T>
Matrix<T> ShortestSolution(const Matrix<T>& a, const Matrix<T>& b, double epsilon);

}  // namespace sluice::internal
