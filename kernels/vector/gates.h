#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "kernels/gemm/epilogue.h"

namespace sluice::internal {

// In place, on the `count` floats at each offset from `data`.
void ApplyGate(Gate gate, float* data, std::span<const int64_t> offsets, int64_t count);

template <typename T>
void GateIfAsked(const Activation& activation, T* data, std::span<const int64_t> offsets, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    if (activation.gates()) [[unlikely]]
      ApplyGate(activation.gate, data, offsets, count);
  }
}

}  // namespace sluice::internal
