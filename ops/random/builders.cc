#include "ops/common/results.h"
#include "sluice/ops/random.h"

namespace sluice::ops {
namespace {

Attrs SamplerAttrs(Attrs seeds, const Input& true_classes, int64_t count, int64_t range) {
  return seeds.Set("num_true", true_classes.shape().dim(1).value())
      .Set("num_sampled", count)
      .Set("range_max", range)
      .Set("unique", true);
}

}  // namespace

using internal::Results;

Output RandomUniform(const Scope& s, const Input& shape, const RandomOptions& options) {
  return s.Apply("RandomUniform", {shape}, s.Seeds(options.seed).Set("dtype", options.dtype));
}
Output RandomStandardNormal(const Scope& s, const Input& shape, const RandomOptions& options) {
  return s.Apply("RandomStandardNormal", {shape}, s.Seeds(options.seed).Set("dtype", options.dtype));
}
Output TruncatedNormal(const Scope& s, const Input& shape, const RandomOptions& options) {
  return s.Apply("TruncatedNormal", {shape}, s.Seeds(options.seed).Set("dtype", options.dtype));
}
Output RandomUniformInt(const Scope& s, const Input& shape, const Input& low, const Input& high, int64_t seed) {
  return s.Apply("RandomUniformInt", {shape, low, high}, s.Seeds(seed));
}
Output RandomShuffle(const Scope& s, const Input& x, int64_t seed) {
  return s.Apply("RandomShuffle", {x}, s.Seeds(seed));
}
Output Multinomial(const Scope& s, const Input& logits, const Input& count, int64_t seed) {
  return s.Apply("Multinomial", {logits, count}, s.Seeds(seed));
}

Output RandomGamma(const Scope& s, const Input& shape, const Input& alpha, int64_t seed) {
  return s.Apply("RandomGamma", {shape, alpha}, s.Seeds(seed));
}
Output RandomPoisson(const Scope& s, const Input& shape, const Input& rate, int64_t seed) {
  return s.Apply("RandomPoissonV2", {shape, rate}, s.Seeds(seed));
}
Output StatelessRandomUniform(const Scope& s, const Input& shape, const Input& seed, DType dtype) {
  return s.Apply("StatelessRandomUniform", {shape, seed}, {{"dtype", dtype}});
}
Output StatelessRandomNormal(const Scope& s, const Input& shape, const Input& seed, DType dtype) {
  return s.Apply("StatelessRandomNormal", {shape, seed}, {{"dtype", dtype}});
}
Candidates UniformCandidateSampler(const Scope& s, const Input& true_classes, int64_t count, int64_t range,
                                   int64_t seed) {
  return Results<Candidates>(
      s.Add("UniformCandidateSampler", {true_classes}, SamplerAttrs(s.Seeds(seed), true_classes, count, range)));
}
Candidates LogUniformCandidateSampler(const Scope& s, const Input& true_classes, int64_t count, int64_t range,
                                      int64_t seed) {
  return Results<Candidates>(
      s.Add("LogUniformCandidateSampler", {true_classes}, SamplerAttrs(s.Seeds(seed), true_classes, count, range)));
}

}  // namespace sluice::ops
