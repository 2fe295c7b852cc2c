// Scatters and segment reductions: the ops that combine updates into chosen rows.
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/rows.h"
#include "ops/array/coordinates.h"
#include "ops/common/variable_update.h"
#include "ops/math/reduce.h"

namespace sluice::internal::gpu {
namespace {

namespace f = formula;

struct Overwrite {
  template <typename T>
  SLUICE_HOST_DEVICE T operator()(T, T update) const {
    return update;
  }
};

// `updates` has a row for each of the rows, or is one element for them all.
template <typename F, typename T>
void CombineRows(KernelContext& k, Tensor& target, const SortedRows& sorted, const Tensor& updates) {
  const int64_t width = target.size() / sorted.limit, step = updates.size() == sorted.rows.size() * width ? 1 : 0;
  const T* x = In<T>(updates);
  T* y = Out<T>(target);
  ForEachUpdate(
      GpuOf(k), sorted, width, SLUICE_KERNEL(int64_t to, int64_t from) { y[to] = F()(y[to], x[from * step]); });
}

template <typename F>
void Scatter(KernelContext& k, Tensor& target, const Tensor& rows, int64_t limit, const Tensor& updates) {
  if (target.size() == 0) return;
  const SortedRows sorted(k, rows, limit);
  Dispatch<Floats>(target.dtype(), [&]<typename T>() { CombineRows<F, T>(k, target, sorted, updates); });
}

// Threads run in any order, so updates that are a view of the target are copied first.
Tensor ApartFrom(KernelContext& k, const Tensor& target, const Tensor& updates) {
  return TensorAccess::buffer(target) == TensorAccess::buffer(updates) ? CopyOf(k, updates) : updates;
}

template <typename F>
void VariableRowsGpu(KernelContext& k) {
  const VariableUpdate variable(k, 1, k.input(2).dtype());
  Tensor& target = variable[0];
  CheckRowUpdates(target.shape(), k.input(1).shape(), k.input(2).shape());
  Scatter<F>(k, target, RowsOfIndices(k, k.input(1), target.dim(0)), target.dim(0), ApartFrom(k, target, k.input(2)));
}

template <typename F>
void ScatterSlices(KernelContext& k, Tensor& target, const Tensor& indices, const Tensor& updates) {
  const int64_t limit = target.shape().size(0, static_cast<int>(indices.dim(-1)));
  Scatter<F>(k, target, RowsOfCoordinates(k, indices, target.shape()), limit, ApartFrom(k, target, updates));
}

template <typename F>
void VariableSlicesGpu(KernelContext& k) {
  const VariableUpdate variable(k, 1, k.input(2).dtype());
  CheckUpdates(ShapeOfSlices(variable[0].shape(), k.input(1).shape()), k.input(2).shape());
  ScatterSlices<F>(k, variable[0], k.input(1), k.input(2));
}

template <typename F>
void TensorSlicesGpu(KernelContext& k) {
  ScatterSlices<F>(k, OutputCopying(k, 0), k.input(1), k.input(2));
}

void ScatterNdGpu(KernelContext& k) {
  FillZeros(k.output(0));
  ScatterSlices<f::Add>(k, k.output(0), k.input(0), k.input(1));
}

template <Reduction kReduction>
void UnsortedSegmentGpu(KernelContext& k) {
  Tensor& out = k.output(0);
  if (kReduction == Reduction::kSum) {
    FillZeros(out);
  } else {
    FillWith(IdentityOf(kReduction, out.dtype(), true), out, k.pool());
  }
  const Tensor rows = RowsOfIndices(k, k.input(1), out.dim(0), /*drops_negative=*/true);
  Scatter<Combine<kReduction>>(k, out, rows, out.dim(0), k.input(0));
}

template <typename F>
void AddScatters(KernelTable& table, const char* suffix) {
  for (const char* prefix : {"Scatter", "ResourceScatter"})
    table.Add(StrCat(prefix, suffix), Floats(), VariableRowsGpu<F>);
  for (const char* prefix : {"ScatterNd", "ResourceScatterNd"}) {
    table.Add(StrCat(prefix, suffix), Floats(), VariableSlicesGpu<F>);
  }
  table.Add(StrCat("TensorScatter", suffix), Floats(), TensorSlicesGpu<F>);
}

}  // namespace

void AddScatterKernels(KernelTable& table) {
  AddScatters<Overwrite>(table, "Update");
  AddScatters<f::Add>(table, "Add");
  AddScatters<f::Sub>(table, "Sub");
  AddScatters<f::Mul>(table, "Mul");
  AddScatters<f::Div>(table, "Div");
  AddScatters<f::Minimum>(table, "Min");
  AddScatters<f::Maximum>(table, "Max");
  table.Add("ScatterNd", Floats(), ScatterNdGpu).OnHost({"shape"});
  table.Add("UnsortedSegmentSum", Floats(), UnsortedSegmentGpu<Reduction::kSum>).OnHost({"num_segments"});
  table.Add("UnsortedSegmentProd", Floats(), UnsortedSegmentGpu<Reduction::kProd>).OnHost({"num_segments"});
  table.Add("UnsortedSegmentMax", Floats(), UnsortedSegmentGpu<Reduction::kMax>).OnHost({"num_segments"}).OwnTypeOnly();
  table.Add("UnsortedSegmentMin", Floats(), UnsortedSegmentGpu<Reduction::kMin>).OnHost({"num_segments"}).OwnTypeOnly();
}

}  // namespace sluice::internal::gpu
