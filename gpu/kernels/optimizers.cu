// The Apply ops, dense and sparse, from the CPU's table and rules.
#include <cmath>

#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/rows.h"
#include "ops/common/operands.h"
#include "ops/optimizers/apply.h"

namespace sluice::internal::gpu {
namespace {

// The rules, on the one element that a thread has.
namespace rules {

template <typename T>
SLUICE_HOST_DEVICE T Root(T v) {
  return std::sqrt(v);
}
template <typename T>
SLUICE_HOST_DEVICE T Within(T v, T bound) {
  if (v < -bound) return -bound;
  return v > bound ? bound : v;
}
template <typename T>
SLUICE_HOST_DEVICE T DivideUnlessZero(T a, T b) {
  return a == 0 ? 0 : a / b;
}
template <typename T>
SLUICE_HOST_DEVICE T Power(T v, T exponent) {
  return exponent == T(0.5) ? std::sqrt(v) : std::pow(v, exponent);
}
template <typename V>
SLUICE_HOST_DEVICE V Constant(V value) {
  return value;
}
template <int... kIndex, typename T, typename Step>
SLUICE_HOST_DEVICE void ForEach(const UpdateSpan<T>& span, const Step& step) {
  step(*span.gradient, *span.variables[kIndex]...);
}

#define SLUICE_RULE SLUICE_HOST_DEVICE
#define SLUICE_INLINE_LAMBDA
#include "ops/optimizers/rules-inl.h"

}  // namespace rules

// Gathers the scalars, which may be in either memory, into one struct in the GPU's.
template <typename T>
Tensor GatherHyperparameters(KernelContext& k, const Optimizer& optimizer) {
  constexpr size_t kCount = offsetof(Hyperparameters, use_nesterov) / sizeof(double);
  const Hyperparameters known = ReadHyperparameters(optimizer, k);
  std::array<T, kCount> values = {};
  std::array<const T*, kCount> sources = {};
  optimizer.ForEachScalar(IsSparse(k.attrs()), [&](int input, const Argument& argument) {
    const size_t field =
        (reinterpret_cast<const char*>(&(known.*argument.field)) - reinterpret_cast<const char*>(&known)) /
        sizeof(double);
    values[field] = static_cast<T>(known.*argument.field);
    if (TensorAccess::device(k.input(input))) sources[field] = In<T>(k.input(input));
  });
  const HyperparametersOf<T> flags{.use_nesterov = known.use_nesterov,
                                   .update_slots = known.update_slots,
                                   .multiply_linear_by_lr = known.multiply_linear_by_lr};
  Tensor storage = k.Allocate(DType::kUInt8, {sizeof flags});
  void* to = storage.mutable_data();
  ForEach(
      GpuOf(k), 1, SLUICE_KERNEL(int64_t) {
        std::array<T, kCount> all = values;
        for (size_t i = 0; i < kCount; ++i) {
          if (sources[i]) all[i] = *sources[i];
        }
        memcpy(to, &flags, sizeof flags);
        memcpy(to, &all, sizeof all);
      });
  return storage;
}

template <typename T>
struct Step {
  SLUICE_HOST_DEVICE void operator()(int64_t to, int64_t from) const {
    UpdateSpan<T> element = {{}, whole.gradient + from, 1};
    for (int i = 0; i < kMostVariables; ++i) element.variables[i] = whole.variables[i] + to;
    rules::Apply<T>(rule, *h, element);
  }
  SLUICE_HOST_DEVICE void operator()(int64_t i) const { (*this)(i, i); }

  Rule rule;
  const HyperparametersOf<T>* h;
  UpdateSpan<T> whole;
};

template <typename T>
void Apply(KernelContext& k, const Optimizer& optimizer) {
  const Tensor h = GatherHyperparameters<T>(k, optimizer);
  const int count = optimizer.num_variables(), input = optimizer.gradient_input();
  const VariableUpdate variables(k, count, kDTypeOf<T>);
  CheckUpdate(optimizer, k, variables);
  Step<T> step{optimizer.rule, In<HyperparametersOf<T>>(h), {.gradient = In<T>(k.input(input))}};
  for (int i = 0; i < kMostVariables; ++i) step.whole.variables[i] = Out<T>(variables[std::min(i, count - 1)]);
  const Shape& shape = variables[0].shape();
  if (!IsSparse(k.attrs())) return ForEach(GpuOf(k), shape.size(), step);
  const SortedRows sorted(k, RowsOfIndices(k, k.input(input + 1), shape.dim(0)), shape.dim(0));
  ForEachUpdate(GpuOf(k), sorted, shape.size(1, shape.rank()), step);
}

void ApplyGpu(KernelContext& k) {
  const Optimizer* optimizer = k.Memo([&] {
    const std::string_view name = std::string_view(k.op()).substr(k.op().find("Apply") + 5);
    return &*std::ranges::find(Optimizers(), name, &Optimizer::name);
  });
  Dispatch<Floats>(k.attr<DType>("T"), [&]<typename T>() { Apply<T>(k, *optimizer); });
}

}  // namespace

void AddOptimizerKernels(KernelTable& table) {
  for (const Optimizer& optimizer : Optimizers()) {
    for (const char* form : {"Apply", "ResourceApply", "SparseApply", "ResourceSparseApply"}) {
      KernelTable::Entry& entry = table.Add(StrCat(form, optimizer.name), Floats(), ApplyGpu);
      optimizer.ForEachScalar(false, [&](int, const Argument& argument) {
        // Only the host can refuse a value.
        if (optimizer.checks_scalars()) {
          entry.OnHost({argument.name});
        } else {
          entry.Anywhere({argument.name});
        }
      });
    }
  }
}

}  // namespace sluice::internal::gpu
