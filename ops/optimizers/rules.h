// The update rules of the optimizers. Each reads and writes every element of its variables once.
#pragma once

#include <array>
#include <cstdint>

namespace sluice::internal {

enum class Rule : uint8_t {
  kGradientDescent,
  kMomentum,
  kAdam,
  kRMSProp,
  kCenteredRMSProp,
  kAdagrad,
  kAdadelta,
  kFtrl,
  kKerasMomentum,
  kAmsgrad,
  kAdaMax,
  kProximalGradientDescent,
  kProximalAdagrad,
};

// Each rule reads those that its op has, by TensorFlow's names.
template <typename S>
struct HyperparametersOf {
  S lr = 0, momentum = 0, rho = 0, epsilon = 0;
  S beta1 = 0, beta2 = 0, beta1_power = 0, beta2_power = 0;
  S l1 = 0, l2 = 0, l2_shrinkage = 0, lr_power = 0;
  bool use_nesterov = false, update_slots = true, multiply_linear_by_lr = false;
};
using Hyperparameters = HyperparametersOf<double>;

inline constexpr int kMostVariables = 4;

// Elements of the variable and then of its slots, in the order of the op's inputs, and of the gradient.
template <typename T>
struct UpdateSpan {
  std::array<T*, kMostVariables> variables;
  const T* gradient;
  int64_t size;
};

void ApplyRule(Rule rule, const Hyperparameters& h, const UpdateSpan<float>& span);
void ApplyRule(Rule rule, const Hyperparameters& h, const UpdateSpan<double>& span);

}  // namespace sluice::internal
