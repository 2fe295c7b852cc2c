// The ops whose every result follows from one element of each input. Tasks take float32, the 16-bit floats and bools,
// and the kernels here take the other types.
#include "core/convert.h"
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/launch/launch.h"
#include "gpu/launch/walk.h"
#include "gpu/tasks/task.h"
#include "ops/common/strided_copy.h"
#include "ops/lists/variants.h"
#include "ops/math/formulas.h"
#include "ops/nn/canonical.h"

namespace sluice::internal::gpu {
namespace {

namespace f = formula;

// Enough for a bias or a mask in any layout. Operands that need more are expanded first.
constexpr int kAxes = 3;

// The first Select lines a vector up with the rows, and BiasAdd with the channels.
Shape LinedUp(const KernelContext& k, int i) {
  const bool by_rows = k.op() == "Select";
  const int axis = by_rows ? 0 : 1;
  if ((!by_rows && !ChannelsFirst(k.attrs())) || k.input(i).rank() != 1) return k.input(i).shape();
  Dims sizes(k.output_shape(0).rank(), 1);
  sizes[axis] = k.input(i).dim(0);
  return sizes;
}

// Makes output 0, in the memory of an input if one is free.
Tensor& OutputInPlace(KernelContext& k) {
  if (k.num_inputs() == 1) return k.OutputReusing(0, {0});
  return k.num_inputs() == 2 ? k.OutputReusing(0, {0, 1}) : k.OutputReusing(0, {0, 1, 2});
}

// With no formula for the op, it converts its input.
void ByTask(KernelContext& k) {
  Task& task = k.Memo([&] {
    Task made(k.output_shape(0).dims());
    std::vector<Task::Value> operands;
    for (int i = 0; i < k.num_inputs(); ++i)
      operands.push_back(made.Load(k.input(i).dtype(), made.StridesOf(LinedUp(k, i))));
    const std::optional<Task::Op> op = task::OpFor(k.op());
    const Task::Value result = op ? made.Apply(*op, operands, k.attrs().GetOr("alpha", 0.0F)) : operands[0];
    made.Store(result, k.output_type(0), made.StridesOf(k.output_shape(0)));
    return made;
  });
  for (int i = 0; i < k.num_inputs(); ++i) task.SetAddress(i, k.input(i).data());
  task.SetAddress(k.num_inputs(), OutputInPlace(k).data());
  task.Run(GpuOf(k));
}

using Double = TypeList<double>;
using OtherNumbers = Double::With<int32_t, int64_t>;

// The inputs of a kernel, lined up with its output.
template <int kCount>
struct Operands {
  explicit Operands(KernelContext& k) {
    const Dims& sizes = k.output_shape(0).dims();
    std::array<Layout, kCount> layouts;
    for (int i = 0; i < kCount; ++i) {
      data[i] = k.input(i).data();
      layouts[i] = BroadcastLayout(LinedUp(k, i), sizes);
    }
    bool fits = true;
    for (int axis = sizes.size() - 1; axis >= 0 && fits; --axis) {
      std::array<int64_t, kCount> strides;
      for (int i = 0; i < kCount; ++i) strides[i] = layouts[i].strides[axis];
      fits = walk.AddOuterAxis(sizes[axis], strides);
    }
    if (fits) return;
    std::array<int64_t, kCount> ones;
    ones.fill(1);
    (walk = {}).AddOuterAxis(k.output_shape(0).size(), ones);
    for (int i = 0; i < kCount; ++i) {
      expanded[i] = Expanded(k, k.input(i).Reshaped(LinedUp(k, i)), sizes);
      data[i] = expanded[i].data();
    }
  }

  Walk<kCount, kAxes> walk;
  std::array<const void*, kCount> data;
  std::array<Tensor, kCount> expanded;
};

Parameter ParameterOf(const KernelContext& k) { return {k.attrs().GetOr("alpha", 0.0f)}; }

template <typename F, typename T>
void Unary(KernelContext& k) {
  using Result = decltype(Evaluate<F>({}, T()));
  const T* x = In<T>(k.input(0));
  Result* y = Out<Result>(k.OutputReusing(0, {0}));
  const Parameter parameter = ParameterOf(k);
  ForEach(GpuOf(k), k.input(0).size(), SLUICE_KERNEL(int64_t i) { y[i] = Evaluate<F>(parameter, x[i]); });
}

template <typename F, typename T>
void Binary(KernelContext& k) {
  using Result = decltype(Evaluate<F>({}, T(), T()));
  const Operands<2> operands(k);
  const auto walk = operands.walk;
  const T *x = static_cast<const T*>(operands.data[0]), *y = static_cast<const T*>(operands.data[1]);
  Result* z = Out<Result>(k.OutputReusing(0, {0, 1}));
  const Parameter parameter = ParameterOf(k);
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        const auto at = walk.Offsets(i);
        z[i] = Evaluate<F>(parameter, x[at[0]], y[at[1]]);
      });
}

template <typename F, typename First, typename T>
void Ternary(KernelContext& k) {
  const Operands<3> operands(k);
  const auto walk = operands.walk;
  const auto* first = static_cast<const First*>(operands.data[0]);
  const T *x = static_cast<const T*>(operands.data[1]), *y = static_cast<const T*>(operands.data[2]);
  T* z = Out<T>(k.OutputReusing(0, {0, 1, 2}));
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        const auto at = walk.Offsets(i);
        z[i] = F()(first[at[0]], x[at[1]], y[at[2]]);
      });
}

template <typename F, typename Types>
void UnaryGpu(KernelContext& k) {
  if (IsTaskFloat(k.input(0).dtype())) return ByTask(k);
  Dispatch<Types>(k.input(0).dtype(), [&]<typename T>() { Unary<F, T>(k); });
}

template <typename F, typename Types>
void BinaryGpu(KernelContext& k) {
  if (IsTaskFloat(k.input(0).dtype())) return ByTask(k);
  Dispatch<Types>(k.input(0).dtype(), [&]<typename T>() { Binary<F, T>(k); });
}

void SelectGpu(KernelContext& k) {
  if (IsTaskFloat(k.output_type(0))) return ByTask(k);
  DispatchWord(SizeOf(k.output_type(0)), [&]<typename T>() { Ternary<f::Select, bool, T>(k); });
}

void ClipGpu(KernelContext& k) {
  if (IsTaskFloat(k.output_type(0))) return ByTask(k);
  Dispatch<OtherNumbers>(k.output_type(0), [&]<typename T>() { Ternary<f::ClipByValue, T, T>(k); });
}

using Castable = Numbers::With<bool, uint8_t>;

template <typename From, typename To>
void Cast(KernelContext& k) {
  const From* x = In<From>(k.input(0));
  To* y = Out<To>(k.output(0));
  ForEach(GpuOf(k), k.input(0).size(), SLUICE_KERNEL(int64_t i) { y[i] = Convert<To>(x[i]); });
}

template <typename From>
void CastFrom(KernelContext& k) {
  Dispatch<Castable>(k.output_type(0), [&]<typename To>() { Cast<From, To>(k); });
}

bool TaskCanCast(DType from, DType to) { return task::TypeOf(from) && (IsTaskFloat(to) || to == DType::kBool); }

void CastGpu(KernelContext& k) {
  if (k.input(0).dtype() == k.output_type(0)) return k.set_output(0, k.input(0));
  if (TaskCanCast(k.input(0).dtype(), k.output_type(0))) return ByTask(k);
  Dispatch<Castable>(k.input(0).dtype(), [&]<typename From>() { CastFrom<From>(k); });
}

// A launch adds a few terms, each element in the order of the inputs.
template <typename T>
void AddN(KernelContext& k) {
  constexpr int kTerms = 8;
  T* sum = Out<T>(k.OutputReusing(0, {0}));
  const T* so_far = In<T>(k.input(0));
  for (int first = 1; first < k.num_inputs(); first += kTerms, so_far = sum) {
    const int count = std::min(kTerms, k.num_inputs() - first);
    std::array<const T*, kTerms> terms = {};
    for (int term = 0; term < count; ++term) terms[term] = In<T>(k.input(first + term));
    ForEach(
        GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
          T total = so_far[i];
          for (int term = 0; term < kTerms; ++term) {
            if (term < count) total = f::Add()(total, terms[term][i]);
          }
          sum[i] = total;
        });
  }
}

void AddNByTasks(KernelContext& k) {
  constexpr int kTerms = 32;
  Tensor& sum = k.OutputReusing(0, {0});
  for (int first = 1; first < k.num_inputs(); first += kTerms) {
    Task task(sum.shape().dims());
    Task::Value total = task.Load(first == 1 ? k.input(0) : sum);
    for (int i = first; i < std::min(first + kTerms, k.num_inputs()); ++i)
      total = task.Apply(Task::Op::kAdd, total, task.Load(k.input(i)));
    task.Store(total, sum);
    task.Run(GpuOf(k));
  }
}

void AddNGpu(KernelContext& k) {
  if (k.num_inputs() == 1) return k.set_output(0, k.input(0));
  if (k.output_type(0) == DType::kVariant) return AddVariants(k);
  if (IsTaskFloat(k.output_type(0))) return AddNByTasks(k);
  Dispatch<OtherNumbers>(k.output_type(0), [&]<typename T>() { AddN<T>(k); });
}

template <typename Types>
using AndTaskFloats = Types::template With<float, Half, BFloat16>;

template <typename Types, typename... Fs>
void AddUnary(KernelTable& table) {
  (table.Add(Fs::kOp, AndTaskFloats<Types>(), UnaryGpu<Fs, Types>), ...);
}

template <typename Types, typename... Fs>
void AddBinary(KernelTable& table) {
  (table.Add(Fs::kOp, AndTaskFloats<Types>(), BinaryGpu<Fs, Types>), ...);
}

bool ShapesMustFit(const Node& node) { return node.attrs.Get<bool>("incompatible_shape_error"); }

bool CanCast(const Node& node) {
  const DType from = node.attrs.Get<DType>("SrcT"), to = node.attrs.Get<DType>("DstT");
  const auto is_narrow = [](DType dtype) { return IsTaskFloat(dtype) && dtype != DType::kFloat; };
  return !node.attrs.Get<bool>("Truncate") && (TaskCanCast(from, to) || (!is_narrow(from) && !is_narrow(to)));
}

}  // namespace

void AddElementwiseKernels(KernelTable& table) {
  AddUnary<OtherNumbers, f::Neg, f::Abs, f::Sign, f::Square>(table);
  AddUnary<Double, f::Reciprocal, f::Floor, f::Ceil, f::Round, f::Sqrt, f::Rsqrt, f::Exp, f::Expm1, f::Log, f::Log1p,
           f::Sin, f::Cos, f::Tanh, f::Erf, f::Erfc, f::IsFinite, f::IsInf, f::IsNan>(table);
  AddUnary<Double, f::Relu, f::Relu6, f::LeakyRelu, f::Elu, f::Selu, f::Sigmoid, f::Softplus, f::Softsign>(table);

  AddBinary<OtherNumbers, f::Add, f::Sub, f::Mul, f::Maximum, f::Minimum, f::Less, f::LessEqual, f::Greater,
            f::GreaterEqual>(table);
  AddBinary<Double, f::Div, f::FloorDiv, f::FloorMod, f::DivNoNan, f::MulNoNan, f::Xdivy, f::Xlogy, f::Pow,
            f::SquaredDifference>(table);
  AddBinary<Double, f::ReluGrad, f::Relu6Grad, f::LeakyReluGrad, f::EluGrad, f::SeluGrad, f::SoftplusGrad,
            f::SoftsignGrad, f::SigmoidGrad, f::TanhGrad, f::SqrtGrad, f::RsqrtGrad, f::ReciprocalGrad>(table);
  for (const char* op : {"LogicalNot", "LogicalAnd", "LogicalOr", "_Swish", "_HardSwish", "_TanhGelu", "_Gelu"})
    table.Add(op, ByTask);
  for (const char* op : {"AddV2", "BiasAdd", "BiasAddV1"}) table.Add(op, AllNumbers(), BinaryGpu<f::Add, OtherNumbers>);
  table.Add("RealDiv", FloatTypes(), BinaryGpu<f::Div, Double>);
  table.Add("Equal", AllNumbers(), BinaryGpu<f::Equal, OtherNumbers>).If(ShapesMustFit);
  table.Add("NotEqual", AllNumbers(), BinaryGpu<f::NotEqual, OtherNumbers>).If(ShapesMustFit);

  for (const char* op : {"Select", "SelectV2"}) table.Add(op, SelectGpu);
  table.Add("ClipByValue", AllNumbers(), ClipGpu);
  table.Add("Cast", Castable::With<Half, BFloat16>(), CastGpu).If(CanCast);
  table.Add("AddN", AllNumbers(), AddNGpu).AndLists();
}

}  // namespace sluice::internal::gpu
