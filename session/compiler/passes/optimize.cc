// The order of the passes, and the check that they haven't multiplied a run's memory.
#include "session/compiler/analysis/buffers.h"
#include "session/compiler/passes/passes.h"
#include "session/compiler/peak_memory.h"

namespace sluice::internal {
namespace {

// Each round settles the branches whose predicates the last one showed. Real graphs nest them no deeper.
constexpr int kBranchRounds = 3;

// A merged subexpression lives until the last use of either copy, and a fused node holds all its inputs at once.
enum class Effort : uint8_t { kFull, kOneResultEach, kKeepLifetimes };

// The promise is twice the plain plan's peak. The first tries leave room for what the estimate misses, since the last
// is nearly as fast.
double MostGrowth(Effort effort) { return effort == Effort::kKeepLifetimes ? 2 : 1.5; }

// None of these makes a value live longer. They also learn shapes, so only after them can two plans be compared.
void RemoveNeedlessWork(PlanGraph& graph) {
  DropGradientGates(graph);
  ForwardIdentities(graph);
  EnterUnchangedVariablesOnce(graph);
  InferStoredShapes(graph);
  FoldConstants(graph);
  FreeConstants(graph);
  for (int round = 0; round < kBranchRounds && ResolveSwitches(graph); ++round) {
    ForwardIdentities(graph);
    FoldConstants(graph);
    FreeConstants(graph);
  }
}

void MergeAndFuse(PlanGraph& graph, Effort effort, GpuImages gpu_images) {
  ReadRepeatedElementsOnce(graph);
  MoveChannelsLast(graph);
  SimplifyShapes(graph);
  Simplify(graph);
  ForwardIdentities(graph);
  if (effort != Effort::kKeepLifetimes) MergeCommonSubexpressions(graph);
  FindActivations(graph);
  FoldTransposes(graph);
  FuseAttention(graph);
  FoldDilation(graph);
  FoldPadding(graph);
  LowerDenseEinsums(graph);
  SinkViews(graph);
  SplitRecurrentProducts(graph);
  MultiplyPiecesInTurn(graph);
  SumProducts(graph);
  FuseEpilogues(graph);
  if (gpu_images == GpuImages::kChannelsFirst) {
    MoveChannelsFirst(graph);
    Simplify(graph);
    ForwardIdentities(graph);
  }
  FoldConstants(graph);
  ChainDepthwise(graph);
  ConcatInPlace(graph);
  GateFilters(graph);
  MeasureEarlier(graph);
  if (effort == Effort::kFull) RepeatCheapSteps(graph);
  if (effort != Effort::kKeepLifetimes)
    FuseElementwise(graph, effort == Effort::kFull ? Results::kSeveral : Results::kOne);
  LowerAccumulateN(graph);
}

PeakMemory PlainPeakMemory(const PlanGraph& graph) {
  if (!graph.HasAnyOf({"AccumulateNV2"})) return EstimatePeakMemory(graph);
  PlanGraph plain = graph;
  LowerAccumulateN(plain);
  return EstimatePeakMemory(plain);
}

bool IsCloseTo(const PeakMemory::Bytes& bytes, const PeakMemory::Bytes& baseline, Effort effort) {
  return bytes.if_small <= MostGrowth(effort) * baseline.if_small + kSpareBytes &&
         bytes.if_large <= MostGrowth(effort) * baseline.if_large + kSpareBytes;
}

}  // namespace

void Optimize(PlanGraph& graph, GpuImages gpu_images) {
  // What was inferred when the graph was built may rest on tensors that are now fed.
  graph.Infer();
  RemoveNeedlessWork(graph);
  if (TakesLittleMemory(graph)) return MergeAndFuse(graph, Effort::kFull, gpu_images);
  std::optional<PeakMemory> plain_memory;
  for (const Effort effort : {Effort::kFull, Effort::kOneResultEach, Effort::kKeepLifetimes}) {
    PlanGraph optimized = graph;
    MergeAndFuse(optimized, effort, gpu_images);
    const PeakMemory memory = EstimatePeakMemory(optimized);
    // Any plan holds its largest tensor, so most small graphs need no second estimate.
    const bool is_modest = IsCloseTo(memory.peak, memory.largest_tensor, effort);
    if (!is_modest && !plain_memory) plain_memory = PlainPeakMemory(graph);
    if (is_modest || IsCloseTo(memory.peak, plain_memory->peak, effort)) {
      graph = std::move(optimized);
      return;
    }
  }
  LowerAccumulateN(graph);
}

}  // namespace sluice::internal
