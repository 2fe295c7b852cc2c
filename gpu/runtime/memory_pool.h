#pragma once

#include <cstddef>
#include <map>
#include <set>

#include "gpu/runtime/stream.h"

namespace sluice::internal::gpu {

// A card's memory, for one stream, which may use a block again as soon as it is freed. It takes segments from the
// driver as it needs them, and splits and rejoins them. The same requests get the same addresses, so a warm step's
// memory is as if planned, and its graph can be replayed. The caller holds the stream's lock.
class MemoryPool {
 public:
  // Never holds more than `limit` bytes.
  MemoryPool(Stream& stream, size_t limit);
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  // Takes the whole limit now, and keeps it. Returns false if the driver hasn't that much.
  bool Reserve();
  // Null if there is no room.
  char* Allocate(size_t bytes);
  void Free(char* data) noexcept;
  // Gives the driver the segments that are wholly free, which waits for the card.
  void Trim() noexcept;

  size_t limit() const { return limit_; }
  size_t held() const { return held_; }
  size_t in_use() const { return in_use_; }

 private:
  struct Block {
    size_t bytes;
    const char* segment;
    bool is_free;
  };
  using Blocks = std::map<char*, Block>;

  bool Grow(size_t bytes);
  bool GrowFor(size_t bytes);
  // Takes in the block after it, if that is free and of its segment.
  void JoinNext(Blocks::iterator block);

  Stream& stream_;
  const size_t limit_;
  const bool pools_;  // Without pooling, each block is an allocation whose bounds compute-sanitizer can check.
  bool reserved_ = false;
  size_t held_ = 0, in_use_ = 0;
  Blocks blocks_;
  std::set<std::pair<size_t, char*>> free_;
};

}  // namespace sluice::internal::gpu
