// Holds each of a variable's weights once. While a kernel's packed form of a value can give it back bit for bit, and
// nothing reads the value as it is, its pages go back to the system. Tensors that view it keep their shape and address.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "sluice/tensor.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

class StoredWeights {
 public:
  // Writes the plain form from a packed one, which it keeps alive.
  using Unpack = std::function<void(float* plain)>;

  // Null unless `value` is large float32 in the host's memory. Its holder must call KeepPlain before it lets anyone
  // read or write the value, or drops it while there are views.
  static std::shared_ptr<StoredWeights> Of(const Tensor& value);
  // That of which `view` is the whole, or null.
  static std::shared_ptr<StoredWeights> Behind(const Tensor& view);

  StoredWeights(float* data, size_t bytes) : data_(data), bytes_(bytes) {}
  StoredWeights(const StoredWeights&) = delete;
  StoredWeights& operator=(const StoredWeights&) = delete;
  ~StoredWeights();

  // Brings the plain form back, for good.
  void KeepPlain();
  // Calls `pack` while the plain form is there, and then gives that up unless it is kept.
  void Replace(FunctionRef<Unpack()> pack);

 private:
  void Restore();

  float* const data_;
  const size_t bytes_;
  std::mutex mutex_;
  Unpack unpack_;  // Null while the plain form is there.
  bool kept_ = false;
};

// Makes sure that the elements of `view` can be read, if it is a view of stored weights.
void KeepPlain(const Tensor& view);

}  // namespace sluice::internal
