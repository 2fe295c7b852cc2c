#include "gpu/tasks/chain.h"

#include <algorithm>

#include "gpu/tasks/generated.h"

namespace sluice::internal::gpu::task {
namespace {

class SmallTasks final : public Batch {
 public:
  explicit SmallTasks(Gpu& gpu) : gpu_(gpu) {}

  Chain& chain() { return chain_; }
  void Close() override { LaunchChain(gpu_, chain_); }

 private:
  Gpu& gpu_;
  Chain chain_;
};

}  // namespace

bool Chain::HasRoomFor(const Extent& extent) const {
  return tasks < kMostTasks && operand_count + extent.operands <= kMostOperands &&
         step_count + extent.steps <= kMostSteps;
}

void Chain::Add(const Extent& extent, const Operand* its_operands, const Step* its_steps) {
  extents[tasks++] = extent;
  std::copy_n(its_operands, extent.operands, operands + std::exchange(operand_count, operand_count + extent.operands));
  std::copy_n(its_steps, extent.steps, steps + std::exchange(step_count, step_count + extent.steps));
}

std::string BytesOf(const Chain& chain) {
  std::string bytes;
  bytes.append(reinterpret_cast<const char*>(chain.operands), chain.operand_count * sizeof(Operand));
  bytes.append(reinterpret_cast<const char*>(chain.extents), chain.tasks * sizeof(Extent));
  bytes.append(reinterpret_cast<const char*>(chain.steps), chain.step_count * sizeof(Step));
  return bytes;
}

void Submit(Gpu& gpu, const Extent& extent, const Operand* operands, const Step* steps) {
  constexpr unsigned kMostBlocks = 1 << 16;
  Stream& stream = gpu.stream();
  const Stream::Lock lock = stream.Hold();
  if (int64_t{extent.rows} * extent.columns <= kLargestSmallTask) {
    if (!stream.Gathering<SmallTasks>(gpu).chain().HasRoomFor(extent)) stream.CloseBatch();
    return stream.Gathering<SmallTasks>(gpu).chain().Add(extent, operands, steps);
  }
  stream.CloseBatch();
  Chain chain;
  chain.Add(extent, operands, steps);
  chain.threads = Chain::kThreadsOfLarge;
  chain.blocks = std::min((extent.rows - 1) / (chain.threads / extent.lanes) + 1, kMostBlocks);
  LaunchChain(gpu, chain);
}

}  // namespace sluice::internal::gpu::task
