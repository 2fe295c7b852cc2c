// The cost of an all-reduce, by size: mpirun -np 2 build/sluice_bench --benchmark_filter=AllReduce
#include <benchmark/benchmark.h>

#include "sluice/distributed.h"
#include "sluice/ops/state.h"

namespace sluice {
namespace {

void AllReduce(benchmark::State& state) {
  if (!std::getenv("OMPI_COMM_WORLD_SIZE") && !std::getenv("PMI_SIZE")) return state.SkipWithError("needs mpirun");
  static const Ranks ranks;
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat);
  Session session(s.graph(), {.threads = 1, .gpu = {.use = GpuOptions::Use::kNever}});
  const Callable sum = session.Prepare({x}, {}, {ops::AllReduce(s, x)});
  const std::vector<Tensor> feeds = {Tensor::Zeros(DType::kFloat, {state.range(0) / 4})};
  sum(feeds);
  for ([[maybe_unused]] auto _ : state) sum(feeds);
  state.SetBytesProcessed(state.iterations() * state.range(0));
}

// The count is fixed, since the ranks must not each choose their own.
BENCHMARK(AllReduce)->Arg(8)->Arg(64 << 10)->Arg(1 << 20)->Arg(16 << 20)->Iterations(200)->UseRealTime();

}  // namespace
}  // namespace sluice
