#include "io/variant_proto.h"

#include <algorithm>

#include "core/nesting.h"
#include "core/variant.h"
#include "io/coding.h"
#include "io/message.h"
#include "sluice/proto/graph.pb.h"

namespace sluice::internal {
namespace {

constexpr std::string_view kListName = "tensorflow::TensorList", kOptionalName = "tensorflow::data::Optional";

// The metadata is varints and then a shape: how many elements are unset, their places, the type, the largest size.
Variant::Contents ListFromProto(const proto::VariantTensorDataProto& message) {
  const auto malformed = [] { return InvalidArgument("a stored tensor list is malformed"); };
  std::string_view metadata = message.metadata();
  const auto number = [&] {
    const std::optional<uint64_t> value = TakeVarint(metadata);
    return value ? *value : throw malformed();
  };
  std::vector<uint64_t> unset;
  for (uint64_t left = number(); left > 0; --left) unset.push_back(number());
  Variant::Contents list{.element_type = DTypeFromProto(static_cast<int>(number()))};
  list.max_size = static_cast<int32_t>(number());
  proto::TensorShapeProto shape;
  if (!TryParseBinary(metadata, shape)) throw malformed();
  list.element_shape = ShapeFromProto(shape);

  auto next_unset = unset.begin();
  for (int next = 0; next < message.tensors_size() || next_unset != unset.end();) {
    if (next_unset != unset.end() && *next_unset == list.tensors.size()) {
      list.tensors.emplace_back();
      ++next_unset;
      continue;
    }
    if (next == message.tensors_size()) throw malformed();
    const Tensor& element = list.tensors.emplace_back(TensorFromProto(message.tensors(next++)));
    if (element.dtype() != list.element_type || !list.element_shape.CouldBe(element.shape())) throw malformed();
  }
  return list;
}

std::string ListMetadata(const Variant::Contents& list) {
  std::string metadata;
  AppendVarint(metadata, std::ranges::count(list.tensors, false, &Tensor::operator bool));
  for (size_t i = 0; i < list.tensors.size(); ++i) {
    if (!list.tensors[i]) AppendVarint(metadata, i);
  }
  AppendVarint(metadata, static_cast<uint64_t>(list.element_type));
  AppendVarint(metadata, static_cast<uint64_t>(list.max_size));
  proto::TensorShapeProto shape;
  ShapeToProto(list.element_shape, &shape);
  return metadata + ToBinary(shape);
}

}  // namespace

Tensor VariantsFromProto(const proto::TensorProto& message, const Shape& shape) {
  if (message.variant_val_size() != shape.size()) throw Unimplemented("variants that aren't listed one by one");
  Tensor tensor(DType::kVariant, shape);
  for (int i = 0; i < message.variant_val_size(); ++i) {
    const proto::VariantTensorDataProto& stored = message.variant_val(i);
    Variant::Contents contents{.kind = Variant::Kind::kOptional};
    if (stored.type_name() == kListName) {
      contents = ListFromProto(stored);
    } else if (stored.type_name() == kOptionalName) {
      for (const proto::TensorProto& part : stored.tensors()) contents.tensors.push_back(TensorFromProto(part));
    } else {
      throw Unimplemented("variants of the type '", stored.type_name(), "' are unsupported");
    }
    tensor.mutable_values<Handle>()[i] = Handle::Make<Variant>(std::move(contents));
  }
  return tensor;
}

void VariantsToProto(const Tensor& tensor, proto::TensorProto* message) {
  const Nesting nesting;
  for (const Handle& element : tensor.values<Handle>()) {
    const Variant::Contents& contents = Variant::Of(element);
    const bool is_list = contents.kind == Variant::Kind::kList;
    if (!is_list && contents.kind != Variant::Kind::kOptional) {
      throw Unimplemented(Variant::NameOf(contents.kind), " cannot be stored in a file");
    }
    proto::VariantTensorDataProto& stored = *message->add_variant_val();
    stored.set_type_name(std::string(is_list ? kListName : kOptionalName));
    stored.set_metadata(is_list ? ListMetadata(contents)
                                : std::string(1, static_cast<char>(!contents.tensors.empty())));
    for (const Tensor& part : contents.tensors) {
      if (part) TensorToProto(part, stored.add_tensors());
    }
  }
}

}  // namespace sluice::internal
