#include "ops/state/tensor_array.h"

#include "core/allocator.h"
#include "core/copy.h"
#include "core/memory_limit.h"
#include "ops/common/accumulate.h"
#include "ops/common/operands.h"
#include "sluice/shape_context.h"

namespace sluice::internal {

TensorArrayState::TensorArrayState(std::string name, Options options, int64_t size)
    : name_(std::move(name)), options_(std::move(options)) {
  if (size < 0) throw InvalidArgument("the size must not be negative, but is ", size);
  Resize(size);
}

std::string TensorArrayState::Describe() const { return StrCat("TensorArray '", name_, "'"); }

void TensorArrayState::CheckOpen() const {
  if (closed_) throw InvalidArgument(Describe(), " has been closed");
}

void TensorArrayState::Resize(int64_t size) {
  CheckListLength(size);
  elements_.resize(size);
  shapes_->resize(size);
}

PartialShape TensorArrayState::ShapeAt(int64_t index) const {
  if (const std::optional<Shape>& own = (*shapes_)[index]) return *own;
  if (forward_shapes_ && (*forward_shapes_)[index]) return prefix_.Concat(*(*forward_shapes_)[index]);
  return element_shape();
}

int64_t TensorArrayState::size() const {
  CheckOpen();
  return std::ssize(elements_);
}

void TensorArrayState::Expect(DType dtype, const PartialShape& shape) {
  if (dtype != options_.dtype) throw InvalidArgument(Describe(), " holds ", options_.dtype, ", not ", dtype);
  if (!shape.has_rank()) return;
  if (!shape.CouldBe(element_shape())) {
    throw InvalidArgument(Describe(), " has elements of shape ", element_shape(), ", not ", shape);
  }
  options_.element_shape = ShapeContext::Merge(element_shape(), shape);
}

Tensor TensorArrayState::Read(KernelContext& k, int64_t index) {
  if (index < 0 || index >= size())
    throw InvalidArgument("can't read index ", index, " of ", Describe(), ", of size ", size());
  Element& element = elements_[index];
  if (element.read && options_.clear_after_read) {
    throw InvalidArgument("index ", index, " of ", Describe(), " was cleared by an earlier read; ",
                          "set clear_after_read to false");
  }
  if (!element.value) {
    const PartialShape shape = ShapeAt(index);
    if (!shape.IsFullyKnown()) {
      throw InvalidArgument("index ", index, " of ", Describe(), " was never written, and can't read as zeros since ",
                            "its shape is only known to be ", shape, "; set element_shape");
    }
    element.value = k.Allocate(options_.dtype, (*shapes_)[index].emplace(shape.ToShape()));
    FillZeros(element.value);
  }
  element.read = true;
  return options_.clear_after_read ? std::move(element.value) : element.value;
}

void TensorArrayState::Write(KernelContext& k, int64_t index, Tensor value) {
  if (index >= size() && options_.dynamic_size) Resize(index + 1);
  const auto refusal = [&](const auto&... why) {
    return InvalidArgument("can't write index ", index, " of ", Describe(), why...);
  };
  if (index < 0 || index >= size()) throw refusal(", of size ", size());
  if (!element_shape().CouldBe(value.shape())) {
    throw refusal(": its elements have shape ", element_shape(), ", but the value has shape ", value.shape());
  }
  if (options_.identical_shapes && !element_shape().IsFullyKnown()) options_.element_shape = value.shape();
  Element& element = elements_[index];
  if (element.read) throw refusal(", which has been read already");
  if (element.written && !options_.adds_writes) throw refusal(", which has been written already");
  if (element.written && element.value.shape() != value.shape()) {
    throw refusal(": it has shape ", element.value.shape(), ", but the value has shape ", value.shape());
  }
  if (element.written) {
    if (!TensorAccess::IsExclusive(element.value)) element.value = CopyOf(k, element.value);
    return AddTo(element.value, value, k.pool());
  }
  element.written = true;
  (*shapes_)[index] = value.shape();
  element.value = TensorAccess::Is(value, Buffer::Kind::kVariable) ? CopyOf(k, value) : std::move(value);
}

void TensorArrayState::Close() {
  elements_.clear();
  closed_ = true;
}

Handle TensorArrayState::GradientFor(const std::string& pass, const PartialShape& prefix) {
  Handle& handle = gradients_[pass];
  if (!handle) {
    const Options options{
        .dtype = options_.dtype, .element_shape = prefix.Concat(element_shape()), .adds_writes = true};
    handle = Handle::Make<TensorArrayState>(StrCat(name_, '@', pass), options, 0);
  }
  auto& gradient = static_cast<TensorArrayState&>(*handle.get());
  gradient.forward_shapes_ = shapes_;
  gradient.prefix_ = prefix;
  gradient.split_size_ = split_size_;
  gradient.Resize(size());  // This array may have grown since the last call.
  return handle;
}

}  // namespace sluice::internal
