#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "ops/lookup/table.h"

namespace sluice::internal {

// A table of scalars, which is filled once.
class HashTable final : public LookupTable {
 public:
  using LookupTable::LookupTable;

  bool is_initialized() const { return initialized_.load(std::memory_order_acquire); }
  int64_t size() const override { return is_initialized() ? std::ssize(positions_) : 0; }

  // Throws kFailedPrecondition if a key has two values, or the table already holds other entries.
  void Import(const Tensor& keys, const Tensor& values) override;
  // These throw kFailedPrecondition if the table isn't initialised.
  void Find(const Tensor& keys, const Tensor& fallback, Tensor& values) const override;
  std::pair<Tensor, Tensor> Export() const override;

 private:
  using Positions = std::unordered_map<std::string_view, int64_t>;

  void CheckInitialized() const;

  std::mutex initializing_;
  std::atomic<bool> initialized_ = false;  // From then on nothing changes, so readers take no lock.
  Tensor keys_, values_;
  Positions positions_;  // By the bytes of each of keys_.
};

}  // namespace sluice::internal
