#include "model/load/saved_gradients.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/ir/graph_impl.h"
#include "graph/ir/tensor_name.h"

namespace sluice::internal {
namespace {

// The graph's tensor for each variable, constant or table that it passes to a function, by the object's number.
std::map<int, std::string> BoundTensors(const proto::MetaGraphDef& meta) {
  const auto& traces = meta.object_graph_def().concrete_functions();
  std::map<int, std::string> tensors;
  for (const proto::NodeDef& node : meta.graph_def().node()) {
    const auto callee = node.attr().find("f");
    const auto trace = callee == node.attr().end() ? traces.end() : traces.find(callee->second.func().name());
    if (trace == traces.end()) continue;
    const auto& bound = trace->second.bound_inputs();
    const auto inputs =
        std::ranges::count_if(node.input(), [](const std::string& name) { return !name.starts_with('^'); });
    for (int i = 0; i < bound.size() && bound.size() <= inputs; ++i) {
      const TensorName name = ParseTensorName(node.input(static_cast<int>(inputs) - bound.size() + i));
      tensors[bound[i]] = StrCat(name.node, ':', name.index);
    }
  }
  return tensors;
}

// For a variable that only a gradient reads. Empty unless its name is its own.
std::string HandleNamed(const proto::MetaGraphDef& meta, const std::string& variable) {
  const auto has_the_name = [&](const proto::SavedObject& object) { return object.variable().name() == variable; };
  if (std::ranges::count_if(meta.object_graph_def().nodes(), has_the_name) != 1) return "";
  for (const proto::NodeDef& node : meta.graph_def().node()) {
    const auto name = node.attr().find("shared_name");
    if (node.op() == "VarHandleOp" && name != node.attr().end() && name->second.s() == variable)
      return node.name() + ":0";
  }
  return "";
}

SavedGradient::Capture CaptureOf(const proto::MetaGraphDef& meta, const std::map<int, std::string>& bound, int number) {
  if (const auto found = bound.find(number); found != bound.end()) return {.tensor = found->second};
  if (number < 0 || number >= meta.object_graph_def().nodes_size()) return {};
  const proto::SavedObject& object = meta.object_graph_def().nodes(number);
  if (object.has_constant()) return {.tensor = object.constant().operation() + ":0"};
  if (object.has_variable()) return {.tensor = HandleNamed(meta, object.variable().name())};
  return {object.captured_tensor().concrete_function(), object.captured_tensor().name()};
}

// Python returns a gradient or None for each input, and the function has a result for each gradient.
std::optional<Dims> TargetsOf(const proto::StructuredValue& results) {
  if (results.has_tensor_spec_value()) return Dims{0};
  const auto& each = results.has_tuple_value() ? results.tuple_value().values() : results.list_value().values();
  Dims targets;
  for (int i = 0; i < each.size(); ++i) {
    if (each[i].has_none_value()) continue;
    if (!each[i].has_tensor_spec_value()) return std::nullopt;
    targets.push_back(i);
  }
  return targets;
}

}  // namespace

void DeclareSavedGradients(const proto::MetaGraphDef& meta, Graph& graph) {
  const auto& registered = meta.graph_def().library().registered_gradients();
  if (registered.empty()) return;
  const auto& traces = meta.object_graph_def().concrete_functions();
  const std::map<int, std::string> bound = BoundTensors(meta);
  for (const proto::RegisteredGradient& pair : registered) {
    const auto trace = traces.find(pair.gradient_func());
    if (trace == traces.end() || pair.registered_op_type().empty()) continue;
    const std::optional<Dims> targets = TargetsOf(trace->second.output_signature());
    if (!targets) continue;
    SavedGradient gradient{.function = pair.gradient_func(), .targets = *targets};
    for (const int number : trace->second.bound_inputs()) gradient.captures.push_back(CaptureOf(meta, bound, number));
    graph.impl().library.AddSavedGradient(pair.registered_op_type(), std::move(gradient));
  }
}

}  // namespace sluice::internal
