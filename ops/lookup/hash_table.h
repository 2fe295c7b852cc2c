#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "sluice/tensor.h"

namespace sluice::internal {

// A map from integers or strings to scalars, which is filled once. Any thread may use it.
class HashTable final : public Resource {
 public:
  HashTable(std::string name, DType key_type, DType value_type)
      : name_(std::move(name)), key_type_(key_type), value_type_(value_type) {}

  std::string Describe() const override;
  DType key_type() const { return key_type_; }
  DType value_type() const { return value_type_; }
  // Throws kInvalidArgument unless these are its types.
  void CheckTypes(DType key_type, DType value_type) const;

  bool is_initialized() const { return initialized_.load(std::memory_order_acquire); }
  int64_t size() const { return is_initialized() ? std::ssize(positions_) : 0; }

  // Throws kFailedPrecondition if a key has two values, or the table already holds other entries.
  void Initialize(const Tensor& keys, const Tensor& values);
  // `fallback` is one value, or one for each key. Throws kFailedPrecondition if the table isn't initialised.
  void Find(const Tensor& keys, const Tensor& fallback, Tensor& values) const;

 private:
  using Positions = std::unordered_map<std::string_view, int64_t>;

  const std::string name_;
  const DType key_type_, value_type_;
  std::mutex initializing_;
  std::atomic<bool> initialized_ = false;  // From then on nothing changes, so readers take no lock.
  Tensor keys_, values_;
  Positions positions_;  // By the bytes of each of keys_.
};

}  // namespace sluice::internal
