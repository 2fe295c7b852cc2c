// Reductions of sorted segments, plain and sparse. The ids stay on the host, which must count the segments.
#include <algorithm>

#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/kernels/rows.h"
#include "gpu/launch/walk.h"
#include "ops/math/segment.h"

namespace sluice::internal::gpu {
namespace {

template <typename T>
SLUICE_DEVICE T Divided(T x, Divisor divisor, int64_t count) {
  if (divisor == Divisor::kOne || count <= 1) return x;
  return x / (divisor == Divisor::kCount ? static_cast<T>(count) : std::sqrt(static_cast<T>(count)));
}

// On the host: where each segment of sorted ids starts, and where the last ends. There are `given`, unless that is -1.
Tensor StartsOfSegments(KernelContext& k, int input, int64_t given) {
  const AllocatingFrom host(k, HeapAllocator());
  const Indices ids(k, input);
  const int64_t implied = CountSorted(ids);
  if (given >= 0) ids.CheckBelow(given, "segment_ids");
  Tensor starts = k.Allocate(DType::kInt64, {(Dim(given >= 0 ? given : implied) + 1).value()});
  for (int64_t id = 0, at = 0; int64_t& start : starts.mutable_values<int64_t>()) {
    while (at < ids.size() && ids[at] < id) ++at;
    start = at;
    ++id;
  }
  return starts;
}

template <Reduction kReduction, typename T>
void ReduceSegments(KernelContext& k, Divisor divisor, bool is_sparse) {
  const Tensor& data = k.input(0);
  const Tensor starts =
      CopyOf(k, StartsOfSegments(k, is_sparse ? 2 : 1, k.num_inputs() > 3 ? k.output_shape(0).dim(0) : -1));
  const Tensor picked = is_sparse ? RowsOfIndices(k, k.input(1), data.dim(0)) : Tensor();
  Tensor& out = k.output(0, PartialShape(data.shape()).WithDim(0, starts.size() - 1).ToShape());
  const int64_t *first = In<int64_t>(starts), *rows = is_sparse ? In<int64_t>(picked) : nullptr, limit = data.dim(0);
  const Divider width(data.shape().size(1, data.rank()));
  const T* x = In<T>(data);
  T* y = Out<T>(out);
  ForEach(
      GpuOf(k), out.size(), SLUICE_KERNEL(int64_t i) {
        const int64_t begin = first[i / width], end = first[i / width + 1];
        T total = kReduction == Reduction::kProd ? 1 : 0;
        for (int64_t at = begin; at < end; ++at) {
          const int64_t row = rows ? rows[at] : at;
          const T term = row < limit ? x[row * width.value() + i % width] : 0;
          total = at == begin ? term : Combine<kReduction>()(total, term);
        }
        y[i] = Divided(total, divisor, end - begin);
      });
}

template <Reduction kReduction>
Kernel SegmentsGpu(Divisor divisor, bool is_sparse) {
  return [=](KernelContext& k) {
    Dispatch<Floats>(k.output_type(0), [&]<typename T>() { ReduceSegments<kReduction, T>(k, divisor, is_sparse); });
  };
}

// On the host: for each of input 2's ids, that id and the size of its segment.
Tensor IdsAndCounts(KernelContext& k) {
  const AllocatingFrom host(k, HeapAllocator());
  const Indices ids(k, 2);
  ids.CheckBelow(k.input(0).dim(0), "segment_ids");
  std::vector<int64_t> counts(k.input(0).dim(0));
  for (const int64_t id : ids) ++counts[id];
  Tensor pairs = k.Allocate(DType::kInt64, {ids.size(), 2});
  for (int64_t i = 0; i < ids.size(); ++i)
    std::ranges::copy(std::array{ids[i], counts[ids[i]]}, Out<int64_t>(pairs) + 2 * i);
  return pairs;
}

template <typename T>
void SparseGrad(KernelContext& k, Divisor divisor) {
  const Tensor segments = CopyOf(k, IdsAndCounts(k));
  Tensor& out = k.output(0);
  const SortedRows sorted(k, RowsOfIndices(k, k.input(1), out.dim(0)), out.dim(0));
  FillZeros(out);
  if (out.size() == 0) return;
  const Divider width(out.size() / out.dim(0));
  const int64_t* pairs = In<int64_t>(segments);
  const T* dy = In<T>(k.input(0));
  T* dx = Out<T>(out);
  ForEachUpdate(
      GpuOf(k), sorted, width.value(), SLUICE_KERNEL(int64_t to, int64_t from) {
        const int64_t* pair = pairs + 2 * (from / width);
        dx[to] += Divided(dy[pair[0] * width.value() + from % width], divisor, pair[1]);
      });
}

}  // namespace

void AddSegmentKernels(KernelTable& table) {
  const auto add = [&](const std::string& op, Kernel kernel) {
    table.Add(op, Floats(), std::move(kernel)).OnHost({"segment_ids", "num_segments", "output_dim0"});
  };
  add("SegmentSum", SegmentsGpu<Reduction::kSum>(Divisor::kOne, false));
  add("SegmentMean", SegmentsGpu<Reduction::kSum>(Divisor::kCount, false));
  add("SegmentProd", SegmentsGpu<Reduction::kProd>(Divisor::kOne, false));
  add("SegmentMax", SegmentsGpu<Reduction::kMax>(Divisor::kOne, false));
  add("SegmentMin", SegmentsGpu<Reduction::kMin>(Divisor::kOne, false));
  for (const auto& named : {std::pair("Sum", Divisor::kOne), std::pair("Mean", Divisor::kCount),
                            std::pair("SqrtN", Divisor::kRootOfCount)}) {
    const Divisor divisor = named.second;
    for (const char* suffix : {"", "WithNumSegments"})
      add(StrCat("SparseSegment", named.first, suffix), SegmentsGpu<Reduction::kSum>(divisor, true));
    add(StrCat("SparseSegment", named.first, "Grad"), [divisor](KernelContext& k) {
      Dispatch<Floats>(k.output_type(0), [&]<typename T>() { SparseGrad<T>(k, divisor); });
    });
  }
}

}  // namespace sluice::internal::gpu
