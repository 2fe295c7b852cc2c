// The ops that choose each element of their result by an index. A bad one gives zeros, until the run fails for it.
#include "ops/array/gather.h"

#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/rows.h"
#include "gpu/launch/walk.h"
#include "ops/array/coordinates.h"

namespace sluice::internal::gpu {
namespace {

template <typename T>
void Gather(KernelContext& k, const Tensor& params, GatherLayout layout) {
  const T* x = In<T>(params);
  T* y = Out<T>(k.output(0));
  const IndexReader indices(k.input(1));
  const IndexCheck check = IndexCheckOf(k);
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        const int64_t row = i / layout.width, table = row / layout.picks;
        const int64_t index = indices[table / layout.tables_a_batch * layout.picks + row % layout.picks];
        y[i] = check.InRange(index, layout.length)
                   ? x[(table * layout.length + index) * layout.width + i % layout.width]
                   : T();
      });
}

void GatherGpu(KernelContext& k) {
  const Tensor params = GatherSource(k);
  const GatherLayout layout = PrepareGather(k, params.shape());
  DispatchWord(SizeOf(params.dtype()), [&]<typename T>() { Gather<T>(k, params, layout); });
}

template <typename T>
void GatherNd(KernelContext& k, const Tensor& params) {
  const Shape& shape = params.shape();
  Tensor& out = k.output(0, ShapeOfSlices(shape, k.input(1).shape()).ToShape());
  const Tensor found = RowsOfCoordinates(k, k.input(1), shape);
  const int depth = static_cast<int>(k.input(1).dim(-1));
  const int64_t limit = shape.size(0, depth), width = shape.size(depth, shape.rank());
  const int64_t* rows = In<int64_t>(found);
  const T* x = In<T>(params);
  T* y = Out<T>(out);
  ForEach(
      GpuOf(k), out.size(), SLUICE_KERNEL(int64_t i) {
        const int64_t row = rows[i / width];
        y[i] = row < limit ? x[row * width + i % width] : T();
      });
}

void GatherNdGpu(KernelContext& k) {
  const Tensor params = GatherSource(k);
  DispatchWord(SizeOf(params.dtype()), [&]<typename T>() { GatherNd<T>(k, params); });
}

template <typename T>
void OneHot(KernelContext& k) {
  Tensor& out = k.output(0);
  const int axis = ShapeContext::Axis(k.attr<int64_t>("axis"), out.rank());
  const int64_t depth = out.dim(axis), inner = out.shape().size(axis + 1, out.rank());
  const IndexReader indices(k.input(0));
  const T *on = In<T>(k.input(2)), *off = In<T>(k.input(3));
  T* y = Out<T>(out);
  ForEach(
      GpuOf(k), out.size(), SLUICE_KERNEL(int64_t i) {
        y[i] = indices[i / inner / depth * inner + i % inner] == i / inner % depth ? *on : *off;
      });
}

void OneHotGpu(KernelContext& k) {
  DispatchWord(SizeOf(k.output_type(0)), [&]<typename T>() { OneHot<T>(k); });
}

template <typename T>
void ReverseSequence(KernelContext& k) {
  const Shape& shape = k.input(0).shape();
  const int time = static_cast<int>(k.attr<int64_t>("seq_dim")), batch = static_cast<int>(k.attr<int64_t>("batch_dim"));
  const int64_t steps = shape.dim(time), time_stride = shape.strides()[time];
  const int64_t sequences = shape.dim(batch), batch_stride = shape.strides()[batch];
  const Tensor checked = RowsOfIndices(k, k.input(1), steps + 1);
  const int64_t* lengths = In<int64_t>(checked);
  const T* x = In<T>(k.input(0));
  T* y = Out<T>(k.output(0));
  ForEach(
      GpuOf(k), shape.size(), SLUICE_KERNEL(int64_t i) {
        const int64_t step = i / time_stride % steps, length = lengths[i / batch_stride % sequences];
        y[i] = x[step < length && length <= steps ? i + (length - 1 - 2 * step) * time_stride : i];
      });
}

void ReverseSequenceGpu(KernelContext& k) {
  DispatchWord(SizeOf(k.output_type(0)), [&]<typename T>() { ReverseSequence<T>(k); });
}

}  // namespace

void AddGatherKernels(KernelTable& table) {
  for (const char* op : {"Gather", "GatherV2", "ResourceGather"}) table.Add(op, GatherGpu).OnHost({"axis"});
  for (const char* op : {"GatherNd", "ResourceGatherNd"}) table.Add(op, GatherNdGpu);
  table.Add("OneHot", OneHotGpu).OnHost({"depth"});
  table.Add("ReverseSequence", ReverseSequenceGpu);
}

}  // namespace sluice::internal::gpu
