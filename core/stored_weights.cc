#include "core/stored_weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <unordered_map>

#include "core/allocator.h"

namespace sluice::internal {
namespace {

// Smaller weights have few whole pages to give.
constexpr size_t kLeastBytes = 32 << 10;

bool IsWorthStoring(const Tensor& value) {
  return value && value.dtype() == DType::kFloat && value.byte_size() >= kLeastBytes &&
         TensorAccess::buffer(value)->allocator == &HeapAllocator();
}

struct Directory {
  static Directory& Get() {
    static auto* const directory = new Directory;  // Never destroyed, since sessions may still run at exit.
    return *directory;
  }

  std::mutex mutex;
  std::unordered_map<const void*, std::weak_ptr<StoredWeights>> by_address;
};

}  // namespace

std::shared_ptr<StoredWeights> StoredWeights::Of(const Tensor& value) {
  if (!IsWorthStoring(value)) return nullptr;
  auto stored = std::make_shared<StoredWeights>(const_cast<float*>(value.values<float>().data()), value.byte_size());
  Directory& directory = Directory::Get();
  const std::lock_guard guard(directory.mutex);
  directory.by_address[value.data()] = stored;
  return stored;
}

std::shared_ptr<StoredWeights> StoredWeights::Behind(const Tensor& view) {
  if (!IsWorthStoring(view)) return nullptr;
  std::shared_ptr<StoredWeights> stored;
  {
    Directory& directory = Directory::Get();
    const std::lock_guard guard(directory.mutex);
    const auto found = directory.by_address.find(view.data());
    if (found != directory.by_address.end()) stored = found->second.lock();
  }
  return stored && stored->bytes_ == view.byte_size() ? stored : nullptr;
}

StoredWeights::~StoredWeights() {
  Directory& directory = Directory::Get();
  const std::lock_guard guard(directory.mutex);
  const auto found = directory.by_address.find(data_);
  if (found != directory.by_address.end() && found->second.expired()) directory.by_address.erase(found);
}

void StoredWeights::Restore() {
  if (unpack_) unpack_(data_);
  unpack_ = nullptr;
}

void StoredWeights::KeepPlain() {
  const std::lock_guard guard(mutex_);
  Restore();
  kept_ = true;
}

void StoredWeights::Replace(FunctionRef<Unpack()> pack) {
  const std::lock_guard guard(mutex_);
  Restore();
  Unpack unpack = pack();
  if (kept_) return;
  unpack_ = std::move(unpack);
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* first = data_;
  size_t bytes = bytes_;
  if (std::align(page, page, first, bytes)) madvise(first, bytes / page * page, MADV_DONTNEED);
}

void KeepPlain(const Tensor& view) {
  if (const std::shared_ptr<StoredWeights> stored = StoredWeights::Behind(view)) stored->KeepPlain();
}

}  // namespace sluice::internal
