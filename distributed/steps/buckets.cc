// Buckets fill in the order that the plan makes their tensors, so the first can travel while the rest are computed.
#include <algorithm>
#include <map>

#include "distributed/steps/shared_steps.h"
#include "session/compiler/analysis/liveness.h"
#include "session/compiler/schedule.h"

namespace sluice::internal {
namespace {

// A bucket is sent once it holds this much, when copying its bytes takes far longer than its messages do. A tensor of
// this size goes alone, and so needs no packing.
constexpr int64_t kBucketBytes = 512 << 10;

using Bucket = std::vector<Node*>;

bool IsAllReduce(const Node& node) { return node.Computes("AllReduce"); }

// Those of unknown size count as large.
int64_t BytesOf(const Node& node) {
  const TensorInfo& sum = node.outputs[0];
  const Dim size = sum.shape.size();
  return size.known() ? std::min(size.value(), kBucketBytes) * static_cast<int64_t>(SizeOf(sum.dtype)) : kBucketBytes;
}

// Only outside loops. An AllReduce in one stays as it is, and waits where it stands.
std::vector<Bucket> Fill(const PlanGraph& graph, const Frames& frames) {
  const Liveness liveness(graph);
  // The most all-reduces that lie on one path to each node. Those of equal depth can't be waiting for each other.
  std::vector<int> depths(graph.size());
  int deepest = 0, after_loop = 0;

  // What a bucket's members share: depth, type, device, the weight's node and output, and when they are live.
  using Kind = std::tuple<int, DType, std::string, int, int, Liveness::Conditions>;
  struct Open {
    Bucket members;
    int64_t bytes = 0;
  };
  std::map<Kind, Open> open;
  std::vector<Bucket> buckets;
  const std::vector<std::vector<Step>> orders = Schedule(graph, frames);
  for (const Step& step : orders[0]) {
    if (!step.node) {
      after_loop = deepest;
      continue;
    }
    Node& node = *graph.nodes()[step.node->id];
    int& depth = depths[node.id];
    ForEachInput(node, [&](const Node& input) {
      depth = std::max(depth, input.flow == Flow::kExit ? after_loop : depths[input.id]);
    });
    if (!IsAllReduce(node)) continue;
    deepest = std::max(deepest, ++depth);
    if (BytesOf(node) >= kBucketBytes) {
      buckets.push_back({&node});
      continue;
    }
    const Output weight = node.inputs[1];
    Open& bucket =
        open[{depth, node.outputs[0].dtype, node.device, weight.op().id(), weight.index(), liveness.Of(node)}];
    bucket.members.push_back(&node);
    bucket.bytes += BytesOf(node);
    if (bucket.bytes >= kBucketBytes) buckets.push_back(std::exchange(bucket, {}).members);
  }
  for (auto& [kind, bucket] : open) {
    if (!bucket.members.empty()) buckets.push_back(std::move(bucket.members));
  }
  return buckets;
}

void Lower(PlanGraph& graph, const Bucket& bucket) {
  const Node& last = *bucket.back();
  std::vector<Output> inputs;
  std::vector<Operation> controls;
  for (const Node* member : bucket) {
    inputs.push_back(member->inputs[0]);
    controls.insert(controls.end(), member->control_inputs.begin(), member->control_inputs.end());
  }
  inputs.push_back(last.inputs[1]);
  Node& start = graph.Add(last, "_StartAllReduce", inputs);
  start.control_inputs = controls;
  Node& finish =
      graph.Add(last, "_FinishAllReduce", {start.output()}, {{"N", bucket.size()}, {"T", last.outputs[0].dtype}});
  for (int i = 0; i < std::ssize(bucket); ++i) {
    finish.outputs[i].shape = bucket[i]->outputs[0].shape;
    graph.Replace(bucket[i]->output(), finish.output(i));
    graph.ReplaceControl(*bucket[i], Operation(&finish));
  }
}

}  // namespace

void BucketAllReduces(PlanGraph& graph) {
  if (std::ranges::none_of(graph.nodes(), [](const auto& node) { return IsAllReduce(*node); })) return;
  const Frames frames(graph);
  for (const Bucket& bucket : Fill(graph, frames)) Lower(graph, bucket);
  graph.Tidy();
}

}  // namespace sluice::internal
