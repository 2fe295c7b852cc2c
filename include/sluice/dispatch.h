// Turns a DType into a C++ type, for kernels.
#pragma once

#include "sluice/dtype.h"

namespace sluice {

template <typename... Ts>
struct TypeList {
  template <typename... More>
  using With = TypeList<Ts..., More...>;
};

using IndexTypes = TypeList<int32_t, int64_t>;
using IntegerTypes = IndexTypes::With<int8_t, int16_t, uint8_t, uint16_t, uint32_t, uint64_t>;
using FloatTypes = TypeList<float, double, Half, BFloat16>;
using ComplexTypes = TypeList<std::complex<float>, std::complex<double>>;
using InexactTypes = FloatTypes::With<std::complex<float>, std::complex<double>>;
using RealTypes = FloatTypes::With<int32_t, int64_t, int8_t, int16_t, uint8_t, uint16_t, uint32_t, uint64_t>;
using NumberTypes = RealTypes::With<std::complex<float>, std::complex<double>>;
using PlainTypes = NumberTypes::With<bool>;

template <typename T>
inline constexpr bool kIsComplex = IsComplex(kDTypeOf<T>);
template <typename T>
inline constexpr bool kIsFloat16 = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

// The type to add and multiply in: float for 16-bit floats, and unsigned for integers, so that they wrap.
template <typename T>
using ComputeType = std::conditional_t<
    kIsFloat16<T>, float,
    std::conditional_t<IsInteger(kDTypeOf<T>), std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, T>>;

[[noreturn]] void ThrowUnsupportedType(DType dtype);

// Calls `f.template operator()<T>()` for the T in `Types` that `dtype` names, or throws kUnimplemented.
template <typename Types, typename F>
void Dispatch(DType dtype, F&& f) {
  const bool found = [&]<typename... Ts>(TypeList<Ts...>) {
    return ((dtype == kDTypeOf<Ts> && (f.template operator()<Ts>(), true)) || ...);
  }(Types());
  if (!found) ThrowUnsupportedType(dtype);
}

// The same for ops that only move data: T is some type that is copied as the elements of `dtype` are.
// Reach the elements through Tensor::data(), since values<T>() insists on the true type.
template <typename F>
void DispatchBySize(DType dtype, F&& f) {
  if (dtype == DType::kString) return f.template operator()<String>();
  if (!IsPlain(dtype)) return f.template operator()<Handle>();
  switch (SizeOf(dtype)) {
    case 1: return f.template operator()<uint8_t>();
    case 2: return f.template operator()<uint16_t>();
    case 4: return f.template operator()<uint32_t>();
    case 8: return f.template operator()<uint64_t>();
    case 16: return f.template operator()<std::complex<double>>();
    default: ThrowUnsupportedType(dtype);
  }
}

}  // namespace sluice
