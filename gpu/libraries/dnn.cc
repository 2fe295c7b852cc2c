#include "gpu/libraries/dnn.h"

#include <algorithm>

namespace sluice::internal::gpu {

// cuDNN 9 numbers its statuses by the thousand for each category. It calls some shapes that it can't take bad.
bool IsRefusal(cudnnStatus_t status) {
  return status / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000 || status / 1000 == CUDNN_STATUS_BAD_PARAM / 1000;
}

DnnDescriptor::DnnDescriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  Check(cudnnBackendCreateDescriptor(type, &descriptor), "make a descriptor");
  descriptor_.reset(descriptor, Destroyer<cudnnBackendDestroyDescriptor>());
}

DnnDescriptor& DnnDescriptor::Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                                  const void* values) {
  const cudnnStatus_t status = cudnnBackendSetAttribute(get(), name, type, count, values);
  if (IsRefusal(status)) throw DnnRefusal();
  Check(status, "set an attribute");
  return *this;
}

bool DnnDescriptor::TryFinalize() {
  const cudnnStatus_t status = cudnnBackendFinalize(get());
  if (!IsRefusal(status)) Check(status, "complete a descriptor");
  return status == CUDNN_STATUS_SUCCESS;
}

DnnDescriptor& DnnDescriptor::Finalize() {
  if (!TryFinalize()) throw DnnRefusal();
  return *this;
}

size_t DnnDescriptor::Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
                          void* values) const {
  int64_t count = 0;
  const cudnnStatus_t status = cudnnBackendGetAttribute(get(), name, type, room, &count, values);
  if (IsRefusal(status)) throw DnnRefusal();
  Check(status, "read an attribute");
  return std::min(count, room);
}

std::vector<DnnDescriptor> DnnDescriptor::GetDescriptors(cudnnBackendAttributeName_t name,
                                                         cudnnBackendDescriptorType_t type, size_t most) const {
  std::vector<DnnDescriptor> blanks;
  std::vector<cudnnBackendDescriptor_t> raw;
  while (blanks.size() < most) raw.push_back(blanks.emplace_back(type).get());
  const size_t count = Get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::ssize(raw), raw.data());
  blanks.erase(blanks.begin() + static_cast<ptrdiff_t>(count), blanks.end());
  return blanks;
}

}  // namespace sluice::internal::gpu
