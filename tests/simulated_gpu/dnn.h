// What the stand-ins for cuDNN share.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "tests/simulated_gpu/machine.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace sluice::simulated {

// A descriptor only remembers what it is told. What it means is read when it is used.
struct Descriptor {
  using Pointer = std::shared_ptr<Descriptor>;

  bool Has(cudnnBackendAttributeName_t name) const { return values.contains(name) || children.contains(name); }
  template <typename T>
  std::vector<T> All(cudnnBackendAttributeName_t name) const {
    Require(values.contains(name), "a descriptor has the attributes that it needs");
    std::vector<T> all(values.at(name).size() / sizeof(T));
    std::memcpy(all.data(), values.at(name).data(), values.at(name).size());
    return all;
  }
  template <typename T>
  T One(cudnnBackendAttributeName_t name) const {
    return All<T>(name).at(0);
  }
  const Descriptor& Child(cudnnBackendAttributeName_t name) const {
    Require(children.contains(name), "a descriptor has the parts that it needs");
    return *children.at(name).at(0);
  }

  cudnnBackendDescriptorType_t type;
  bool is_final = false;
  std::map<int, std::vector<char>> values;
  std::map<int, std::vector<Pointer>> children;
  int engine = 0;              // Of a configuration or an engine.
  std::shared_ptr<void> twin;  // The real cuDNN's, if that is planning.
};

// A graph of one convolution, and perhaps sums and a Relu after it.
class Convolution {
 public:
  // Aborts unless the graph is one, whose sizes fit together.
  explicit Convolution(const Descriptor& graph);

  bool has_channels_last() const;
  bool is_float32() const;
  size_t input_bytes() const;
  // `addresses` are by the tensors' ids.
  void Launch(cudaStream_t stream, const std::map<int64_t, void*>& addresses) const;

  struct Problem;

 private:
  std::shared_ptr<const Problem> problem_;
};

// The real cuDNN that SLUICE_SIMULATED_CUDNN names, with a description of an H100 in place of a handle. Each descriptor
// then has a twin there, which decides what is accepted, which engines there are and what they need. It can run
// nothing.
namespace real {

bool IsPlanning();
std::shared_ptr<void> Create(cudnnBackendDescriptorType_t type);
// Descriptors among the values are twins.
cudnnStatus_t Set(void* twin, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                  const void* values);
cudnnStatus_t Finalize(void* twin, cudnnBackendDescriptorType_t type);
cudnnStatus_t Get(void* twin, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
                  int64_t* count, void* values);

}  // namespace real
}  // namespace sluice::simulated
