// The registry, as messages.
#include <algorithm>

#include "c_api/messages.h"
#include "graph/ir/graph_def.h"
#include "sluice/proto/registry.pb.h"

using namespace sluice;
using namespace sluice::internal;

struct TF_ApiDefMap {
  std::mutex mutex;
  std::map<std::string, proto::ApiDef, std::less<>> definitions;
};

std::string internal::TypeName(const AttrDef& attr) {
  constexpr const char* kNames[] = {"int", "float", "bool", "type", "string", "shape", "tensor", "func"};
  const char* name = kNames[static_cast<int>(attr.kind)];
  return attr.is_list ? StrCat("list(", name, ")") : name;
}

namespace {

void ToProto(const OpDef& op, const ArgDef& arg, proto::OpDef::ArgDef& message) {
  message.set_name(arg.name);
  message.set_number_attr(arg.count_attr);
  message.set_is_ref(arg.is_ref);
  const AttrDef* attr = op.FindAttr(arg.type_attr);
  if (!attr) return message.set_type(static_cast<proto::DataType>(arg.type));
  if (attr->is_list) {
    message.set_type_list_attr(attr->name);
  } else {
    message.set_type_attr(attr->name);
  }
}

void ToProto(const OpDef& op, proto::OpDef& message) {
  message.set_name(op.name);
  message.set_is_stateful(op.stateful);
  for (const ArgDef& arg : op.inputs) ToProto(op, arg, *message.add_input_arg());
  for (const ArgDef& arg : op.outputs) ToProto(op, arg, *message.add_output_arg());
  for (const AttrDef& attr : op.attrs) {
    proto::OpDef::AttrDef& to = *message.add_attr();
    to.set_name(attr.name);
    to.set_type(TypeName(attr));
    to.set_has_minimum(attr.minimum.has_value());
    to.set_minimum(attr.minimum.value_or(0));
    if (attr.default_value) AttrToProto(*attr.default_value, to.mutable_default_value());
    if (!attr.allowed_types.empty()) AttrToProto(attr.allowed_types, to.mutable_allowed_values());
    if (!attr.allowed_strings.empty()) AttrToProto(attr.allowed_strings, to.mutable_allowed_values());
  }
}

std::vector<std::string> PublicOps() {
  std::vector<std::string> names = OpRegistry::Global().Names();
  std::erase_if(names, [](const std::string& name) { return name.starts_with('_'); });
  return names;
}

TF_Buffer* KernelsOf(const std::vector<std::string>& ops) {
  proto::KernelList list;
  for (const std::string& op : ops) {
    if (!OpRegistry::Global().Has(op)) continue;
    proto::KernelDef& kernel = *list.add_kernel();
    kernel.set_op(op);
    kernel.set_device_type("CPU");
  }
  return NewBuffer(ToBinary(list));
}

proto::ApiDef DefaultApi(const proto::OpDef& op) {
  proto::ApiDef api;
  api.set_graph_op_name(op.name());
  api.set_visibility(proto::ApiDef::VISIBLE);
  api.add_endpoint()->set_name(op.name());
  api.set_summary(op.summary());
  api.set_description(op.description());
  const auto copy = [](const auto& from, auto* to) {
    to->set_name(from.name());
    to->set_rename_to(from.name());
    to->set_description(from.description());
    return to;
  };
  for (const auto& arg : op.input_arg()) api.add_arg_order(copy(arg, api.add_in_arg())->name());
  for (const auto& arg : op.output_arg()) copy(arg, api.add_out_arg());
  for (const auto& attr : op.attr()) {
    proto::ApiDef::Attr* to = copy(attr, api.add_attr());
    if (attr.has_default_value()) *to->mutable_default_value() = attr.default_value();
  }
  return api;
}

// Moves each of `changes` into the item that has its name.
template <typename Items>
void MergeByName(Items& changes, Items& items) {
  for (const auto& change : changes) {
    const auto item = std::ranges::find_if(items, [&](const auto& each) { return each.name() == change.name(); });
    if (item == items.end()) throw FailedPrecondition("the op has nothing named '", change.name(), "'");
    item->MergeFrom(change);
  }
  changes.Clear();
}

}  // namespace

TF_Buffer* TF_GetAllOpList() {
  return Guarded(nullptr, [] {
    proto::OpList list;
    for (const std::string& name : PublicOps()) ToProto(*OpRegistry::Global().Find(name), *list.add_op());
    return NewBuffer(ToBinary(list));
  });
}

void TF_GraphGetOpDef(TF_Graph* graph, const char* op_name, TF_Buffer* op_def, TF_Status* status) {
  Guarded(status, [&] {
    if (const OpDef* op = OpRegistry::Global().Find(TextOf(op_name, "op_name"))) {
      proto::OpDef message;
      ToProto(*op, message);
      return FillBuffer(op_def, ToBinary(message));
    }
    const std::lock_guard guard(NotNull(graph, "graph").adding);
    proto::FunctionDefLibrary library;
    graph->graph->impl().library.ToProto(&library);
    for (const proto::FunctionDef& function : library.function()) {
      if (function.signature().name() == op_name) return FillBuffer(op_def, ToBinary(function.signature()));
    }
    throw NotFound("there is no op or function named '", op_name, "'");
  });
}

TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status) {
  return Guarded(status, [] { return KernelsOf(PublicOps()); });
}

TF_Buffer* TF_GetRegisteredKernelsForOp(const char* name, TF_Status* status) {
  return Guarded(status, [&] { return KernelsOf({std::string(TextOf(name, "name"))}); });
}

TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer* op_list, TF_Status* status) {
  return Guarded(status, [&] {
    auto map = std::make_unique<TF_ApiDefMap>();
    const auto list = Parse<proto::OpList>(BytesOf(op_list));
    for (const proto::OpDef& op : list.op()) map->definitions[op.name()] = DefaultApi(op);
    return map.release();
  });
}

void TF_DeleteApiDefMap(TF_ApiDefMap* map) { delete map; }

void TF_ApiDefMapPut(TF_ApiDefMap* map, const char* text, size_t length, TF_Status* status) {
  Guarded(status, [&] {
    proto::ApiDefs changes;
    ParseMessage(BytesOf(text, length), changes, "the ApiDefs");
    const std::lock_guard guard(NotNull(map, "map").mutex);
    for (proto::ApiDef& change : *changes.mutable_op()) {
      const auto found = map->definitions.find(change.graph_op_name());
      if (found == map->definitions.end()) continue;
      proto::ApiDef& api = found->second;
      MergeByName(*change.mutable_in_arg(), *api.mutable_in_arg());
      MergeByName(*change.mutable_out_arg(), *api.mutable_out_arg());
      MergeByName(*change.mutable_attr(), *api.mutable_attr());
      if (change.endpoint_size() > 0) api.clear_endpoint();
      if (change.arg_order_size() > 0) api.clear_arg_order();
      api.MergeFrom(change);
    }
  });
}

TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap* map, const char* name, size_t length, TF_Status* status) {
  return Guarded(status, [&]() -> TF_Buffer* {
    const std::lock_guard guard(NotNull(map, "map").mutex);
    const auto found = map->definitions.find(BytesOf(name, length));
    return found == map->definitions.end() ? nullptr : NewBuffer(ToBinary(found->second));
  });
}
