#include "session/compiler/analysis/stores.h"

#include <algorithm>
#include <ranges>

#include "session/compiler/analysis/origins.h"

namespace sluice::internal {
namespace {

std::optional<Stores::Read> AsRead(const Node& node) {
  if (node.op == "StackPopV2" || node.op == "TensorArrayReadV3" || node.op == "TensorListGetItem")
    return Stores::Read{};
  if (node.op == "TensorArrayGatherV3") return Stores::Read{.by_rows = true};
  if (node.op == "TensorListPopBack") return Stores::Read{.output = 1};
  return std::nullopt;
}

std::optional<Stores::Write> AsWrite(const Node& node) {
  if (node.op == "StackPushV2" || node.op == "TensorListPushBack") return Stores::Write{node.inputs[1]};
  if (node.op == "TensorArrayWriteV3") return Stores::Write{node.inputs[2]};
  if (node.op == "TensorArrayScatterV3") return Stores::Write{node.inputs[2], true};
  if (node.op == "TensorListFromTensor") return Stores::Write{node.inputs[0], true};
  return std::nullopt;
}

// The inputs whose elements the list that `node` makes may have.
std::span<const Output> ListsHandedOn(const Node& node) {
  if (node.flow == Flow::kMerge) return node.inputs;
  const bool hands_on = node.flow != Flow::kNone || node.Computes("Identity") || node.op == "TensorListPushBack" ||
                        node.op == "TensorListPopBack";
  return std::span(node.inputs).first(hands_on ? 1 : 0);
}

}  // namespace

Stores::Stores(const PlanGraph& graph) : store_of_(graph.size(), -1) {
  FollowHandles(graph);
  FollowLists(graph);
}

// An array's gradients are the store after its own.
void Stores::FollowHandles(const PlanGraph& graph) {
  const auto store_of = [&](Output handle) {
    return handle.dtype() == DType::kResource ? store_of_[handle.op().id()] : -1;
  };
  for (const auto& node : graph.nodes()) {
    const int first = node->inputs.empty() ? -1 : store_of(node->inputs[0]);
    if (node->op == "StackV2" || node->op == "TensorArrayV3") {
      store_of_[node->id] = static_cast<int>(stores_.size());
      stores_.resize(stores_.size() + 2);
    } else if (first >= 0 && (ForwardsInput(*node) || node->op == "TensorArrayGradV3")) {
      store_of_[node->id] = ForwardsInput(*node) ? first : first | 1;
    } else if (const std::optional<Write> write = first >= 0 ? AsWrite(*node) : std::nullopt) {
      stores_[first].writes.push_back(*write);
      // A gradient that was never written reads as zeros of the forward shape.
      if (first % 2 == 0) stores_[first | 1].writes.push_back(*write);
    } else if (!AsRead(*node) && node->op != "TensorArraySizeV3") {
      for (const int store : node->inputs | std::views::transform(store_of)) {
        if (store >= 0) stores_[store].escapes = stores_[store | 1].escapes = true;
      }
    }
  }
}

// A list is a value, so a store is a set of them that are made from one another.
void Stores::FollowLists(const PlanGraph& graph) {
  const std::vector<const Node*> lists = NodesWhere(graph.nodes(), [](const Node& node) {
    return !node.outputs.empty() && node.outputs[0].dtype == DType::kVariant;
  });
  if (lists.empty()) return;
  const auto is_list = [](Output input) { return NodeOf(input).outputs[0].dtype == DType::kVariant; };
  std::vector<std::vector<int>> ties(graph.size());
  for (const Node* node : lists) {
    for (const Output input : ListsHandedOn(*node)) {
      if (NodeOf(input).op == "EmptyTensorList") continue;
      ties[node->id].push_back(input.op().id());
      ties[input.op().id()].push_back(node->id);
    }
  }
  const std::vector<int> sets = StrongComponents(ties);
  std::unordered_map<int, int> numbers;
  for (const Node* node : lists) {
    const auto [number, is_new] = numbers.try_emplace(sets[node->id], stores_.size());
    if (is_new) stores_.emplace_back();
    Store& store = stores_[store_of_[node->id] = number->second];
    if (const std::optional<Write> write = AsWrite(*node)) store.writes.push_back(*write);
    const std::span<const Output> sources = ListsHandedOn(*node);
    // A list that comes out of another is not the one that its node hands on.
    const auto is_own = [&](Output input) {
      return is_list(input) && (input.index() == 0 || NodeOf(input).flow == Flow::kSwitch);
    };
    store.escapes |= sources.empty() ? node->op != "TensorListFromTensor" : !std::ranges::all_of(sources, is_own);
  }
}

std::optional<Stores::Read> Stores::ReadBy(const Node& node) const {
  std::optional<Read> read = AsRead(node);
  if (!read) return std::nullopt;
  const Output source = node.inputs[0];
  const int store = source.index() == 0 || NodeOf(source).flow == Flow::kSwitch ? store_of_[source.op().id()] : -1;
  if (store < 0 || stores_[store].escapes || stores_[store].writes.empty()) return std::nullopt;
  read->writes = &stores_[store].writes;
  return read;
}

}  // namespace sluice::internal
