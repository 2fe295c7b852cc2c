// The simple element-wise ops on integers, bools and complex numbers. The compiler vectorises their formulas, a block
// of elements at a time.
#include <algorithm>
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
