#pragma once

#include "sluice/tensor.h"

namespace sluice::internal {

inline constexpr size_t kAlignment = 64;

class Device;

// A source of buffers in one device's memory. Any thread may give one back.
class Allocator {
 public:
  // The buffer has one holder, and aligned data. Throws kResourceExhausted.
  virtual Buffer* Allocate(size_t bytes) = 0;
  virtual void Free(Buffer* buffer) noexcept = 0;

  // Null for the host.
  Device* device() const { return device_; }

 protected:
  explicit Allocator(Device* device = nullptr) : device_(device) {}
  ~Allocator() = default;

 private:
  Device* const device_;
};

// The process's heap, for what outlives a run.
Allocator& HeapAllocator();

// Asks for huge pages where the range is large enough to gain from them.
void AdviseHugePages(void* data, size_t bytes);

// What the engine may do to a Tensor, and its users may not.
struct TensorAccess {
  static Tensor Allocate(Allocator& allocator, DType dtype, const Shape& shape);
  // The same, into a tensor that holds no value.
  static void AllocateInto(Tensor& tensor, Allocator& allocator, DType dtype, const Shape& shape);
  // Never holds the elements locally, so that copies of even a scalar see later writes.
  static Tensor AllocateShared(Allocator& allocator, DType dtype, const Shape& shape);

  // Makes a scalar of a tensor that has only ever been one, or empty.
  template <typename T>
  static void SetLocal(Tensor& tensor, T value) {
    std::memcpy(tensor.at_.local, &value, sizeof value);
    tensor.dtype_ = kDTypeOf<T>;
  }

  // Null if the elements are local.
  static Buffer* buffer(const Tensor& tensor) { return tensor.buffer_; }
  // Whose memory holds the elements. Null for the host's, where strings, handles and empty tensors always are.
  static Device* device(const Tensor& tensor) { return tensor.buffer_ ? tensor.buffer_->allocator->device() : nullptr; }
  static bool Is(const Tensor& tensor, Buffer::Kind kind) { return tensor.buffer_ && tensor.buffer_->kind == kind; }
  // Whether nobody else can see a write to it.
  static bool IsExclusive(const Tensor& tensor) {
    const Buffer* buffer = tensor.buffer_;
    return !buffer || (buffer->kind == Buffer::Kind::kOwned && buffer->holders.load(std::memory_order_acquire) == 1);
  }
};

}  // namespace sluice::internal
