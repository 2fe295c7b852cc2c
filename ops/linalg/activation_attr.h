// An Activation as the numbers of a fused op's attribute.
#pragma once

#include <span>
#include <vector>

#include "kernels/gemm/epilogue.h"
#include "sluice/error.h"

namespace sluice::internal {

inline constexpr size_t kActivationNumbers = 4;

inline std::vector<float> NumbersOf(const Activation& a) {
  return {a.floor, a.ceiling, a.negative_slope, static_cast<float>(a.gate)};
}

// No numbers stand for no activation.
inline Activation ActivationFrom(std::span<const float> numbers) {
  if (numbers.empty()) return {};
  if (numbers.size() != kActivationNumbers || !(numbers[3] >= 0 && numbers[3] <= static_cast<float>(Gate::kGelu))) {
    throw InvalidArgument("an activation is a floor, a ceiling, a slope and a gate");
  }
  return {numbers[0], numbers[1], numbers[2], static_cast<Gate>(numbers[3])};
}

}  // namespace sluice::internal
