#include "core/variable.h"

#include "core/device.h"
#include "core/stored_weights.h"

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
  if (stored_) stored_->KeepPlain();
  return value_;
}

Tensor VariableState::ReadForPacking() const {
  const std::lock_guard guard(mutex_);
  CheckHasValue();
  if (stored_) return value_;
  stored_ = StoredWeights::Of(value_);
  // An earlier reader that still holds the value may yet look at it.
  if (stored_ && TensorAccess::buffer(value_)->holders.load(std::memory_order_acquire) > 1) stored_->KeepPlain();
  return value_;
}

void VariableState::BeginWrite() {
  if (stored_) stored_->KeepPlain();
  stored_ = nullptr;
  ++version_;
}

void VariableState::Assign(Tensor value, bool same_shape) {
  if (value.dtype() != dtype_) throw InvalidArgument(Describe(), " holds ", dtype_, ", but was given ", value.dtype());
  const std::lock_guard guard(mutex_);
  if (same_shape && value_ && value_.shape() != value.shape()) {
    throw InvalidArgument(Describe(), " has shape ", value_.shape(), ", but was given a value of shape ",
                          value.shape());
  }
  BeginWrite();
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
  BeginWrite();
  if (value_) Keep(CopyTo(device, value_, Describe()));
  device_ = device;
}

Tensor VariableState::Take() {
  const std::lock_guard guard(mutex_);
  BeginWrite();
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
  BeginWrite();
  if (kind_ == Kind::kResource && !TensorAccess::IsExclusive(value_)) value_ = CopyTo(device(), value_, Describe());
  return value_;
}

}  // namespace sluice::internal
