// Element-wise ops on float32, a vector at a time.
#include "kernels/vector/simd.h"
#include "ops/math/formulas.h"
#include "ops/math/loop_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/math/vector_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/math/vector_formulas-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE::vec {
namespace {

namespace f = formula;
using f::Numbers;
using f::Truths;

using Ints = hn::Vec<IntTag>;
using ByteTag = hn::Rebind<uint8_t, Tag>;

// Cycles for a block.
constexpr int kCheap = 6, kDivision = 12, kSeries = 40;

// Each element type of a loop has its kind of vector: Numbers, Ints, or Truths for bool.
HWY_INLINE Numbers Read(const float* from) { return Load(from); }
HWY_INLINE Ints Read(const int32_t* from) { return hn::LoadU(IntTag(), from); }
HWY_INLINE Ints Read(const uint8_t* from) { return hn::PromoteTo(IntTag(), hn::LoadU(ByteTag(), from)); }
HWY_INLINE Truths Read(const bool* from) {
  return {hn::RebindMask(Tag(), Read(reinterpret_cast<const uint8_t*>(from)) > hn::Zero(IntTag()))};
}
HWY_INLINE void Write(Numbers x, float* to) { Store(x.lanes, to); }
HWY_INLINE void Write(Truths x, bool* to) {
  const Ints ones = hn::IfThenElseZero(hn::RebindMask(IntTag(), x.mask), hn::Set(IntTag(), 1));
  hn::StoreU(hn::DemoteTo(ByteTag(), ones), ByteTag(), reinterpret_cast<uint8_t*>(to));
}

template <typename T>
HWY_INLINE auto ReadFirst(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    return Numbers(LoadFirst(from, count));
  } else {
    T lanes[kLanes] = {};
    std::memcpy(lanes, from, count * sizeof(T));
    return Read(lanes);
  }
}
// The next op reads a scalar at once, and would have to wait for a masked store.
HWY_INLINE void WriteFirst(Numbers x, float* to, int64_t count) {
  if (count == 1) {
    *to = hn::GetLane(x.lanes);
  } else {
    StoreFirst(x.lanes, to, count);
  }
}
HWY_INLINE void WriteFirst(Truths x, bool* to, int64_t count) {
  bool lanes[kLanes];
  Write(x, lanes);
  if (count == 1) {
    *to = lanes[0];
  } else {
    std::memcpy(to, lanes, count);
  }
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

// Evaluate, compiled for this target.
template <typename F, typename... Vs>
HWY_INLINE auto Call(float parameter, Vs... vectors) {
  if constexpr (std::is_invocable_v<F, Vs...>) {
    return F()(vectors...);
  } else {
    return F()(vectors..., Parameter{parameter});
  }
}

template <typename F, typename Out, typename... In>
HWY_INLINE void RunRow(Out* out, int64_t count, float parameter, const float* ahead, Reader<In>... in) {
  for (; count >= kLanes; count -= kLanes, out += kLanes, ahead += kLanes) {
    __builtin_prefetch(ahead, 0, 2);
    Write(Call<F>(parameter, in.Next()...), out);
  }
  if (count > 0) WriteFirst(Call<F>(parameter, in.Last(count)...), out, count);
}

template <typename F, typename Out, typename... In, size_t... kI>
HWY_INLINE void RunRows(const LoopArgs& a, std::index_sequence<kI...>) {
  HWY_ALIGN char copies[sizeof...(In)][kLanes * sizeof(float)];
  const float* ahead = a.ahead ? a.ahead : static_cast<const float*>(a.out);
  for (int64_t row = 0; row < a.rows; ++row) {
    RunRow<F>(static_cast<Out*>(a.out) + row * a.count, a.count, a.parameter, ahead + row * a.count,
              Reader<In>(a.in[kI], row, copies[kI])...);
  }
}

template <typename F, typename Out, typename... In>
void VectorLoop(const LoopArgs& a) {
  RunRows<F, Out, In...>(a, std::index_sequence_for<In...>());
}

struct Select {
  HWY_INLINE Numbers operator()(Truths condition, Numbers x, Numbers y) const { return f::If(condition, x, y); }
};

struct Cast {
  HWY_INLINE Numbers operator()(Truths x) const { return Numbers(x); }
  HWY_INLINE Numbers operator()(Ints x) const { return hn::ConvertTo(Tag(), x); }
};

template <Floats (*kFunction)(Floats)>
struct Lanewise {
  HWY_INLINE Numbers operator()(Numbers x) const { return kFunction(x.lanes); }
};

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

template <typename F, typename Out, typename... In>
constexpr LoopEntry Entry(DType operand, int cycles) {
  return {operand, kDTypeOf<Out>, sizeof...(In), cycles, VectorLoop<F, Out, In...>};
}

[[gnu::noinline]] void List(LoopTable& table, std::string_view op, LoopEntry entry) { table[op].push_back(entry); }

template <typename Out, typename... Fs>
void ListUnary(LoopTable& table, int cycles) {
  (List(table, Fs::kOp, Entry<Fs, Out, float>(DType::kFloat, cycles)), ...);
}

template <typename Out, typename... Fs>
void ListBinary(LoopTable& table, int cycles) {
  (List(table, Fs::kOp, Entry<Fs, Out, float, float>(DType::kFloat, cycles)), ...);
}

void ListAll(LoopTable& table) {
  ListUnary<float, f::Neg, f::Abs, f::Sign, f::Square, f::Floor, f::Ceil, f::Round, f::Relu, f::Relu6, f::LeakyRelu>(
      table, kCheap);
  ListUnary<float, f::Sqrt, f::Reciprocal, f::Softsign>(table, kDivision);
  ListUnary<float, f::Rsqrt, f::Exp, f::Expm1, f::Log, f::Log1p, f::Erf, f::Tanh, f::Sigmoid, f::Elu, f::Selu,
            f::Softplus>(table, kSeries);
  ListUnary<float, f::Erfc>(table, 2 * kSeries);
  ListUnary<bool, f::IsFinite, f::IsInf, f::IsNan>(table, kCheap);

  ListBinary<float, f::Add, f::Sub, f::Mul, f::MulNoNan, f::Maximum, f::Minimum, f::SquaredDifference>(table, kCheap);
  ListBinary<float, f::Div, f::FloorDiv, f::DivNoNan, f::Xdivy, f::SoftsignGrad, f::SqrtGrad>(table, kDivision);
  ListBinary<float, f::Xlogy, f::SoftplusGrad>(table, kSeries);
  ListBinary<float, f::ReluGrad, f::Relu6Grad, f::LeakyReluGrad, f::EluGrad, f::SeluGrad, f::SigmoidGrad, f::TanhGrad,
             f::RsqrtGrad, f::ReciprocalGrad>(table, kCheap);
  ListBinary<bool, f::Equal, f::NotEqual, f::Less, f::LessEqual, f::Greater, f::GreaterEqual>(table, kCheap);

  List(table, "_Cube", Entry<f::Cube, float, float>(DType::kFloat, kCheap));
  List(table, "_Swish", Entry<Lanewise<Swish>, float, float>(DType::kFloat, kSeries));
  List(table, "_HardSwish", Entry<Lanewise<HardSwish>, float, float>(DType::kFloat, kCheap));
  List(table, "_TanhGelu", Entry<Lanewise<TanhGelu>, float, float>(DType::kFloat, kSeries));
  List(table, "_Gelu", Entry<Lanewise<Gelu>, float, float>(DType::kFloat, 2 * kSeries));
  List(table, "ClipByValue", Entry<f::ClipByValue, float, float, float, float>(DType::kFloat, kCheap));
  List(table, "Select", {DType::kFloat, DType::kFloat, 3, kCheap, SelectLoop});
  List(table, "Cast", Entry<Cast, float, bool>(DType::kBool, kCheap));
  List(table, "Cast", Entry<Cast, float, uint8_t>(DType::kUInt8, kCheap));
  List(table, "Cast", Entry<Cast, float, int32_t>(DType::kInt32, kCheap));
}

}  // namespace
}  // namespace sluice::internal::HWY_NAMESPACE::vec

namespace sluice::internal::HWY_NAMESPACE {

void ListVectorLoops(LoopTable& table) { vec::ListAll(table); }

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ListVectorLoops);

void AddVectorLoops(LoopTable& table) { HWY_DYNAMIC_DISPATCH(ListVectorLoops)(table); }

}  // namespace sluice::internal
#endif
