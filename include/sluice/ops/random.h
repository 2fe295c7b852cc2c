// Random tensors. With the same seeds, they hold the numbers that TensorFlow's do. Each run draws new ones.
#pragma once

#include "sluice/scope.h"

namespace sluice::ops {

struct RandomOptions {
  DType dtype = DType::kFloat;
  int64_t seed = 0;  // The op's own. With 0, it follows from the graph's.
};

// In [0, 1).
Output RandomUniform(const Scope& s, const Input& shape, const RandomOptions& options = {});
Output RandomStandardNormal(const Scope& s, const Input& shape, const RandomOptions& options = {});
// Standard normal, but drawn again when 2 or more from the mean.
Output TruncatedNormal(const Scope& s, const Input& shape, const RandomOptions& options = {});
// In [low, high).
Output RandomUniformInt(const Scope& s, const Input& shape, const Input& low, const Input& high, int64_t seed = 0);
// The rows of `x` in a new order.
Output RandomShuffle(const Scope& s, const Input& x, int64_t seed = 0);
// `count` int64 classes for each row of unnormalised log probabilities.
Output Multinomial(const Scope& s, const Input& logits, const Input& count, int64_t seed = 0);

// The result's shape is `shape`, and then that of the parameter.
Output RandomGamma(const Scope& s, const Input& shape, const Input& alpha, int64_t seed = 0);
Output RandomPoisson(const Scope& s, const Input& shape, const Input& rate, int64_t seed = 0);

// These follow from `seed` alone, a tensor of two integers, and so are the same in every run that has it.
Output StatelessRandomUniform(const Scope& s, const Input& shape, const Input& seed, DType dtype = DType::kFloat);
Output StatelessRandomNormal(const Scope& s, const Input& shape, const Input& seed, DType dtype = DType::kFloat);

struct Candidates {
  Output classes;
  Output true_expected_count, sampled_expected_count;  // How often each class would be drawn, on average.
};

// `count` different classes from [0, range), for a sampled softmax. `true_classes` is an int64 matrix of known width.
// The second suits classes in order of falling frequency.
Candidates UniformCandidateSampler(const Scope& s, const Input& true_classes, int64_t count, int64_t range,
                                   int64_t seed = 0);
Candidates LogUniformCandidateSampler(const Scope& s, const Input& true_classes, int64_t count, int64_t range,
                                      int64_t seed = 0);

}  // namespace sluice::ops
