// The simulated cards' memory.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "tests/simulated_gpu/machine.h"

namespace sluice::simulated {
namespace {

constexpr size_t kAddressSpace = size_t{32} << 30, kPage = 4096;
constexpr size_t kFence = 256;  // Lies after each allocation, to catch a kernel that writes past it.
constexpr char kUnwritten = '\xff';

size_t Footprint(size_t bytes) { return (bytes + kFence + kPage - 1) / kPage * kPage; }

struct Memory {
  void Protect(int access) const { Require(extent == 0 || mprotect(base, extent, access) == 0, "mprotect works"); }

  char* base = nullptr;
  size_t extent = 0;  // Nothing beyond this has been used.
  int users = 0;
  std::map<char*, size_t> allocations;
};

Memory& MemoryOf(int card) {
  static auto* const cards = new Memory[kMostCards];
  return cards[card];
}

}  // namespace

Access::Access(int card) : card_(card) {
  if (Memory& memory = MemoryOf(card); memory.users++ == 0) memory.Protect(PROT_READ | PROT_WRITE);
}

Access::~Access() {
  if (Memory& memory = MemoryOf(card_); --memory.users == 0) memory.Protect(PROT_NONE);
}

size_t FreeBytes(int card) {
  const Controls& c = controls();
  return c.bytes_a_card - std::min(c.bytes_a_card, c.held[card] + c.held_by_others[card]);
}

void* Allocate(int card, size_t bytes) {
  if (bytes > FreeBytes(card)) return nullptr;
  Memory& memory = MemoryOf(card);
  if (!memory.base) {
    void* space = mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    Require(space != MAP_FAILED, "there is address space for a card");
    madvise(space, kAddressSpace, MADV_HUGEPAGE);  // Fewer pages are quicker to protect.
    memory.base = static_cast<char*>(space);
  }
  char* at = memory.base;
  for (const auto& [start, size] : memory.allocations) {
    if (at + Footprint(bytes) <= start) break;
    at = start + Footprint(size);
  }
  const size_t end = at - memory.base + Footprint(bytes);
  if (end > kAddressSpace) return nullptr;
  memory.extent = std::max(memory.extent, end);
  memory.allocations[at] = bytes;
  controls().held[card] += bytes;
  const Access access(card);
  std::memset(at, kUnwritten, bytes + kFence);
  return at;
}

void Free(void* pointer) {
  for (int card = 0; card < kMostCards; ++card) {
    const auto allocation = MemoryOf(card).allocations.extract(static_cast<char*>(pointer));
    if (!allocation) continue;
    const Access access(card);
    const char* fence = allocation.key() + allocation.mapped();
    Require(std::count(fence, fence + kFence, kUnwritten) == kFence, "no kernel writes past an allocation");
    controls().held[card] -= allocation.mapped();
    return;
  }
  Require(false, "cudaFree is given what cudaMalloc gave");
}

void RequireOnCard(int card, const void* pointer, size_t bytes, size_t alignment) {
  const auto lock = Lock();
  char* start = static_cast<char*>(const_cast<void*>(pointer));
  const auto& allocations = MemoryOf(card).allocations;
  const auto after = allocations.upper_bound(start);
  Require(after != allocations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second,
          "an operand lies in one allocation of the card");
  Require(reinterpret_cast<uintptr_t>(pointer) % alignment == 0, "an operand is aligned");
}

}  // namespace sluice::simulated
