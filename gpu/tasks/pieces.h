// The pieces that a task is run from, by the interpreter and by the kernels that NVRTC makes. Since the two share them
// all, they give the same bits.
#pragma once

#include "gpu/launch/qualifiers.h"
#include "gpu/tasks/form.h"

#ifdef __CUDACC_RTC__
#include "gpu/launch/grid.cuh"
#include "gpu/tasks/bare_formulas.h"
#else
#include "gpu/launch/launch.h"
#include "ops/math/formulas.h"
#endif

namespace sluice::internal::gpu::task {

#define SLUICE_OTHER(name, ...)                                                                         \
  struct name {                                                                                         \
    SLUICE_DEVICE float operator()(float a, [[maybe_unused]] float b = 0, [[maybe_unused]] float c = 0, \
                                   [[maybe_unused]] float number = 0) const {                           \
      return static_cast<float>(__VA_ARGS__);                                                           \
    }                                                                                                   \
  };
#define SLUICE_UNARY(name) SLUICE_OTHER(name, formula::name()(a))
#define SLUICE_BINARY(name) SLUICE_OTHER(name, formula::name()(a, b))
SLUICE_TASK_FORMULAS(SLUICE_UNARY, SLUICE_BINARY, SLUICE_OTHER)
#undef SLUICE_BINARY
#undef SLUICE_UNARY
#undef SLUICE_OTHER

#ifdef __CUDACC__
__device__ inline float FromBits(unsigned bits) { return __uint_as_float(bits); }
__device__ inline unsigned BitsOf(float x) { return __float_as_uint(x); }
__device__ inline float FromHalf(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
__device__ inline unsigned short ToHalf(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
#else
inline float FromBits(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned BitsOf(float x) { return std::bit_cast<unsigned>(x); }
inline float FromHalf(unsigned short bits) { return std::bit_cast<Half>(bits); }
inline unsigned short ToHalf(float x) { return Half(x).bits; }
#endif

SLUICE_DEVICE inline unsigned short ToBFloat16(float x) {
  const unsigned bits = BitsOf(x);
  return static_cast<unsigned short>(x != x ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) Neighbours {
  T at[kWidth];
};
template <int kWidth>
using Values = Neighbours<float, kWidth>;

template <int kWidth>
SLUICE_DEVICE Values<kWidth> Repeated(float x) {
  Values<kWidth> values;
  for (float& value : values.at) value = x;
  return values;
}

template <typename F, int kWidth>
SLUICE_DEVICE Values<kWidth> Map(const Values<kWidth>& a, const Values<kWidth>& b, const Values<kWidth>& c,
                                 float number) {
  Values<kWidth> result;
  SLUICE_UNROLL
  for (int i = 0; i < kWidth; ++i) result.at[i] = F()(a.at[i], b.at[i], c.at[i], number);
  return result;
}

struct Place {
  SLUICE_DEVICE Place(const Extent& extent, int rank, unsigned row, unsigned column) : starts_row(column == 0) {
    unsigned rest = row * extent.columns + column;
    SLUICE_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const bool has_more = axis + 1 < rank;
      const unsigned outer = has_more ? rest / extent.sizes[axis] : 0;
      position[axis] = static_cast<int>(has_more ? rest - outer * extent.sizes[axis] : rest);
      rest = outer;
    }
  }

  template <typename T>
  SLUICE_DEVICE T* In(const Operand& operand) const {
    int offset = 0;
    SLUICE_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) offset += position[axis] * operand.strides[axis];
    return static_cast<T*>(operand.data) + offset;
  }

  int position[kAxes];
  bool starts_row;
};

template <int kWidth, typename T, typename Widen>
SLUICE_DEVICE Values<kWidth> LoadAs(const Operand& operand, Access access, const Place& place, Widen widen) {
  const T* first = place.In<const T>(operand);
  if (access == Access::kRepeated) return Repeated<kWidth>(widen(*first));
  Neighbours<T, kWidth> stored;
  if (access == Access::kVector) {
    stored = *reinterpret_cast<const Neighbours<T, kWidth>*>(first);
  } else {
    SLUICE_UNROLL
    for (int i = 0; i < kWidth; ++i) stored.at[i] = first[i * operand.strides[0]];
  }
  Values<kWidth> values;
  SLUICE_UNROLL
  for (int i = 0; i < kWidth; ++i) values.at[i] = widen(stored.at[i]);
  return values;
}

template <int kWidth>
SLUICE_DEVICE Values<kWidth> Load(const Operand& operand, Type type, Access access, const Place& place) {
  const auto number = [](auto x) { return static_cast<float>(x); };
  switch (type) {
    case Type::kFloat: return LoadAs<kWidth, float>(operand, access, place, number);
    case Type::kInt32: return LoadAs<kWidth, int>(operand, access, place, number);
    case Type::kHalf: return LoadAs<kWidth, unsigned short>(operand, access, place, [](auto x) { return FromHalf(x); });
    case Type::kBFloat16:
      return LoadAs<kWidth, unsigned short>(operand, access, place, [](unsigned x) { return FromBits(x << 16); });
    default: return LoadAs<kWidth, unsigned char>(operand, access, place, number);
  }
}

template <int kWidth, typename Narrow>
SLUICE_DEVICE void StoreAs(const Operand& operand, Access access, const Place& place, const Values<kWidth>& values,
                           Narrow narrow) {
  using T = decltype(narrow(0.0F));
  T* first = place.In<T>(operand);
  Neighbours<T, kWidth> stored;
  SLUICE_UNROLL
  for (int i = 0; i < kWidth; ++i) stored.at[i] = narrow(values.at[i]);
  if (access == Access::kVector) {
    *reinterpret_cast<Neighbours<T, kWidth>*>(first) = stored;
  } else if (access == Access::kStrided) {
    SLUICE_UNROLL
    for (int i = 0; i < kWidth; ++i) first[i * operand.strides[0]] = stored.at[i];
  } else if (place.starts_row) {
    *first = stored.at[0];
  }
}

template <int kWidth>
SLUICE_DEVICE void Store(const Operand& operand, Type type, Access access, const Place& place,
                         const Values<kWidth>& values) {
  switch (type) {
    case Type::kFloat: return StoreAs(operand, access, place, values, [](float x) { return x; });
    case Type::kHalf: return StoreAs(operand, access, place, values, [](float x) { return ToHalf(x); });
    case Type::kBFloat16: return StoreAs(operand, access, place, values, [](float x) { return ToBFloat16(x); });
    default: return StoreAs(operand, access, place, values, [](float x) -> unsigned char { return x != 0; });
  }
}

// Calls `f(place)` for each group of neighbours in the row.
template <int kWidth, typename F>
SLUICE_DEVICE void ForEachInRow(const Extent& extent, int rank, unsigned row, const Team& team, F f) {
  team.ForEachLane([&](unsigned lane) {
    for (unsigned column = lane * kWidth; column < extent.columns; column += team.lanes * kWidth)
      f(Place(extent, rank, row, column));
  });
}

// Combines the values that `terms(place)` gives, by kAdd, kMaximum or kMinimum.
template <int kWidth, typename Terms>
SLUICE_DEVICE float ReduceRow(const Extent& extent, int rank, unsigned row, const Team& team, Op op, Terms terms) {
  const auto combine = [op](float a, float b) {
    if (op == Op::kAdd) return a + b;
    return op == Op::kMaximum ? Maximum()(a, b) : Minimum()(a, b);
  };
  return team.Reduce(combine, [&](unsigned lane) {
    const float infinity = FromBits(op == Op::kMaximum ? 0xFF800000 : 0x7F800000);
    float total = op == Op::kAdd ? -0.0F : infinity;
    for (unsigned column = lane * kWidth; column < extent.columns; column += team.lanes * kWidth) {
      const Values<kWidth> values = terms(Place(extent, rank, row, column));
      for (const float value : values.at) total = combine(total, value);
    }
    return total;
  });
}

}  // namespace sluice::internal::gpu::task
