// A task, as a kernel is given it: element-wise steps and reductions along rows, over a box of elements, in float32.
// NVRTC reads this file too, so it includes no library. Nothing here has padding, so equal tasks have equal bytes.
#pragma once

namespace sluice::internal::gpu::task {

// Each computes from `a`, `b` and `c`, and the step's `number`. A bool is 1 or 0.
// clang-format off
#define SLUICE_TASK_FORMULAS(UNARY, BINARY, OTHER)                                                                     \
  UNARY(Neg) UNARY(Abs) UNARY(Sign) UNARY(Square) UNARY(Reciprocal) UNARY(Floor) UNARY(Ceil) UNARY(Round) UNARY(Sqrt)  \
  UNARY(Rsqrt) UNARY(Exp) UNARY(Expm1) UNARY(Log) UNARY(Log1p) UNARY(Sin) UNARY(Cos) UNARY(Tanh) UNARY(Erf)            \
  UNARY(Erfc) UNARY(IsFinite) UNARY(IsInf) UNARY(IsNan) UNARY(Relu) UNARY(Relu6) UNARY(Elu) UNARY(Selu) UNARY(Sigmoid) \
  UNARY(Softplus) UNARY(Softsign) UNARY(LogicalNot)                                                                    \
  BINARY(Add) BINARY(Sub) BINARY(Mul) BINARY(Div) BINARY(Maximum) BINARY(Minimum) BINARY(FloorDiv) BINARY(FloorMod)    \
  BINARY(DivNoNan) BINARY(MulNoNan) BINARY(Xdivy) BINARY(Xlogy) BINARY(Pow) BINARY(SquaredDifference) BINARY(Less)     \
  BINARY(LessEqual) BINARY(Greater) BINARY(GreaterEqual) BINARY(Equal) BINARY(NotEqual) BINARY(ReluGrad)               \
  BINARY(Relu6Grad) BINARY(EluGrad) BINARY(SeluGrad) BINARY(SoftplusGrad) BINARY(SoftsignGrad) BINARY(SigmoidGrad)     \
  BINARY(TanhGrad) BINARY(SqrtGrad) BINARY(RsqrtGrad) BINARY(ReciprocalGrad)                                           \
  OTHER(LeakyRelu, formula::LeakyRelu()(a, Parameter{number}))                                                         \
  OTHER(LeakyReluGrad, formula::LeakyReluGrad()(a, b, Parameter{number}))                                              \
  OTHER(ClipByValue, formula::ClipByValue()(a, b, c))                                                                  \
  OTHER(LogicalAnd, a != 0 && b != 0)                                                                                  \
  OTHER(LogicalOr, a != 0 || b != 0)                                                                                   \
  OTHER(Select, a != 0 ? b : c)                                                                                        \
  OTHER(Swish, a * formula::Sigmoid()(a))                                                                              \
  OTHER(HardSwish, a * (formula::Relu6()(a + 3) * (1.0F / 6)))                                                         \
  OTHER(TanhGelu, a * formula::Sigmoid()(a * (1.59576912F + 0.0713548163F * a * a)))                                   \
  OTHER(Gelu, 0.5F * a * formula::Erfc()(a * -0.70710678F))
// clang-format on

enum class Op : unsigned char {
  kLoad,      // Operand `index`.
  kStore,     // The same.
  kConstant,  // Its number.
  kTerm,      // Gives its value to the reduction of this phase.
  kReduced,   // The result of reduction `index`.
#define SLUICE_NAME(name, ...) k##name,
  SLUICE_TASK_FORMULAS(SLUICE_NAME, SLUICE_NAME, SLUICE_NAME)
#undef SLUICE_NAME
};

enum class Type : unsigned char { kFloat, kHalf, kBFloat16, kBool, kUInt8, kInt32 };

// How an operand lies along the innermost axis.
enum class Access : unsigned char {
  kStrided,
  kVector,    // Neighbours are together, and aligned for one load.
  kRepeated,  // They are all one element. A store has one for each row.
};

inline constexpr int kAxes = 5, kMostReductions = 7, kMostSlots = 48;

// Axes are innermost first, here and below.
struct Operand {
  void* data;
  int strides[kAxes];
  Type type;
  Access access;
  unsigned short unused;
};

// A row is gone through once for each reduction, and then once more to store. Each such phase takes only the steps that
// it needs, so nothing is kept between them but the reductions' results.
struct Step {
  Op op;
  unsigned char to, from[3];  // Slots.
  unsigned char index;
  unsigned char phases;  // A bit for each.
  unsigned char unused;
  float number;
};

// The elements in order, as rows. With no reductions, a row is just `width` neighbours.
struct Extent {
  unsigned sizes[kAxes];
  unsigned rows, columns;
  // A task's kernel is made for these, and for its steps and its operands' types and access.
  unsigned short lanes;  // The threads that share a row.
  unsigned char rank;
  unsigned char width;  // The neighbours that a thread takes at once: 1 or 4.
  unsigned char operands, steps, reductions;
  Op combine[kMostReductions];
  unsigned char unused[2];
};

static_assert(sizeof(Operand) == 32 && sizeof(Step) == 12 && sizeof(Extent) == 44);

}  // namespace sluice::internal::gpu::task
