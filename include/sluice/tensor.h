#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "sluice/dtype.h"
#include "sluice/error.h"
#include "sluice/shape.h"

namespace sluice {
namespace internal {

class Allocator;

// Counted memory behind tensors.
struct Buffer {
  enum class Kind : uint8_t {
    kOwned,
    kBorrowed,  // The caller's, or otherwise read-only: never written in place, kept by a session or returned.
    kVariable,  // A reference variable's, which changes under its readers.
  };

  std::atomic<int> holders = 1;
  Kind kind = Kind::kOwned;
  DType dtype = DType::kInvalid;  // Set if there are elements to destroy.
  void* data = nullptr;
  size_t bytes = 0;
  Allocator* allocator = nullptr;  // Takes it back, and tells which device's memory it is.
};

void Release(Buffer* buffer) noexcept;
struct TensorAccess;

}  // namespace internal

// A row-major array of one element type. Copying a Tensor is cheap, because copies share their elements unless there
// are only a few: so write to one before it is copied, or Clone it first. Any number of threads may read one.
class Tensor {
 public:
  // Holds no value; it converts to false.
  Tensor() = default;
  // Numbers are left unset, and strings are empty. Throws kResourceExhausted if there is no room.
  Tensor(DType dtype, const Shape& shape);

  static Tensor Zeros(DType dtype, const Shape& shape);
  static Tensor Scalar(std::string_view text) { return Scalar(String(text)); }
  template <Element T>
  static Tensor Scalar(const T& value) {
    return Copy(kDTypeOf<T>, &value, 1, {});
  }
  // These copy `values`. Like Borrow and Adopt, they throw kInvalidArgument if the count doesn't fit `shape`.
  template <Element T>
  static Tensor Of(std::span<const T> values, const Shape& shape) {
    return Copy(kDTypeOf<T>, values.data(), values.size(), shape);
  }
  template <Element T>
  static Tensor Of(std::initializer_list<T> values, const Shape& shape) {
    return Copy(kDTypeOf<T>, values.begin(), values.size(), shape);
  }
  template <Element T>
  static Tensor Of(std::initializer_list<T> values) {
    return Of(values, {static_cast<int64_t>(values.size())});
  }
  // A vector of `dtype`, which is any number type.
  static Tensor OfInts(DType dtype, std::span<const int64_t> values);

  // Views `values` (a span, vector or array), which must outlive the tensor and its copies. A session never writes to
  // a borrowed feed, and keeps none of it after the run.
  template <typename Range>
  static Tensor Borrow(const Range& values, const Shape& shape) {
    using T = std::remove_cvref_t<decltype(*std::data(values))>;
    return Borrow(kDTypeOf<T>, std::data(values), std::size(values) * sizeof(T), shape);
  }
  static Tensor Borrow(DType dtype, const void* data, size_t bytes, const Shape& shape);
  // Takes over the memory of `values`.
  template <Element T>
  static Tensor Adopt(std::vector<T>&& values, const Shape& shape) {
    auto owner = std::make_shared<std::vector<T>>(std::move(values));
    return Adopt(kDTypeOf<T>, owner->data(), owner->size() * sizeof(T), shape, owner);
  }
  // Uses writable memory that lives as long as `owner`, which also destroys its elements.
  static Tensor Adopt(DType dtype, void* data, size_t bytes, const Shape& shape, std::shared_ptr<void> owner);

  Tensor(const Tensor& other) : shape_(other.shape_), buffer_(other.buffer_), at_(other.at_), dtype_(other.dtype_) {
    if (buffer_) buffer_->holders.fetch_add(1, std::memory_order_relaxed);
  }
  Tensor(Tensor&& other) noexcept { Take(other); }
  Tensor& operator=(const Tensor& other) { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) noexcept {
    if (this == &other) return *this;
    internal::Buffer* old = buffer_;
    Take(other);
    if (old) internal::Release(old);
    return *this;
  }
  ~Tensor() {
    if (buffer_) internal::Release(buffer_);
  }

  explicit operator bool() const { return dtype_ != DType::kInvalid; }
  // Lets go of the value.
  void Reset() noexcept {
    dtype_ = DType::kInvalid;
    if (buffer_) internal::Release(std::exchange(buffer_, nullptr));
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  int64_t dim(int axis) const { return shape_.dim(axis); }
  int64_t size() const { return shape_.size(); }
  size_t byte_size() const { return static_cast<size_t>(size()) * SizeOf(dtype_); }

  // Pointers and spans last as long as this very Tensor object does, since it may hold small values in itself.
  // They are aligned for the element type, and no more than that is promised.
  const void* data() const { return buffer_ ? at_.shared : at_.local; }
  void* mutable_data() { return buffer_ ? at_.shared : at_.local; }
  // These throw kInvalidArgument unless T is the element type.
  template <Element T>
  std::span<const T> values() const {
    CheckType(kDTypeOf<T>);
    return {static_cast<const T*>(data()), static_cast<size_t>(size())};
  }
  template <Element T>
  std::span<T> mutable_values() {
    CheckType(kDTypeOf<T>);
    return {static_cast<T*>(mutable_data()), static_cast<size_t>(size())};
  }
  // The only element. Throws kInvalidArgument if there isn't exactly one.
  template <Element T>
  const T& scalar() const {
    if (size() != 1) ThrowNotScalar();
    return values<T>()[0];
  }
  // The elements of any integer tensor, or the only one.
  Dims ToInts() const;
  int64_t ToInt() const;

  // Views, which share the elements. Rows are the indices [begin, end) of the first axis.
  Tensor Reshaped(const Shape& shape) const;
  Tensor Rows(int64_t begin, int64_t end) const;
  Tensor Row(int64_t index) const;
  // The run of `shape.size()` elements that starts at element `offset`.
  Tensor View(int64_t offset, const Shape& shape) const;
  // The same bytes as another plain type.
  Tensor Bitcast(DType dtype, const Shape& shape) const;

  Tensor Clone() const;
  // Converts numbers and bools as static_cast would, but saturating where that is undefined.
  Tensor Cast(DType dtype) const;

 private:
  friend struct internal::TensorAccess;
  static constexpr size_t kLocalBytes = 16;

  static Tensor Copy(DType dtype, const void* values, size_t count, const Shape& shape);
  void Take(Tensor& other) noexcept {
    shape_ = std::move(other.shape_);
    buffer_ = std::exchange(other.buffer_, nullptr);
    at_ = other.at_;
    dtype_ = std::exchange(other.dtype_, DType::kInvalid);
  }
  void CheckType(DType wanted) const {
    if (dtype_ != wanted && StorageType(dtype_) != wanted) [[unlikely]]
      ThrowWrongType(wanted);
  }
  [[noreturn]] void ThrowWrongType(DType wanted) const;
  [[noreturn]] void ThrowNotScalar() const;

  Shape shape_;
  internal::Buffer* buffer_ = nullptr;  // Null when the elements are local.
  union {
    alignas(8) char local[kLocalBytes];
    void* shared;
  } at_ = {};
  DType dtype_ = DType::kInvalid;
};

// The elements in nested brackets, "[[1 2] [3 4]]", cut short with "..." after `limit` of them.
std::string FormatValues(const Tensor& tensor, int64_t limit = 32);
// "float32[2,2] [[1 2] [3 4]]".
std::string ToString(const Tensor& tensor);

}  // namespace sluice
