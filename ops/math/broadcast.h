#pragma once

#include <span>

#include "ops/math/loops.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// Applies an element function to whole tensors of given shapes.
class BroadcastLoop {
 public:
  // Each of `operands` must broadcast to `result`.
  BroadcastLoop(const ElementFunction& function, std::span<const Shape> operands, const Shape& result);

  int arity() const { return function_.arity(); }

  void Run(const std::array<const void*, kMaxOperands>& in, void* out, ThreadPool& pool) const {
    if (!is_one_call_) return RunInParts(in, out, pool);
    LoopArgs args = whole_;
    for (int i = 0; i < kMaxOperands; ++i) args.in[i].data = in[i];
    args.out = out;
    function_(args);
  }

 private:
  void RunInParts(const std::array<const void*, kMaxOperands>& in, void* out, ThreadPool& pool) const;

  ElementFunction function_;
  bool is_one_call_ = false;
  // Neighbouring axes that broadcast alike are merged. The last two are the loop's own, and the rest run backwards.
  LoopArgs whole_;
  Dims outer_sizes_;
  std::array<Dims, kMaxOperands> outer_steps_;
  int64_t size_ = 0;
};

}  // namespace sluice::internal
