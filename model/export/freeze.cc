#include "model/export/freeze.h"

#include <algorithm>

#include "graph/ir/region.h"
#include "model/analysis/training_signs.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// Works out which nodes run only in training, by the rules of dead tensors: a node needs all its inputs, and a Merge
// any one. A loop's Switch, or a branch on the data, narrows nothing.
class TrainingOnly {
 public:
  TrainingOnly(const Session& session, const std::vector<Operation>& nodes, const std::vector<Output>& fed)
      : session_(session), fed_(fed) {
    for (const Operation op : nodes) {
      const Region* region = NodeOf(op).region;
      if (!UpdatesMovingAverage(NodeOf(op)) || region->kind != Region::Kind::kBranch) continue;
      updates_averages_.push_back(Traced({region->predicate, region->side}));
    }
  }

  // Nodes come in the order of their ids.
  bool Visit(Operation op) {
    const Node& node = NodeOf(op);
    const auto is_it = [&](Output input) { return Holds(input); };
    if (node.flow == Flow::kMerge) {
      return nodes_[op] = std::ranges::all_of(node.inputs, [&](Output in) { return IsBackEdge(in) || is_it(in); });
    }
    return nodes_[op] = std::ranges::any_of(node.inputs, is_it) ||
                        std::ranges::any_of(node.control_inputs, [&](Operation input) { return nodes_[input]; });
  }

 private:
  struct Condition {
    bool operator==(const Condition& other) const { return predicate == other.predicate && value == other.value; }

    Output predicate;
    bool value;
  };

  bool Holds(Output tensor) {
    const Node& node = NodeOf(tensor);
    const bool is_side = node.flow == Flow::kSwitch && node.inputs.size() == 2;
    return nodes_[tensor.op()] || (is_side && MeansTraining(Traced({node.inputs[1], tensor.index() == 1})));
  }

  // The same condition, on the tensor that its truth comes from.
  Condition Traced(Condition condition) const {
    auto& [predicate, value] = condition;
    while (!IsFlag(predicate) && !predicate.constant() && HandsOnItsTruth(NodeOf(predicate))) {
      if (NodeOf(predicate).Computes("LogicalNot")) value = !value;
      predicate = predicate.op().input(0);
    }
    return condition;
  }

  // Whether it holds in no run of the frozen graph, or only in those that ask for training by feeding a flag.
  bool MeansTraining(const Condition& condition) const {
    const Output predicate = condition.predicate;
    const auto rules_it_out = [&](const Tensor* known) {
      return known && known->dtype() == DType::kBool && known->size() == 1 &&
             known->values<bool>()[0] != condition.value;
    };
    if (IsFlag(predicate)) {
      const bool asks_for_training = TrainingValueByName(predicate.op().name()) == condition.value ||
                                     std::ranges::count(updates_averages_, condition) > 0;
      if (predicate.dtype() != DType::kBool || !asks_for_training) return false;
      const bool has_default = predicate.op().num_inputs() > 0 && !std::ranges::count(fed_, predicate);
      return !has_default || rules_it_out(predicate.op().input(0).constant());
    }
    if (!IsVariable(NodeOf(predicate))) return rules_it_out(predicate.constant());
    const Tensor frozen = session_.GetVariable({.handle = predicate});
    return rules_it_out(&frozen);
  }

  bool IsFlag(Output tensor) const { return tensor.op().Is(Trait::kPlaceholder) || std::ranges::count(fed_, tensor); }

  static bool HandsOnItsTruth(const Node& node) {
    if (!node.def || node.inputs.empty()) return false;
    if (node.flow == Flow::kEnter || node.flow == Flow::kSwitch || node.Computes("LogicalNot")) return true;
    return node.inputs.size() == 1 && (node.def->view || node.def->moves_values);
  }

  const Session& session_;
  const std::vector<Output>& fed_;
  std::vector<Condition> updates_averages_;  // Of the branches that update a moving average.
  std::unordered_map<Operation, bool, HandleHash> nodes_;
};

// The op that routes a value as this one routes a reference.
std::string_view ValueOpOf(Flow flow) {
  switch (flow) {
    case Flow::kSwitch: return "Switch";
    case Flow::kMerge: return "Merge";
    case Flow::kEnter: return "Enter";
    case Flow::kExit: return "Exit";
    case Flow::kNextIteration: return "NextIteration";
    default: return "Identity";
  }
}

class Freezer {
 public:
  Freezer(GraphEditor& draft, const std::vector<Operation>& nodes, const std::vector<Output>& fed,
          const Session* session)
      : draft_(draft), session_(session) {
    if (session) training_only_.emplace(*session, nodes, fed);
  }

  void Visit(Operation op) {
    const bool in_training = !training_only_ || training_only_->Visit(op);
    const Operation node = draft_.Find(op.name());
    if (!node) return;
    if (session_ && IsVariable(NodeOf(op))) draft_.BecomeConst(node, session_->GetVariable({.handle = op.output()}));
    if (node.type() == "Const") {
      const AttrValue* dtype = node.attrs().Find("dtype");
      if (dtype && dtype->is<DType>()) values_[op] = dtype->get<DType>();
      return;
    }
    for (int i = 0; i < op.num_inputs(); ++i) {
      const auto found = values_.find(op.input(i).op());
      if (found != values_.end() && WantsVariable(op, i)) return TakeValue(op, node, found->second, in_training);
    }
  }

 private:
  // A node that another tool left reading a constant doesn't fit its op, and so has no `def` of its own.
  static const OpDef* DefOf(Operation op) { return OpRegistry::Global().Find(op.type()); }

  static bool WantsVariable(Operation op, int input) {
    const Node& source = NodeOf(op.input(input));
    const int index = op.input(input).index();
    if (index < std::ssize(source.outputs) && source.outputs[index].dtype == DType::kResource) return true;
    if (op.is_supported()) return NodeOf(op).input_arg(input).is_ref;
    const OpDef* def = DefOf(op);
    if (!def || def->inputs.empty() || input > 0) return false;
    return def->inputs[0].is_ref || (def->writes_variables && def->inputs[0].type == DType::kResource);
  }

  // Rewrites a node that took a variable, and now gets a value of type `dtype`.
  void TakeValue(Operation op, Operation node, DType dtype, bool in_training) {
    const std::string& type = op.type();
    const OpDef* def = DefOf(op);
    if (def && def->writes_variables) return ForgetWrite(op, node, dtype, in_training);
    if (type == "ReadVariableOp") return draft_.Become(node, "Identity", {node.input(0)}, {{"T", dtype}});
    if (type == "VariableShape") {
      return draft_.Become(node, "Shape", {node.input(0)}, {{"T", dtype}, {"out_type", op.output().dtype()}});
    }
    if (type == "VarIsInitializedOp") return SayInitialized(node);
    if (type == "IsVariableInitialized") return SayInitialized(node);
    if (type == "ResourceGather") return TakeRows(op, node, dtype);
    if (type == "ResourceGatherNd") {
      return draft_.Become(node, "GatherNd", node.inputs(), {{"Tparams", dtype}, {"Tindices", op.input(1).dtype()}});
    }
    const Flow flow = FlowOf(type);
    if (flow == Flow::kNone && type != "Identity" && type != "RefIdentity") throw NeedsVariable(op);
    Attrs attrs = WrittenAttrs(node);
    attrs.Set("T", dtype).Erase("_output_shapes");
    draft_.Become(node, ValueOpOf(flow), node.inputs(), std::move(attrs));
    values_[op] = dtype;
  }

  void SayInitialized(Operation node) {
    draft_.AddControlInput(node, node.input(0));
    draft_.BecomeConst(node, Tensor::Scalar(true));
  }

  void TakeRows(Operation op, Operation node, DType dtype) {
    Attrs attrs = {{"Tparams", dtype}, {"Tindices", op.input(1).dtype()}};
    const auto batch_dims = op.attrs().GetOr<int64_t>("batch_dims", 0);
    if (batch_dims == 0) return draft_.Become(node, "Gather", node.inputs(), attrs);
    const Output axis = draft_.AddConst(draft_.UniqueName(op.name() + "/axis"), Tensor::Scalar(batch_dims));
    draft_.AddControlInput(axis, node.input(1));  // Puts it in the same loop.
    attrs.Set("Taxis", DType::kInt64).Set("batch_dims", batch_dims);
    draft_.Become(node, "GatherV2", {node.input(0), node.input(1), axis}, attrs);
  }

  // Batch normalisation updates its averages in a branch that only training takes, and a frozen graph doesn't train.
  // Any other write is state that later runs depend on.
  void ForgetWrite(Operation op, Operation node, DType dtype, bool in_training) {
    if (!in_training) {
      throw FailedPrecondition("the outputs depend on ", NodeOf(op).Describe(), ", which changes a variable, so the ",
                               "graph cannot be frozen; export it with its variables");
    }
    values_[op] = dtype;
    if (op.num_inputs() != 2) throw NeedsVariable(op);
    if (op.type() == "AssignAdd") return draft_.Become(node, "Add", node.inputs(), {{"T", dtype}});
    if (op.type() == "AssignSub") return draft_.Become(node, "Sub", node.inputs(), {{"T", dtype}});
    // An assignment gives its new value, and an update of a resource variable gives nothing.
    const OpDef& def = *DefOf(op);
    if (!def.traits.Has(Trait::kAssigns) && !def.outputs.empty()) throw NeedsVariable(op);
    draft_.Become(node, "Identity", {node.input(1)}, {{"T", dtype}});
  }

  static Error NeedsVariable(Operation op) {
    return Unimplemented(NodeOf(op).Describe(), " needs a variable, so the graph cannot be frozen; export it with its ",
                         "variables, or fetch outputs that don't need this node");
  }

  GraphEditor& draft_;
  const Session* session_;
  std::optional<TrainingOnly> training_only_;
  std::unordered_map<Operation, DType, HandleHash> values_;  // Nodes that give a value where a variable is expected.
};

}  // namespace

void Freeze(GraphEditor& draft, const std::vector<Operation>& nodes, const std::vector<Output>& fed,
            const Session* session) {
  Freezer freezer(draft, nodes, fed, session);
  for (const Operation op : nodes) freezer.Visit(op);
}

std::vector<std::string> Unfreeze(GraphEditor& draft,
                                  const std::function<bool(const std::string& name, int rank)>& chosen) {
  std::vector<std::string> names;
  for (const Operation op : draft.operations()) {
    if (!NodeOf(op).Computes("Const") || !op.control_inputs().empty()) continue;
    const Tensor value = op.attrs().Get<Tensor>("value");
    if (!IsFloating(value.dtype()) || !chosen(op.name(), value.rank())) continue;
    const Output initial = draft.AddConst(draft.UniqueName(op.name() + "/initial_value"), value);
    draft.Become(op, "VariableV2", {}, {{"dtype", value.dtype()}, {"shape", value.shape()}});
    draft.Add(op.name() + "/Assign", "Assign", {op.output(), initial}, {{"T", value.dtype()}});
    names.push_back(op.name());
  }
  return names;
}

}  // namespace sluice::internal
