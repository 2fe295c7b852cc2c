// What the executor itself costs: for a run, for a node, for an iteration, and for a step of a recurrent net.
#include <benchmark/benchmark.h>

#include "sluice/nn.h"
#include "sluice/ops.h"
#include "sluice/session.h"

namespace sluice {
namespace {

using ops::Outputs;

// Reports the time for each of the `items` things that a run does.
void Time(benchmark::State& state, const Scope& s, Output x, Output y, int64_t items) {
  Session session(s.graph());
  session.InitializeVariables();
  const Callable run = session.Prepare({x}, {y});
  const std::vector<Tensor> feeds = {Tensor::Zeros(x.dtype(), x.shape().ToShape())};
  for ([[maybe_unused]] auto _ : state) benchmark::DoNotOptimize(run(feeds));
  state.counters["each"] = {static_cast<double>(items),
                            benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

// Nodes that the optimiser leaves alone, on tensors too small to matter.
void Chain(benchmark::State& state) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat, {2, 4});
  Output y = x;
  for (int64_t i = 0; i < state.range(0); ++i) y = ops::Reverse(s, y, {1});
  Time(state, s, x, y, state.range(0));
}
BENCHMARK(Chain)->Arg(1)->Arg(1000);

void ScalarLoop(benchmark::State& state) {
  constexpr int kTrips = 10000;
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat, {});
  const auto body = [](const Scope& inside, const Outputs& v) -> Outputs {
    return {v[0] + 1, ops::Cond(
                          inside, v[1] > 1, [&](const Scope&) -> Outputs { return {v[1] * 0.5}; },
                          [&](const Scope&) -> Outputs { return {v[1] + 0.3}; })[0]};
  };
  Time(state, s, x,
       ops::While(s, {0, x}, [&](const Scope&, const Outputs& v) { return v[0] < kTrips; }, body)[1], kTrips);
}
BENCHMARK(ScalarLoop)->Unit(benchmark::kMillisecond);

// Two plain recurrent layers, by batch and units.
void Recurrent(benchmark::State& state) {
  constexpr int kSteps = 100;
  const int64_t batch = state.range(0), units = state.range(1);
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat, {kSteps, batch, units}), zeros = ops::Zeros(s, {batch, units});
  const auto weights = [&] { return ops::Variable(s, nn::GlorotUniform()(s, {2 * units, units}, DType::kFloat)); };
  const Variable first = weights(), second = weights();
  const auto body = [&](const Scope& inside, const Outputs& v) -> Outputs {
    const auto layer = [&](Output input, Output h, const Variable& w) {
      return ops::Tanh(inside, ops::MatMul(inside, ops::Concat(inside, {input, h}, 1), w));
    };
    const Output middle = layer(ops::Gather(inside, x, v[0]), v[1], first);
    return {v[0] + 1, middle, layer(middle, v[2], second)};
  };
  Time(
      state, s, x,
      ops::While(s, {0, zeros, zeros}, [&](const Scope&, const Outputs& v) { return v[0] < kSteps; }, body)[2], kSteps);
}
BENCHMARK(Recurrent)->Args({1, 64})->Args({1, 512})->Args({16, 512})->Unit(benchmark::kMillisecond)->UseRealTime();

}  // namespace
}  // namespace sluice
