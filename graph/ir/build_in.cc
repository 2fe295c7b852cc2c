#include "graph/ir/build_in.h"

#include <algorithm>

namespace sluice::internal {
namespace {

Operation AddMarker(GraphImpl& graph, Region* region, const std::string& name, std::vector<Operation> after) {
  Node node{.name = graph.node_names.Unique(name),
            .op = "Const",
            .attrs = {{"dtype", DType::kBool}, {"value", Tensor::Scalar(true)}},
            .control_inputs = std::move(after)};
  PlaceIn(graph, region, node);
  return graph.Add(std::move(node));
}

// The output of a Switch in `branch`'s parent that carries `tensor` into `branch`.
Output SwitchInto(GraphImpl& graph, Region* branch, Output tensor) {
  if (const auto other = branch->opposite->captured.find(tensor); other != branch->opposite->captured.end()) {
    return other->second.op().output(branch->side);
  }
  Node data{.inputs = {tensor}};
  PlaceIn(graph, branch->parent, data);
  return AddFlow(graph, "Switch", PrefixOf(branch->predicate), {data.inputs[0], branch->predicate}, {},
                 data.control_inputs)
      .output(branch->side);
}

Operation Pivot(GraphImpl& graph, Region* region) {
  if (region->pivot) return region->pivot;
  const std::string prefix = region->is_loop() ? region->frame_name + '/' : PrefixOf(region->predicate);
  if (region->is_loop()) {
    region->pivot = Capture(graph, region, AddMarker(graph, region->parent, prefix + "pivot", {}).output());
  } else {
    region->pivot = graph.Add({.name = graph.node_names.Unique(prefix + (region->side ? "switch_t" : "switch_f")),
                               .op = "Identity",
                               .inputs = {SwitchInto(graph, region, region->predicate)}});
  }
  return region->pivot;
}

// A control edge can't cross into a frame, so a constant that waits for `op` enters in its place.
Operation CaptureControl(GraphImpl& graph, Region* region, Operation op) {
  Region* home = op ? NodeOf(op).region : region;
  if (home->frame() == region->frame() || !home->frame()->Contains(region)) return op;
  Region* outside = region->frame()->parent;
  return Capture(graph, region->frame(), AddMarker(graph, outside, op.name() + "/done", {op}).output());
}

}  // namespace

std::string PrefixOf(Operation op) { return op.name().substr(0, op.name().rfind('/') + 1); }

Operation AddFlow(GraphImpl& graph, std::string_view op, const std::string& prefix, std::vector<Output> inputs,
                  Attrs attrs, std::vector<Operation> after) {
  const bool by_reference = op != "Merge" && InfoOf(inputs[0]).is_ref;
  return graph.Add({.name = graph.node_names.Unique(StrCat(prefix, op)),
                    .op = StrCat(by_reference ? "Ref" : "", op),
                    .attrs = std::move(attrs),
                    .inputs = std::move(inputs),
                    .control_inputs = std::move(after)});
}

Output AddEnter(GraphImpl& graph, Region* loop, Output tensor, bool is_constant, std::vector<Operation> after) {
  Attrs attrs = {{"frame_name", loop->frame_name},
                 {"is_constant", is_constant},
                 {"parallel_iterations", loop->parallel_iterations}};
  const std::string prefix = loop->frame_name.substr(0, loop->frame_name.rfind('/') + 1);
  return AddFlow(graph, "Enter", prefix, {tensor}, std::move(attrs), std::move(after)).output();
}

Output Capture(GraphImpl& graph, Region* region, Output tensor) {
  const Region* home = graph.regions.Of(tensor);
  if (home == region || region->kind == Region::Kind::kRoot) return tensor;
  if (!home->Contains(region)) {
    throw InvalidArgument("'", tensor.name(), "' was made in another loop or branch; return it from there to use it");
  }
  if (const auto found = region->captured.find(tensor); found != region->captured.end()) return found->second;
  Output inside = Capture(graph, region->parent, tensor);
  if (region->is_loop()) {
    inside = AddEnter(graph, region, inside, true);
  } else if (!region->is_loop_body()) {
    inside = SwitchInto(graph, region, tensor);
  }
  return region->captured[tensor] = inside;
}

void PlaceIn(GraphImpl& graph, Region* region, Node& node) {
  if (region->kind == Region::Kind::kRoot) return;
  for (Output& input : node.inputs) input = Capture(graph, region, input);
  for (Operation& input : node.control_inputs) input = CaptureControl(graph, region, input);
  // Invariants alone would not make it run once in each iteration.
  const auto varies = [&](Output input) {
    return graph.regions.Of(input) == region && NodeOf(input).flow != Flow::kEnter;
  };
  if (std::ranges::none_of(node.inputs, varies)) node.control_inputs.push_back(Pivot(graph, region));
}

}  // namespace sluice::internal
