#pragma once

#include <vector>

#include "sluice/tensor.h"

namespace sluice::internal {

// An element of a variant tensor: some tensors, and what they stand for. It changes only while it has one holder.
class Variant final : public Resource {
 public:
  enum class Kind : uint8_t {
    kList,      // A null tensor is an element that was never set, which reads as zeros.
    kOptional,  // No tensors stand for no value.
    kTensor,    // One part of a serialized sparse tensor.
    kRagged,    // The values, and then the row splits from the outermost in.
  };
  struct Contents {
    Kind kind = Kind::kList;
    std::vector<Tensor> tensors;
    // The rest is for lists.
    DType element_type = DType::kInvalid;
    PartialShape element_shape = PartialShape::Unknown();
    int64_t max_size = -1;
  };

  explicit Variant(Contents given) : contents(std::move(given)) {}
  std::string Describe() const override { return NameOf(contents.kind); }

  static const char* NameOf(Kind kind) {
    constexpr const char* kNames[] = {"a tensor list", "an optional", "a wrapped tensor", "a ragged tensor"};
    return kNames[static_cast<int>(kind)];
  }

  // Throws kInvalidArgument if `element` is not a Variant.
  static Contents& Of(const Handle& element) {
    Resource* resource = element.get();
    if (resource && typeid(*resource) == typeid(Variant)) return static_cast<Variant*>(resource)->contents;
    throw InvalidArgument("wanted a variant, but found ", resource ? resource->Describe() : "an empty one");
  }
  static Contents& Of(const Handle& element, Kind kind) {
    Contents& found = Of(element);
    if (found.kind != kind) throw InvalidArgument("wanted ", NameOf(kind), ", but found ", NameOf(found.kind));
    return found;
  }

  Contents contents;
};

}  // namespace sluice::internal
