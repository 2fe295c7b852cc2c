#include "gpu/runtime/memory_pool.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "gpu/runtime/check.h"

namespace sluice::internal::gpu {
namespace {

constexpr size_t kBlockUnit = 256;  // cudaMalloc's alignment, which the libraries' fastest kernels want.
constexpr size_t kSegmentUnit = 2 << 20, kLargestGrowth = 256 << 20;

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

bool PoolingIsOn() {
  const char* setting = std::getenv("SLUICE_GPU_POOL");
  return !setting || std::string_view(setting) != "0";
}

}  // namespace

MemoryPool::MemoryPool(Stream& stream, size_t limit) : stream_(stream), limit_(limit), pools_(PoolingIsOn()) {}

MemoryPool::~MemoryPool() {
  reserved_ = false;
  Trim();
}

bool MemoryPool::Reserve() { return reserved_ = Grow(limit_ / kBlockUnit * kBlockUnit); }

bool MemoryPool::Grow(size_t bytes) {
  if (bytes == 0 || bytes > limit_ - held_) return false;
  stream_.MakeCurrent();
  void* memory = nullptr;
  if (const cudaError_t status = cudaMalloc(&memory, bytes); status != cudaErrorMemoryAllocation) {
    Check(status, "allocate memory");
  } else {
    cudaGetLastError();
    return false;
  }
  char* segment = static_cast<char*>(memory);
  blocks_.emplace(segment, Block{bytes, segment, true});
  free_.emplace(bytes, segment);
  held_ += bytes;
  return true;
}

// Growing by a share of what is held keeps the calls to the driver few, and leaves most of a card to other processes.
bool MemoryPool::GrowFor(size_t bytes) {
  if (pools_ && Grow(RoundUp(std::max(bytes, std::min(held_ / 4, kLargestGrowth)), kSegmentUnit))) return true;
  Trim();
  return Grow(bytes);
}

char* MemoryPool::Allocate(size_t bytes) {
  if (pools_) bytes = RoundUp(bytes, kBlockUnit);
  auto best = free_.lower_bound({bytes, nullptr});
  if (best == free_.end()) {
    if (!GrowFor(bytes)) return nullptr;
    best = free_.lower_bound({bytes, nullptr});
  }
  char* const data = best->second;
  free_.erase(best);
  Block& block = blocks_.at(data);
  if (const size_t spare = block.bytes - bytes; spare > 0 && bytes % kBlockUnit == 0) {
    blocks_.emplace(data + bytes, Block{spare, block.segment, true});
    free_.emplace(spare, data + bytes);
    block.bytes = bytes;
  }
  block.is_free = false;
  in_use_ += block.bytes;
  return data;
}

void MemoryPool::JoinNext(Blocks::iterator block) {
  const auto next = std::next(block);
  if (next == blocks_.end() || !next->second.is_free || next->second.segment != block->second.segment) return;
  free_.erase({next->second.bytes, next->first});
  block->second.bytes += next->second.bytes;
  blocks_.erase(next);
}

void MemoryPool::Free(char* data) noexcept {
  auto block = blocks_.find(data);
  in_use_ -= block->second.bytes;
  block->second.is_free = true;
  JoinNext(block);
  if (data != block->second.segment && std::prev(block)->second.is_free) {
    --block;
    free_.erase({block->second.bytes, block->first});
    JoinNext(block);
  }
  free_.emplace(block->second.bytes, block->first);
  if (!pools_) Trim();
}

void MemoryPool::Trim() noexcept {
  if (reserved_ || !CudaIsUsable()) return;
  stream_.FlushAndForget();
  const auto no_capture = HoldOffCaptures();
  std::erase_if(free_, [&](const std::pair<size_t, char*>& entry) {
    const auto block = blocks_.find(entry.second), next = std::next(block);
    const char* segment = block->second.segment;
    if (block->first != segment || (next != blocks_.end() && next->second.segment == segment)) return false;
    cudaFree(block->first);
    held_ -= entry.first;
    blocks_.erase(block);
    return true;
  });
}

}  // namespace sluice::internal::gpu
