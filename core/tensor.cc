#include "sluice/tensor.h"

#include "core/allocator.h"
#include "core/convert.h"
#include "core/copy.h"
#include "core/limits.h"

namespace sluice {
namespace internal {
namespace {

// Memory that somebody else allocated.
struct ForeignBuffer : Buffer {
  std::shared_ptr<void> owner;
};

class ForeignMemory final : public Allocator {
 public:
  Buffer* Allocate(size_t bytes) override { return new ForeignBuffer{{.bytes = bytes, .allocator = this}, nullptr}; }
  void Free(Buffer* buffer) noexcept override { delete static_cast<ForeignBuffer*>(buffer); }
};

// Zeros are left out, so that a kernel's strides and offsets can't overflow for an empty tensor either.
void CheckExtent(const Shape& shape) {
  int64_t extent = 1;
  for (const int64_t size : shape.dims()) extent *= std::max<int64_t>(size, 1);
  if (extent <= kMaxTensorElements) return;
  throw ResourceExhausted("a tensor of shape ", shape, " is over the limit of ", kMaxTensorElements, " elements");
}

size_t ByteSize(DType dtype, const Shape& shape) {
  if (SizeOf(dtype) == 0) throw InvalidArgument("a tensor can't have the element type ", dtype);
  if (shape.size() == 0 || shape.size() > kMaxTensorElements) CheckExtent(shape);
  return shape.size() * SizeOf(dtype);
}

Buffer* NewBuffer(Allocator& allocator, DType dtype, size_t bytes) {
  const bool must_be_on_host = allocator.device() && (bytes == 0 || !IsPlain(dtype));
  Buffer* buffer = (must_be_on_host ? HeapAllocator() : allocator).Allocate(bytes);
  if (!IsPlain(dtype)) {
    std::memset(buffer->data, 0, bytes);
    buffer->dtype = dtype;
  }
  return buffer;
}

}  // namespace

void TensorAccess::AllocateInto(Tensor& tensor, Allocator& allocator, DType dtype, const Shape& shape) {
  const size_t bytes = ByteSize(dtype, shape);
  if (bytes > (allocator.device() ? 0 : Tensor::kLocalBytes) || !IsPlain(dtype)) {
    tensor.buffer_ = NewBuffer(allocator, dtype, bytes);
    tensor.at_.shared = tensor.buffer_->data;
  }
  tensor.shape_ = shape;
  tensor.dtype_ = dtype;
}

Tensor TensorAccess::Allocate(Allocator& allocator, DType dtype, const Shape& shape) {
  Tensor tensor;
  AllocateInto(tensor, allocator, dtype, shape);
  return tensor;
}

Tensor TensorAccess::AllocateShared(Allocator& allocator, DType dtype, const Shape& shape) {
  Tensor tensor = Allocate(allocator, dtype, shape);
  if (!tensor.buffer_) {
    tensor.buffer_ = NewBuffer(allocator, dtype, tensor.byte_size());
    tensor.at_.shared = tensor.buffer_->data;
  }
  return tensor;
}

}  // namespace internal

Tensor::Tensor(DType dtype, const Shape& shape) {
  internal::TensorAccess::AllocateInto(*this, internal::HeapAllocator(), dtype, shape);
}

Tensor Tensor::Zeros(DType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  internal::FillZeros(tensor);
  return tensor;
}

Tensor Tensor::Copy(DType dtype, const void* values, size_t count, const Shape& shape) {
  if (count != shape.size()) throw InvalidArgument(count, " values don't fill the shape ", shape);
  Tensor tensor(dtype, shape);
  internal::CopyElements(dtype, values, tensor.mutable_data(), shape.size());
  return tensor;
}

Tensor Tensor::OfInts(DType dtype, std::span<const int64_t> values) {
  Tensor tensor(dtype, {static_cast<int64_t>(values.size())});
  internal::ConvertElements(DType::kInt64, values.data(), dtype, tensor.mutable_data(), tensor.size());
  return tensor;
}

Tensor Tensor::Adopt(DType dtype, void* data, size_t bytes, const Shape& shape, std::shared_ptr<void> owner) {
  static internal::ForeignMemory foreign;
  if (const size_t wanted = internal::ByteSize(dtype, shape); bytes != wanted) {
    throw InvalidArgument(dtype, shape, " takes ", wanted, " bytes, but ", bytes, " were given");
  }
  if (bytes == 0) return {dtype, shape};
  Tensor tensor;
  tensor.shape_ = shape;
  tensor.dtype_ = dtype;
  tensor.buffer_ = foreign.Allocate(bytes);
  tensor.buffer_->data = tensor.at_.shared = data;
  static_cast<internal::ForeignBuffer*>(tensor.buffer_)->owner = std::move(owner);
  return tensor;
}

Tensor Tensor::Borrow(DType dtype, const void* data, size_t bytes, const Shape& shape) {
  Tensor tensor = Adopt(dtype, const_cast<void*>(data), bytes, shape, nullptr);
  if (tensor.buffer_) tensor.buffer_->kind = internal::Buffer::Kind::kBorrowed;
  return tensor;
}

Dims Tensor::ToInts() const {
  if (!IsInteger(dtype_)) throw InvalidArgument("wanted integers, but found ", dtype_, shape_);
  Dims ints(size());
  internal::ConvertElements(dtype_, data(), DType::kInt64, ints.data(), size());
  return ints;
}

int64_t Tensor::ToInt() const {
  if (size() != 1) ThrowNotScalar();
  return dtype_ == DType::kInt32 ? *static_cast<const int32_t*>(data()) : ToInts()[0];
}

Tensor Tensor::Reshaped(const Shape& shape) const {
  if (shape.size() != size()) throw InvalidArgument("a tensor of shape ", shape_, " can't take the shape ", shape);
  if (size() == 0) internal::CheckExtent(shape);
  Tensor view = *this;
  view.shape_ = shape;
  return view;
}

Tensor Tensor::View(int64_t offset, const Shape& shape) const {
  if (offset < 0 || offset > size() - shape.size()) {
    throw InvalidArgument("a tensor of shape ", shape_, " has no part of shape ", shape, " at element ", offset);
  }
  Tensor view = *this;
  view.shape_ = shape;
  if (buffer_) {
    view.at_.shared = static_cast<char*>(at_.shared) + offset * SizeOf(dtype_);
  } else {
    std::memcpy(view.at_.local, at_.local + offset * SizeOf(dtype_), view.byte_size());
  }
  return view;
}

Tensor Tensor::Rows(int64_t begin, int64_t end) const {
  if (rank() == 0 || begin < 0 || begin > end || end > dim(0)) {
    throw InvalidArgument("a tensor of shape ", shape_, " has no rows [", begin, ", ", end, ")");
  }
  Dims dims = shape_.dims();
  dims[0] = end - begin;
  return View(begin * shape_.size(1, rank()), std::move(dims));
}

Tensor Tensor::Row(int64_t index) const {
  if (rank() == 0 || index < 0 || index >= dim(0)) {
    throw InvalidArgument("a tensor of shape ", shape_, " has no row ", index);
  }
  const Shape row(Dims(std::span(shape_.dims()).subspan(1)));
  return View(index * row.size(), row);
}

Tensor Tensor::Bitcast(DType dtype, const Shape& shape) const {
  if (!IsPlain(dtype) || !IsPlain(dtype_) || internal::ByteSize(dtype, shape) != byte_size()) {
    throw InvalidArgument(dtype_, shape_, " can't be read as ", dtype, shape);
  }
  const bool aligned = reinterpret_cast<uintptr_t>(data()) % SizeOf(dtype) == 0;
  Tensor view = aligned ? *this : Clone();
  view.shape_ = shape;
  view.dtype_ = dtype;
  return view;
}

Tensor Tensor::Clone() const {
  if (!*this) return {};
  Tensor copy(dtype_, shape_);
  internal::CopyElements(*this, 0, copy, 0, size());
  return copy;
}

Tensor Tensor::Cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, shape_);
  internal::ConvertElements(dtype_, data(), dtype, result.mutable_data(), size());
  return result;
}

void Tensor::ThrowWrongType(DType wanted) const {
  if (!*this) throw InvalidArgument("wanted ", wanted, " elements, but the tensor holds no value");
  throw InvalidArgument("wanted ", wanted, " elements, but found ", dtype_, shape_);
}

void Tensor::ThrowNotScalar() const { throw InvalidArgument("wanted a single value, but found shape ", shape_); }

}  // namespace sluice
