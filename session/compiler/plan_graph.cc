#include "session/compiler/plan_graph.h"

#include <algorithm>

#include "graph/algorithms/order.h"
#include "graph/functions/effects.h"
#include "graph/schema/infer.h"
#include "session/compiler/prune.h"

namespace sluice::internal {
namespace {

bool IsEnd(const Node& node) {
  return node.Is(Trait::kPlanOnly) && (node.op == "_Fetch" || node.op == "_Targets" || node.op == "_Feed");
}

// Whether each node is at its id and after its inputs, with its control inputs in order.
bool IsInOrder(NodeList nodes) {
  for (int id = 0; id < std::ssize(nodes); ++id) {
    const Node& node = *nodes[id];
    if (node.id != id) return false;
    for (const Output input : node.inputs) {
      if (NodeOf(input).id >= id && !ClosesALoop(node, input)) return false;
    }
    int last = -1;
    for (const Operation input : node.control_inputs) {
      if (NodeOf(input).id <= last || NodeOf(input).id >= id) return false;
      last = NodeOf(input).id;
    }
  }
  return true;
}

}  // namespace

PlanGraph::PlanGraph(const Graph& graph, const Request& request) : nodes_(Prune(graph, request)) {
  for (const auto& node : nodes_) {
    if (IsObservable(node->def->effects)) effects_.insert(node.get());
  }
  Tidy();
  if (request.any_shapes) Infer();
}

PlanGraph::PlanGraph(const PlanGraph& other) {
  nodes_.reserve(other.nodes_.size());
  for (const auto& node : other.nodes_) nodes_.push_back(std::make_unique<Node>(*node));
  for (const auto& node : nodes_) {
    for (Output& input : node->inputs) input = nodes_[input.op().id()]->output(input.index());
    for (Operation& input : node->control_inputs) input = Operation(nodes_[input.id()].get());
  }
  for (const Node* node : other.effects_) effects_.insert(nodes_[node->id].get());
}

Node& PlanGraph::Add(const Node& like, std::string_view op, std::vector<Output> inputs, Attrs attrs) {
  auto node = std::make_unique<Node>(Node{.name = like.name, .device = like.device, .id = like.id});
  Rewrite(*node, op, std::move(inputs), std::move(attrs));
  return *nodes_.emplace_back(std::move(node));
}

Output PlanGraph::AddConstant(const Node& like, const Tensor& value) {
  return Add(like, "Const", {}, {{"dtype", value.dtype()}, {"value", value}}).output();
}

void PlanGraph::Rewrite(Node& node, std::string_view op, std::vector<Output> inputs, Attrs attrs) {
  const OpDef* def = OpRegistry::Global().Find(op);
  if (!def) throw Internal("planning needs the op '", op, "', which is not registered");
  node.op = def->name;
  node.inputs = std::move(inputs);
  node.attrs = std::move(attrs);
  Bind(node, *def);
  Node* const one = &node;
  InferAll({&one, 1});
}

void PlanGraph::ApplyReplacements(Node& node) const {
  if (replacements_.empty()) return;
  const auto resolve = [&](Output tensor) {
    for (auto found = replacements_.find(tensor); found != replacements_.end(); found = replacements_.find(tensor)) {
      tensor = found->second;
    }
    return tensor;
  };
  for (Output& input : node.inputs) input = resolve(input);
  for (Operation& input : node.control_inputs) input = resolve({input, -1});
}

void PlanGraph::ForEach(FunctionRef<void(Node&)> visit) {
  for (int i = 0, count = size(); i < count; ++i) {
    ApplyReplacements(*nodes_[i]);
    visit(*nodes_[i]);
  }
  Tidy();
}

void PlanGraph::Tidy() {
  // Most passes change nothing in most graphs, and in a large graph each visit to a node misses the cache.
  const bool in_order = replacements_.empty() && IsInOrder(nodes_);
  if (!in_order) {
    std::ranges::stable_sort(nodes_, {}, &Node::id);
    for (int i = 0; i < size(); ++i) {
      nodes_[i]->id = i;
      ApplyReplacements(*nodes_[i]);
    }
    replacements_.clear();
  }
  std::vector<const Node*> roots = NodesWhere(nodes_, [](const Node& node) { return IsEnd(node); });
  roots.insert(roots.end(), effects_.begin(), effects_.end());
  const NodeSet needed = Upstream(nodes_, std::move(roots));
  const size_t dropped = std::erase_if(nodes_, [&](const auto& node) { return !needed.Contains(*node); });
  if (in_order && dropped == 0) return;
  SortInputsFirst(nodes_);
  for (const auto& node : nodes_) {
    std::ranges::sort(node->control_inputs, {}, &Operation::id);
    node->control_inputs.erase(std::ranges::unique(node->control_inputs).begin(), node->control_inputs.end());
  }
}

void PlanGraph::Infer() {
  std::vector<Node*> all;
  all.reserve(nodes_.size());
  for (const auto& node : nodes_) all.push_back(node.get());
  InferAll(all);
}

const Tensor* ConstantValue(Output tensor) {
  const Node& node = NodeOf(tensor);
  return node.op == "Const" ? &node.attrs.Get<Tensor>("value") : nullptr;
}

const Tensor* BareConstant(Output tensor) {
  return NodeOf(tensor).control_inputs.empty() ? ConstantValue(tensor) : nullptr;
}

std::optional<Dims> BareInts(Output tensor) {
  const Tensor* value = BareConstant(tensor);
  return value && IsInteger(value->dtype()) ? std::optional(value->ToInts()) : std::nullopt;
}

}  // namespace sluice::internal
