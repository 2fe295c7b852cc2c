// Handles to what lives for one run. The third generation of TensorArray ops and the second of Stack ops pass a
// resource. Earlier ones pass two strings, of which the second here is an index into the run's own list.
#pragma once

#include <charconv>

#include "graph/schema/run_context.h"

namespace sluice::internal {

inline void SetHandleOutput(KernelContext& k, int i, const Shape& resource_shape, const Handle& handle) {
  if (k.output_type(i) == DType::kResource) {
    for (Handle& element : k.output(i, resource_shape).mutable_values<Handle>()) element = handle;
    return;
  }
  std::vector<Handle>& named = k.run().named_resources;
  k.set_output(i, Tensor::Of<String>({String(k.name()), String(StrCat(named.size()))}));
  named.push_back(handle);
}

template <typename T>
T& HandleInput(const KernelContext& k, int i) {
  if (k.input(i).dtype() != DType::kString) return k.resource<T>(i);
  const std::vector<Handle>& named = k.run().named_resources;
  size_t index = named.size();
  if (k.input(i).size() == 2) {
    const std::string_view digits = k.input(i).values<String>()[1];
    std::from_chars(digits.begin(), digits.end(), index);
  }
  T* resource = index < named.size() ? dynamic_cast<T*>(named[index].get()) : nullptr;
  if (!resource) throw NotFound(FormatValues(k.input(i)), " is not a handle that this run made for this kind of op");
  return *resource;
}

}  // namespace sluice::internal
