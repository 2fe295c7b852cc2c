// Ops that place numbers among others: in bins, between boundaries, or by rank.
#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/math/loops.h"
#include "ops/math/parts.h"

namespace sluice::internal {
namespace {

// What WideType makes of the real types.
using OrderedTypes = TypeList<float, double, int32_t, int64_t, uint64_t>;

Tensor Widened(KernelContext& k, int i) { return Converted(k, k.input(i), WideType(k.input(i).dtype())); }

// How many of the `length` at `sorted` come first and are `before`. It doesn't branch, since each would be a toss-up.
template <typename T, typename Before>
int64_t CountLeading(const T* sorted, int64_t length, Before before) {
  int64_t count = 0;
  for (; length > 1; length -= length / 2) count += length / 2 * before(sorted[count + length / 2 - 1]);
  return count + (length == 1 && before(sorted[count]));
}

// The scalar input `i`, which must be at least `least`.
Dim CountOf(ShapeContext& c, int i, std::string_view name, int64_t least) {
  c.InputOfRank(i, 0);
  const std::optional<int64_t> count = c.int_scalar(i);
  if (count && *count < least) throw InvalidArgument("'", name, "' must be at least ", least, ", but is ", *count);
  return count.value_or(-1);
}

// The dense form counts each row of a matrix apart.
template <bool kByRow>
void BincountShape(ShapeContext& c) {
  const Dim bins = CountOf(c, 1, "size", 0);
  if (!c.input(2).size().CouldBe(0) && !c.input(2).CouldBe(c.input(0))) {
    throw InvalidArgument("the weights must be empty or have shape ", c.input(0), ", but have ", c.input(2));
  }
  if (!kByRow) return c.set_output(0, {bins});
  const PartialShape values = c.WithRankAtMost(c.input(0), 2);
  c.set_output(0, values.rank() == 0 ? PartialShape{bins} : values.WithDim(-1, bins));
}

void BincountCpu(KernelContext& k) {
  const Indices values(k, 0);
  Tensor& out = k.output(0);
  FillWithZeros(out, k.pool());
  const int64_t bins = out.dim(-1), row_size = out.rank() == 2 ? values.shape().dim(1) : values.size();
  const bool binary = k.attrs().GetOr<bool>("binary_output", false);
  Dispatch<IndexTypes::With<float, double>>(out.dtype(), [&]<typename T>() {
    const std::span<const T> weights = k.input(2).values<T>();
    T* counts = out.mutable_values<T>().data();
    for (int64_t first = 0; first < values.size(); first += row_size, counts += bins) {
      for (int64_t i = first; i < first + row_size; ++i) {
        const int64_t bin = values[i];
        if (bin < 0) throw InvalidArgument(values.Describe(i, "input"), ", but a bin can't be negative");
        if (bin >= bins) continue;
        counts[bin] = binary ? 1 : T(ComputeType<T>(counts[bin]) + ComputeType<T>(weights.empty() ? 1 : weights[i]));
      }
    }
  });
}

void HistogramShape(ShapeContext& c) {
  if (!c.input(1).CouldBe({2})) throw InvalidArgument("'value_range' must have shape [2], but has ", c.input(1));
  c.set_output(0, {CountOf(c, 2, "nbins", 1)});
}

// Values outside the range go in the first and last bins.
void HistogramCpu(KernelContext& k) {
  const Tensor values = Converted(k, k.input(0), DType::kDouble), range = Converted(k, k.input(1), DType::kDouble);
  const double low = range.values<double>()[0], high = range.values<double>()[1];
  if (!(low < high)) throw InvalidArgument("'value_range' must rise, but is ", FormatValues(k.input(1)));
  Dims counts(k.output_shape(0).size());
  const double step = (high - low) / counts.size();
  for (const double value : values.values<double>()) {
    if (std::isnan(value)) throw InvalidArgument("a histogram can't count NaN");
    const double bin = (value - low) / step;
    const int64_t last = counts.size() - 1;
    ++counts[bin > 0 ? static_cast<int64_t>(std::min<double>(bin, last)) : 0];
  }
  SetIntOutput(k, 0, counts);
}

void BucketizeShape(ShapeContext& c) {
  if (!std::ranges::is_sorted(c.attr<std::vector<float>>("boundaries"))) {
    throw InvalidArgument("the boundaries must be sorted");
  }
  UnchangedShape(c);
}

void BucketizeCpu(KernelContext& k) {
  const auto& boundaries = k.attr<std::vector<float>>("boundaries");
  const Tensor x = Converted(k, k.input(0), DType::kDouble);
  const double* values = x.values<double>().data();
  int32_t* buckets = k.output(0).mutable_values<int32_t>().data();
  k.pool().ParallelFor(x.size(), 20, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto is_passed = [value = values[i]](float boundary) { return !(value < boundary); };
      buckets[i] = static_cast<int32_t>(CountLeading(boundaries.data(), std::ssize(boundaries), is_passed));
    }
  });
}

void BoundShape(ShapeContext& c) {
  const PartialShape sorted = c.InputOfRank(0, 2), values = c.InputOfRank(1, 2);
  c.set_output(0, {c.Merge(sorted.dim(0), values.dim(0)), values.dim(1)});
}

template <bool kUpper>
void BoundCpu(KernelContext& k) {
  const Tensor sorted = Widened(k, 0), values = Widened(k, 1);
  Tensor places = k.Allocate(DType::kInt64, values.shape());
  const int64_t length = sorted.dim(1), count = values.dim(1);
  Dispatch<OrderedTypes>(sorted.dtype(), [&]<typename T>() {
    const T *rows = sorted.values<T>().data(), *x = values.values<T>().data();
    int64_t* out = places.mutable_values<int64_t>().data();
    k.pool().ParallelFor(values.size(), 50, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const auto is_passed = [value = x[i]](T y) { return kUpper ? !(value < y) : y < value; };
        out[i] = CountLeading(rows + i / count * length, length, is_passed);
      }
    });
  });
  k.set_output(0, Converted(k, places, k.output_type(0)));
}

void NthElementShape(ShapeContext& c) {
  const PartialShape x = c.WithRankAtLeast(c.input(0), 1);
  const Dim n = CountOf(c, 1, "n", 0);
  if (x.dim(-1).known() && n.value() >= x.dim(-1).value()) {
    throw InvalidArgument("'n' must be below the last dimension of ", x, ", but is ", n);
  }
  c.set_output(0, x.WithoutDim(-1));
}

void NthElementCpu(KernelContext& k) {
  const Tensor x = Widened(k, 0);
  const int64_t length = x.dim(-1), given = std::clamp<int64_t>(k.input(1).ToInt(), 0, length - 1);
  const int64_t n = k.attr<bool>("reverse") ? length - 1 - given : given;
  Tensor result = k.Allocate(x.dtype(), k.output_shape(0));
  Dispatch<OrderedTypes>(x.dtype(), [&]<typename T>() {
    k.pool().ParallelFor(result.size(), 20 * length, [&](int64_t begin, int64_t end) {
      std::vector<T> row(length);
      for (int64_t i = begin; i < end; ++i) {
        std::copy_n(&x.values<T>()[i * length], length, row.begin());
        // NaN goes last, since the search may leave the row unless the order is total.
        std::nth_element(row.begin(), row.begin() + n, row.end(), [](T a, T b) { return a < b || (a == a && b != b); });
        result.mutable_values<T>()[i] = row[n];
      }
    });
  });
  k.set_output(0, Converted(k, result, k.output_type(0)));
}

}  // namespace

void RegisterOrderOps(OpRegistry& registry) {
  constexpr std::string_view kCommon = "T: {int32, int64, float, double}";
  Define(registry, "Bincount", {"arr: int32", "size: int32", "weights: T"}, {"bins: T"}, {kCommon})
      .Shape(BincountShape<false>)
      .Cpu(BincountCpu);
  Define(registry, "DenseBincount", {"input: Tidx", "size: Tidx", "weights: T"}, {"output: T"},
         {kCommon, "Tidx: {int32, int64}", "binary_output: bool = false"})
      .Shape(BincountShape<true>)
      .Cpu(BincountCpu);
  Define(registry, "HistogramFixedWidth", {"values: T", "value_range: T", "nbins: int32"}, {"out: dtype"},
         {kCommon, "dtype: {int32, int64} = int32"})
      .Shape(HistogramShape)
      .Cpu(HistogramCpu);
  Define(registry, "Bucketize", {"input: T"}, {"output: int32"}, {kCommon, "boundaries: list(float)"})
      .Shape(BucketizeShape)
      .Cpu(BucketizeCpu);
  Define(registry, "LowerBound", {"sorted_inputs: T", "values: T"}, {"output: out_type"},
         {"T: realnumbertype", "out_type: {int32, int64} = int32"})
      .Shape(BoundShape)
      .Cpu(BoundCpu<false>);
  registry.DefineLike("UpperBound", "LowerBound").Cpu(BoundCpu<true>);
  Define(registry, "NthElement", {"input: T", "n: int32"}, {"values: T"},
         {"T: realnumbertype", "reverse: bool = false"})
      .Shape(NthElementShape)
      .Cpu(NthElementCpu);
}

}  // namespace sluice::internal
