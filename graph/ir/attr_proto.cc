#include <algorithm>

#include "graph/ir/attr_visit.h"
#include "graph/ir/graph_def.h"
#include "io/message.h"
#include "io/tensor_proto.h"
#include "sluice/proto/graph.pb.h"

namespace sluice::internal {
namespace {

// References are written as types of their own, and newer TensorFlows have more. Keeping the number keeps them all.
DType TypeFromNumber(int number) {
  if (number < 0 || number > UINT8_MAX) throw Unimplemented("the type ", number, " is unknown");
  return static_cast<DType>(number);
}

template <typename Items, typename Convert>
auto Map(Items& items, Convert convert) {
  std::vector<decltype(convert(*items.begin()))> converted;
  converted.reserve(items.size());
  for (auto& item : items) converted.push_back(convert(item));
  return converted;
}

// One that may prove unreadable is left whole, to be carried along as it is.
Tensor TakeTensor(proto::TensorProto& message) {
  const DType dtype = DTypeFromProto(message.dtype());
  const bool is_readable = dtype != DType::kInvalid && StorageType(dtype) != DType::kResource;
  return is_readable ? TensorFromProto(std::move(message)) : TensorFromProto(message);
}

AttrValue ListFromProto(const proto::AttrValue::ListValue& list) {
  if (list.func_size()) throw Unimplemented("a list of functions");
  if (list.s_size()) return std::vector<std::string>(list.s().begin(), list.s().end());
  if (list.f_size()) return std::vector<float>(list.f().begin(), list.f().end());
  if (list.b_size()) return std::vector<bool>(list.b().begin(), list.b().end());
  if (list.type_size()) return Map(list.type(), TypeFromNumber);
  if (list.shape_size()) return Map(list.shape(), ShapeFromProto);
  if (list.tensor_size()) return Map(list.tensor(), [](const auto& tensor) { return TensorFromProto(tensor); });
  return std::vector<int64_t>(list.i().begin(), list.i().end());
}

void Put(int64_t value, proto::AttrValue& to) { to.set_i(value); }
void Put(float value, proto::AttrValue& to) { to.set_f(value); }
void Put(bool value, proto::AttrValue& to) { to.set_b(value); }
void Put(DType value, proto::AttrValue& to) { to.set_type(static_cast<proto::DataType>(value)); }
void Put(const std::string& value, proto::AttrValue& to) { to.set_s(value); }
void Put(const PartialShape& value, proto::AttrValue& to) { ShapeToProto(value, to.mutable_shape()); }
void Put(const Tensor& value, proto::AttrValue& to) { TensorToProto(value, to.mutable_tensor()); }
void Put(const AttrValue::Opaque& value, proto::AttrValue& to) { to.ParseFromString(value.bytes); }

using List = proto::AttrValue::ListValue;
void Put(int64_t value, List& to) { to.add_i(value); }
void Put(float value, List& to) { to.add_f(value); }
void Put(bool value, List& to) { to.add_b(value); }
void Put(DType value, List& to) { to.add_type(static_cast<proto::DataType>(value)); }
void Put(const std::string& value, List& to) { to.add_s(value); }
void Put(const PartialShape& value, List& to) { ShapeToProto(value, to.add_shape()); }
void Put(const Tensor& value, List& to) { TensorToProto(value, to.add_tensor()); }

}  // namespace

AttrValue AttrFromProto(proto::AttrValue&& message) {
  try {
    switch (message.value_case()) {
      case proto::AttrValue::kS: return std::move(*message.mutable_s());
      case proto::AttrValue::kI: return message.i();
      case proto::AttrValue::kF: return message.f();
      case proto::AttrValue::kB: return message.b();
      case proto::AttrValue::kType: return TypeFromNumber(message.type());
      case proto::AttrValue::kShape: return ShapeFromProto(message.shape());
      case proto::AttrValue::kTensor: return TakeTensor(*message.mutable_tensor());
      case proto::AttrValue::kList: return ListFromProto(message.list());
      case proto::AttrValue::VALUE_NOT_SET:
        if (message.ByteSizeLong() == 0) return Dims();  // How the earliest versions wrote an empty list.
        break;
      default: break;
    }
  } catch (const Error& error) {
    if (error.code() != Code::kUnimplemented) throw;
  }
  return AttrValue::Opaque{ToBinary(message)};
}

void AttrToProto(const AttrValue& value, proto::AttrValue* message) {
  Visit(value, [&]<typename T>(const T& held) {
    if constexpr (IsAttrList<T>) {
      List& list = *message->mutable_list();
      for (const typename T::value_type& item : held) Put(item, list);
    } else {
      Put(held, *message);
    }
  });
}

}  // namespace sluice::internal
