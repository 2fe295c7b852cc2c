// Element-wise ops on float32 and float64, a vector at a time.
#include "core/simd.h"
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

// Cycles for a block of float32.
constexpr int kCheap = 6, kDivision = 12, kSeries = 40, kCall = 80, kLongCall = 300;

// Each element type of a loop on T has its kind of vector: Numbers, or Truths for bool. Integers are read as Numbers.
template <typename T>
struct Lanes {
  using IntTag = hn::Rebind<int32_t, TagOf<T>>;
  using ByteTag = hn::Rebind<uint8_t, TagOf<T>>;
  static constexpr int64_t kCount = kLanesOf<T>;

  static HWY_INLINE Numbers<T> Read(const T* from) { return Load(from); }
  static HWY_INLINE Numbers<T> Read(const int32_t* from) { return FromInts(hn::LoadU(IntTag(), from)); }
  static HWY_INLINE Numbers<T> Read(const uint8_t* from) {
    return FromInts(hn::PromoteTo(IntTag(), hn::LoadU(ByteTag(), from)));
  }
  static HWY_INLINE Truths<T> Read(const bool* from) { return Read(reinterpret_cast<const uint8_t*>(from)) > 0; }
  static HWY_INLINE void Write(Numbers<T> x, T* to) { Store(x.lanes, to); }
  static HWY_INLINE void Write(Truths<T> x, bool* to) {
    hn::StoreU(hn::DemoteTo(ByteTag(), OnesWhere(x)), ByteTag(), reinterpret_cast<uint8_t*>(to));
  }

  template <typename Element>
  static HWY_INLINE auto ReadFirst(const Element* from, int64_t count) {
    if constexpr (std::is_same_v<Element, T>) {
      return Numbers<T>(Load(from, count));
    } else {
      Element lanes[kCount] = {};
      std::memcpy(lanes, from, count * sizeof(Element));
      return Read(lanes);
    }
  }
  // The next op reads a scalar at once, and would have to wait for a masked store.
  static HWY_INLINE void WriteFirst(Numbers<T> x, T* to, int64_t count) {
    if (count == 1) {
      *to = hn::GetLane(x.lanes);
    } else {
      Store(x.lanes, to, count);
    }
  }
  static HWY_INLINE void WriteFirst(Truths<T> x, bool* to, int64_t count) {
    bool lanes[kCount];
    Write(x, lanes);
    if (count == 1) {
      *to = lanes[0];
    } else {
      std::memcpy(to, lanes, count);
    }
  }

 private:
  static HWY_INLINE Numbers<T> FromInts(hn::Vec<IntTag> x) {
    if constexpr (std::is_same_v<T, float>) {
      return hn::ConvertTo(TagOf<T>(), x);
    } else {
      return hn::PromoteTo(TagOf<T>(), x);
    }
  }
  static HWY_INLINE hn::Vec<IntTag> OnesWhere(Truths<T> x) {
    if constexpr (std::is_same_v<T, float>) {
      return hn::IfThenElseZero(hn::RebindMask(IntTag(), x.mask), hn::Set(IntTag(), 1));
    } else {
      return hn::DemoteTo(IntTag(), Numbers<T>(x).lanes);
    }
  }
};

// Walks along one row of an operand. A repeated element is read from a vector's worth of copies, so that one loop
// serves every kind of broadcast.
template <typename T, typename Element>
class Reader {
 public:
  HWY_INLINE Reader(const LoopArgs::Source& source, int64_t row, void* copies)
      : at_(static_cast<const Element*>(source.data) + row * source.row_step), step_(source.step * kLanesOf<T>) {
    if (step_ != 0) return;
    if constexpr (std::is_same_v<Element, T>) {
      Store(hn::Set(TagOf<T>(), *at_), static_cast<T*>(copies));
    } else {
      for (int64_t i = 0; i < kLanesOf<T>; ++i) static_cast<Element*>(copies)[i] = *at_;
    }
    at_ = static_cast<const Element*>(copies);
  }

  HWY_INLINE auto Next() { return Lanes<T>::Read(std::exchange(at_, at_ + step_)); }
  HWY_INLINE auto Last(int64_t count) { return Lanes<T>::ReadFirst(at_, count); }

 private:
  const Element* at_;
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

template <typename T, typename F, typename Out, typename... In>
HWY_INLINE void RunRow(Out* out, int64_t count, float parameter, const T* ahead, Reader<T, In>... in) {
  constexpr int64_t kStep = kLanesOf<T>;
  for (; count >= kStep; count -= kStep, out += kStep, ahead += kStep) {
    __builtin_prefetch(ahead, 0, 2);
    Lanes<T>::Write(Call<F>(parameter, in.Next()...), out);
  }
  if (count > 0) Lanes<T>::WriteFirst(Call<F>(parameter, in.Last(count)...), out, count);
}

template <typename T, typename F, typename Out, typename... In, size_t... kI>
HWY_INLINE void RunRows(const LoopArgs& a, std::index_sequence<kI...>) {
  HWY_ALIGN T copies[sizeof...(In)][kLanesOf<T>];
  const T* ahead = static_cast<const T*>(a.ahead ? a.ahead : a.out);
  for (int64_t row = 0; row < a.rows; ++row) {
    RunRow<T, F>(static_cast<Out*>(a.out) + row * a.count, a.count, a.parameter, ahead + row * a.count,
                 Reader<T, In>(a.in[kI], row, copies[kI])...);
  }
}

template <typename T, typename F, typename Out, typename... In>
void VectorLoop(const LoopArgs& a) {
  RunRows<T, F, Out, In...>(a, std::index_sequence_for<In...>());
}

struct Select {
  template <typename T>
  HWY_INLINE Numbers<T> operator()(Truths<T> condition, Numbers<T> x, Numbers<T> y) const {
    return If(condition, x, y);
  }
};

struct Cast {
  template <template <typename> typename Kind, typename T>
  HWY_INLINE Numbers<T> operator()(Kind<T> x) const {
    return Numbers<T>(x);
  }
};

template <Floats (*kFunction)(Floats)>
struct Gated {
  HWY_INLINE Numbers<float> operator()(Numbers<float> x) const { return kFunction(x.lanes); }
};

template <typename Function>
struct FromLibrary {
  template <typename T, typename... More>
  HWY_INLINE Numbers<T> operator()(Numbers<T> x, More... more) const {
    return Function()(x.lanes, more.lanes...);
  }
};

struct FloorMod {
  template <typename T>
  HWY_INLINE Numbers<T> operator()(Numbers<T> x, Numbers<T> y) const {
    const Numbers<T> remainder = library::Fmod()(x.lanes, y.lanes);
    return If((remainder < 0 && y > 0) || (remainder > 0 && y < 0), remainder + y, remainder);
  }
};

struct TruncateDiv {
  template <typename T>
  HWY_INLINE Numbers<T> operator()(Numbers<T> x, Numbers<T> y) const {
    return hn::Trunc((x / y).lanes);
  }
};

struct Xlog1py {
  template <typename T>
  HWY_INLINE Numbers<T> operator()(Numbers<T> x, Numbers<T> y) const {
    return ZeroIf(x == 0, x * f::log1p(y));
  }
};

// A condition for each row, as in a recurrent net with sequence lengths, needs only the chosen row read.
template <typename T>
void SelectLoop(const LoopArgs& a) {
  if (a.in[0].step != 0 || a.in[1].step == 0 || a.in[2].step == 0) return VectorLoop<T, Select, T, bool, T, T>(a);
  for (int64_t row = 0; row < a.rows; ++row) {
    const LoopArgs::Source& chosen = a.in[static_cast<const bool*>(a.in[0].data)[row * a.in[0].row_step] ? 1 : 2];
    const T* from = static_cast<const T*>(chosen.data) + row * chosen.row_step;
    T* to = static_cast<T*>(a.out) + row * a.count;
    if (from != to) std::memcpy(to, from, a.count * sizeof(T));
  }
}

// Squares and cubes are by far the commonest powers, and pow takes thirty times as long.
template <typename T>
void PowerLoop(const LoopArgs& a) {
  const LoopArgs::Source& y = a.in[1];
  const T exponent = y.step == 0 && y.row_step == 0 ? *static_cast<const T*>(y.data) : 0;
  if (exponent == 1) return VectorLoop<T, Cast, T, T>(a);
  if (exponent == 2) return VectorLoop<T, f::Square, T, T>(a);
  if (exponent == 3) return VectorLoop<T, f::Cube, T, T>(a);
  VectorLoop<T, FromLibrary<library::Pow>, T, T, T>(a);
}

// The C library has the rules for what is not finite, or would overflow on the way.
template <typename T>
void ComplexExpLoop(const LoopArgs& a) {
  using C = std::complex<T>;
  constexpr int64_t kStep = kLanesOf<T>;
  const LoopArgs::Source& in = a.in[0];
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int64_t at = 0; at < a.count; at += kStep) {
      const int64_t count = std::min(kStep, a.count - at);
      const C* from = static_cast<const C*>(in.data) + row * in.row_step + at * in.step;
      C* to = static_cast<C*>(a.out) + row * a.count + at;
      T real[kStep] = {}, imag[kStep] = {};
      for (int64_t i = 0; i < count; ++i) real[i] = from[i * in.step].real(), imag[i] = from[i * in.step].imag();
      const VectorOf<T> angle = Load(imag), length = vec::Exp(Load(real));
      Store(length * library::Cos()(angle), real);
      Store(length * library::Sin()(angle), imag);
      for (int64_t i = 0; i < count; ++i)
        to[i] = std::isfinite(real[i]) ? C(real[i], imag[i]) : std::exp(from[i * in.step]);
    }
  }
}

template <typename T>
class Lister {
 public:
  explicit Lister(LoopTable& table) : table_(table) {}

  template <typename F, typename Out, typename... In>
  void Add(std::string_view op, int cycles, DType operand = kDTypeOf<T>) {
    Add(op, {operand, kDTypeOf<Out>, sizeof...(In), cycles, VectorLoop<T, F, Out, In...>});
  }
  [[gnu::noinline]] void Add(std::string_view op, LoopEntry entry) {
    entry.block_cycles *= sizeof(T) / sizeof(float);
    table_[op].push_back(entry);
  }

  template <typename Out, typename... Fs>
  void Unary(int cycles) {
    (Add<Fs, Out, T>(Fs::kOp, cycles), ...);
  }
  template <typename Out, typename... Fs>
  void Binary(int cycles) {
    (Add<Fs, Out, T, T>(Fs::kOp, cycles), ...);
  }
  template <typename Function>
  void Library(std::string_view op, int cycles = kCall) {
    Add<FromLibrary<Function>, T, T>(op, cycles);
  }

 private:
  LoopTable& table_;
};

template <typename T>
void ListAll(LoopTable& table) {
  Lister<T> list(table);
  list.template Unary<T, f::Neg, f::Abs, f::Sign, f::Square, f::Floor, f::Ceil, f::Round, f::Relu, f::Relu6,
                      f::LeakyRelu>(kCheap);
  list.template Unary<T, f::Sqrt, f::Reciprocal, f::Softsign>(kDivision);
  list.template Unary<T, f::Rsqrt, f::Exp, f::Expm1, f::Log, f::Log1p, f::Erf, f::Tanh, f::Sigmoid, f::Elu, f::Selu,
                      f::Softplus>(kSeries);
  list.template Unary<T, f::Erfc>(2 * kSeries);
  list.template Unary<bool, f::IsFinite, f::IsInf, f::IsNan>(kCheap);

  list.template Binary<T, f::Add, f::Sub, f::Mul, f::MulNoNan, f::Maximum, f::Minimum, f::SquaredDifference>(kCheap);
  list.template Binary<T, f::Div, f::FloorDiv, f::DivNoNan, f::Xdivy, f::SoftsignGrad, f::SqrtGrad>(kDivision);
  list.template Binary<T, f::Xlogy, f::SoftplusGrad>(kSeries);
  list.template Binary<T, f::ReluGrad, f::Relu6Grad, f::LeakyReluGrad, f::EluGrad, f::SeluGrad, f::SigmoidGrad,
                       f::TanhGrad, f::RsqrtGrad, f::ReciprocalGrad>(kCheap);
  list.template Binary<bool, f::Equal, f::NotEqual, f::Less, f::LessEqual, f::Greater, f::GreaterEqual>(kCheap);
  list.template Add<TruncateDiv, T, T, T>("TruncateDiv", kDivision);
  list.template Add<Xlog1py, T, T, T>("Xlog1py", kSeries);
  list.template Add<f::ClipByValue, T, T, T, T>("ClipByValue", kCheap);
  list.Add("Select", {kDTypeOf<T>, kDTypeOf<T>, 3, kCheap, SelectLoop<T>});
  list.template Add<Cast, T, bool>("Cast", kCheap, DType::kBool);
  list.template Add<Cast, T, uint8_t>("Cast", kCheap, DType::kUInt8);
  list.template Add<Cast, T, int32_t>("Cast", kCheap, DType::kInt32);

  list.template Library<library::Sin>("Sin");
  list.template Library<library::Cos>("Cos");
  list.template Library<library::Tan>("Tan");
  list.template Library<library::Asin>("Asin");
  list.template Library<library::Acos>("Acos");
  list.template Library<library::Atan>("Atan");
  list.template Library<library::Sinh>("Sinh");
  list.template Library<library::Cosh>("Cosh");
  list.template Library<library::Asinh>("Asinh", kLongCall);
  list.template Library<library::Acosh>("Acosh", kLongCall);
  list.template Library<library::Atanh>("Atanh", kLongCall);
  list.template Library<library::Lgamma>("Lgamma", 2 * kLongCall);
  list.template Add<FromLibrary<library::Atan2>, T, T, T>("Atan2", kCall);
  list.template Add<FromLibrary<library::Fmod>, T, T, T>("Mod", kLongCall);
  list.template Add<FloorMod, T, T, T>("FloorMod", kLongCall);
  list.Add("Exp", {kDTypeOf<std::complex<T>>, kDTypeOf<std::complex<T>>, 1, kLongCall, ComplexExpLoop<T>});
  list.Add("Pow", {kDTypeOf<T>, kDTypeOf<T>, 2, kCall, PowerLoop<T>});
}

void ListGates(LoopTable& table) {
  Lister<float> list(table);
  list.Add<Gated<Swish>, float, float>("_Swish", kSeries);
  list.Add<Gated<HardSwish>, float, float>("_HardSwish", kCheap);
  list.Add<Gated<TanhGelu>, float, float>("_TanhGelu", kSeries);
  list.Add<Gated<Gelu>, float, float>("_Gelu", 2 * kSeries);
}

}  // namespace
}  // namespace sluice::internal::HWY_NAMESPACE::vec

namespace sluice::internal::HWY_NAMESPACE {

void ListVectorLoops(LoopTable& table) {
  vec::ListAll<float>(table);
  vec::ListAll<double>(table);
  vec::ListGates(table);
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ListVectorLoops);

void AddVectorLoops(LoopTable& table) { HWY_DYNAMIC_DISPATCH(ListVectorLoops)(table); }

}  // namespace sluice::internal
#endif
