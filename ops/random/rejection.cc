// The gamma and Poisson distributions. A sample may take any number of tries, so each has its own part of the stream.
#include <cmath>

#include "ops/common/operands.h"
#include "ops/random/distributions.h"
#include "ops/random/parts.h"

namespace sluice::internal {
namespace {

// Each block makes a pair of numbers of one kind. As in TensorFlow, the second is used first.
class Source {
 public:
  explicit Source(Philox from) : philox_(from) {}

  double NextUniform() {
    return Next(uniform_,
                [](const uint32_t* words) { return Pair{Uniform<double>(words), Uniform<double>(words + 2)}; });
  }
  double NextNormal() { return Next(normal_, NormalPair<double>); }

 private:
  using Pair = std::array<double, 2>;

  double Next(std::optional<double>& spare, Pair (*convert)(const uint32_t*)) {
    if (spare) return *std::exchange(spare, std::nullopt);
    const Pair pair = convert(philox_.Next().data());
    spare = pair[0];
    return pair[1];
  }

  Philox philox_;
  std::optional<double> uniform_, normal_;
};

// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000).
double Gamma(double alpha, Source& source) {
  if (!(alpha > 0) || std::isinf(alpha)) return alpha >= 0 ? alpha : NAN;
  if (std::abs(alpha - 1) < std::numeric_limits<double>::epsilon()) return -std::log(1 - source.NextUniform());
  const double d = alpha + (alpha < 1 ? 2.0 / 3 : -1.0 / 3), c = 1.0 / 3 / std::sqrt(d);
  while (true) {
    const double x = source.NextNormal(), root = 1 + c * x, v = root * root * root;
    if (root <= 0) continue;
    const double u = source.NextUniform();
    if (u < 1 - 0.0331 * (x * x) * (x * x) || std::log(u) < 0.5 * x * x + d * (1 - v + std::log(v))) {
      return d * v * (alpha < 1 ? std::pow(source.NextUniform(), 1 / alpha) : 1);
    }
  }
}

// Knuth's product of uniform numbers for low rates, and otherwise Hörmann's transformed rejection (1993).
double Poisson(double rate, Source& source) {
  if (!std::isfinite(rate)) return rate;
  if (rate < 10) {
    double count = 0;
    for (double product = source.NextUniform(); product > std::exp(-rate); product *= source.NextUniform()) ++count;
    return count;
  }
  const double b = 0.931 + 2.53 * std::sqrt(rate), a = -0.059 + 0.02483 * b, over_alpha = 1.1239 + 1.1328 / (b - 3.4);
  while (true) {
    const double u = source.NextUniform() - 0.5, v = source.NextUniform(), margin = 0.5 - std::abs(u);
    const double count = std::floor((2 * a / margin + b) * u + rate + 0.43);
    if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return count;
    if (count < 0 || (margin < 0.013 && v > margin)) continue;
    int sign = 0;
    const double log_probability = count * std::log(rate) - rate - lgamma_r(count + 1, &sign);
    if (std::log(v * over_alpha / (a / (margin * margin) + b)) <= log_probability) return count;
  }
}

// The parameters are the last input. Their shape goes after the one given, which for a stateless op includes it.
void SamplesShape(ShapeContext& c) {
  c.InputOfRank(0, 1);
  const PartialShape shape = c.InputAsShape(0), &parameters = c.input(c.num_inputs() - 1);
  if (c.num_inputs() == 2) return c.set_output(0, shape.Concat(parameters));
  if (shape.has_rank() && parameters.rank() > 0 &&
      (parameters.rank() > shape.rank() || !shape.Slice(-parameters.rank()).CouldBe(parameters))) {
    throw InvalidArgument("the shape ", shape, " must end with that of the parameters, ", parameters);
  }
  c.set_output(0, shape);
}

template <double (*kSample)(double, Source&)>
void SamplesCpu(KernelContext& k) {
  const Tensor parameters = Converted(k, k.input(k.num_inputs() - 1), DType::kDouble);
  Tensor samples = k.Allocate(DType::kDouble, k.output_shape(0));
  const Philox start = Reserve(k, samples.size() * kBlocksReservedForEach);
  k.pool().ParallelFor(samples.size(), 300, [&](int64_t begin, int64_t end) {
    const int64_t each = samples.size() / parameters.size();
    for (int64_t i = begin; i < end; ++i) {
      Source source(start.Skipped(i * kBlocksReservedForEach));
      samples.mutable_values<double>()[i % each * parameters.size() + i / each] =
          kSample(parameters.values<double>()[i / each], source);
    }
  });
  k.set_output(0, Converted(k, samples, k.output_type(0)));
}

}  // namespace

void RegisterRejectionOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, std::string_view shape_type, std::string_view type, KernelFn kernel) {
    return Define(registry, op, {StrCat("shape: ", shape_type)}, {StrCat("output: ", type)},
                  {StrCat(shape_type, ": {int32, int64} = int32"), StrCat(type, ": floattype")})
        .Shape(SamplesShape)
        .Cpu(kernel);
  };
  constexpr std::string_view kCounts = "dtype: {floattype, int32, int64} = int64";
  Seeded(define("RandomGamma", "S", "T", SamplesCpu<Gamma>)).Input("alpha: T");
  WithSeedInput(define("StatelessRandomGammaV2", "T", "dtype", SamplesCpu<Gamma>)).Input("alpha: dtype");
  WithKeyInputs(define("StatelessRandomGammaV3", "shape_dtype", "dtype", SamplesCpu<Gamma>)).Input("alpha: dtype");
  Seeded(define("RandomPoisson", "S", "dtype", SamplesCpu<Poisson>)).Input("rate: dtype");
  Seeded(define("RandomPoissonV2", "S", "dtype", SamplesCpu<Poisson>))
      .Input("rate: R")
      .Attr("R: {floattype, int32, int64} = double")
      .Attr(kCounts);
  WithSeedInput(define("StatelessRandomPoisson", "T", "dtype", SamplesCpu<Poisson>))
      .Input("lam: Rtype")
      .Attr("Rtype: {floattype, int32, int64}")
      .Attr(kCounts);
}

}  // namespace sluice::internal
