#include "core/allocator.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

namespace sluice::internal {
namespace {

class Heap final : public Allocator {
 public:
  Buffer* Allocate(size_t bytes) override {
    void* block = nullptr;
    if (posix_memalign(&block, kAlignment, kAlignment + bytes) != 0) {
      throw ResourceExhausted("no memory for a tensor of ", bytes, " bytes");
    }
    AdviseHugePages(block, bytes);
    return new (block) Buffer{.data = static_cast<char*>(block) + kAlignment, .bytes = bytes, .allocator = this};
  }
  void Free(Buffer* buffer) noexcept override { std::free(buffer); }
};

}  // namespace

Allocator& HeapAllocator() {
  static Heap heap;
  return heap;
}

void AdviseHugePages(void* data, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  if (std::align(kHugePage, kHugePage, data, bytes)) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void Release(Buffer* buffer) noexcept {
  // The only holder can skip the locked instruction, since nobody is left to race with.
  if (buffer->holders.load(std::memory_order_acquire) != 1 &&
      buffer->holders.fetch_sub(1, std::memory_order_acq_rel) != 1) {
    return;
  }
  if (buffer->dtype == DType::kString) {
    std::destroy_n(static_cast<String*>(buffer->data), buffer->bytes / sizeof(String));
  } else if (buffer->dtype != DType::kInvalid) {
    std::destroy_n(static_cast<Handle*>(buffer->data), buffer->bytes / sizeof(Handle));
  }
  buffer->allocator->Free(buffer);
}

}  // namespace sluice::internal
