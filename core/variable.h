#pragma once

#include <mutex>
#include <string>

#include "sluice/tensor.h"

namespace sluice::internal {

class Device;
class StoredWeights;

// The value of a variable in one session. Reference edges and resource handles both carry a Handle to one of these.
class VariableState final : public Resource {
 public:
  enum class Kind : uint8_t {
    kReference,  // Changes in place, under anyone who has read it.
    kResource,   // Copies on write, if a reader still holds it.
  };

  VariableState(std::string name, DType dtype, Kind kind) : name_(std::move(name)), dtype_(dtype), kind_(kind) {}

  std::string Describe() const override;
  const std::string& name() const { return name_; }
  DType dtype() const { return dtype_; }
  Kind kind() const { return kind_; }
  // Whose memory holds the value. Null for the host's.
  Device* device() const { return device_; }
  void MoveTo(Device* device);

  bool has_value() const;
  // A view of the value. Throws kFailedPrecondition if there is none.
  Tensor Read() const;
  // The same, for kernels that may only pack it: its elements may be absent. See core/stored_weights.h.
  Tensor ReadForPacking() const;
  // Keeps a copy of `value`, or the tensor itself if nothing else holds it and it is not a run's.
  // With `same_shape`, throws kInvalidArgument if the variable has a value of another shape.
  void Assign(Tensor value, bool same_shape = false);
  // Leaves the variable with no value, and returns what it had, if anything.
  Tensor Take();
  // For a temporary variable: holds a run's own tensor.
  void Hold(Tensor value);

  // To change the value in place, hold the mutex and write to MutableValue, which throws as Read does.
  std::recursive_mutex& mutex() const { return mutex_; }
  Tensor& MutableValue();
  // Goes up with every write.
  uint64_t version() const { return version_.load(std::memory_order_acquire); }

 private:
  void CheckHasValue() const;
  void Keep(Tensor value);
  void BeginWrite();

  const std::string name_;
  const DType dtype_;
  const Kind kind_;
  mutable std::recursive_mutex mutex_;
  Tensor value_;
  mutable std::shared_ptr<StoredWeights> stored_;  // From the first read for packing until the next write.
  std::atomic<Device*> device_ = nullptr;
  std::atomic<uint64_t> version_ = 0;
};

}  // namespace sluice::internal
