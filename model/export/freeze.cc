#include "model/export/freeze.h"

#include <algorithm>

#include "graph/ir/node.h"
#include "io/tensor_proto.h"
#include "model/export/graph_editor.h"

namespace sluice::internal {
namespace {

bool IsAnyOf(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

class Freezer {
 public:
  Freezer(GraphEditor& editor, const Session* session) : editor_(editor), session_(session) {}

  void Visit(Operation op) {
    const Node& source = NodeOf(op);
    const auto in_branch = [&](Operation from) { return from && in_branch_.contains(from); };
    if (source.flow == Flow::kSwitch ||
        (source.flow != Flow::kMerge &&
         (std::ranges::any_of(source.inputs, in_branch) || std::ranges::any_of(source.control_inputs, in_branch)))) {
      in_branch_.insert(op);
    }
    proto::NodeDef* node = editor_.Find(op.name());
    if (!node) return;
    if (session_ && IsVariable(source)) {
      const Tensor value = session_->GetVariable({.handle = op.output()});
      GraphEditor::Become(*node, "Const", {}, {{"dtype", value.dtype()}, {"value", value}});
    }
    if (node->op() == "Const") {
      values_[op] = DTypeFromProto((*node->mutable_attr())["dtype"].type());
      return;
    }
    for (int i = 0; i < op.num_inputs(); ++i) {
      const auto found = values_.find(op.input(i).op());
      const bool wants_variable = op.input(i).dtype() == DType::kResource ||
                                  (source.def && source.input_arg(i).is_ref) || node->op().starts_with("Ref") ||
                                  (i == 0 && node->op().starts_with("Assign"));
      if (found != values_.end() && wants_variable) return TakeValue(op, *node, found->second);
    }
  }

 private:
  // Rewrites a node that took a variable, and now gets a value of type `dtype`.
  void TakeValue(Operation op, proto::NodeDef& node, DType dtype) {
    const std::string type = node.op();
    const auto become = [&](const std::string& other, std::initializer_list<int> kept_inputs, const Attrs& attrs) {
      std::vector<std::string> inputs;
      for (const int i : kept_inputs) inputs.push_back(node.input(i));
      GraphEditor::Become(node, other, inputs, attrs);
    };
    if (type == "ReadVariableOp") return become("Identity", {0}, {{"T", dtype}});
    if (type == "VariableShape") return become("Shape", {0}, {{"T", dtype}, {"out_type", op.output().dtype()}});
    if (IsAnyOf(type, {"VarIsInitializedOp", "IsVariableInitialized"})) {
      node.add_input("^" + op.input(0).op().name());
      return become("Const", {}, {{"dtype", DType::kBool}, {"value", Tensor::Scalar(true)}});
    }
    if (IsAnyOf(type, {"ResourceGather", "ResourceGatherNd"})) return TakeRows(op, node, dtype);
    if (type == "Identity" || type == "RefIdentity" || NodeOf(op).flow != Flow::kNone) {
      if (type.starts_with("Ref")) node.set_op(type.substr(3));
      (*node.mutable_attr())["T"].set_type(static_cast<proto::DataType>(dtype));
      node.mutable_attr()->erase("_output_shapes");
      values_[op] = dtype;
      return;
    }
    if (!type.starts_with("Assign")) {
      throw Unimplemented(NodeOf(op).Describe(),
                          " needs a variable, so the graph cannot be frozen; export it with its ",
                          "variables, or fetch outputs that don't need this node");
    }
    // What is written in a branch is, in practice, batch normalisation's averages when training. The result stays right
    // for that run, and is forgotten after it.
    if (session_ && !in_branch_.contains(op)) {
      throw FailedPrecondition("the outputs depend on ", NodeOf(op).Describe(), ", which changes a variable, so the ",
                               "graph cannot be frozen; export it with its variables");
    }
    values_[op] = dtype;
    if (type == "AssignAdd" || type == "AssignSub") return become(type.substr(6), {0, 1}, {{"T", dtype}});
    become("Identity", {1}, {{"T", dtype}});
  }

  void TakeRows(Operation op, proto::NodeDef& node, DType dtype) {
    Attrs attrs = {{"Tparams", dtype}, {"Tindices", op.input(1).dtype()}};
    std::vector<std::string> inputs = {node.input(0), node.input(1)};
    if (node.op() == "ResourceGatherNd") return GraphEditor::Become(node, "GatherNd", inputs, attrs);
    const auto batch_dims = op.attrs().GetOr<int64_t>("batch_dims", 0);
    if (batch_dims == 0) return GraphEditor::Become(node, "Gather", inputs, attrs);
    proto::NodeDef& axis = editor_.AddConst(editor_.UniqueName(op.name() + "/axis"), Tensor::Scalar(batch_dims));
    axis.add_input("^" + op.input(1).op().name());  // Puts it in the same loop.
    inputs.push_back(axis.name());
    GraphEditor::Become(node, "GatherV2", inputs, attrs.Set("Taxis", DType::kInt64).Set("batch_dims", batch_dims));
  }

  GraphEditor& editor_;
  const Session* session_;
  std::unordered_map<Operation, DType, HandleHash> values_;  // Nodes that give a value where a variable is expected.
  std::unordered_set<Operation, HandleHash> in_branch_;
};

}  // namespace

void Freeze(GraphEditor& editor, const std::vector<Operation>& nodes, const Session* session) {
  Freezer freezer(editor, session);
  for (const Operation op : nodes) freezer.Visit(op);
}

size_t Unfreeze(proto::GraphDef& graph, const std::function<bool(const std::string& name, int rank)>& chosen) {
  GraphEditor editor(graph);
  size_t count = 0;
  for (int i = 0, size = graph.node_size(); i < size; ++i) {
    proto::NodeDef& node = *graph.mutable_node(i);
    if (node.op() != "Const" || node.input_size() > 0 || !node.attr().contains("value")) continue;
    const proto::TensorProto& value = node.attr().at("value").tensor();
    const DType dtype = DTypeFromProto(value.dtype());
    const PartialShape shape = ShapeFromProto(value.tensor_shape());
    if (!IsFloating(dtype) || !chosen(node.name(), shape.rank())) continue;
    proto::NodeDef& initial = editor.Add(editor.UniqueName(node.name() + "/initial_value"), "Const", {});
    initial.mutable_attr()->swap(*node.mutable_attr());
    GraphEditor::Become(node, "VariableV2", {}, {{"dtype", dtype}, {"shape", shape}});
    editor.Add(node.name() + "/Assign", "Assign", {node.name(), initial.name()}, {{"T", dtype}});
    ++count;
  }
  return count;
}

}  // namespace sluice::internal
