#include "core/variable.h"

#include "core/device.h"

namespace sluice::internal {

std::string VariableState::Describe() const { return StrCat("variable '", name_, "'"); }

bool VariableState::has_value() const {
  const std::lock_guard guard(mutex_);
  return static_cast<bool>(value_);
}

void VariableState::CheckHasValue() const {
  if (value_) return;
  throw FailedPrecondition(Describe(), " is uninitialized: run its initializer (Session::InitializeVariables does) ",
                           "or restore it from a checkpoint first");
}

Tensor VariableState::Read() const {
  const std::lock_guard guard(mutex_);
  CheckHasValue();
  return value_;
}

void VariableState::Assign(Tensor value, bool same_shape) {
  if (value.dtype() != dtype_) throw InvalidArgument(Describe(), " holds ", dtype_, ", but was given ", value.dtype());
  const std::lock_guard guard(mutex_);
  if (same_shape && value_ && value_.shape() != value.shape()) {
    throw InvalidArgument(Describe(), " has shape ", value_.shape(), ", but was given a value of shape ",
                          value.shape());
  }
  ++version_;
  if (value_ && value_.size() == value.size() && (kind_ == Kind::kReference || TensorAccess::IsExclusive(value_))) {
    if (value.data() != value_.data()) CopyElements(value, 0, value_, 0, value.size());
    value_ = value_.Reshaped(value.shape());
    return;
  }
  const Buffer* buffer = TensorAccess::buffer(value);
  const bool keeps = !device() && buffer && buffer->allocator == &HeapAllocator() && TensorAccess::IsExclusive(value);
  Keep(keeps ? std::move(value) : CopyTo(device(), value, Describe()));
}

void VariableState::Keep(Tensor value) {
  value_ = std::move(value);
  Buffer* buffer = TensorAccess::buffer(value_);
  if (buffer && kind_ == Kind::kReference) buffer->kind = Buffer::Kind::kVariable;
}

void VariableState::MoveTo(Device* device) {
  const std::lock_guard guard(mutex_);
  if (device == device_) return;
  if (value_) Keep(CopyTo(device, value_, Describe()));
  device_ = device;
  ++version_;
}

Tensor VariableState::Take() {
  const std::lock_guard guard(mutex_);
  ++version_;
  Buffer* buffer = TensorAccess::buffer(value_);
  if (buffer && buffer->holders.load(std::memory_order_acquire) == 1) buffer->kind = Buffer::Kind::kOwned;
  return std::move(value_);
}

void VariableState::Hold(Tensor value) {
  const std::lock_guard guard(mutex_);
  device_ = TensorAccess::device(value);
  Keep(std::move(value));
}

Tensor& VariableState::MutableValue() {
  CheckHasValue();
  if (kind_ == Kind::kResource && !TensorAccess::IsExclusive(value_)) value_ = CopyTo(device(), value_, Describe());
  ++version_;
  return value_;
}

}  // namespace sluice::internal
