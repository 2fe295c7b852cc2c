#include <numbers>

#include "gradients/rules/formula.h"
#include "gradients/rules/parts.h"
#include "graph/schema/op_def.h"
#include "sluice/op_traits.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

using Names = std::initializer_list<std::string_view>;

// z = f(x) or z = f(x, y), where `dz` is the gradient of z. The gradient of a complex function is the conjugate of its
// derivative, which the same formula gives from conjugated values. Some *Grad ops conjugate the `output` themselves.
struct Site {
  explicit Site(GradientContext& g)
      : output(g, g.output(0)),
        x(Term(g, g.input(0)).Conj()),
        y(g.num_inputs() == 1 ? x : Term(g, g.input(g.num_inputs() - 1)).Conj()),
        z(output.Conj()),
        dz(g, g.upstream(0)),
        attrs(g.attrs()) {}

  Term output, x, y, z, dz;
  const Attrs& attrs;
};
using At = const Site&;
using Derivative = Term (*)(At);

// The operands of a *Grad op have one shape, so there is no broadcast to undo.
void Differentiate(GradientContext& g, Derivative by_x, Derivative by_y) {
  const bool is_grad_op = OpRegistry::Global().Find(g.type())->traits.Has(Trait::kGradient);
  const bool broadcasts = g.num_inputs() == 2 && !is_grad_op;
  if (is_grad_op) RequireReal(g);
  const Site site(g);
  for (int i = 0; i < g.num_inputs(); ++i) {
    const Derivative derivative = i == 0 ? by_x : by_y;
    if (!g.needs(i) || !derivative) continue;
    const Output gradient = derivative(site).output();
    g.set(i, broadcasts ? Unbroadcast(g, gradient, g.input(i), g.input(1 - i)) : gradient);
  }
}

template <typename ByX, typename ByY = std::nullptr_t>
void Add(GradientRegistry& registry, Names ops, ByX, ByY = {}) {
  for (const std::string_view op : ops) registry.Add(op, [](GradientContext& g) { Differentiate(g, ByX(), ByY()); });
}

Term Square(const Term& x) { return x.Op("Square"); }
Term NonZero(const Term& x) { return x.Op("NotEqual", {0}).As(x.dtype()); }
Attrs Slope(At a) { return {{"alpha", a.attrs.Get<float>("alpha")}}; }

void AddGrad(GradientContext& g) {
  for (int i = 0; i < 2; ++i) {
    if (g.needs(i)) g.set(i, Unbroadcast(g, g.upstream(0), g.input(i), g.input(1 - i)));
  }
}

// The sum comes before the negation, which then has less to do.
void SubGrad(GradientContext& g) {
  AddGrad(g);
  if (g.needs(1)) g.set(1, ops::Neg(g.scope(), g.results()[1].values));
}

void SquaredDifferenceGrad(GradientContext& g) {
  const Output dx = (Term(g, g.upstream(0)) * 2 * (Term(g, g.input(0)) - g.input(1))).output();
  if (g.needs(0)) g.set(0, Unbroadcast(g, dx, g.input(0), g.input(1)));
  if (g.needs(1)) g.set(1, ops::Neg(g.scope(), Unbroadcast(g, dx, g.input(1), g.input(0))));
}

void AddArithmetic(GradientRegistry& r) {
  for (const char* op : {"Add", "AddV2"}) r.Add(op, AddGrad);
  r.Add("Sub", SubGrad);
  r.Add("SquaredDifference", SquaredDifferenceGrad);
  Add(r, {"Mul"}, [](At a) { return a.dz * a.y; }, [](At a) { return a.dz * a.x; });
  Add(r, {"Div", "RealDiv"}, [](At a) { return a.dz / a.y; }, [](At a) { return a.dz * (-a.x / a.y / a.y); });
  Add(
      r, {"DivNoNan"}, [](At a) { return a.dz.Op("DivNoNan", {a.y}); },
      [](At a) { return a.dz * (-a.z).Op("DivNoNan", {a.y}); });
  Add(
      r, {"MulNoNan"}, [](At a) { return a.dz.Op("MulNoNan", {a.y}); },
      [](At a) { return a.x.Op("MulNoNan", {a.dz}); });
  Add(
      r, {"Xlogy"}, [](At a) { return a.dz * NonZero(a.x).Op("Xlogy", {a.y}); },
      [](At a) { return a.dz * a.x.Op("Xdivy", {a.y}); });
  Add(
      r, {"Xdivy"}, [](At a) { return a.dz * NonZero(a.x).Op("Xdivy", {a.y}); },
      [](At a) { return a.dz * (-a.x).Op("Xdivy", {Square(a.y)}); });
  Add(r, {"FloorMod"}, [](At a) { return a.dz; }, [](At a) { return -a.dz * a.x.Op("FloorDiv", {a.y}); });
  Add(
      r, {"Mod", "TruncateMod"}, [](At a) { return a.dz; },
      [](At a) { return a.dz * ((a.z - a.x) / a.y).Op("Round"); });
  // Where x has no logarithm, it is taken as that of 1.
  Add(
      r, {"Pow"}, [](At a) { return a.dz * a.y * a.x.Op("Pow", {a.y - 1}); },
      [](At a) {
        return a.dz * a.z *
               a.x.Op(IsComplex(a.x.dtype()) ? "NotEqual" : "Greater", {0}).Op("SelectV2", {a.x, 1}).Op("Log");
      });
  // Ties go to x.
  Add(
      r, {"Maximum"}, [](At a) { return a.dz.Where(a.x.Op("GreaterEqual", {a.y})); },
      [](At a) { return a.x.Op("GreaterEqual", {a.y}).Op("SelectV2", {0, a.dz}); });
  Add(
      r, {"Minimum"}, [](At a) { return a.dz.Where(a.x.Op("LessEqual", {a.y})); },
      [](At a) { return a.x.Op("LessEqual", {a.y}).Op("SelectV2", {0, a.dz}); });
  Add(
      r, {"Atan2"}, [](At a) { return a.dz * a.y / (Square(a.x) + Square(a.y)); },
      [](At a) { return -a.dz * a.x / (Square(a.x) + Square(a.y)); });

  Add(r, {"Neg"}, [](At a) { return -a.dz; });
  Add(r, {"Abs"}, [](At a) { return a.dz * a.x.Op("Sign"); });
  Add(r, {"Square"}, [](At a) { return a.dz * (a.x * 2); });
  Add(r, {"Sqrt"}, [](At a) { return a.output.Op("SqrtGrad", {a.dz}); });
  Add(r, {"Rsqrt"}, [](At a) { return a.output.Op("RsqrtGrad", {a.dz}); });
  Add(r, {"Reciprocal", "Inv"}, [](At a) { return a.output.Op("ReciprocalGrad", {a.dz}); });
}

void AddTranscendentals(GradientRegistry& r) {
  static constexpr double kErfSlope = 2 * std::numbers::inv_sqrtpi;
  Add(r, {"Exp"}, [](At a) { return a.dz * a.z; });
  Add(r, {"Expm1"}, [](At a) { return a.dz * a.x.Op("Exp"); });
  Add(r, {"Log"}, [](At a) { return a.dz / a.x; });
  Add(r, {"Log1p"}, [](At a) { return a.dz / (a.x + 1); });
  Add(r, {"Sin"}, [](At a) { return a.dz * a.x.Op("Cos"); });
  Add(r, {"Cos"}, [](At a) { return -a.dz * a.x.Op("Sin"); });
  Add(r, {"Tan"}, [](At a) { return a.dz * (Square(a.z) + 1); });
  Add(r, {"Asin"}, [](At a) { return a.dz * (1 - Square(a.x)).Op("Rsqrt"); });
  Add(r, {"Acos"}, [](At a) { return -a.dz * (1 - Square(a.x)).Op("Rsqrt"); });
  Add(r, {"Atan"}, [](At a) { return a.dz / (Square(a.x) + 1); });
  Add(r, {"Sinh"}, [](At a) { return a.dz * a.x.Op("Cosh"); });
  Add(r, {"Cosh"}, [](At a) { return a.dz * a.x.Op("Sinh"); });
  Add(r, {"Asinh"}, [](At a) { return a.dz / a.z.Op("Cosh"); });
  Add(r, {"Acosh"}, [](At a) { return a.dz / a.z.Op("Sinh"); });
  Add(r, {"Atanh"}, [](At a) { return a.dz / (1 - Square(a.x)); });
  Add(r, {"Erf"}, [](At a) { return a.dz * kErfSlope * (-Square(a.x)).Op("Exp"); });
  Add(r, {"Erfc"}, [](At a) { return a.dz * -kErfSlope * (-Square(a.x)).Op("Exp"); });
}

// The slope of the regularised lower incomplete gamma function, P(x, y), in y.
Term GammaDensity(At a) { return ((a.x - 1) * a.y.Op("Log") - a.y - a.x.Op("Lgamma")).Op("Exp"); }

// As in TensorFlow, an operand whose derivative has no formula counts as a constant.
void AddSpecialFunctions(GradientRegistry& r) {
  static constexpr double kRootPi = 1 / std::numbers::inv_sqrtpi;
  Add(r, {"Lgamma"}, [](At a) { return a.dz * a.x.Op("Digamma"); });
  Add(r, {"Digamma"}, [](At a) { return a.dz * a.x.Op("OnesLike").Op("Polygamma", {a.x}); });
  Add(r, {"Polygamma"}, nullptr, [](At a) { return a.dz * (a.x + 1).Op("Polygamma", {a.y}); });
  Add(r, {"Zeta"}, nullptr, [](At a) { return -a.dz * a.x * (a.x + 1).Op("Zeta", {a.y}); });
  Add(
      r, {"Igamma"}, [](At a) { return a.dz * a.x.Op("IgammaGradA", {a.y}); },
      [](At a) { return a.dz * GammaDensity(a); });
  Add(
      r, {"Igammac"}, [](At a) { return -a.dz * a.x.Op("IgammaGradA", {a.y}); },
      [](At a) { return -a.dz * GammaDensity(a); });
  Add(r, {"Erfinv"}, [](At a) { return a.dz * (kRootPi / 2) * Square(a.z).Op("Exp"); });
  Add(r, {"Ndtri"}, [](At a) { return a.dz * (kRootPi * std::numbers::sqrt2) * (Square(a.z) * 0.5).Op("Exp"); });
  Add(
      r, {"Xlog1py"}, [](At a) { return a.dz * NonZero(a.x).Op("Xlog1py", {a.y}); },
      [](At a) { return a.dz * a.x.Op("Xdivy", {a.y + 1}); });
  Add(r, {"NextAfter"}, [](At a) { return a.dz; });
  Add(r, {"BesselI0"}, [](At a) { return a.dz * a.x.Op("BesselI1"); });
  Add(r, {"BesselI0e"}, [](At a) { return a.dz * (a.x.Op("BesselI1e") - a.x.Op("Sign") * a.z); });
  Add(r, {"BesselI1"},
      [](At a) { return a.dz * a.x.Op("Equal", {0}).Op("SelectV2", {0.5, a.x.Op("BesselI0") - a.z / a.x}); });
  Add(r, {"BesselI1e"}, [](At a) {
    return a.dz * a.x.Op("Equal", {0}).Op("SelectV2", {0.5, a.x.Op("BesselI0e") - a.z * a.x.Op("Sign") - a.z / a.x});
  });
  for (const char* op : {"IgammaGradA", "RandomGammaGrad"}) r.Add(op, RefuseGradient);
}

void BetaincGrad(GradientContext& g) {
  const Term a(g, g.input(0)), b(g, g.input(1)), x(g, g.input(2));
  const Term log_beta = a.Op("Lgamma") + b.Op("Lgamma") - (a + b).Op("Lgamma");
  const Term density = ((a - 1).Op("Xlogy", {x}) + (b - 1).Op("Xlog1py", {-x}) - log_beta).Op("Exp");
  g.set(2, Unbroadcast(g, (density * g.upstream(0)).output(), g.input(2), g.output(0)));
}

// The gradient of a complex number is that of its real part plus i times that of its imaginary one.
void AddComplexParts(GradientRegistry& r) {
  static constexpr auto kTimesI = [](const Term& real, DType complex) {
    return real.Op("ZerosLike").Op("Complex", {real}, {{"Tout", complex}});
  };
  Add(r, {"Conj"}, [](At a) { return a.dz.Conj(); });
  Add(r, {"Real"}, [](At a) { return a.dz.As(a.x.dtype()); });
  Add(r, {"Imag"}, [](At a) { return kTimesI(a.dz, a.x.dtype()); });
  Add(r, {"Angle"}, [](At a) { return kTimesI(a.dz, a.x.dtype()) / a.x; });
  Add(r, {"ComplexAbs"}, [](At a) { return a.dz.As(a.x.dtype()) * a.x.Conj().Op("Sign"); });
  Add(
      r, {"Complex"}, [](At a) { return a.dz.As(a.x.dtype()); },
      [](At a) { return a.dz.Op("Imag", {}, {{"Tout", a.x.dtype()}}); });
}

void AddActivations(GradientRegistry& r) {
  // Most read the output, which the next layer keeps anyway, so that the input can be overwritten.
  Add(r, {"Relu"}, [](At a) { return a.dz.Op("ReluGrad", {a.z}); });
  Add(r, {"Relu6"}, [](At a) { return a.dz.Op("Relu6Grad", {a.z}); });
  Add(r, {"LeakyRelu"},
      [](At a) { return a.dz.Op("LeakyReluGrad", {a.attrs.Get<float>("alpha") >= 0 ? a.z : a.x}, Slope(a)); });
  Add(r, {"Elu"}, [](At a) { return a.dz.Op("EluGrad", {a.z}); });
  Add(r, {"Selu"}, [](At a) { return a.dz.Op("SeluGrad", {a.z}); });
  Add(r, {"Softplus"}, [](At a) { return a.dz.Op("SoftplusGrad", {a.x}); });
  Add(r, {"Softsign"}, [](At a) { return a.dz.Op("SoftsignGrad", {a.x}); });
  Add(r, {"Sigmoid"}, [](At a) { return a.z.Op("SigmoidGrad", {a.dz}); });
  Add(r, {"Tanh"}, [](At a) { return a.z.Op("TanhGrad", {a.dz}); });
}

// Each *Grad op is linear in the gradient that it is given.
void AddSecondDerivatives(GradientRegistry& r) {
  // Here x is that gradient, and y the activation's input or output.
  const auto curve_below_zero = [](At a) { return (a.dz * a.x).Where(a.y.Op("Less", {0})); };
  Add(r, {"ReluGrad"}, [](At a) { return a.dz.Op("ReluGrad", {a.y}); });
  Add(r, {"Relu6Grad"}, [](At a) { return a.dz.Op("Relu6Grad", {a.y}); });
  Add(r, {"LeakyReluGrad"}, [](At a) { return a.dz.Op("LeakyReluGrad", {a.y}, Slope(a)); });
  Add(r, {"EluGrad"}, [](At a) { return a.dz.Op("EluGrad", {a.y}); }, curve_below_zero);
  Add(r, {"SeluGrad"}, [](At a) { return a.dz.Op("SeluGrad", {a.y}); }, curve_below_zero);
  Add(
      r, {"SoftplusGrad"}, [](At a) { return a.dz.Op("SoftplusGrad", {a.y}); },
      [](At a) { return a.y.Op("Sigmoid").Op("SigmoidGrad", {a.dz * a.x}); });
  Add(
      r, {"SoftsignGrad"}, [](At a) { return a.dz.Op("SoftsignGrad", {a.y}); },
      [](At a) { return a.dz * -2 * a.z * a.y.Op("Sign") / (a.y.Op("Abs") + 1); });

  // And here x is the function's output, and y the gradient.
  Add(
      r, {"SigmoidGrad"}, [](At a) { return a.dz * a.y * (1 - a.x * 2); },
      [](At a) { return a.x.Op("SigmoidGrad", {a.dz}); });
  Add(r, {"TanhGrad"}, [](At a) { return a.dz * a.y * a.x * -2; }, [](At a) { return a.x.Op("TanhGrad", {a.dz}); });
  Add(r, {"SqrtGrad"}, [](At a) { return -a.dz * a.z / a.x; }, [](At a) { return a.x.Op("SqrtGrad", {a.dz}); });
  Add(
      r, {"RsqrtGrad"}, [](At a) { return a.dz * a.y * Square(a.x) * -1.5; },
      [](At a) { return a.x.Op("RsqrtGrad", {a.dz}); });
  Add(
      r, {"ReciprocalGrad", "InvGrad"}, [](At a) { return a.dz * a.y * a.x * -2; },
      [](At a) { return a.x.Op("ReciprocalGrad", {a.dz}); });
}

void SelectGrad(GradientContext& g) {
  const Output dz = g.upstream(0), zeros = ops::ZerosLike(g.scope(), dz);
  if (g.needs(1)) g.set(1, g.scope().Apply("Select", {g.input(0), dz, zeros}));
  if (g.needs(2)) g.set(2, g.scope().Apply("Select", {g.input(0), zeros, dz}));
}

void SelectV2Grad(GradientContext& g) {
  const Output dz = g.upstream(0);
  if (g.needs(1)) g.set(1, Unbroadcast(g, ops::Select(g.scope(), g.input(0), dz, 0), g.input(1), g.output(0)));
  if (g.needs(2)) g.set(2, Unbroadcast(g, ops::Select(g.scope(), g.input(0), 0, dz), g.input(2), g.output(0)));
}

void ClipByValueGrad(GradientContext& g) {
  const Site a(g);
  const Term below = a.x.Op("Less", {g.input(1)}), above = a.x.Op("Greater", {g.input(2)});
  if (g.needs(0)) g.set(0, below.Op("LogicalOr", {above}).Op("SelectV2", {0, a.dz}));
  if (g.needs(1)) g.set(1, Unbroadcast(g, a.dz.Where(below).output(), g.input(1), g.input(0)));
  if (g.needs(2)) g.set(2, Unbroadcast(g, a.dz.Where(above).output(), g.input(2), g.input(0)));
}

void CastGrad(GradientContext& g) {
  const auto inexact = [](DType dtype) { return IsFloating(dtype) || IsComplex(dtype); };
  if (!inexact(g.input(0).dtype()) || !inexact(g.output(0).dtype())) return;
  g.set(0, Term(g, g.upstream(0)).As(g.input(0).dtype()));
}

void AddNGrad(GradientContext& g) {
  for (int i = 0; i < g.num_inputs(); ++i) g.set(i, g.sparse_upstream(0));
}

}  // namespace

void RegisterElementwiseGradients(GradientRegistry& registry) {
  AddArithmetic(registry);
  AddTranscendentals(registry);
  AddSpecialFunctions(registry);
  AddComplexParts(registry);
  AddActivations(registry);
  AddSecondDerivatives(registry);
  registry.Add("Betainc", BetaincGrad);
  registry.Add("Select", SelectGrad);
  registry.Add("SelectV2", SelectV2Grad);
  registry.Add("ClipByValue", ClipByValueGrad);
  registry.Add("Cast", CastGrad);
  registry.Add("AddN", AddNGrad);
  registry.NoGradient({"Sign",
                       "Floor",
                       "Ceil",
                       "Round",
                       "Rint",
                       "FloorDiv",
                       "TruncateDiv",
                       "Equal",
                       "NotEqual",
                       "Less",
                       "LessEqual",
                       "Greater",
                       "GreaterEqual",
                       "LogicalAnd",
                       "LogicalOr",
                       "LogicalNot",
                       "IsFinite",
                       "IsInf",
                       "IsNan",
                       "BitwiseAnd",
                       "BitwiseOr",
                       "BitwiseXor",
                       "Invert",
                       "LeftShift",
                       "RightShift",
                       "PopulationCount",
                       "ApproximateEqual"});
}

}  // namespace sluice::internal
