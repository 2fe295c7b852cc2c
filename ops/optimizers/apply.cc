// The Apply ops: each optimizer, dense and sparse, on reference and resource variables, from one table.
#include "ops/optimizers/apply.h"
#include "core/convert.h"

#include <algorithm>
#include <utility>

#include "core/allocator.h"
#include "ops/families.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

using H = Hyperparameters;

constexpr Argument kGrad{"grad"}, kLr{"lr", &H::lr}, kMomentum{"momentum", &H::momentum}, kRho{"rho", &H::rho};
constexpr Argument kEpsilon{"epsilon", &H::epsilon}, kL1{"l1", &H::l1}, kL2{"l2", &H::l2};
constexpr Argument kLrPower{"lr_power", &H::lr_power}, kShrinkage{"l2_shrinkage", &H::l2_shrinkage};
constexpr Argument kBeta1{"beta1", &H::beta1}, kBeta1Power{"beta1_power", &H::beta1_power};
constexpr Argument kBeta2{"beta2", &H::beta2}, kBeta2Power{"beta2_power", &H::beta2_power};
constexpr const char *kNesterov = "use_nesterov: bool = false", *kUpdateSlots = "update_slots: bool = true";
constexpr const char* kLinearByLr = "multiply_linear_by_lr: bool = false";

// clang-format off
constexpr Optimizer kOptimizers[] = {
    {"GradientDescent", Rule::kGradientDescent, {"var"}, {{{"alpha", &H::lr}, {"delta"}}}, nullptr, false},
    {"Momentum", Rule::kMomentum, {"var", "accum"}, {kLr, kGrad, kMomentum}, kNesterov},
    {"Adam", Rule::kAdam, {"var", "m", "v"},
     {kBeta1Power, kBeta2Power, kLr, kBeta1, kBeta2, kEpsilon, kGrad}, kNesterov, false},
    {"AdamWithAmsgrad", Rule::kAmsgrad, {"var", "m", "v", "vhat"},
     {kBeta1Power, kBeta2Power, kLr, kBeta1, kBeta2, kEpsilon, kGrad}, nullptr, false, false},
    {"AdaMax", Rule::kAdaMax, {"var", "m", "v"}, {kBeta1Power, kLr, kBeta1, kBeta2, kEpsilon, kGrad}, nullptr, false},
    {"KerasMomentum", Rule::kKerasMomentum, {"var", "accum"}, {kLr, kGrad, kMomentum}, kNesterov, true, false},
    {"ProximalGradientDescent", Rule::kProximalGradientDescent, {"var"}, {{{"alpha", &H::lr}, kL1, kL2, kGrad}}},
    {"ProximalAdagrad", Rule::kProximalAdagrad, {"var", "accum"}, {kLr, kL1, kL2, kGrad}},
    {"RMSProp", Rule::kRMSProp, {"var", "ms", "mom"}, {kLr, kRho, kMomentum, kEpsilon, kGrad}},
    {"CenteredRMSProp", Rule::kCenteredRMSProp, {"var", "mg", "ms", "mom"}, {kLr, kRho, kMomentum, kEpsilon, kGrad}},
    {"Adagrad", Rule::kAdagrad, {"var", "accum"}, {kLr, kGrad}, kUpdateSlots},
    {"AdagradV2", Rule::kAdagrad, {"var", "accum"}, {kLr, kEpsilon, kGrad}, kUpdateSlots},
    {"Adadelta", Rule::kAdadelta, {"var", "accum", "accum_update"}, {kLr, kRho, kEpsilon, kGrad}},
    {"Ftrl", Rule::kFtrl, {"var", "accum", "linear"}, {kGrad, kLr, kL1, kL2, kLrPower}, kLinearByLr},
    {"FtrlV2", Rule::kFtrl, {"var", "accum", "linear"}, {kGrad, kLr, kL1, kL2, kShrinkage, kLrPower}, kLinearByLr},
};
// clang-format on

void CheckGradient(const PartialShape& variable, const PartialShape& gradient, const PartialShape* indices) {
  if (indices && variable.rank() == 0)
    throw InvalidArgument("a sparse update needs a variable with rows, not a scalar");
  const PartialShape wanted = indices ? variable.WithDim(0, indices->dim(0)) : variable;
  if (!gradient.CouldBe(wanted)) {
    throw InvalidArgument("the gradient must have shape ", wanted, ", to fit the variable",
                          indices ? " and the indices" : "", ", but has ", gradient);
  }
}

void ApplyShape(const Optimizer& optimizer, ShapeContext& c) {
  const bool sparse = IsSparse(c.attrs());
  optimizer.ForEachScalar(sparse, [&](int input, const Argument&) { c.InputOfRank(input, 0); });
  PartialShape shape = c.held_shape(0);
  for (int i = 1; i < optimizer.num_variables(); ++i) shape = ShapeContext::Merge(shape, c.held_shape(i));
  const int gradient = optimizer.gradient_input();
  const PartialShape indices = sparse ? c.InputOfRank(gradient + 1, 1) : PartialShape();
  CheckGradient(shape, c.input(gradient), sparse ? &indices : nullptr);
  if (c.num_outputs() > 0) c.set_output(0, shape);
}

// One step on variables that are locked.
struct Step {
  Rule rule;
  Hyperparameters h;
  int num_variables;
  const VariableUpdate& variables;
  const Tensor& gradient;

  // Updates `size` elements from `at`, with the gradient's from `from`.
  void Apply(int64_t at, int64_t from, int64_t size) const {
    Dispatch<FloatTypes>(gradient.dtype(), [&]<typename T>() {
      UpdateSpan<T> span{.gradient = gradient.values<T>().data() + from, .size = size};
      for (int i = 0; i < num_variables; ++i) span.variables[i] = variables[i].mutable_values<T>().data() + at;
      if constexpr (kIsFloat16<T>) {
        ApplyThroughFloats(span);
      } else {
        ApplyRule(rule, h, span);
      }
    });
  }

  template <typename T>
  void ApplyThroughFloats(const UpdateSpan<T>& span) const {
    constexpr int64_t kBlock = 1024;
    float wide[kMostVariables + 1][kBlock];
    for (int64_t at = 0; at < span.size; at += kBlock) {
      const int64_t size = std::min(kBlock, span.size - at);
      ConvertElements(kDTypeOf<T>, span.gradient + at, DType::kFloat, wide[kMostVariables], size);
      for (int i = 0; i < num_variables; ++i)
        ConvertElements(kDTypeOf<T>, span.variables[i] + at, DType::kFloat, wide[i], size);
      ApplyRule(rule, h, UpdateSpan<float>{{wide[0], wide[1], wide[2], wide[3]}, wide[kMostVariables], size});
      for (int i = 0; i < num_variables; ++i)
        ConvertElements(DType::kFloat, wide[i], kDTypeOf<T>, span.variables[i] + at, size);
    }
  }
};

void ApplyRows(const Step& step, const Tensor& indices, ThreadPool& pool) {
  const Shape& shape = step.variables[0].shape();
  const Dims rows = indices.ToInts();
  for (int i = 0; i < rows.size(); ++i) {
    if (rows[i] < 0 || rows[i] >= shape.dim(0)) {
      throw InvalidArgument("indices[", i, "] = ", rows[i], " is not in [0, ", shape.dim(0), ")");
    }
  }
  // A row belongs to one thread, so one that is named twice takes its steps in order.
  const int64_t width = shape.size(1, shape.rank());
  const int parts = static_cast<int>(std::clamp<int64_t>(step.gradient.size() / 16384, 1, pool.size()));
  pool.Run(parts, [&](int part) {
    for (int i = 0; i < rows.size(); ++i) {
      if (rows[i] % parts == part) step.Apply(rows[i] * width, i * width, width);
    }
  });
}

void ApplyCpu(const Optimizer& optimizer, KernelContext& k) {
  const Hyperparameters h = ReadHyperparameters(optimizer, k);
  const int count = optimizer.num_variables(), input = optimizer.gradient_input();
  const Tensor& gradient = k.input(input);
  const VariableUpdate variables(k, count, gradient.dtype());
  CheckUpdate(optimizer, k, variables);
  const Step step{optimizer.rule, h, count, variables, gradient};
  if (IsSparse(k.attrs())) return ApplyRows(step, k.input(input + 1), k.pool());
  k.pool().ParallelFor(gradient.size(), count,
                       [&](int64_t begin, int64_t end) { step.Apply(begin, begin, end - begin); });
}

void DefineForms(OpRegistry& registry, const Optimizer& optimizer, ShapeFn shape, KernelFn kernel) {
  for (const bool resource : {false, true}) {
    for (const bool sparse : {false, true}) {
      if ((sparse && !optimizer.has_sparse_form) || (!resource && !optimizer.has_reference_form)) continue;
      OpBuilder op =
          registry.Define(StrCat(resource ? "Resource" : "", sparse ? "Sparse" : "", "Apply", optimizer.name));
      for (int i = 0; i < optimizer.num_variables(); ++i) {
        op.Input(StrCat(optimizer.variables[i], resource ? ": resource" : ": Ref(T)"));
      }
      for (const Argument& argument : optimizer.arguments) {
        if (!argument.name) break;
        op.Input(StrCat(argument.name, ": T"));
        if (sparse && !argument.field) op.Input("indices: Tindices").Attr("Tindices: {int32, int64}");
      }
      if (!resource) op.Output("out: Ref(T)");
      if (optimizer.flag) op.Attr(optimizer.flag);
      op.Attr("T: numbertype")
          .Attr("use_locking: bool = false")
          .WritesVariables()
          .Is(Trait::kOptimizer)
          .Shape(shape)
          .Cpu(kernel);
    }
  }
}

template <size_t kIndex>
void Define(OpRegistry& registry) {
  DefineForms(
      registry, kOptimizers[kIndex], [](ShapeContext& c) { ApplyShape(kOptimizers[kIndex], c); },
      [](KernelContext& k) { ApplyCpu(kOptimizers[kIndex], k); });
}

}  // namespace

std::span<const Optimizer> Optimizers() { return kOptimizers; }

Hyperparameters ReadHyperparameters(const Optimizer& optimizer, KernelContext& k) {
  Hyperparameters h{.use_nesterov = k.attrs().GetOr("use_nesterov", false),
                    .update_slots = k.attrs().GetOr("update_slots", true),
                    .multiply_linear_by_lr = k.attrs().GetOr("multiply_linear_by_lr", false)};
  Dispatch<FloatTypes>(k.attr<DType>("T"), [&]<typename T>() {
    optimizer.ForEachScalar(IsSparse(k.attrs()), [&](int i, const Argument& a) {
      if (!TensorAccess::device(k.input(i))) h.*a.field = k.input(i).scalar<T>();
    });
  });
  if (optimizer.checks_scalars() && (h.lr < 0 || (h.lr == 0 && !h.multiply_linear_by_lr) || h.l1 < 0 || h.l2 < 0 ||
                                     h.l2_shrinkage < 0 || h.lr_power > 0)) {
    throw InvalidArgument(
        "lr must be positive, lr_power at most 0, and l1, l2 and l2_shrinkage at least 0, but they are ", h.lr, ", ",
        h.lr_power, ", ", h.l1, ", ", h.l2, " and ", h.l2_shrinkage);
  }
  return h;
}

void CheckUpdate(const Optimizer& optimizer, const KernelContext& k, const VariableUpdate& variables) {
  const Shape& shape = variables[0].shape();
  for (int i = 1; i < optimizer.num_variables(); ++i) {
    if (variables[i].shape() != shape) {
      throw InvalidArgument("the slot ", optimizer.variables[i], " must have the variable's shape, ", shape,
                            ", but has ", variables[i].shape());
    }
  }
  const int input = optimizer.gradient_input();
  const bool sparse = IsSparse(k.attrs());
  const PartialShape indices = sparse ? PartialShape(k.input(input + 1).shape()) : PartialShape();
  CheckGradient(shape, k.input(input).shape(), sparse ? &indices : nullptr);
}

void RegisterOptimizerOps(OpRegistry& registry) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    (Define<kIndex>(registry), ...);
  }(std::make_index_sequence<std::size(kOptimizers)>());
}

}  // namespace sluice::internal
