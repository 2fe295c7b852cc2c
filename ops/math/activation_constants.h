#pragma once

namespace sluice::internal {

// Selu(x) is kSeluScale * x above zero, and tends to -kSeluFloor below.
inline constexpr double kSeluScale = 1.0507009873554805;
inline constexpr double kSeluFloor = 1.7580993408473768;

}  // namespace sluice::internal
