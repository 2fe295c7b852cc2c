#include "kernels/scratch.h"

#include <memory>
#include <new>
#include <vector>
#include "core/memory_limit.h"

namespace sluice::internal {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr int64_t kMostFloatsKept = int64_t{1} << 20;

struct Block {
  struct Free {
    void operator()(float* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<float, Free> data;
  int64_t floats = 0;
};

struct Stack {
  std::vector<Block> blocks;
  size_t depth = 0;
};

thread_local Stack stack;

}  // namespace

Scratch::Scratch(int64_t floats) {
  Stack& s = stack;
  if (s.depth == s.blocks.size()) s.blocks.emplace_back();
  Block& block = s.blocks[s.depth];
  if (block.floats < floats) {
    MemoryLimit::Check(floats, sizeof(float));
    block = {};
    block.data.reset(static_cast<float*>(::operator new(floats * sizeof(float), kAlignment)));
    block.floats = floats;
  }
  data_ = block.data.get();
  ++s.depth;
}

Scratch::~Scratch() {
  Stack& s = stack;
  Block& block = s.blocks[--s.depth];
  if (block.floats > kMostFloatsKept) block = {};
}

}  // namespace sluice::internal
