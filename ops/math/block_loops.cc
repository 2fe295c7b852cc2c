// The simple element-wise ops on integers, bools and complex numbers. The compiler vectorises their formulas, a block
// of elements at a time.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/simd.h"
#include "ops/math/lister.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/math/block_loops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

namespace f = formula;

constexpr int64_t kCount = 32;
constexpr int kCheap = 8;  // Cycles for an ElementFunction's block.

// The compiler has no vectors of bools.
template <typename T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

// A repeated element is read from a block of copies.
template <typename T>
class Reader {
 public:
  HWY_INLINE Reader(const LoopArgs::Source& source, int64_t row, void* copies)
      : at_(static_cast<const T*>(source.data) + row * source.row_step), step_(source.step * kCount) {
    if (step_ == 0) at_ = std::fill_n(static_cast<T*>(copies), kCount, *at_) - kCount;
  }

  HWY_INLINE T operator[](int64_t i) const { return at_[i]; }
  HWY_INLINE void Advance() { at_ += step_; }

 private:
  const T* at_;
  int64_t step_;
};

template <typename F, typename Out, typename... In>
HWY_INLINE void RunRow(Out* out, int64_t count, Reader<In>... in) {
  for (; count >= kCount; count -= kCount, out += kCount) {
    // The result may lie just where an operand does, and never partly so.
    SLUICE_INDEPENDENT for (int64_t i = 0; i < kCount; ++i) out[i] = F()(in[i]...);
    (in.Advance(), ...);
  }
  for (int64_t i = 0; i < count; ++i) out[i] = F()(in[i]...);
}

template <typename F, typename Out, typename... In, size_t... kI>
HWY_INLINE void RunRows(const LoopArgs& a, std::index_sequence<kI...>) {
  alignas(64) char copies[sizeof...(In)][kCount * std::max({sizeof(In)...})];
  for (int64_t row = 0; row < a.rows; ++row)
    RunRow<F>(static_cast<Out*>(a.out) + row * a.count, a.count, Reader<In>(a.in[kI], row, copies[kI])...);
}

template <typename F, typename Out, typename... In>
void BlockLoop(const LoopArgs& a) {
  if (a.count < kCount) return ScalarLoop<F, In...>(a);
  RunRows<F, Stored<Out>, Stored<In>...>(a, std::index_sequence_for<In...>());
}

[[gnu::noinline]] void List(LoopTable& table, std::string_view op, LoopEntry entry) { table[op].push_back(entry); }

template <typename F, typename T, typename... In>
void List(LoopTable& table, std::string_view op) {
  using Out = decltype(F()(In()...));
  List(table, op,
       {kDTypeOf<T>, kDTypeOf<Out>, sizeof...(In), kCheap * std::max<int>(1, sizeof(T) / 4), BlockLoop<F, Out, In...>});
}

template <typename T, typename... Fs>
void ListUnary(LoopTable& table) {
  (List<Fs, T, T>(table, Fs::kOp), ...);
}
template <typename T, typename... Fs>
void ListBinary(LoopTable& table) {
  (List<Fs, T, T, T>(table, Fs::kOp), ...);
}

template <typename T>
void ListIntegers(LoopTable& table) {
  ListUnary<T, f::Neg, f::Abs, f::Sign, f::Square, f::Relu, f::Relu6>(table);
  ListBinary<T, f::Add, f::Sub, f::Mul, f::Maximum, f::Minimum, f::SquaredDifference, f::ReluGrad, f::Relu6Grad>(table);
  ListBinary<T, f::Equal, f::NotEqual, f::Less, f::LessEqual, f::Greater, f::GreaterEqual>(table);
  List<f::ClipByValue, T, T, T, T>(table, "ClipByValue");
  List<std::bit_and<>, T, T, T>(table, "BitwiseAnd");
  List<std::bit_or<>, T, T, T>(table, "BitwiseOr");
  List<std::bit_xor<>, T, T, T>(table, "BitwiseXor");
  List<std::bit_not<>, T, T>(table, "Invert");
}

// The standard product would look at each result, to make an infinity of some NaNs. TensorFlow's doesn't.
struct ComplexMul {
  static constexpr const char* kOp = "Mul";
  template <typename C>
  C operator()(C x, C y) const {
    return {x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real()};
  }
};
struct ComplexSquare {
  static constexpr const char* kOp = "Square";
  template <typename C>
  C operator()(C x) const {
    return ComplexMul()(x, x);
  }
};

// Doubles hold the squares of floats, so nothing needs scaling. A divisor of 0 gives infinities, and an infinite one 0.
struct Complex64Div {
  std::complex<float> operator()(std::complex<float> x, std::complex<float> y) const {
    const double norm = double{y.real()} * y.real() + double{y.imag()} * y.imag(), scale = 1 / norm;
    const double c = norm == HUGE_VAL ? 0 : y.real() + (norm == 0 ? 1.0 : 0.0), d = norm == HUGE_VAL ? 0 : y.imag();
    return {static_cast<float>((x.real() * c + x.imag() * d) * scale),
            static_cast<float>((x.imag() * c - x.real() * d) * scale)};
  }
};

// Vectors can't divide integers, but a double's quotient of two int32s truncates to the right one.
template <bool kFloors, bool kRemainder>
struct Int32Division {
  int32_t operator()(int32_t x, int32_t y) const {
    const bool negates = y == -1;  // The lowest number would overflow.
    const auto divided = static_cast<uint32_t>(static_cast<int32_t>(static_cast<double>(x) / (negates ? 1 : y)));
    const uint32_t quotient = negates ? -divided : divided;
    const auto remainder = static_cast<int32_t>(x - quotient * y);
    const int32_t rounded_up = kFloors & (remainder != 0) & ((remainder ^ y) < 0);
    return kRemainder ? remainder + (-rounded_up & y) : static_cast<int32_t>(quotient - rounded_up);
  }
};

template <bool kFloors, bool kRemainder>
void DivisionLoop(const LoopArgs& a) {
  const LoopArgs::Source& y = a.in[1];
  for (int64_t row = 0; row < a.rows && a.count > 0; ++row) {
    const int32_t *first = static_cast<const int32_t*>(y.data) + row * y.row_step,
                  *last = first + (y.step ? a.count : 1);
    if (std::find(first, last, 0) != last) throw InvalidArgument("integer division by zero");
  }
  BlockLoop<Int32Division<kFloors, kRemainder>, int32_t, int32_t, int32_t>(a);
}

void ListDivisions(LoopTable& table) {
  const auto list = [&](std::string_view op, Loop loop) {
    List(table, op, {DType::kInt32, DType::kInt32, 2, 4 * kCheap, loop});
  };
  list("Div", DivisionLoop<false, false>);
  list("TruncateDiv", DivisionLoop<false, false>);
  list("Mod", DivisionLoop<false, true>);
  list("FloorDiv", DivisionLoop<true, false>);
  list("FloorMod", DivisionLoop<true, true>);
  using C = std::complex<float>;
  List<Complex64Div, C, C, C>(table, "Div");
}

template <typename T>
void ListComplex(LoopTable& table) {
  ListUnary<T, f::Neg, ComplexSquare>(table);
  ListBinary<T, f::Add, f::Sub, ComplexMul>(table);
}

template <typename To>
struct Cast {
  template <typename From>
  To operator()(From x) const {
    return static_cast<To>(x);
  }
};

struct Select {
  template <typename T>
  T operator()(uint8_t condition, T x, T y) const {
    return condition ? x : y;
  }
};

}  // namespace

void ListBlockLoops(LoopTable& table) {
  ListIntegers<int32_t>(table);
  ListIntegers<int64_t>(table);
  ListDivisions(table);
  ListComplex<std::complex<float>>(table);
  ListComplex<std::complex<double>>(table);
  ListUnary<bool, f::LogicalNot>(table);
  ListBinary<bool, f::LogicalAnd, f::LogicalOr, f::Equal, f::NotEqual>(table);
  List<Select, uint8_t, bool, uint8_t, uint8_t>(table, "Select");
  List<Select, uint16_t, bool, uint16_t, uint16_t>(table, "Select");
  // Loop counters and shapes go back and forth between these.
  List<Cast<int64_t>, int32_t, int32_t>(table, "Cast");
  List<Cast<int32_t>, int64_t, int64_t>(table, "Cast");
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ListBlockLoops);

void AddBlockLoops(LoopTable& table) { HWY_DYNAMIC_DISPATCH(ListBlockLoops)(table); }

}  // namespace sluice::internal
#endif
