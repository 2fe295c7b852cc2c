// The arithmetic rate of the large kernels, through a session on one thread. Winograd's method is credited with the
// arithmetic of a direct convolution, so it can exceed the machine's peak.
#include <benchmark/benchmark.h>

#include <random>

#include "sluice/ops/linalg.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/state.h"
#include "sluice/session.h"

namespace sluice {
namespace {

Tensor Random(const Shape& shape) {
  Tensor t(DType::kFloat, shape);
  std::minstd_rand engine;
  for (float& value : t.mutable_values<float>()) value = std::uniform_real_distribution<float>(-1, 1)(engine);
  return t;
}

class Bench {
 public:
  const Scope& scope() const { return scope_; }

  // A value that the session can't count on, as it does on a constant.
  Output Fed(const Shape& shape) {
    values_.push_back(Random(shape));
    return feeds_.emplace_back(ops::Placeholder(scope_, DType::kFloat, shape));
  }

  void Time(benchmark::State& state, Output result, int64_t multiply_adds) const {
    const Callable run = Session(scope_.graph(), {.threads = 1}).Prepare(feeds_, {result});
    run(values_);
    for (auto _ : state) benchmark::DoNotOptimize(run(values_));
    state.counters["FLOP"] = {2.0 * static_cast<double>(multiply_adds), benchmark::Counter::kIsIterationInvariantRate};
  }

 private:
  Scope scope_;
  std::vector<Output> feeds_;
  std::vector<Tensor> values_;
};

enum class Pass { kFrozen, kForward, kInputGradient, kWeightGradient };

void Dense(benchmark::State& state, Pass pass) {
  const int64_t rows = state.range(0), in = state.range(1), out = state.range(2);
  Bench b;
  const Scope& s = b.scope();
  const Output x = b.Fed({rows, in}), dy = b.Fed({rows, out});
  const Output w = pass == Pass::kFrozen ? ops::Const(s, Random({in, out})) : b.Fed({in, out});
  Output result = ops::MatMul(s, x, w);
  if (pass == Pass::kInputGradient) result = ops::MatMul(s, dy, w, {.transpose_b = true});
  if (pass == Pass::kWeightGradient) result = ops::MatMul(s, x, dy, {.transpose_a = true});
  b.Time(state, result, rows * in * out);
}

void Conv(benchmark::State& state, Pass pass) {
  const int64_t size = state.range(1), taps = state.range(4), stride = state.range(5);
  const Shape input{state.range(0), size, size, state.range(2)}, filter{taps, taps, state.range(2), state.range(3)};
  const ops::ConvOptions options{.strides = {stride, stride}, .padding = ops::Padding::kSame};
  Bench b;
  const Scope& s = b.scope();
  const Output x = b.Fed(input), w = pass == Pass::kFrozen ? ops::Const(s, Random(filter)) : b.Fed(filter);
  const Output y = ops::Conv2D(s, x, w, options);
  const Shape output = y.shape().ToShape();
  Output result = y;
  if (pass == Pass::kInputGradient) result = ops::Conv2DBackpropInput(s, input, w, b.Fed(output), options);
  if (pass == Pass::kWeightGradient) result = ops::Conv2DBackpropFilter(s, x, filter, b.Fed(output), options);
  b.Time(state, result, output.size(0, 3) * filter.size());
}

void DenseSizes(benchmark::internal::Benchmark* b) {
  b->ArgNames({"rows", "in", "out"})->Unit(benchmark::kMicrosecond);
  b->Args({1, 512, 1024})->Args({16, 2048, 2048})->Args({64, 784, 512})->Args({128, 768, 3072})->Args({37, 53, 29});
}

void ConvSizes(benchmark::internal::Benchmark* b) {
  b->ArgNames({"batch", "size", "in", "out", "taps", "stride"})->Unit(benchmark::kMicrosecond);
  b->Args({1, 224, 3, 64, 7, 2})->Args({1, 56, 64, 64, 3, 1})->Args({1, 14, 1024, 256, 1, 1});
  b->Args({1, 7, 512, 512, 3, 1})->Args({32, 14, 32, 64, 5, 1})->Args({32, 32, 16, 16, 3, 1});
}

BENCHMARK_CAPTURE(Dense, frozen, Pass::kFrozen)->Apply(DenseSizes);
BENCHMARK_CAPTURE(Dense, forward, Pass::kForward)->Apply(DenseSizes);
BENCHMARK_CAPTURE(Dense, input_gradient, Pass::kInputGradient)->Apply(DenseSizes);
BENCHMARK_CAPTURE(Dense, weight_gradient, Pass::kWeightGradient)->Apply(DenseSizes);
BENCHMARK_CAPTURE(Conv, frozen, Pass::kFrozen)->Apply(ConvSizes);
BENCHMARK_CAPTURE(Conv, input_gradient, Pass::kInputGradient)->Apply(ConvSizes);
BENCHMARK_CAPTURE(Conv, weight_gradient, Pass::kWeightGradient)->Apply(ConvSizes);

}  // namespace
}  // namespace sluice
