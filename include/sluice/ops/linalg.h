// Matrix products.
#pragma once

#include "sluice/scope.h"

namespace sluice::ops {

struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

// The product of two matrices.
Output MatMul(const Scope& s, const Input& a, const Input& b, const MatMulOptions& options = {});

// An adjoint is the transpose of each matrix, conjugated if it is complex.
struct BatchMatMulOptions {
  bool adj_x = false;
  bool adj_y = false;
};

// The products of the matrices in the last two axes. The other axes broadcast.
Output BatchMatMul(const Scope& s, const Input& x, const Input& y, const BatchMatMulOptions& options = {});

}  // namespace sluice::ops
