#include "model/export/freeze.h"

#include <algorithm>

#include "io/text.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

bool Mentions(const std::string& name, std::initializer_list<std::string_view> words) {
  const std::string lower = Lower(name);
  return std::ranges::any_of(words, [&](std::string_view word) { return lower.find(word) != std::string::npos; });
}

// Which runs reach a tensor, from the most to the fewest.
enum class Reach : uint8_t {
  kAnyRun,
  kWhenFlagIsFed,  // Only those that feed a boolean placeholder, with other than its default.
  kWhenTraining,   // Only those that feed true to a flag that is named for training, or none at all.
};

// Works out the Reach of each node, by the rules of dead tensors: a node needs all its inputs, and a Merge any one.
// A loop's Switch, or a branch on the data, narrows nothing.
class Reaches {
 public:
  Reaches(const Session& session, const std::vector<Output>& fed) : session_(session), fed_(fed) {}

  // Nodes come in the order of their ids.
  Reach Visit(Operation op) {
    const Node& node = NodeOf(op);
    const bool merges = node.flow == Flow::kMerge;
    Reach reach = merges ? Reach::kWhenTraining : Reach::kAnyRun;
    for (const Output input : node.inputs) {
      if (!IsBackEdge(input)) reach = merges ? std::min(reach, Of(input)) : std::max(reach, Of(input));
    }
    for (const Operation input : node.control_inputs) {
      if (!merges) reach = std::max(reach, reaches_[input]);
    }
    return reaches_[op] = reach;
  }

 private:
  Reach Of(Output tensor) {
    const Node& node = NodeOf(tensor);
    if (node.flow != Flow::kSwitch || node.inputs.size() != 2) return reaches_[tensor.op()];
    return std::max(reaches_[tensor.op()], When(node.inputs[1], /*value=*/tensor.index() == 1));
  }

  // The runs in which `predicate` has `value`.
  Reach When(Output predicate, bool value) const {
    while (!IsFlag(predicate) && !predicate.constant() && HandsOnItsTruth(NodeOf(predicate))) {
      if (NodeOf(predicate).Computes("LogicalNot")) value = !value;
      predicate = predicate.op().input(0);
    }
    const auto unless_it_is = [&](const Tensor* known, Reach otherwise) {
      const bool differs =
          known && known->dtype() == DType::kBool && known->size() == 1 && known->values<bool>()[0] != value;
      return differs ? otherwise : Reach::kAnyRun;
    };
    if (IsFlag(predicate)) {
      if (predicate.dtype() != DType::kBool) return Reach::kAnyRun;
      const bool asks_for_training = value && Mentions(predicate.op().name(), {"train", "phase"});
      const Reach when_fed = asks_for_training ? Reach::kWhenTraining : Reach::kWhenFlagIsFed;
      const bool has_default = predicate.op().num_inputs() > 0 && !std::ranges::count(fed_, predicate);
      return has_default ? unless_it_is(predicate.op().input(0).constant(), when_fed) : when_fed;
    }
    if (!IsVariable(NodeOf(predicate))) return unless_it_is(predicate.constant(), Reach::kWhenTraining);
    const Tensor frozen = session_.GetVariable({.handle = predicate});
    return unless_it_is(&frozen, Reach::kWhenTraining);
  }

  bool IsFlag(Output tensor) const { return tensor.op().Is(Trait::kPlaceholder) || std::ranges::count(fed_, tensor); }

  static bool HandsOnItsTruth(const Node& node) {
    if (!node.def || node.inputs.empty()) return false;
    if (node.flow == Flow::kEnter || node.flow == Flow::kSwitch || node.Computes("LogicalNot")) return true;
    return node.inputs.size() == 1 && (node.def->view || node.def->moves_values);
  }

  const Session& session_;
  const std::vector<Output>& fed_;
  std::unordered_map<Operation, Reach, HandleHash> reaches_;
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
  Freezer(GraphEditor& draft, const std::vector<Output>& fed, const Session* session)
      : draft_(draft), session_(session) {
    if (session) reaches_.emplace(*session, fed);
  }

  void Visit(Operation op) {
    const Reach reach = reaches_ ? reaches_->Visit(op) : Reach::kWhenTraining;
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
      if (found != values_.end() && WantsVariable(op, i)) return TakeValue(op, node, found->second, reach);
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
  void TakeValue(Operation op, Operation node, DType dtype, Reach reach) {
    const std::string& type = op.type();
    const OpDef* def = DefOf(op);
    if (def && def->writes_variables) return ForgetWrite(op, node, dtype, reach);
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
  void ForgetWrite(Operation op, Operation node, DType dtype, Reach reach) {
    const Node* variable = op.is_supported() ? VariableBehind(op.input(0)) : nullptr;
    const std::string& name = variable ? variable->name : op.name();
    const bool is_average = Mentions(name, {"moving", "running_", "pop_", "mean", "variance"});
    if (reach == Reach::kAnyRun || (reach == Reach::kWhenFlagIsFed && !is_average)) {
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
  std::optional<Reaches> reaches_;
  std::unordered_map<Operation, DType, HandleHash> values_;  // Nodes that give a value where a variable is expected.
};

}  // namespace

void Freeze(GraphEditor& draft, const std::vector<Operation>& nodes, const std::vector<Output>& fed,
            const Session* session) {
  Freezer freezer(draft, fed, session);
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
