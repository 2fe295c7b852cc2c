// Gives Eigen's general products of real matrices to Gemm, just as Eigen's own option for BLAS would. They are most of
// the work of a large decomposition, and Gemm has wider vectors and threads. Include this before Eigen's other modules.
#pragma once

#include "kernels/dense/variant.h"
// Eigen takes its name from the header above.
#include <Eigen/Core>

namespace Eigen::internal {

template <typename T, int kLeftOrder, int kRightOrder>
struct ProductBySluice {
  using Traits = gebp_traits<T, T>;

  // The result's columns are contiguous, so it is the transposed product that Gemm computes.
  static void run(Index rows, Index cols, Index depth, const T* left, Index left_stride, const T* right,
                  Index right_stride, T* result, Index, Index result_stride, T alpha, level3_blocking<T, T>&,
                  GemmParallelInfo<Index>* = nullptr) {
    sluice::internal::AddProduct<T>(alpha, {right, right_stride, kRightOrder == RowMajor},
                                    {left, left_stride, kLeftOrder == RowMajor}, cols, depth, rows, result,
                                    result_stride);
  }
};

template <int kLeft, bool kConjugatesLeft, int kRight, bool kConjugatesRight>
struct general_matrix_matrix_product<Index, float, kLeft, kConjugatesLeft, float, kRight, kConjugatesRight, ColMajor, 1>
    : ProductBySluice<float, kLeft, kRight> {};
template <int kLeft, bool kConjugatesLeft, int kRight, bool kConjugatesRight>
struct general_matrix_matrix_product<Index, double, kLeft, kConjugatesLeft, double, kRight, kConjugatesRight, ColMajor,
                                     1> : ProductBySluice<double, kLeft, kRight> {};

}  // namespace Eigen::internal
