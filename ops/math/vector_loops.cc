// Element-wise ops on float32, a vector at a time.
#include "kernels/vector/simd.h"
#include "ops/math/activation_constants.h"
#include "ops/math/loop_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/math/vector_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE::vec {
namespace {

using Ints = hn::Vec<IntTag>;
using ByteTag = hn::Rebind<uint8_t, Tag>;

// Cycles for a block.
constexpr int kCheap = 6, kDivision = 12, kSeries = 40;

// Each element type of a loop has its kind of vector: Floats, Ints, or a Mask for bool.
HWY_INLINE Floats Read(const float* from) { return Load(from); }
HWY_INLINE Ints Read(const int32_t* from) { return hn::LoadU(IntTag(), from); }
HWY_INLINE Ints Read(const uint8_t* from) { return hn::PromoteTo(IntTag(), hn::LoadU(ByteTag(), from)); }
HWY_INLINE Mask Read(const bool* from) {
  return hn::RebindMask(Tag(), Read(reinterpret_cast<const uint8_t*>(from)) > hn::Zero(IntTag()));
}
HWY_INLINE void Write(Floats x, float* to) { Store(x, to); }
HWY_INLINE void Write(Mask x, bool* to) {
  const Ints ones = hn::IfThenElseZero(hn::RebindMask(IntTag(), x), hn::Set(IntTag(), 1));
  hn::StoreU(hn::DemoteTo(ByteTag(), ones), ByteTag(), reinterpret_cast<uint8_t*>(to));
}

template <typename T>
HWY_INLINE auto ReadFirst(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    return LoadFirst(from, count);
  } else {
    T lanes[kLanes] = {};
    std::memcpy(lanes, from, count * sizeof(T));
    return Read(lanes);
  }
}
// The next op reads a scalar at once, and would have to wait for a masked store.
HWY_INLINE void WriteFirst(Floats x, float* to, int64_t count) {
  count == 1 ? void(*to = hn::GetLane(x)) : StoreFirst(x, to, count);
}
HWY_INLINE void WriteFirst(Mask x, bool* to, int64_t count) {
  bool lanes[kLanes];
  Write(x, lanes);
  count == 1 ? void(*to = lanes[0]) : void(std::memcpy(to, lanes, count));
}

// Walks along one row of an operand. A repeated element is read from a vector's worth of copies, so that one loop
// serves every kind of broadcast.
template <typename T>
class Reader {
 public:
  HWY_INLINE Reader(const LoopArgs::Source& source, int64_t row, void* copies)
      : at_(static_cast<const T*>(source.data) + row * source.row_step), step_(source.step * kLanes) {
    if (step_ != 0) return;
    if constexpr (std::is_same_v<T, float>) {
      Store(Splat(*at_), static_cast<float*>(copies));
    } else {
      for (int64_t i = 0; i < kLanes; ++i) static_cast<T*>(copies)[i] = *at_;
    }
    at_ = static_cast<const T*>(copies);
  }

  HWY_INLINE auto Next() { return Read(std::exchange(at_, at_ + step_)); }
  HWY_INLINE auto Last(int64_t count) { return ReadFirst(at_, count); }

 private:
  const T* at_;
  int64_t step_;
};

// A function takes the loop's parameter as a last argument if it wants it.
template <auto kF, typename... Vs>
HWY_INLINE auto Call(float parameter, Vs... vectors) {
  if constexpr (std::is_invocable_v<decltype(kF), Vs...>) {
    return kF(vectors...);
  } else {
    return kF(vectors..., parameter);
  }
}

template <auto kF, typename Out, typename... In>
HWY_INLINE void RunRow(Out* out, int64_t count, float parameter, Reader<In>... in) {
  for (; count >= kLanes; count -= kLanes, out += kLanes) Write(Call<kF>(parameter, in.Next()...), out);
  if (count > 0) WriteFirst(Call<kF>(parameter, in.Last(count)...), out, count);
}

template <auto kF, typename Out, typename... In, size_t... kI>
HWY_INLINE void RunRows(const LoopArgs& a, std::index_sequence<kI...>) {
  HWY_ALIGN char copies[sizeof...(In)][kLanes * sizeof(float)];
  for (int64_t row = 0; row < a.rows; ++row) {
    RunRow<kF>(static_cast<Out*>(a.out) + row * a.count, a.count, a.parameter,
               Reader<In>(a.in[kI], row, copies[kI])...);
  }
}

template <auto kF, typename Out, typename... In>
void VectorLoop(const LoopArgs& a) {
  RunRows<kF, Out, In...>(a, std::index_sequence_for<In...>());
}

HWY_INLINE Floats Zero() { return hn::Zero(Tag()); }
HWY_INLINE Floats One() { return Splat(1); }
HWY_INLINE Floats Indicator(Mask x) { return hn::IfThenElseZero(x, One()); }
HWY_INLINE Floats FromInts(Ints x) { return hn::ConvertTo(Tag(), x); }

HWY_INLINE Floats Add(Floats x, Floats y) { return x + y; }
HWY_INLINE Floats Sub(Floats x, Floats y) { return x - y; }
HWY_INLINE Floats Mul(Floats x, Floats y) { return x * y; }
HWY_INLINE Floats Div(Floats x, Floats y) { return x / y; }
HWY_INLINE Floats FloorDiv(Floats x, Floats y) { return hn::Floor(x / y); }
HWY_INLINE Floats DivNoNan(Floats x, Floats y) { return hn::IfThenZeroElse(y == Zero(), x / y); }
HWY_INLINE Floats MulNoNan(Floats x, Floats y) { return hn::IfThenZeroElse(y == Zero(), x * y); }
HWY_INLINE Floats Xdivy(Floats x, Floats y) { return hn::IfThenZeroElse(x == Zero(), x / y); }
HWY_INLINE Floats Xlogy(Floats x, Floats y) { return hn::IfThenZeroElse(x == Zero(), x * Log(y)); }
HWY_INLINE Floats SquaredDifference(Floats x, Floats y) { return (x - y) * (x - y); }
HWY_INLINE Floats ClipByValue(Floats x, Floats low, Floats high) { return Maximum(Minimum(x, high), low); }
HWY_INLINE Floats Select(Mask condition, Floats x, Floats y) { return hn::IfThenElse(condition, x, y); }

HWY_INLINE Floats Negate(Floats x) { return hn::Neg(x); }
HWY_INLINE Floats Magnitude(Floats x) { return hn::Abs(x); }
HWY_INLINE Floats Sign(Floats x) { return Select(hn::IsNaN(x), x, Indicator(x > Zero()) - Indicator(x < Zero())); }
HWY_INLINE Floats Square(Floats x) { return x * x; }
HWY_INLINE Floats Cube(Floats x) { return x * x * x; }
HWY_INLINE Floats SquareRoot(Floats x) { return hn::Sqrt(x); }
HWY_INLINE Floats Rsqrt(Floats x) { return One() / hn::Sqrt(x); }
HWY_INLINE Floats Reciprocal(Floats x) { return One() / x; }
HWY_INLINE Floats RoundDown(Floats x) { return hn::Floor(x); }
HWY_INLINE Floats RoundUp(Floats x) { return hn::Ceil(x); }
HWY_INLINE Floats RoundToEven(Floats x) { return hn::Round(x); }

HWY_INLINE Floats Relu(Floats x) { return AtLeast(x, 0); }
HWY_INLINE Floats Relu6(Floats x) { return AtMost(Relu(x), 6); }
HWY_INLINE Floats LeakyRelu(Floats x, float alpha) { return Select(x > Zero(), x, x * Splat(alpha)); }
HWY_INLINE Floats Elu(Floats x) { return Select(x < Zero(), Expm1InRange(AtLeast(x, -20)), x); }
HWY_INLINE Floats Selu(Floats x) { return Elu(x) * Select(x < Zero(), Splat(kSeluFloor), Splat(kSeluScale)); }
HWY_INLINE Floats Softplus(Floats x) { return Relu(x) + Log1p(Exp(hn::Neg(hn::Abs(x)))); }
HWY_INLINE Floats Softsign(Floats x) { return x / (One() + hn::Abs(x)); }

HWY_INLINE Floats ReluGrad(Floats dy, Floats x) { return dy * Indicator(x > Zero()); }
HWY_INLINE Floats Relu6Grad(Floats dy, Floats x) { return dy * Indicator(hn::And(x > Zero(), x < Splat(6))); }
HWY_INLINE Floats LeakyReluGrad(Floats dy, Floats x, float alpha) { return Select(x > Zero(), dy, dy * Splat(alpha)); }
HWY_INLINE Floats EluGrad(Floats dy, Floats y) { return Select(y < Zero(), dy * (y + One()), dy); }
HWY_INLINE Floats SeluGrad(Floats dy, Floats y) {
  return dy * Select(y < Zero(), y + Splat(kSeluFloor), Splat(kSeluScale));
}
HWY_INLINE Floats SoftplusGrad(Floats dy, Floats x) { return dy / (One() + Exp(hn::Neg(x))); }
HWY_INLINE Floats SoftsignGrad(Floats dy, Floats x) { return dy / Square(One() + hn::Abs(x)); }
HWY_INLINE Floats SigmoidGrad(Floats y, Floats dy) { return dy * y * (One() - y); }
HWY_INLINE Floats TanhGrad(Floats y, Floats dy) { return dy * hn::NegMulAdd(y, y, One()); }
// These three have infinite slopes at zero, which must not turn a gradient of zero into NaN.
HWY_INLINE Floats SqrtGrad(Floats y, Floats dy) { return Xdivy(Splat(0.5f) * dy, y); }
HWY_INLINE Floats RsqrtGrad(Floats y, Floats dy) {
  return hn::IfThenZeroElse(dy == Zero(), Splat(-0.5f) * (dy * y) * (y * y));
}
HWY_INLINE Floats ReciprocalGrad(Floats y, Floats dy) { return hn::IfThenZeroElse(dy == Zero(), hn::Neg(dy) * y * y); }

HWY_INLINE Mask Equal(Floats x, Floats y) { return x == y; }
HWY_INLINE Mask NotEqual(Floats x, Floats y) { return hn::Not(x == y); }  // Highway's != is false for NaN.
HWY_INLINE Mask Less(Floats x, Floats y) { return x < y; }
HWY_INLINE Mask LessEqual(Floats x, Floats y) { return x <= y; }
HWY_INLINE Mask Greater(Floats x, Floats y) { return x > y; }
HWY_INLINE Mask GreaterEqual(Floats x, Floats y) { return x >= y; }
HWY_INLINE Mask Finite(Floats x) { return hn::Abs(x) < Splat(kInfinity); }
HWY_INLINE Mask Infinite(Floats x) { return hn::Abs(x) == Splat(kInfinity); }
HWY_INLINE Mask NotANumber(Floats x) { return hn::IsNaN(x); }

// A condition for each row, as in a recurrent net with sequence lengths, needs only the chosen row read.
void SelectLoop(const LoopArgs& a) {
  if (a.in[0].step != 0 || a.in[1].step == 0 || a.in[2].step == 0)
    return VectorLoop<Select, float, bool, float, float>(a);
  for (int64_t row = 0; row < a.rows; ++row) {
    const LoopArgs::Source& chosen = a.in[static_cast<const bool*>(a.in[0].data)[row * a.in[0].row_step] ? 1 : 2];
    const float* from = static_cast<const float*>(chosen.data) + row * chosen.row_step;
    float* to = static_cast<float*>(a.out) + row * a.count;
    if (from != to) std::memcpy(to, from, a.count * sizeof(float));
  }
}

template <auto kF, typename Out, typename... In>
constexpr LoopEntry Entry(DType operand, int cycles) {
  return {operand, kDTypeOf<Out>, sizeof...(In), cycles, VectorLoop<kF, Out, In...>};
}
template <auto kF, typename Out = float>
constexpr LoopEntry Unary(int cycles = kCheap) {
  return Entry<kF, Out, float>(DType::kFloat, cycles);
}
template <auto kF, typename Out = float>
constexpr LoopEntry Binary(int cycles = kCheap) {
  return Entry<kF, Out, float, float>(DType::kFloat, cycles);
}

constexpr std::pair<std::string_view, LoopEntry> kLoops[] = {
    {"Add", Binary<Add>()},
    {"Sub", Binary<Sub>()},
    {"Mul", Binary<Mul>()},
    {"Div", Binary<Div>(kDivision)},
    {"FloorDiv", Binary<FloorDiv>(kDivision)},
    {"DivNoNan", Binary<DivNoNan>(kDivision)},
    {"MulNoNan", Binary<MulNoNan>()},
    {"Xdivy", Binary<Xdivy>(kDivision)},
    {"Xlogy", Binary<Xlogy>(kSeries)},
    {"Maximum", Binary<Maximum>()},
    {"Minimum", Binary<Minimum>()},
    {"SquaredDifference", Binary<SquaredDifference>()},
    {"Neg", Unary<Negate>()},
    {"Abs", Unary<Magnitude>()},
    {"Sign", Unary<Sign>()},
    {"Square", Unary<Square>()},
    {"_Cube", Unary<Cube>()},
    {"Sqrt", Unary<SquareRoot>(kDivision)},
    {"Rsqrt", Unary<Rsqrt>(kSeries)},
    {"Reciprocal", Unary<Reciprocal>(kDivision)},
    {"Floor", Unary<RoundDown>()},
    {"Ceil", Unary<RoundUp>()},
    {"Round", Unary<RoundToEven>()},
    {"Exp", Unary<Exp>(kSeries)},
    {"Expm1", Unary<Expm1>(kSeries)},
    {"Log", Unary<Log>(kSeries)},
    {"Log1p", Unary<Log1p>(kSeries)},
    {"Erf", Unary<Erf>(kSeries)},
    {"Erfc", Unary<Erfc>(2 * kSeries)},
    {"Tanh", Unary<Tanh>(kSeries)},
    {"Sigmoid", Unary<Sigmoid>(kSeries)},
    {"Relu", Unary<Relu>()},
    {"Relu6", Unary<Relu6>()},
    {"LeakyRelu", Unary<LeakyRelu>()},
    {"Elu", Unary<Elu>(kSeries)},
    {"Selu", Unary<Selu>(kSeries)},
    {"Softplus", Unary<Softplus>(kSeries)},
    {"Softsign", Unary<Softsign>(kDivision)},
    {"ReluGrad", Binary<ReluGrad>()},
    {"Relu6Grad", Binary<Relu6Grad>()},
    {"LeakyReluGrad", Binary<LeakyReluGrad>()},
    {"EluGrad", Binary<EluGrad>()},
    {"SeluGrad", Binary<SeluGrad>()},
    {"SoftplusGrad", Binary<SoftplusGrad>(kSeries)},
    {"SoftsignGrad", Binary<SoftsignGrad>(kDivision)},
    {"SigmoidGrad", Binary<SigmoidGrad>()},
    {"TanhGrad", Binary<TanhGrad>()},
    {"SqrtGrad", Binary<SqrtGrad>(kDivision)},
    {"RsqrtGrad", Binary<RsqrtGrad>()},
    {"ReciprocalGrad", Binary<ReciprocalGrad>()},
    {"Equal", Binary<Equal, bool>()},
    {"NotEqual", Binary<NotEqual, bool>()},
    {"Less", Binary<Less, bool>()},
    {"LessEqual", Binary<LessEqual, bool>()},
    {"Greater", Binary<Greater, bool>()},
    {"GreaterEqual", Binary<GreaterEqual, bool>()},
    {"IsFinite", Unary<Finite, bool>()},
    {"IsInf", Unary<Infinite, bool>()},
    {"IsNan", Unary<NotANumber, bool>()},
    {"ClipByValue", Entry<ClipByValue, float, float, float, float>(DType::kFloat, kCheap)},
    {"Select", {DType::kFloat, DType::kFloat, 3, kCheap, SelectLoop}},
    {"Cast", Entry<Indicator, float, bool>(DType::kBool, kCheap)},
    {"Cast", Entry<FromInts, float, uint8_t>(DType::kUInt8, kCheap)},
    {"Cast", Entry<FromInts, float, int32_t>(DType::kInt32, kCheap)},
};

}  // namespace
}  // namespace sluice::internal::HWY_NAMESPACE::vec

namespace sluice::internal::HWY_NAMESPACE {

void ListVectorLoops(LoopTable& table) {
  for (const auto& [op, entry] : vec::kLoops) table[op].push_back(entry);
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ListVectorLoops);

void AddVectorLoops(LoopTable& table) { HWY_DYNAMIC_DISPATCH(ListVectorLoops)(table); }

}  // namespace sluice::internal
#endif
