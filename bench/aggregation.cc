// The time and memory of each way to sum gradients: a step of descent on one 16 MiB weight that is used 64 times.
#include <benchmark/benchmark.h>

#include "sluice/nn.h"
#include "sluice/ops.h"
#include "sluice/session.h"
#include "sluice/train.h"

namespace sluice {
namespace {

constexpr int kWidth = 2048, kUses = 64;

enum class Form {
  kProducts,     // Each term is a matrix product, which the optimiser adds straight into the sum.
  kElementwise,  // Each term is made whole before it is added.
  kLoop,         // The products, in a while loop.
};

Output Loss(const Scope& s, Form form) {
  const Variable w = ops::Variable(s, nn::GlorotUniform()(s, {kWidth, kWidth}, DType::kFloat));
  const auto use = [&](Output x) {
    return ops::Tanh(s, form == Form::kElementwise ? ops::Sum(s, w * x, 0) : ops::MatMul(s, x, w));
  };
  Output x =
      ops::RandomStandardNormal(s, {form == Form::kElementwise ? kWidth : 16, form == Form::kElementwise ? 1 : kWidth});
  if (form == Form::kLoop) {
    x = ops::While(
        s, {0, x}, [](const Scope&, const ops::Outputs& v) { return v[0] < kUses; },
        [&](const Scope&, const ops::Outputs& v) -> ops::Outputs { return {v[0] + 1, use(v[1])}; })[1];
  } else {
    for (int i = 0; i < kUses; ++i) x = use(x);
  }
  return ops::Mean(s, ops::Square(s, x - 0.1));
}

void FanIn(benchmark::State& state, Form form, Aggregation method) {
  const Scope s;
  s.graph()->set_seed(1);
  const Operation step = train::GradientDescent(0.01).Minimize(s, Loss(s, form), {.aggregation = method});
  Session session(s.graph());
  session.InitializeVariables();
  RunMetadata metadata;
  session.Run({}, {}, {step}, {.metadata = &metadata});
  for ([[maybe_unused]] auto _ : state) session.Run({}, {}, {step});
  state.counters["peak_MiB"] = static_cast<double>(metadata.peak_bytes.begin()->second) / (1 << 20);
}

const bool kRegistered = [] {
  const std::pair<Form, const char*> forms[] = {
      {Form::kProducts, "products"}, {Form::kElementwise, "elementwise"}, {Form::kLoop, "loop"}};
  const std::pair<Aggregation, const char*> methods[] = {
      {Aggregation::kAddN, "add_n"}, {Aggregation::kTree, "tree"}, {Aggregation::kAccumulateN, "accumulate_n"}};
  for (const auto& [form, form_name] : forms) {
    for (const auto& [method, method_name] : methods) {
      benchmark::RegisterBenchmark(StrCat("FanIn/", form_name, '/', method_name).c_str(), FanIn, form, method)
          ->Unit(benchmark::kMillisecond)
          ->UseRealTime();
    }
  }
  return true;
}();

}  // namespace
}  // namespace sluice
