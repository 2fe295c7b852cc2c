#pragma once

#include <limits>

#include "core/host_device.h"
#include "sluice/dispatch.h"

namespace sluice::internal {

// One number as another type: what static_cast gives, but defined for every value. Floats saturate into integers, NaN
// becomes 0, and a complex number gives a real type its real part.
template <typename To, typename From>
SLUICE_HOST_DEVICE To Convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (kIsFloat16<From>) {
    return Convert<To>(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != From(0);
  } else if constexpr (kIsComplex<To> && kIsComplex<From>) {
    return To(x);
  } else if constexpr (kIsComplex<From>) {
    return Convert<To>(x.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<typename To::value_type>(x));
  } else if constexpr (kIsFloat16<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    return x == x ? static_cast<To>(x) : To{0};
  } else {
    return static_cast<To>(x);
  }
}

// Converts `count` numbers or bools. Throws kUnimplemented for other types.
void ConvertElements(DType from_type, const void* from, DType to_type, void* to, int64_t count);

}  // namespace sluice::internal
