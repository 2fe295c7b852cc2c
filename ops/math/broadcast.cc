#include "ops/math/broadcast.h"

#include <algorithm>

namespace sluice::internal {
namespace {

// Less work than this is never worth a second thread.
constexpr int64_t kOneCallCycles = 8000;

int64_t Blocks(int64_t count) { return (count + ElementFunction::kBlock - 1) / ElementFunction::kBlock; }

}  // namespace

BroadcastLoop::BroadcastLoop(const ElementFunction& function, std::span<const Shape> operands, const Shape& result)
    : function_(function), size_(result.size()) {
  if (size_ == 0) return;
  Dims sizes;
  std::array<Dims, kMaxOperands> steps;
  std::array<int64_t, kMaxOperands> strides = {1, 1, 1};
  int previous = -1;
  for (int back = 1; back <= result.rank(); ++back) {
    const int64_t size = result.dim(-back);
    if (size == 1) continue;
    int moving = 0;
    for (int i = 0; i < arity(); ++i) moving |= (back <= operands[i].rank() && operands[i].dim(-back) != 1) << i;
    if (std::exchange(previous, moving) == moving) {
      sizes.back() *= size;
    } else {
      sizes.push_back(size);
      for (int i = 0; i < arity(); ++i) steps[i].push_back(moving >> i & 1 ? strides[i] : 0);
    }
    for (int i = 0; i < arity(); ++i) strides[i] *= moving >> i & 1 ? size : 1;
  }

  // Lone elements count as repeated, so that loops can spot them.
  const int rank = std::max(sizes.size(), 2);
  sizes.resize(rank, 1);
  whole_.count = sizes[0];
  whole_.rows = sizes[1];
  outer_sizes_ = Dims(std::span(sizes.begin() + 2, sizes.end()));
  for (int i = 0; i < arity(); ++i) {
    steps[i].resize(rank, 0);
    whole_.in[i] = {.step = steps[i][0], .row_step = steps[i][1]};
    outer_steps_[i] = Dims(std::span(steps[i].begin() + 2, steps[i].end()));
  }
  is_one_call_ = outer_sizes_.empty() && Blocks(size_) < kOneCallCycles / function.block_cycles();
}

void BroadcastLoop::RunInParts(const std::array<const void*, kMaxOperands>& in, void* out, ThreadPool& pool) const {
  const int64_t count = whole_.count, rows = whole_.rows;
  pool.ParallelFor(Blocks(size_), function_.block_cycles(), [&](int64_t first_block, int64_t end_block) {
    const int64_t end = std::min(size_, end_block * ElementFunction::kBlock);
    for (int64_t at = first_block * ElementFunction::kBlock; at < end;) {
      // The largest piece that one call can take: part of a row, or some whole ones.
      const int64_t column = at % count, row = at / count % rows;
      LoopArgs args = whole_;
      args.count = std::min(count - column, end - at);
      args.rows = args.count == count ? std::min(rows - row, (end - at) / count) : 1;
      std::array<int64_t, kMaxOperands> offsets = {};
      int64_t outer = at / count / rows;
      for (int axis = 0; outer > 0; outer /= outer_sizes_[axis++]) {
        for (int i = 0; i < arity(); ++i) offsets[i] += outer % outer_sizes_[axis] * outer_steps_[i][axis];
      }
      for (int i = 0; i < arity(); ++i) {
        const int64_t offset = offsets[i] + row * args.in[i].row_step + column * args.in[i].step;
        args.in[i].data = static_cast<const char*>(in[i]) + offset * SizeOf(function_.operand_type(i));
      }
      args.out = static_cast<char*>(out) + at * SizeOf(function_.result_type());
      function_(args);
      at += args.rows * args.count;
    }
  });
}

}  // namespace sluice::internal
