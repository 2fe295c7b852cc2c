#include "sluice/ops/random.h"

namespace sluice::ops {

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

}  // namespace sluice::ops
