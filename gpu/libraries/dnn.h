// cuDNN's graph API, in which everything is a descriptor with attributes.
#pragma once

#include <span>
#include <vector>

#include "gpu/runtime/check.h"

namespace sluice::internal::gpu {

class DnnDescriptor {
 public:
  explicit DnnDescriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return descriptor_.get(); }

  // `values` are of the C type that `type` stands for.
  template <typename T>
  DnnDescriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    return Set(name, type, std::ssize(values), values.data());
  }
  template <typename T>
  DnnDescriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value) {
    return Set(name, type, 1, &value);
  }
  DnnDescriptor& Set(cudnnBackendAttributeName_t name, const std::vector<int64_t>& values) {
    return Set(name, CUDNN_TYPE_INT64, values);
  }
  DnnDescriptor& Set(cudnnBackendAttributeName_t name, const DnnDescriptor& other) {
    return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }

  // Returns false if cuDNN declines what it describes. Throws for any other failure.
  bool TryFinalize();
  // Throws DnnRefusal in place of returning false.
  DnnDescriptor& Finalize();

  // All the values of an attribute of numbers or enums.
  template <typename T>
  std::vector<T> Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t most) const {
    std::vector<T> values(most);
    values.resize(Get(name, type, std::ssize(values), values.data()));
    return values;
  }
  // The same for one of descriptors of `type`.
  std::vector<DnnDescriptor> GetDescriptors(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                            size_t most) const;

 private:
  DnnDescriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                     const void* values);
  size_t Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room, void* values) const;

  std::shared_ptr<void> descriptor_;
};

struct DnnRefusal {};

// Whether cuDNN declined a call, without having done anything.
bool IsRefusal(cudnnStatus_t status);

}  // namespace sluice::internal::gpu
