#include "session/runtime/large_feeds.h"

#include <bit>

#include "session/runtime/plan.h"

namespace sluice::internal {
namespace {

// Feeds with fewer elements than this get no estimate, which would take longer than their run.
constexpr int64_t kFewestElements = 256;

// An open size is rounded down to a power of two, so that one estimate serves many shapes.
PartialShape Rounded(const PartialShape& declared, const Shape& fed) {
  Dims sizes = fed.dims();
  for (int axis = 0; axis < sizes.size(); ++axis) {
    if (!declared.has_rank() || !declared.dim(axis).known()) sizes[axis] = std::bit_floor<uint64_t>(sizes[axis]);
  }
  return sizes;
}

}  // namespace

LargeFeeds::LargeFeeds(const Graph& graph, const Request& request, Placer& placer, SessionState& session, bool optimize)
    : graph_(graph),
      feeds_(request.feeds.begin(), request.feeds.end()),
      fetches_(request.fetches.begin(), request.fetches.end()),
      targets_(request.targets.begin(), request.targets.end()),
      any_shapes_(request.any_shapes),
      optimize_(optimize),
      placer_(placer),
      session_(session) {}

LargeFeeds::~LargeFeeds() = default;

bool LargeFeeds::FavoursGpu(std::span<const Tensor* const> feeds) const {
  PlanGraph graph(graph_, request());
  for (const auto& node : graph.nodes()) {
    if (node->op != "_Feed") continue;
    const Shape& fed = feeds[node->attrs.Get<int64_t>("index")]->shape();
    node->attrs.Set("shape", Rounded(node->attrs.Get<PartialShape>("shape"), fed));
  }
  graph.Infer();
  return placer_.FavoursGpu(graph, graph_);
}

const Plan* LargeFeeds::PlanFor(std::span<const Tensor* const> feeds) {
  int64_t elements = 0;
  for (const Tensor* feed : feeds) elements += feed->size();
  if (elements < kFewestElements) return nullptr;
  std::string key;
  for (const Tensor* feed : feeds) {
    key.push_back(static_cast<char>(feed->rank()));
    for (const int64_t size : feed->shape().dims()) key.push_back(static_cast<char>(std::bit_width<uint64_t>(size)));
  }
  const std::lock_guard guard(mutex_);
  auto verdict = verdicts_.find(key);
  if (verdict == verdicts_.end()) verdict = verdicts_.emplace(key, FavoursGpu(feeds)).first;
  if (!verdict->second) return nullptr;
  if (!plan_) plan_ = std::make_unique<const Plan>(graph_, request(), placer_, session_, optimize_);
  return plan_.get();
}

}  // namespace sluice::internal
