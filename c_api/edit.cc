// Changing operations that are already in a graph.
#include <algorithm>

#include "c_api/messages.h"
#include "graph/ir/graph_def.h"
#include "graph/schema/infer.h"
#include "io/tensor_proto.h"
#include "sluice/proto/registry.pb.h"

using namespace sluice;
using namespace sluice::internal;

namespace {

void Edit(TF_Graph* graph, TF_Operation* op, TF_Status* status, FunctionRef<void(Node&)> change) noexcept {
  Guarded(status, [&] {
    const std::lock_guard guard(NotNull(graph, "graph").adding);
    const Node& node = NodeOf(Checked(graph, op));
    GraphImpl& impl = graph->graph->impl();
    const std::unique_lock lock(impl.mutex);
    if (impl.CallOf(node)) throw Unimplemented("'", node.name, "' calls a function, and so can't be changed");
    change(*impl.nodes[node.id]);
    ++Edits();
  });
}

void NoteInput(TF_Graph& graph, const Node& node, Operation input) {
  const bool closes_loop = node.flow == Flow::kMerge && NodeOf(input).flow == Flow::kNextIteration;
  if (input.id() >= node.id && !closes_loop) graph.is_in_order = false;
}

// Gives `node` the attributes of `changed`, if its readers would still fit.
void ChangeAttrs(Node& node, FunctionRef<void(Attrs&)> change) {
  Node changed{.name = node.name, .op = node.op, .inputs = node.inputs};
  for (const Attrs::Entry& attr : std::span(node.attrs.begin(), node.written_attrs))
    changed.attrs.Set(attr.name, attr.value);
  change(changed.attrs);
  changed.written_attrs = static_cast<int>(changed.attrs.size());
  if (node.def) {
    Bind(changed, *node.def);
    InferOutputs(changed);
    if (!std::ranges::equal(changed.outputs, node.outputs, {}, &TensorInfo::dtype, &TensorInfo::dtype)) {
      throw InvalidArgument("that would change the types of the outputs of ", node.Describe());
    }
    node.outputs = std::move(changed.outputs);
  }
  node.attrs = std::move(changed.attrs);
  node.written_attrs = changed.written_attrs;
}

}  // namespace

void TF_UpdateEdge(TF_Graph* graph, TF_Output source, TF_Input target, TF_Status* status) {
  Edit(graph, target.oper, status, [&](Node& node) {
    const Output old = Operation(&node).input(target.index), replacement = Checked(graph, source);
    if (replacement.dtype() != old.dtype() || !replacement.shape().CouldBe(old.shape())) {
      throw InvalidArgument("input ", target.index, " of ", node.Describe(), " is ", old.dtype(), old.shape(),
                            ", but '", replacement.name(), "' is ", replacement.dtype(), replacement.shape());
    }
    node.inputs[target.index] = replacement;
    NoteInput(*graph, node, replacement);
    // What followed from the old input's value no longer holds.
    for (const auto& later : std::span(graph->graph->impl().nodes).subspan(node.id)) {
      for (TensorInfo& output : later->outputs) {
        if (!later->inputs.empty()) output.value = {};
      }
    }
  });
}

void TF_AddOperationControlInput(TF_Graph* graph, TF_Operation* op, TF_Operation* input) {
  Edit(graph, op, nullptr,
       [&](Node& node) { NoteInput(*graph, node, node.control_inputs.emplace_back(Checked(graph, input))); });
}

void TF_RemoveAllControlInputs(TF_Graph* graph, TF_Operation* op) {
  Edit(graph, op, nullptr, [&](Node& node) { node.control_inputs.clear(); });
}

void TF_SetRequestedDevice(TF_Graph* graph, TF_Operation* op, const char* device) {
  Edit(graph, op, nullptr, [&](Node& node) { node.device = TextOf(device, "device"); });
}

void TF_SetAttr(TF_Graph* graph, TF_Operation* op, const char* name, TF_Buffer* attr_value, TF_Status* status) {
  Edit(graph, op, status, [&](Node& node) {
    ChangeAttrs(node, [&](Attrs& attrs) {
      attrs.Set(TextOf(name, "name"), AttrFromProto(Parse<proto::AttrValue>(BytesOf(attr_value))));
    });
  });
}

void TF_ClearAttr(TF_Graph* graph, TF_Operation* op, const char* name, TF_Status* status) {
  Edit(graph, op, status,
       [&](Node& node) { ChangeAttrs(node, [&](Attrs& attrs) { attrs.Erase(TextOf(name, "name")); }); });
}

void TF_SetFullType(TF_Graph* graph, TF_Operation* op, const TF_Buffer* full_type) {
  Edit(graph, op, nullptr, [&](Node& node) {
    auto rest = Parse<proto::NodeDef>(node.unread_fields);
    *rest.mutable_experimental_type() = Parse<proto::FullTypeDef>(BytesOf(full_type));
    node.unread_fields = ToBinary(rest);
  });
}

TF_Buffer* TF_GetHandleShapeAndType(TF_Graph* graph, TF_Output output) {
  return Guarded(nullptr, [&]() -> TF_Buffer* {
    const std::shared_ptr<const TensorInfo> held = InfoOf(Checked(graph, output)).held;
    if (!held) return nullptr;
    proto::HandleData data;
    data.set_is_set(true);
    proto::HandleData::ShapeAndType& only = *data.add_shape_and_type();
    only.set_dtype(static_cast<proto::DataType>(held->dtype));
    ShapeToProto(held->shape, only.mutable_shape());
    return NewBuffer(ToBinary(data));
  });
}

void TF_SetHandleShapeAndType(TF_Graph* graph, TF_Output output, const void* bytes, size_t length, TF_Status* status) {
  Edit(graph, output.oper, status, [&](Node& node) {
    const auto data = Parse<proto::HandleData>(BytesOf(bytes, length));
    std::shared_ptr<const TensorInfo>& held = node.outputs[Checked(graph, output).index()].held;
    held = nullptr;
    if (data.shape_and_type_size() != 1) return;
    const proto::HandleData::ShapeAndType& only = data.shape_and_type(0);
    held = std::make_shared<TensorInfo>(
        TensorInfo{.dtype = DTypeFromProto(only.dtype()), .shape = ShapeFromProto(only.shape())});
  });
}

void TF_SetRequireShapeInferenceFns(TF_Graph*, bool) {}
