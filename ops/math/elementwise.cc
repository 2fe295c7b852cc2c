// The ops whose every result follows from one element of each input.
#include <algorithm>

#include "ops/common/schema.h"
#include "ops/lists/variants.h"
#include "ops/math/broadcast.h"
#include "ops/math/parts.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

using Names = std::initializer_list<std::string_view>;

BroadcastLoop PlanLoop(KernelContext& k) {
  std::array<Shape, kMaxOperands> shapes;
  for (int i = 0; i < k.num_inputs(); ++i) shapes[i] = k.input(i).shape();
  // The first Select lines a vector of conditions up with the rows.
  if (k.op() == "Select" && shapes[0].rank() == 1) {
    Dims column(shapes[1].rank(), 1);
    column[0] = shapes[0].dim(0);
    shapes[0] = column;
  }
  return {ElementFunction::Of(k.op(), k.input(k.num_inputs() - 1).dtype(), k.attrs()), shapes, k.output_shape(0)};
}

template <int... kInputs>
void LoopCpu(KernelContext& k) {
  BroadcastLoop& loop = k.Memo([&] { return PlanLoop(k); });
  Tensor& out = loop.size() == 1 ? k.output(0, k.output_shape(0)) : k.OutputReusing(0, {kInputs...});
  loop.Run({k.input(kInputs).data()...}, out.mutable_data(), k.pool());
}

constexpr KernelFn kUnary = LoopCpu<0>, kBinary = LoopCpu<0, 1>, kTernary = LoopCpu<0, 1, 2>;

bool CanBroadcast(const Dims& a, const Dims& b) {
  for (int back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim x = a[a.size() - back], y = b[b.size() - back];
    if (!x.CouldBe(1) && !y.CouldBe(1) && !x.CouldBe(y)) return false;
  }
  return true;
}

// If asked to, Equal and NotEqual answer with a scalar for shapes that don't fit.
void EqualShape(ShapeContext& c) {
  if (c.attr<bool>("incompatible_shape_error")) return BroadcastShape(c);
  if (!CanBroadcast(c.input(0).dims(), c.input(1).dims())) return c.set_output(0, {});
  if (c.input(0).IsFullyKnown() && c.input(1).IsFullyKnown()) BroadcastShape(c);
}

template <bool kWhenShapesDiffer>
void EqualCpu(KernelContext& k) {
  if (k.input(0).rank() == 0 || k.output_shape(0).rank() != 0) return kBinary(k);
  k.output(0).mutable_values<bool>()[0] = kWhenShapesDiffer;
}

void SelectShape(ShapeContext& c) {
  const PartialShape &condition = c.input(0), values = c.Merge(c.input(1), c.input(2));
  if (condition.rank() == 1 && values.rank() != 0) {
    if (!condition.dim(0).CouldBe(values.dim(0))) {
      throw InvalidArgument("a vector of conditions needs one for each row of ", values, ", but has shape ", condition);
    }
    return c.set_output(0, values.WithDim(0, c.Merge(condition.dim(0), values.dim(0))));
  }
  c.set_output(0, condition.rank() > 0 ? c.Merge(condition, values) : values);
}

void SelectCpu(KernelContext& k) {
  if (k.input(0).size() == 1) {
    const Tensor& chosen = k.input(k.input(0).values<bool>()[0] ? 1 : 2);
    if (chosen.shape() == k.output_shape(0)) return k.set_output(0, chosen);
  }
  kTernary(k);
}

void ClipShape(ShapeContext& c) {
  for (const int bound : {1, 2}) {
    if (c.input(bound).rank() > 0 && !c.input(bound).CouldBe(c.input(0))) {
      throw InvalidArgument("a bound must be a scalar or have shape ", c.input(0), ", but has shape ", c.input(bound));
    }
  }
  UnchangedShape(c);
}

// Drops the bits of each number that `to` has no room for, so that the cast rounds towards zero.
Tensor Truncated(const Tensor& x, DType to) {
  int kept = 23;
  if (to == DType::kHalf) kept = 10;
  if (to == DType::kBFloat16) kept = 7;
  Tensor wide = x.Cast(DType::kDouble).Clone();
  for (double& value : wide.mutable_values<double>()) {
    if (value == value) value = std::bit_cast<double>(std::bit_cast<uint64_t>(value) >> (52 - kept) << (52 - kept));
  }
  return wide.Cast(to);
}

void CastCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  const DType from = x.dtype(), to = k.output_type(0);
  if (from == to) return k.set_output(0, x);
  if (IsFloating(from) && IsFloating(to) && SizeOf(to) < SizeOf(from) && k.attr<bool>("Truncate")) {
    return k.set_output(0, Truncated(x, to));
  }
  BroadcastLoop& loop = k.Memo([&] {
    const std::optional<ElementFunction> cast = ElementFunction::FindCast(from, to);
    if (!cast) throw Unimplemented("there is no cast from ", from, " to ", to);
    return BroadcastLoop(*cast, {&x.shape(), 1}, x.shape());
  });
  loop.Run({x.data()}, k.output(0).mutable_data(), k.pool());
}

void AddNCpu(KernelContext& k) {
  const int terms = k.num_inputs();
  if (terms == 1) return k.set_output(0, k.input(0));
  if (k.output_type(0) == DType::kVariant) return AddVariants(k);
  const ElementFunction& add = k.Memo([&] { return ElementFunction::Of("Add", k.input(0).dtype()); });
  bool read_again = false;
  for (int i = 2; i < terms; ++i) read_again |= &k.input(i) == &k.input(0) || &k.input(i) == &k.input(1);
  Tensor& sum = read_again ? k.output(0) : k.OutputReusing(0, {0, 1});

  // A tile of the sum stays in the cache while every term is added to it.
  constexpr int64_t kTile = 2048;
  const int64_t size = sum.size(), width = SizeOf(sum.dtype());
  const int64_t tile_cycles = add.block_cycles() * (kTile / ElementFunction::kBlock) * (terms - 1);
  k.pool().ParallelFor((size + kTile - 1) / kTile, tile_cycles, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin * kTile; at < end * kTile; at += kTile) {
      const auto term = [&](int i) { return static_cast<const char*>(k.input(i).data()) + at * width; };
      char* out = static_cast<char*>(sum.mutable_data()) + at * width;
      for (int i = 1; i < terms; ++i) add(i == 1 ? term(0) : out, term(i), out, std::min(kTile, size - at));
    }
  });
}

void PopulationCountCpu(KernelContext& k) {
  const auto* byte = static_cast<const uint8_t*>(k.input(0).data());
  for (uint8_t& count : k.output(0).mutable_values<uint8_t>()) {
    count = 0;
    for (size_t i = 0; i < SizeOf(k.input(0).dtype()); ++i) count += std::popcount(*byte++);
  }
}

void BetaincShape(ShapeContext& c) {
  for (int i = 0; i < 3; ++i) {
    const PartialShape &a = c.input(i), &b = c.input((i + 1) % 3);
    if (a.rank() > 0 && b.rank() > 0) c.Merge(a, b);
  }
  BroadcastShape(c);
}

void DefineUnary(OpRegistry& registry, Names ops, std::string_view types, std::string_view result = "y: T") {
  for (const std::string_view op : ops) {
    registry.Define(op)
        .Input("x: T")
        .Output(result)
        .Attr(types)
        .Shape(UnchangedShape)
        .Cpu(kUnary)
        .Is(Trait::kElementwise);
  }
}

void DefineBinary(OpRegistry& registry, Names ops, std::string_view types, std::string_view result = "z: T") {
  for (const std::string_view op : ops) {
    registry.Define(op)
        .Input("x: T")
        .Input("y: T")
        .Output(result)
        .Attr(types)
        .Shape(BroadcastShape)
        .Cpu(kBinary)
        .Is(Trait::kElementwise);
  }
}

void DefineActivations(OpRegistry& registry) {
  const auto activation = [&](std::string_view op, std::string_view types) {
    return registry.Define(op)
        .Input("features: T")
        .Output("activations: T")
        .Attr(types)
        .Shape(UnchangedShape)
        .Cpu(kUnary)
        .Is(Trait::kElementwise);
  };
  const auto gradient = [&](std::string_view op, std::string_view first, std::string_view second,
                            std::string_view types) {
    return registry.Define(op)
        .Input(first)
        .Input(second)
        .Output("backprops: T")
        .Attr(types)
        .Shape(SameShape)
        .Cpu(kBinary)
        .Is(Trait::kElementwise)
        .Is(Trait::kGradient);
  };
  activation("Relu", "T: {realnumbertype, qint8}");
  for (const char* op : {"_Swish", "_HardSwish", "_TanhGelu", "_Gelu"})
    activation(op, "T: {float}").Is(Trait::kPlanOnly);
  activation("Relu6", "T: realnumbertype");
  activation("LeakyRelu", "T: floattype = float").Attr("alpha: float = 0.2");
  for (const char* op : {"Elu", "Selu", "Softplus", "Softsign"}) activation(op, "T: floattype");

  for (const char* op : {"ReluGrad", "Relu6Grad"}) gradient(op, "gradients: T", "features: T", "T: realnumbertype");
  gradient("LeakyReluGrad", "gradients: T", "features: T", "T: floattype = float").Attr("alpha: float = 0.2");
  for (const char* op : {"SoftplusGrad", "SoftsignGrad"}) gradient(op, "gradients: T", "features: T", "T: floattype");
  for (const char* op : {"EluGrad", "SeluGrad"}) gradient(op, "gradients: T", "outputs: T", "T: floattype");
  for (const char* op : {"SigmoidGrad", "TanhGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad"}) {
    Define(registry, op, {"y: T", "dy: T"}, {"z: T"}, {"T: {floattype, complextype}"})
        .Shape(SameShape)
        .Cpu(kBinary)
        .Is(Trait::kElementwise)
        .Is(Trait::kGradient);
  }
}

void DefineLogic(OpRegistry& registry) {
  DefineBinary(registry, {"Less", "LessEqual", "Greater", "GreaterEqual"}, "T: realnumbertype", "z: bool");
  DefineUnary(registry, {"IsFinite", "IsInf", "IsNan"}, "T: floattype", "y: bool");
  // Not element-wise, since it may answer with a scalar.
  Define(registry, "Equal", {"x: T", "y: T"}, {"z: bool"}, {"T: type"})
      .Attr("incompatible_shape_error: bool = true")
      .Shape(EqualShape)
      .Cpu(EqualCpu<false>);
  registry.DefineLike("NotEqual", "Equal").Cpu(EqualCpu<true>);
  registry.DefineLike("ApproximateEqual", "Less").Attr("T: floattype").Attr("tolerance: float = 1e-5").Shape(SameShape);
  registry.Define("LogicalAnd")
      .Is(Trait::kElementwise)
      .Input("x: bool")
      .Input("y: bool")
      .Output("z: bool")
      .Shape(BroadcastShape)
      .Cpu(kBinary);
  registry.DefineLike("LogicalOr", "LogicalAnd");
  registry.Define("LogicalNot")
      .Is(Trait::kElementwise)
      .Input("x: bool")
      .Output("y: bool")
      .Shape(UnchangedShape)
      .Cpu(kUnary);
  registry.Define("Select")
      .Input("condition: bool")
      .Input("t: T")
      .Input("e: T")
      .Output("output: T")
      .Attr("T: type")
      .Shape(SelectShape)
      .Cpu(SelectCpu);
  registry.DefineLike("SelectV2", "Select").Is(Trait::kElementwise).Shape(BroadcastShape);
  DefineBinary(registry, {"BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift"}, "T: inttype");
  DefineUnary(registry, {"Invert"}, "T: inttype");
  Define(registry, "PopulationCount", {"x: T"}, {"y: uint8"}, {"T: inttype"})
      .Is(Trait::kElementwise)
      .Shape(UnchangedShape)
      .Cpu(PopulationCountCpu);
}

void DefineSpecialFunctions(OpRegistry& registry) {
  DefineUnary(registry, {"Lgamma", "Digamma", "Ndtri", "Erfinv", "BesselI0", "BesselI1", "BesselI0e", "BesselI1e"},
              "T: floattype");
  const auto define = [&](std::string_view op, Specs inputs, std::string_view output) {
    return Define(registry, op, inputs, {output}, {"T: floattype"})
        .Shape(BroadcastShape)
        .Cpu(kBinary)
        .Is(Trait::kElementwise);
  };
  for (const char* op : {"Igamma", "Igammac", "IgammaGradA", "Polygamma"}) define(op, {"a: T", "x: T"}, "z: T");
  define("Zeta", {"x: T", "q: T"}, "z: T");
  define("Betainc", {"a: T", "b: T", "x: T"}, "z: T").Shape(BetaincShape).Cpu(kTernary);
  define("RandomGammaGrad", {"alpha: T", "sample: T"}, "output: T");
  define("NextAfter", {"x1: T", "x2: T"}, "output: T").Attr("T: {float, double} = float");
}

}  // namespace

void RegisterElementwiseOps(OpRegistry& registry) {
  DefineBinary(registry, {"Add"}, "T: {numbertype, string}");
  registry.DefineAlias("AddV2", "Add").Attr("T: numbertype");
  DefineBinary(registry, {"Sub", "Mul", "Div", "RealDiv", "TruncateDiv", "FloorDiv", "Pow", "SquaredDifference"},
               "T: numbertype");
  DefineBinary(registry, {"Mod", "TruncateMod", "FloorMod", "Maximum", "Minimum"}, "T: realnumbertype");
  DefineBinary(registry, {"DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"}, "T: {floattype, complextype}");
  registry.Define("Atan2")
      .Is(Trait::kElementwise)
      .Input("y: T")
      .Input("x: T")
      .Output("z: T")
      .Attr("T: floattype")
      .Shape(BroadcastShape)
      .Cpu(kBinary);
  DefineUnary(registry, {"Neg", "Sign", "Square", "Reciprocal", "Inv", "Round"}, "T: numbertype");
  DefineUnary(registry, {"Abs"}, "T: realnumbertype");
  DefineUnary(registry, {"Floor", "Ceil", "Rint", "Erf", "Erfc"}, "T: floattype");
  DefineUnary(registry,
              {"Sqrt", "Rsqrt", "Exp", "Expm1", "Log", "Log1p", "Sigmoid", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan",
               "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"},
              "T: {floattype, complextype}");
  DefineActivations(registry);
  DefineLogic(registry);
  DefineSpecialFunctions(registry);
  registry.Define("ClipByValue")
      .Is(Trait::kElementwise)
      .Input("t: T")
      .Input("clip_value_min: T")
      .Input("clip_value_max: T")
      .Output("output: T")
      .Attr("T: realnumbertype")
      .Shape(ClipShape)
      .Cpu(kTernary);
  registry.Define("Cast")
      .Is(Trait::kElementwise)
      .Input("x: SrcT")
      .Output("y: DstT")
      .Attr("SrcT: type")
      .Attr("DstT: type")
      .Attr("Truncate: bool = false")
      .Shape(UnchangedShape)
      .Cpu(CastCpu)
      .MovesValues();
  registry.Define("AddN")
      .Is(Trait::kElementwise)
      .Is(Trait::kSum)
      .Input("inputs: N * T")
      .Output("sum: T")
      .Attr("N: int >= 1")
      .Attr("T: {numbertype, variant}")
      .Shape(SameShape)
      .Cpu(AddNCpu);
}

}  // namespace sluice::internal
