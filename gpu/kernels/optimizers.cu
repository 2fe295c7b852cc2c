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

// The hyperparameters, of which each is here or in the GPU's memory.
template <typename T>
struct Scalars {
  static constexpr size_t kCount = offsetof(Hyperparameters, use_nesterov) / sizeof(double);

  Scalars(KernelContext& k, const Optimizer& optimizer) : rule(optimizer.rule) {
    const Hyperparameters h = ReadHyperparameters(optimizer, k);
    optimizer.ForEachScalar(IsSparse(k.attrs()), [&](int input, const Argument& argument) {
      const size_t field =
          (reinterpret_cast<const char*>(&(h.*argument.field)) - reinterpret_cast<const char*>(&h)) / sizeof(double);
      values[field] = static_cast<T>(h.*argument.field);
      if (TensorAccess::device(k.input(input))) sources[field] = In<T>(k.input(input));
    });
    flags = {h.use_nesterov, h.update_slots, h.multiply_linear_by_lr};
  }

  bool operator==(const Scalars&) const = default;

  SLUICE_DEVICE HyperparametersOf<T> Read() const {
    std::array<T, kCount> all;
    for (size_t i = 0; i < kCount; ++i) all[i] = sources[i] ? *sources[i] : values[i];
    HyperparametersOf<T> h{.use_nesterov = flags[0], .update_slots = flags[1], .multiply_linear_by_lr = flags[2]};
    memcpy(static_cast<void*>(&h), &all, sizeof all);
    return h;
  }

  std::array<T, kCount> values = {};
  std::array<const T*, kCount> sources = {};
  std::array<bool, 3> flags = {};
  Rule rule;
};

template <typename T>
SLUICE_DEVICE void UpdateElement(Rule rule, const HyperparametersOf<T>& h, const UpdateSpan<T>& whole, int64_t to,
                                 int64_t from) {
  UpdateSpan<T> element = {{}, whole.gradient + from, 1};
  for (int i = 0; i < kMostVariables; ++i) element.variables[i] = whole.variables[i] + to;
  rules::Apply<T>(rule, h, element);
}

template <typename T>
struct SparseUpdate {
  SLUICE_DEVICE void operator()(int64_t to, int64_t from) const {
    UpdateElement(scalars.rule, scalars.Read(), whole, to, from);
  }

  Scalars<T> scalars;
  UpdateSpan<T> whole;
};

// Several variables, under one rule and one set of scalars.
template <typename T>
struct DenseUpdates {
  static constexpr int kThreads = 256, kEach = 4 * kThreads, kMost = 64;
  struct Shared {};

  SLUICE_DEVICE void operator()(Block<kThreads> block, Shared&) const {
    int which = 0;
    while (first_blocks[which + 1] <= block.index) ++which;
    const int64_t first = (block.index - first_blocks[which]) * kEach, end = std::min(first + kEach, spans[which].size);
    const HyperparametersOf<T> h = scalars.Read();
    block.Threads([&](int thread) {
      for (int64_t i = first + thread; i < end; i += kThreads) UpdateElement(scalars.rule, h, spans[which], i, i);
    });
  }

  Scalars<T> scalars;
  std::array<UpdateSpan<T>, kMost> spans = {};
  std::array<int64_t, kMost + 1> first_blocks = {};
};

template <typename T>
class UpdateBatch final : public Batch {
 public:
  UpdateBatch(Gpu& gpu, const Scalars<T>& scalars) : gpu_(gpu), kernel_{scalars} {}

  // Those of one launch run in any order, so none may touch what another writes.
  bool Takes(const Scalars<T>& scalars, const UpdateSpan<T>& span) const {
    if (count_ == DenseUpdates<T>::kMost || !(scalars == kernel_.scalars)) return false;
    return std::none_of(kernel_.spans.begin(), kernel_.spans.begin() + count_,
                        [&](const UpdateSpan<T>& other) { return Disturbs(span, other) || Disturbs(other, span); });
  }

  void Add(const UpdateSpan<T>& span) {
    kernel_.spans[count_] = span;
    kernel_.first_blocks[count_ + 1] =
        kernel_.first_blocks[count_] + (span.size + DenseUpdates<T>::kEach - 1) / DenseUpdates<T>::kEach;
    ++count_;
  }

  void Close() override { ForEachBlock(gpu_, kernel_.first_blocks[count_], kernel_); }

 private:
  bool Disturbs(const UpdateSpan<T>& writer, const UpdateSpan<T>& other) const {
    const auto is_written = [&](const T* first, int64_t size) {
      return std::ranges::any_of(
          writer.variables, [&](const T* written) { return first < written + writer.size && written < first + size; });
    };
    return is_written(other.gradient, other.size) ||
           std::ranges::any_of(other.variables, [&](const T* variable) { return is_written(variable, other.size); }) ||
           std::ranges::any_of(kernel_.scalars.sources,
                               [&](const T* scalar) { return scalar && is_written(scalar, 1); });
  }

  Gpu& gpu_;
  DenseUpdates<T> kernel_;
  int count_ = 0;
};

template <typename T>
void Apply(KernelContext& k, const Optimizer& optimizer) {
  const Scalars<T> scalars(k, optimizer);
  const int count = optimizer.num_variables(), input = optimizer.gradient_input();
  const VariableUpdate variables(k, count, kDTypeOf<T>);
  CheckUpdate(optimizer, k, variables);
  const Shape& shape = variables[0].shape();
  UpdateSpan<T> span = {.gradient = In<T>(k.input(input)), .size = shape.size()};
  for (int i = 0; i < kMostVariables; ++i) span.variables[i] = Out<T>(variables[std::min(i, count - 1)]);
  Gpu& gpu = GpuOf(k);
  if (IsSparse(k.attrs())) {
    const SortedRows sorted(k, RowsOfIndices(k, k.input(input + 1), shape.dim(0)), shape.dim(0));
    return ForEachUpdate(gpu, sorted, shape.size(1, shape.rank()), SparseUpdate<T>{scalars, span});
  }
  if (span.size == 0) return;
  Stream& stream = gpu.stream();
  const Stream::Lock lock = stream.Hold();
  if (!stream.Gathering<UpdateBatch<T>>(gpu, scalars).Takes(scalars, span)) stream.CloseBatch();
  stream.Gathering<UpdateBatch<T>>(gpu, scalars).Add(span);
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
      // Only the host can refuse a value. Elsewhere a rate that changes is better as data, which a graph can replay.
      optimizer.ForEachScalar(false, [&](int, const Argument& argument) {
        if (optimizer.checks_scalars()) entry.OnHost({argument.name});
      });
    }
  }
}

}  // namespace sluice::internal::gpu
