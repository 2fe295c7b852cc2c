// Reading an operation's attributes.
#include <algorithm>

#include "c_api/messages.h"
#include "graph/functions/function.h"
#include "graph/ir/graph_def.h"
#include "io/tensor_proto.h"

using namespace sluice;
using namespace sluice::internal;

namespace {

const AttrValue& AttrOf(TF_Operation* oper, const char* name) {
  const AttrValue* value = AsWritten(oper).attrs.Find(TextOf(name, "name"));
  if (!value) throw InvalidArgument("Operation '", FromC(oper).name(), "' has no attr named '", name, "'.");
  return *value;
}

const Attrs::Entry& AttrAt(TF_Operation* oper, int i) {
  const Attrs& attrs = AsWritten(oper).attrs;
  if (i < 0 || i >= std::ssize(attrs)) throw OutOfRange("'", FromC(oper).name(), "' has no attribute ", i);
  return attrs.begin()[i];
}

struct Cast {
  template <typename T>
  const T& operator()(const T& value) const {
    return value;
  }
  TF_DataType operator()(DType value) const { return static_cast<TF_DataType>(value); }
  TF_Tensor* operator()(const Tensor& value) const { return new TF_Tensor{value.Clone()}; }
};

template <typename T, typename To>
void GetOne(TF_Operation* oper, const char* name, To* to, TF_Status* status) {
  Guarded(status, [&] { NotNull(to, "value") = Cast()(AttrOf(oper, name).get<T>()); });
}

// Calls `take(i, item)` for as many items of a list as there is room for.
template <typename List, typename Take>
void ForEachItem(TF_Operation* oper, const char* name, int room, TF_Status* status, Take take) {
  Guarded(status, [&] {
    const AttrValue& value = AttrOf(oper, name);
    if (value.is_list() && value.list_size() == 0) return;  // An empty list is of every kind.
    const List& list = value.get<List>();
    for (int i = 0; i < room && i < std::ssize(list); ++i) take(i, list[i]);
  });
}

template <typename List, typename To>
void GetList(TF_Operation* oper, const char* name, To* to, int room, TF_Status* status) {
  ForEachItem<List>(oper, name, room, status,
                    [&](int i, const auto& item) { ArrayOf(to, room, "values")[i] = Cast()(item); });
}

// Copies `items` to the start of `storage`, and takes that part off it.
template <typename T, typename Items>
T* Store(const Items& items, std::span<T>& storage) {
  if (items.size() > storage.size()) throw InvalidArgument("the storage is too small for the list");
  std::ranges::copy(items, storage.begin());
  return std::exchange(storage, storage.subspan(items.size())).data();
}

std::string Serialized(const PartialShape& shape) {
  proto::TensorShapeProto message;
  ShapeToProto(shape, &message);
  return ToBinary(message);
}

int64_t TotalSize(const AttrValue& value) {
  int64_t total = 0;
  if (value.is<std::string>()) return std::ssize(value.get<std::string>());
  if (value.is<PartialShape>()) return value.get<PartialShape>().rank();
  if (value.is<std::vector<std::string>>()) {
    for (const std::string& item : value.get<std::vector<std::string>>()) total += std::ssize(item);
  } else if (value.is<std::vector<PartialShape>>()) {
    for (const PartialShape& item : value.get<std::vector<PartialShape>>()) total += std::max(item.rank(), 0);
  } else {
    total = -1;
  }
  return total;
}

}  // namespace

void TF_OperationToNodeDef(TF_Operation* oper, TF_Buffer* node_def, TF_Status* status) {
  Guarded(status, [&] {
    proto::NodeDef message;
    NodeToProto(AsWritten(oper), &message);
    for (const Attrs::Entry& attr : AsWritten(oper).attrs) {
      if (!message.attr().contains(attr.name)) AttrToProto(attr.value, &(*message.mutable_attr())[attr.name]);
    }
    FillBuffer(node_def, ToBinary(message));
  });
}

int TF_OperationGetNumAttrs(TF_Operation* oper) { return oper ? static_cast<int>(AsWritten(oper).attrs.size()) : 0; }

int TF_OperationGetAttrNameLength(TF_Operation* oper, int i) {
  return static_cast<int>(GuardedCount(nullptr, [&] { return std::ssize(AttrAt(oper, i).name); }));
}

void TF_OperationGetAttrName(TF_Operation* oper, int i, char* name, TF_Status* status) {
  Guarded(status, [&] { std::ranges::copy(AttrAt(oper, i).name, &NotNull(name, "name")); });
}

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* oper, const char* name, TF_Status* status) {
  return Guarded(status, [&]() -> TF_AttrMetadata {
    // In the order of AttrValue::Kind.
    constexpr TF_AttrType kTypes[] = {TF_ATTR_INT,    TF_ATTR_FLOAT, TF_ATTR_BOOL,  TF_ATTR_TYPE,
                                      TF_ATTR_STRING, TF_ATTR_SHAPE, TF_ATTR_TENSOR};
    const AttrValue& value = AttrOf(oper, name);
    if (value.kind() != AttrValue::Kind::kOpaque) {
      return {value.is_list(), value.is_list() ? static_cast<int64_t>(value.list_size()) : -1,
              kTypes[static_cast<int>(value.kind())], TotalSize(value)};
    }
    proto::AttrValue message;
    AttrToProto(value, &message);
    TF_AttrType type = message.placeholder().empty() ? TF_ATTR_FUNC : TF_ATTR_PLACEHOLDER;
    if (message.has_tensor()) type = TF_ATTR_TENSOR;
    return {message.has_list(), message.has_list() ? message.list().func_size() : -1, type, -1};
  });
}

void TF_OperationGetAttrString(TF_Operation* oper, const char* name, void* value, size_t room, TF_Status* status) {
  Guarded(status, [&] {
    const std::string& text = AttrOf(oper, name).get<std::string>();
    if (room > 0 && !text.empty()) text.copy(&NotNull(static_cast<char*>(value), "value"), room);
  });
}

void TF_OperationGetAttrStringList(TF_Operation* oper, const char* name, void** values, size_t* lengths, int room,
                                   void* storage, size_t storage_size, TF_Status* status) {
  std::span<char> left(static_cast<char*>(storage), storage ? storage_size : 0);
  ForEachItem<std::vector<std::string>>(oper, name, room, status, [&](int i, const std::string& item) {
    ArrayOf(values, room, "values")[i] = Store(item, left);
    ArrayOf(lengths, room, "lengths")[i] = item.size();
  });
}

void TF_OperationGetAttrInt(TF_Operation* oper, const char* name, int64_t* value, TF_Status* status) {
  GetOne<int64_t>(oper, name, value, status);
}

void TF_OperationGetAttrIntList(TF_Operation* oper, const char* name, int64_t* values, int room, TF_Status* status) {
  GetList<Dims>(oper, name, values, room, status);
}

void TF_OperationGetAttrFloat(TF_Operation* oper, const char* name, float* value, TF_Status* status) {
  GetOne<float>(oper, name, value, status);
}

void TF_OperationGetAttrFloatList(TF_Operation* oper, const char* name, float* values, int room, TF_Status* status) {
  GetList<std::vector<float>>(oper, name, values, room, status);
}

void TF_OperationGetAttrBool(TF_Operation* oper, const char* name, unsigned char* value, TF_Status* status) {
  GetOne<bool>(oper, name, value, status);
}

void TF_OperationGetAttrBoolList(TF_Operation* oper, const char* name, unsigned char* values, int room,
                                 TF_Status* status) {
  GetList<std::vector<bool>>(oper, name, values, room, status);
}

void TF_OperationGetAttrType(TF_Operation* oper, const char* name, TF_DataType* value, TF_Status* status) {
  GetOne<DType>(oper, name, value, status);
}

void TF_OperationGetAttrTypeList(TF_Operation* oper, const char* name, TF_DataType* values, int room,
                                 TF_Status* status) {
  GetList<std::vector<DType>>(oper, name, values, room, status);
}

void TF_OperationGetAttrTensor(TF_Operation* oper, const char* name, TF_Tensor** value, TF_Status* status) {
  GetOne<Tensor>(oper, name, value, status);
}

void TF_OperationGetAttrTensorList(TF_Operation* oper, const char* name, TF_Tensor** values, int room,
                                   TF_Status* status) {
  GetList<std::vector<Tensor>>(oper, name, values, room, status);
}

void TF_OperationGetAttrShape(TF_Operation* oper, const char* name, int64_t* dims, int room, TF_Status* status) {
  Guarded(status, [&] {
    const PartialShape& shape = AttrOf(oper, name).get<PartialShape>();
    for (int i = 0; i < std::min(room, shape.rank()); ++i) ArrayOf(dims, room, "dims")[i] = shape.dims()[i];
  });
}

void TF_OperationGetAttrShapeList(TF_Operation* oper, const char* name, int64_t** dims, int* num_dims, int room,
                                  int64_t* storage, int storage_size, TF_Status* status) {
  std::span<int64_t> left(storage, storage ? std::max(storage_size, 0) : 0);
  ForEachItem<std::vector<PartialShape>>(oper, name, room, status, [&](int i, const PartialShape& shape) {
    ArrayOf(dims, room, "dims")[i] = Store(shape.dims(), left);
    ArrayOf(num_dims, room, "num_dims")[i] = shape.rank();
  });
}

void TF_OperationGetAttrTensorShapeProto(TF_Operation* oper, const char* name, TF_Buffer* value, TF_Status* status) {
  Guarded(status, [&] { FillBuffer(value, Serialized(AttrOf(oper, name).get<PartialShape>())); });
}

void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* oper, const char* name, TF_Buffer** values, int room,
                                             TF_Status* status) {
  ForEachItem<std::vector<PartialShape>>(oper, name, room, status, [&](int i, const PartialShape& shape) {
    ArrayOf(values, room, "values")[i] = NewBuffer(Serialized(shape));
  });
}

void TF_OperationGetAttrValueProto(TF_Operation* oper, const char* name, TF_Buffer* value, TF_Status* status) {
  Guarded(status, [&] {
    proto::AttrValue message;
    AttrToProto(AttrOf(oper, name), &message);
    FillBuffer(value, ToBinary(message));
  });
}
