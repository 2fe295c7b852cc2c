#pragma once

#include <cstdint>
#include <span>

#include "kernels/gemm/epilogue.h"

namespace sluice::internal {

// In place, on the `count` floats at each offset from `data`.
void ApplyGate(Gate gate, float* data, std::span<const int64_t> offsets, int64_t count);

}  // namespace sluice::internal
