#pragma once

#include <array>

#include "core/variable.h"
#include "sluice/kernel.h"

namespace sluice::internal {

// Locks the variables that a kernel's first `count` inputs name, by reference or by handle, and gives their values to
// change in place. If the op has a reference output, that is the first variable.
class VariableUpdate {
 public:
  // Throws kFailedPrecondition if one has no value, and kInvalidArgument if one doesn't hold `dtype`.
  VariableUpdate(KernelContext& k, int count, DType dtype);

  Tensor& operator[](int i) const { return *values_[i]; }

 private:
  static constexpr int kMost = 6;

  std::array<std::unique_lock<std::recursive_mutex>, kMost> locks_;
  std::array<Tensor*, kMost> values_ = {};
};

}  // namespace sluice::internal
