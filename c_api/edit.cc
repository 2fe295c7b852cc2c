// Changing operations that are already in a graph.
#include "c_api/messages.h"
#include "graph/algorithms/editor.h"
#include "graph/ir/graph_def.h"
#include "io/tensor_proto.h"
#include "sluice/proto/registry.pb.h"

using namespace sluice;
using namespace sluice::internal;

namespace {

void Edit(TF_Graph* graph, TF_Operation* op, TF_Status* status,
          FunctionRef<void(GraphEditor&, Operation)> change) noexcept {
  Guarded(status, [&] {
    const std::lock_guard guard(NotNull(graph, "graph").adding);
    const Operation checked = Checked(graph, op);
    GraphEditor editor(*graph->graph);
    change(editor, checked);
    ++Edits();
  });
}

void NoteNewInput(TF_Graph& graph, Operation op, Operation input) {
  const bool closes_loop = NodeOf(op).flow == Flow::kMerge && NodeOf(input).flow == Flow::kNextIteration;
  if (input.id() >= op.id() && !closes_loop) graph.is_in_order = false;
}

}  // namespace

void TF_UpdateEdge(TF_Graph* graph, TF_Output source, TF_Input target, TF_Status* status) {
  Edit(graph, target.oper, status, [&](GraphEditor& editor, Operation reader) {
    const Output input = Checked(graph, source);
    editor.SetInput(reader, target.index, input);
    NoteNewInput(*graph, reader, input);
  });
}

void TF_AddOperationControlInput(TF_Graph* graph, TF_Operation* op, TF_Operation* input) {
  Edit(graph, op, nullptr, [&](GraphEditor& editor, Operation node) {
    const Operation awaited = Checked(graph, input);
    editor.AddControlInput(node, awaited);
    NoteNewInput(*graph, node, awaited);
  });
}

void TF_RemoveAllControlInputs(TF_Graph* graph, TF_Operation* op) {
  Edit(graph, op, nullptr, [&](GraphEditor& editor, Operation node) { editor.ClearControlInputs(node); });
}

void TF_SetRequestedDevice(TF_Graph* graph, TF_Operation* op, const char* device) {
  Edit(graph, op, nullptr,
       [&](GraphEditor& editor, Operation node) { editor.SetDevice(node, TextOf(device, "device")); });
}

void TF_SetAttr(TF_Graph* graph, TF_Operation* op, const char* name, TF_Buffer* attr_value, TF_Status* status) {
  Edit(graph, op, status, [&](GraphEditor& editor, Operation node) {
    Attrs attrs = WrittenAttrs(node);
    attrs.Set(TextOf(name, "name"), AttrFromProto(Parse<proto::AttrValue>(BytesOf(attr_value))));
    editor.SetAttrs(node, std::move(attrs));
  });
}

void TF_ClearAttr(TF_Graph* graph, TF_Operation* op, const char* name, TF_Status* status) {
  Edit(graph, op, status, [&](GraphEditor& editor, Operation node) {
    Attrs attrs = WrittenAttrs(node);
    attrs.Erase(TextOf(name, "name"));
    editor.SetAttrs(node, std::move(attrs));
  });
}

void TF_SetFullType(TF_Graph* graph, TF_Operation* op, const TF_Buffer* full_type) {
  Edit(graph, op, nullptr, [&](GraphEditor& editor, Operation node) {
    auto rest = Parse<proto::NodeDef>(NodeOf(node).unread_fields);
    *rest.mutable_experimental_type() = Parse<proto::FullTypeDef>(BytesOf(full_type));
    editor.SetUnreadFields(node, ToBinary(rest));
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
  Edit(graph, output.oper, status, [&](GraphEditor& editor, Operation /*node*/) {
    const auto data = Parse<proto::HandleData>(BytesOf(bytes, length));
    std::shared_ptr<const TensorInfo> held;
    if (data.shape_and_type_size() == 1) {
      const proto::HandleData::ShapeAndType& only = data.shape_and_type(0);
      held = std::make_shared<TensorInfo>(
          TensorInfo{.dtype = DTypeFromProto(only.dtype()), .shape = ShapeFromProto(only.shape())});
    }
    editor.SetHeld(Checked(graph, output), std::move(held));
  });
}

void TF_SetRequireShapeInferenceFns(TF_Graph*, bool) {}
