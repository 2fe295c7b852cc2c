// An Einsum as one batch of matrix products, for any device.
#pragma once

#include <array>
#include <optional>

#include "kernels/gemm/matrix_view.h"
#include "ops/common/strided_copy.h"
#include "ops/linalg/equation.h"

namespace sluice::internal {

// C[batch, rows, cols] = A[batch, rows, depth] B[batch, depth, cols].
struct Contraction {
  enum Role : uint8_t { kA, kB, kC };

  // What one label ranges over. Its stride is 0 in a tensor that lacks it, and a sum in one that repeats it.
  struct Index {
    int64_t size = 1;
    std::array<int64_t, 3> strides = {};
  };
  using Group = std::vector<Index>;

  // Unless the products `take_strides`, each tensor is copied to or from the order above.
  Contraction(const Equation& equation, const std::array<Shape, 3>& shapes, bool take_strides);

  static int64_t Extent(const Group& group);
  static Axis AxisOf(const Group& group, Role role);
  int64_t Offset(Role role, int64_t item) const;

  bool swapped;  // Whether A is the second input.
  Group batch, rows, cols, depth;
  std::array<std::optional<StridedCopy>, 3> copies;
  std::array<int64_t, 3> copy_sizes = {};

 private:
  Group& GroupOf(const Index& index);
  // Plans a copy of a tensor to or from the order [batch, outer, inner], unless it will do as it is.
  void Arrange(Role role, bool take_strides);
};

}  // namespace sluice::internal
