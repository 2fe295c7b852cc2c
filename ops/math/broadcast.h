#pragma once

#include <span>

#include "ops/math/loops.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// Applies an element function to whole tensors of given shapes. One thread at a time may run it.
class BroadcastLoop {
 public:
  // Each of `operands` must broadcast to `result`.
  BroadcastLoop(const ElementFunction& function, std::span<const Shape> operands, const Shape& result);

  int arity() const { return function_.arity(); }
  int64_t size() const { return size_; }

  void Run(const std::array<const void*, kMaxOperands>& in, void* out, ThreadPool& pool) {
    if (!is_one_call_) return RunInParts(in, out, pool);
    for (int i = 0; i < kMaxOperands; ++i) whole_.in[i].data = in[i];
    whole_.out = out;
    function_(whole_);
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
