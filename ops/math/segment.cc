// Reductions of the rows that share a segment id.
#include <algorithm>
#include <cmath>
#include "kernels/vector/weighted_rows.h"

#include "core/convert.h"
#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/math/loops.h"
#include "ops/math/parts.h"
#include "ops/math/reduce.h"
#include "ops/math/segment.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// Divides the `width` elements at `row` in place.
class RowDivider {
 public:
  RowDivider(Divisor divisor, DType dtype)
      : divisor_(divisor), dtype_(dtype), divide_(ElementFunction::Of("Div", dtype)) {}

  void operator()(void* row, int64_t width, int64_t count) const {
    if (divisor_ == Divisor::kOne || count <= 1) return;
    const double exact = divisor_ == Divisor::kCount ? static_cast<double>(count) : std::sqrt(count);
    std::complex<double> by;  // Room for a number of any type.
    ConvertElements(DType::kDouble, &exact, dtype_, &by, 1);
    LoopArgs args{.in = {{{row}, {&by, 0}}}, .out = row, .count = width};
    divide_(args);
  }

 private:
  Divisor divisor_;
  DType dtype_;
  ElementFunction divide_;
};

// Adds up some rows of float32 or float64 `data`: those that `rows` lists or, if that is null, a run of them.
class RowAdder {
 public:
  RowAdder(const Tensor& data, const Indices* rows)
      : data_(data), rows_(rows), width_(data.shape().size(1, data.rank())) {}

  void operator()(int64_t first, int64_t last, void* sum) {
    if (data_.dtype() == DType::kFloat) return Add(floats_, first, last, sum);
    Add(doubles_, first, last, sum);
  }

 private:
  template <typename T>
  void Add(std::vector<WeightedRow<T>>& terms, int64_t first, int64_t last, void* sum) const {
    terms.resize(last - first);
    for (int64_t i = first; i < last; ++i) terms[i - first] = {rows_ ? (*rows_)[i] : i, 1};
    SumRows<T>(terms, static_cast<const T*>(data_.data()), width_, width_, static_cast<T*>(sum));
  }

  const Tensor& data_;
  const Indices* rows_;
  int64_t width_;
  std::vector<WeightedRow<float>> floats_;
  std::vector<WeightedRow<double>> doubles_;
};

Dim SegmentCount(ShapeContext& c, int input) {
  c.InputOfRank(input, 0);
  const std::optional<int64_t> count = c.int_scalar(input);
  if (count && *count < 0) throw InvalidArgument("the number of segments is ", *count, ", but can't be negative");
  return count.value_or(-1);
}

void UnsortedShape(ShapeContext& c) {
  const PartialShape &data = c.input(0), &ids = c.input(1);
  const Dim count = SegmentCount(c, 2);
  if (!ids.has_rank()) return;
  if (!data.Slice(0, ids.rank()).CouldBe(ids)) {
    throw InvalidArgument("the shape of the data, ", data, ", must begin with that of the segment ids, ", ids);
  }
  c.set_output(0, data.Slice(ids.rank()).WithNewDim(0, count));
}

// Calling a vector loop takes longer than adding fewer numbers than this.
constexpr int64_t kLeastForALoop = 8;

// For float32 and float64. A row whose id is negative is left out.
void AddNarrowRows(const Tensor& data, const Indices& ids, int64_t width, Tensor& sums) {
  Dispatch<TypeList<float, double>>(data.dtype(), [&]<typename T>() {
    const T* from = data.values<T>().data();
    T* to = sums.mutable_values<T>().data();
    for (const int64_t id : ids) {
      for (int64_t j = 0; j < width && id >= 0; ++j) to[id * width + j] += from[j];
      from += width;
    }
  });
}

template <Reduction kReduction>
void UnsortedCpu(KernelContext& k) {
  const DType dtype = k.input(0).dtype();
  const Tensor data = Converted(k, k.input(0), IsFloating(dtype) ? WideType(dtype) : dtype);
  const Indices ids(k, 1);
  const int64_t segments = k.output_shape(0).dim(0), width = data.shape().size(ids.shape().rank(), data.rank());
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (ids[i] >= segments) throw InvalidArgument(ids.Describe(i, "segment_ids"), " is not in [0, ", segments, ")");
  }
  struct Plan {
    ElementFunction combine;
    Tensor identity;
  };
  const Plan& plan = k.Memo([&] {
    return Plan{ElementFunction::Of(CombiningOp(kReduction), data.dtype()),
                IdentityOf(kReduction, dtype, true).Cast(data.dtype())};
  });
  if (k.output_shape(0).size() == 0) return void(k.output(0));
  Tensor out = k.Allocate(data.dtype(), k.output_shape(0));
  FillWith(plan.identity, out, k.pool());
  if (kReduction == Reduction::kSum && IsFloating(dtype) && width < kLeastForALoop) {
    AddNarrowRows(data, ids, width, out);
    return k.set_output(0, Converted(k, out, dtype));
  }
  // Each thread reads every id and takes its own segments, which pays only for wide rows.
  const int64_t cycles = width < 64 ? 0 : data.size() / 2 / segments;
  k.pool().ParallelFor(segments, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < begin || ids[i] >= end) continue;
      void* row = MutableAt(out, ids[i] * width);
      plan.combine(row, At(data, i * width), row, width);
    }
  });
  k.set_output(0, Converted(k, out, dtype));
}

void SortedShape(ShapeContext& c) {
  const PartialShape data = c.WithRankAtLeast(c.input(0), 1);
  if (!c.InputOfRank(1, 1).dim(0).CouldBe(data.dim(0))) {
    throw InvalidArgument("the data has shape ", data, " and needs a segment id for each row, but they have shape ",
                          c.input(1));
  }
  c.set_output(0, data.WithDim(0, {}));
}

// The row for ids[i] is rows[i] of input 0, or with no `rows`, row i.
void ReduceSorted(KernelContext& k, Reduction reduction, Divisor divisor, const Indices& ids, const Indices* rows,
                  int64_t segments) {
  const DType dtype = k.input(0).dtype();
  const Tensor data = Converted(k, k.input(0), WideType(dtype));
  Tensor out = k.Allocate(data.dtype(), PartialShape(data.shape()).WithDim(0, segments).ToShape());
  FillWith(IdentityOf(reduction == Reduction::kProd ? reduction : Reduction::kSum, out.dtype()), out, k.pool());
  const ElementFunction combine = ElementFunction::Of(CombiningOp(reduction), out.dtype());
  const RowDivider divide(divisor, out.dtype());
  const int64_t width = data.shape().size(1, data.rank());
  const auto source = [&](int64_t i) { return At(data, (rows ? (*rows)[i] : i) * width); };
  const auto starts_segment = [&](int64_t i) { return i == 0 || i == ids.size() || ids[i] != ids[i - 1]; };
  // A thread takes the segments that start in its share of the ids.
  k.pool().ParallelFor(width == 0 ? 0 : ids.size(), 8 + width / 2, [&](int64_t first, int64_t end) {
    while (first < end && !starts_segment(first)) ++first;
    RowAdder add(data, rows);
    for (int64_t last = first; first < end; first = last) {
      while (!starts_segment(++last)) {
      }
      void* row = MutableAt(out, ids[first] * width);
      if (reduction == Reduction::kSum && IsFloating(dtype)) {
        add(first, last, row);
      } else {
        CopyElements(out.dtype(), source(first), row, width);
        for (int64_t i = first + 1; i < last; ++i) combine(row, source(i), row, width);
      }
      divide(row, width, last - first);
    }
  });
  k.set_output(0, Converted(k, out, dtype));
}

template <Reduction kReduction, Divisor kDivisor = Divisor::kOne>
void SortedCpu(KernelContext& k) {
  const Indices ids(k, 1);
  ReduceSorted(k, kReduction, kDivisor, ids, nullptr, CountSorted(ids));
}

// A fourth input gives the number of rows of the result.
void SparseShape(ShapeContext& c) {
  c.Merge(c.InputOfRank(1, 1), c.InputOfRank(2, 1));
  c.set_output(0, c.WithRankAtLeast(c.input(0), 1).WithDim(0, c.num_inputs() > 3 ? SegmentCount(c, 3) : Dim()));
}

template <Divisor kDivisor>
void SparseCpu(KernelContext& k) {
  const Indices rows(k, 1), ids(k, 2);
  rows.CheckBelow(k.input(0).dim(0));
  int64_t segments = CountSorted(ids);
  if (k.num_inputs() > 3) ids.CheckBelow(segments = k.output_shape(0).dim(0), "segment_ids");
  ReduceSorted(k, Reduction::kSum, kDivisor, ids, &rows, segments);
}

template <Divisor kDivisor>
void SparseGradCpu(KernelContext& k) {
  const Indices rows(k, 1), ids(k, 2);
  const Tensor& dy = k.input(0);
  Tensor& dx = k.output(0);
  rows.CheckBelow(dx.dim(0));
  ids.CheckBelow(dy.dim(0), "segment_ids");
  FillWithZeros(dx, k.pool());
  if (dx.size() == 0) return;

  const int64_t width = dx.size() / dx.dim(0);
  Tensor shares = k.Allocate(dy.dtype(), dy.shape());
  CopyElements(dy, 0, shares, 0, dy.size());
  std::vector<int64_t> counts(dy.dim(0));
  for (const int64_t id : ids) ++counts[id];
  const RowDivider divide(kDivisor, dy.dtype());
  for (int64_t id = 0; id < dy.dim(0); ++id) divide(MutableAt(shares, id * width), width, counts[id]);
  const ElementFunction add = ElementFunction::Of("Add", dy.dtype());
  for (int64_t i = 0; i < ids.size(); ++i) {
    void* row = MutableAt(dx, rows[i] * width);
    add(row, At(shares, ids[i] * width), row, width);
  }
}

template <Divisor kDivisor>
void DefineSparse(OpRegistry& registry, std::string_view op) {
  const auto define = [&](std::string_view suffix, std::string_view data) {
    return registry.Define(StrCat(op, suffix))
        .Input(data)
        .Input("indices: Tidx")
        .Input("segment_ids: Tsegmentids")
        .Output("output: T")
        .Attr("T: realnumbertype")
        .Attr("Tidx: {int32, int64} = int32")
        .Attr("Tsegmentids: {int32, int64} = int32")
        .Shape(SparseShape);
  };
  define("", "data: T").Attr("sparse_gradient: bool = false").Cpu(SparseCpu<kDivisor>);
  registry.DefineLike(StrCat(op, "WithNumSegments"), op)
      .Input("num_segments: Tnumsegments")
      .Attr("Tnumsegments: {int32, int64} = int32");
  define("Grad", "grad: T")
      .Is(Trait::kGradient)
      .Input("output_dim0: int32")
      .Attr("T: floattype")
      .Cpu(SparseGradCpu<kDivisor>);
}

}  // namespace

int64_t CountSorted(const Indices& ids) {
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (ids[i] < 0 || ids[i] == INT64_MAX) throw InvalidArgument(ids.Describe(i, "segment_ids"), " is out of range");
    if (i > 0 && ids[i] < ids[i - 1]) {
      throw InvalidArgument("segment ids must be sorted, but ", ids.Describe(i, "segment_ids"), " follows ",
                            ids[i - 1]);
    }
  }
  return ids.size() == 0 ? 0 : ids[ids.size() - 1] + 1;
}

void RegisterSegmentOps(OpRegistry& registry) {
  registry.Define("SegmentSum")
      .Input("data: T")
      .Input("segment_ids: Tindices")
      .Output("output: T")
      .Attr("T: numbertype")
      .Attr("Tindices: {int16, int32, int64}")
      .Shape(SortedShape)
      .Cpu(SortedCpu<Reduction::kSum>);
  registry.DefineLike("SegmentMean", "SegmentSum").Cpu(SortedCpu<Reduction::kSum, Divisor::kCount>);
  registry.DefineLike("SegmentProd", "SegmentSum").Cpu(SortedCpu<Reduction::kProd>);
  registry.DefineLike("SegmentMax", "SegmentSum").Attr("T: realnumbertype").Cpu(SortedCpu<Reduction::kMax>);
  registry.DefineLike("SegmentMin", "SegmentMax").Cpu(SortedCpu<Reduction::kMin>);

  registry.DefineLike("UnsortedSegmentSum", "SegmentSum")
      .Input("num_segments: Tnumsegments")
      .Attr("Tnumsegments: {int32, int64} = int32")
      .Shape(UnsortedShape)
      .Cpu(UnsortedCpu<Reduction::kSum>);
  registry.DefineLike("UnsortedSegmentProd", "UnsortedSegmentSum").Cpu(UnsortedCpu<Reduction::kProd>);
  registry.DefineLike("UnsortedSegmentMax", "UnsortedSegmentSum")
      .Attr("T: realnumbertype")
      .Cpu(UnsortedCpu<Reduction::kMax>);
  registry.DefineLike("UnsortedSegmentMin", "UnsortedSegmentMax").Cpu(UnsortedCpu<Reduction::kMin>);

  DefineSparse<Divisor::kOne>(registry, "SparseSegmentSum");
  DefineSparse<Divisor::kCount>(registry, "SparseSegmentMean");
  DefineSparse<Divisor::kRootOfCount>(registry, "SparseSegmentSqrtN");
}

}  // namespace sluice::internal
