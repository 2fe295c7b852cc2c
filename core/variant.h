#pragma once

#include <memory>
#include <mutex>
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

  // A list that is all unset but for a few elements, as the gradient of reading one is. It takes no time for its
  // length, until it is read as Contents, and it never changes.
  struct Sparse {
    Contents form;  // With no tensors.
    int64_t length = 0;
    std::vector<std::pair<int64_t, Tensor>> elements;

    Contents Dense() const {
      Contents dense = form;
      dense.tensors.resize(length);
      for (const auto& [index, element] : elements) dense.tensors[index] = element;
      return dense;
    }
  };

  explicit Variant(Contents given) : contents_(std::move(given)) {}
  explicit Variant(Sparse given) : sparse_(std::make_unique<const Sparse>(std::move(given))) {}
  std::string Describe() const override { return NameOf(sparse_ ? Kind::kList : contents_.kind); }

  static const char* NameOf(Kind kind) {
    constexpr const char* kNames[] = {"a tensor list", "an optional", "a wrapped tensor", "a ragged tensor"};
    return kNames[static_cast<int>(kind)];
  }

  // These throw kInvalidArgument if `element` is not a Variant.
  static const Sparse* SparseOf(const Handle& element) { return Behind(element).sparse_.get(); }
  static bool CanChange(const Handle& element) { return !SparseOf(element) && element.unique(); }
  static Contents& Of(const Handle& element) {
    Variant& variant = Behind(element);
    if (variant.sparse_) std::call_once(variant.filled_, [&] { variant.contents_ = variant.sparse_->Dense(); });
    return variant.contents_;
  }
  static Contents& Of(const Handle& element, Kind kind) {
    Contents& found = Of(element);
    if (found.kind != kind) throw InvalidArgument("wanted ", NameOf(kind), ", but found ", NameOf(found.kind));
    return found;
  }

 private:
  static Variant& Behind(const Handle& element) {
    Resource* resource = element.get();
    if (resource && typeid(*resource) == typeid(Variant)) return static_cast<Variant&>(*resource);
    throw InvalidArgument("wanted a variant, but found ", resource ? resource->Describe() : "an empty one");
  }

  Contents contents_;
  const std::unique_ptr<const Sparse> sparse_;
  std::once_flag filled_;
};

}  // namespace sluice::internal
