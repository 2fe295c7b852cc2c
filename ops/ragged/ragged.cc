// Ragged tensors, which are their values and the row splits of each ragged axis, from the outermost in.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/families.h"
#include "ops/lists/variants.h"
#include "ops/ragged/splits.h"

namespace sluice::internal {
namespace {

// Dims counts its elements in an int.
constexpr int64_t kMostRows = 1 << 28;

int64_t RowsOf(const Tensor& x) {
  if (x.rank() == 0) throw InvalidArgument("the values of a ragged tensor can't be a scalar");
  return x.dim(0);
}

struct Ragged {
  // The values come first in `parts`.
  explicit Ragged(std::span<const Tensor> parts) : values(parts[0]), splits(parts.size() - 1) {
    for (size_t i = splits.size(); i-- > 0;) splits[i] = CheckedSplits(parts[i + 1], items(i));
  }
  // From the first inputs: `rank` splits, and the values.
  static Ragged Of(KernelContext& k, int rank) {
    std::vector<Tensor> parts = {k.input(rank)};
    for (int i = 0; i < rank; ++i) parts.push_back(k.input(i));
    return Ragged(parts);
  }

  int64_t items(size_t level) const {
    return level + 1 < splits.size() ? splits[level + 1].size() - 1 : RowsOf(values);
  }
  int64_t rows() const { return splits.empty() ? RowsOf(values) : splits[0].size() - 1; }

  Tensor values;
  std::vector<Dims> splits;
};

// Strings together runs of rows from ragged tensors of one rank.
class RowJoiner {
 public:
  explicit RowJoiner(size_t rank) : splits_(rank, Dims{0}) {}

  void Append(const Ragged& from, int64_t begin, int64_t end) {
    for (size_t level = 0; level < splits_.size(); ++level) {
      const Dims& source = from.splits[level];
      Dims& to = splits_[level];
      if (to.size() + end - begin > kMostRows) throw ResourceExhausted("the result has over ", kMostRows, " rows");
      for (int64_t row = begin; row < end; ++row) to.push_back(to.back() + source[row + 1] - source[row]);
      std::tie(begin, end) = std::pair(source[begin], source[end]);
    }
    runs_.push_back(from.values.Rows(begin, end));
  }

  const std::vector<Dims>& splits() const { return splits_; }

  // `row` is the shape that a row of values has if there are none to go by.
  Tensor Values(KernelContext& k, DType dtype, const PartialShape& row) const {
    PartialShape shape = runs_.empty() ? row.WithNewDim(0, {}) : PartialShape::Unknown();
    Dim count = 0;
    for (const Tensor& run : runs_) {
      if (run.dtype() != dtype) throw InvalidArgument("the values must be ", dtype, ", but are ", run.dtype());
      shape = ShapeContext::Merge(shape, PartialShape(run.shape()).WithDim(0, {}));
      count = count + run.dim(0);
    }
    Tensor values = k.Allocate(dtype, shape.WithDim(0, count).ToShape());
    int64_t offset = 0;
    for (const Tensor& run : runs_)
      CopyElements(run, 0, values, std::exchange(offset, offset + run.size()), run.size());
    return values;
  }

  // Makes all the outputs: splits for the inner axes of `outer`, whose elements were appended, then ours, then values.
  void Write(KernelContext& k, const Shape& outer, const PartialShape& row) const {
    int next = 0;
    if (outer.rank() - 1 + std::ssize(splits_) != k.num_outputs() - 1) {
      throw InvalidArgument("the result doesn't have the ragged rank ", k.num_outputs() - 1);
    }
    for (int axis = 1; axis < outer.rank(); ++axis) {
      if (outer.size(0, axis) > kMostRows) throw ResourceExhausted("the result has over ", kMostRows, " rows");
      Dims even(outer.size(0, axis) + 1);
      for (int64_t i = 0; i < even.size(); ++i) even[i] = i * outer.dim(axis);
      SetIntOutput(k, next++, even);
    }
    for (const Dims& level : std::span(splits_).subspan(outer.rank() == 0)) SetIntOutput(k, next++, level);
    k.set_output(next, Values(k, k.output_type(next), row));
  }

 private:
  std::vector<Dims> splits_;
  std::vector<Tensor> runs_;
};

void SplitsShape(ShapeContext& c) {
  for (int i = 0; i + 1 < c.num_outputs(); ++i) c.set_output(i, {-1});
}

void RangeShape(ShapeContext& c) {
  Dim rows;
  for (int i = 0; i < 3; ++i) {
    if (c.WithRankAtMost(c.input(i), 1).rank() == 1) rows = c.Merge(rows, c.input(i).dim(0));
  }
  c.set_output(0, {rows + 1});
  c.set_output(1, {-1});
}

void RangeCpu(KernelContext& k) {
  int64_t rows = 1;
  for (int i = 0; i < 3; ++i) rows = k.input(i).rank() == 1 ? k.input(i).size() : rows;
  const DType work = IsInteger(k.output_type(1)) ? DType::kInt64 : DType::kDouble;
  const Tensor operands[] = {k.input(0).Cast(work), k.input(1).Cast(work), k.input(2).Cast(work)};
  Dispatch<TypeList<int64_t, double>>(work, [&]<typename T>() {
    const auto at = [&](int i, int64_t row) { return operands[i].values<T>()[operands[i].rank() == 0 ? 0 : row]; };
    Dims splits = {0};
    for (int64_t row = 0; row < rows; ++row) {
      if (at(2, row) == 0) throw InvalidArgument("a delta is zero");
      const long double steps = (static_cast<long double>(at(1, row)) - at(0, row)) / at(2, row);
      // Single precision must round as it would have, or a limit of 0.3f would be one step too far.
      const long double count = std::ceil(k.output_type(1) == DType::kFloat ? static_cast<float>(steps) : steps);
      if (!(count + splits.back() <= INT32_MAX)) throw InvalidArgument("the range of row ", row, " is too long");
      splits.push_back(splits.back() + (count > 0 ? static_cast<int64_t>(count) : 0));
    }
    Tensor values = k.Allocate(work, {splits.back()});
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i) {
        values.mutable_values<T>()[i] =
            static_cast<T>(ComputeType<T>(at(0, row)) + ComputeType<T>(at(2, row)) * (i - splits[row]));
      }
    }
    SetIntOutput(k, 0, splits);
    k.set_output(1, Converted(k, values, k.output_type(1)));
  });
}

void GatherShape(ShapeContext& c) {
  SplitsShape(c);
  c.set_output(c.num_outputs() - 1, c.WithRankAtLeast(c.input(c.num_inputs() - 2), 1).WithDim(0, {}));
}

void GatherCpu(KernelContext& k) {
  const Ragged params = Ragged::Of(k, k.num_inputs() - 2);
  const Indices indices(k, k.num_inputs() - 1);
  indices.CheckBelow(params.rows());
  RowJoiner joiner(params.splits.size());
  for (const int64_t row : indices) joiner.Append(params, row, row + 1);
  joiner.Write(k, indices.shape(), PartialShape(params.values.shape()).Slice(1));
}

int64_t LongestRow(const Dims& splits) {
  int64_t longest = 0;
  for (int i = 1; i < splits.size(); ++i) longest = std::max(longest, splits[i] - splits[i - 1]);
  return longest;
}

void ToSparseShape(ShapeContext& c) {
  const PartialShape values = c.WithRankAtLeast(c.input(c.num_inputs() - 1), 1);
  const Dim rank = Dim(values.rank()) + (c.num_inputs() - 1);
  c.set_output(0, {values.size(), rank});
  c.set_output(1, {values.size()});
  c.set_output(2, {rank});
}

void ToSparseCpu(KernelContext& k) {
  const Ragged x = Ragged::Of(k, k.num_inputs() - 1);
  Dims shape = {x.rows()};
  for (const Dims& level : x.splits) shape.push_back(LongestRow(level));
  shape.append(std::span(x.values.shape().dims()).subspan(1));
  const int levels = static_cast<int>(x.splits.size());
  int64_t* index = k.output(0).mutable_values<int64_t>().data();
  for (int64_t i = 0; i < x.values.size(); ++i, index += shape.size()) {
    int64_t item = i;
    for (int axis = shape.size() - 1; axis > levels; item /= shape[axis--]) index[axis] = item % shape[axis];
    for (int level = levels - 1; level >= 0; --level) {
      const int64_t* row = std::ranges::upper_bound(x.splits[level], item) - 1;
      index[level + 1] = item - *row;
      item = row - x.splits[level].begin();
    }
    index[0] = item;
  }
  k.set_output(1, x.values.Reshaped({x.values.size()}));
  SetIntOutput(k, 2, shape);
}

// The partitions are row splits or row ids, and the latter may follow the number of rows.
std::vector<Dims> SplitsOfPartitions(const KernelContext& k) {
  const auto& kinds = k.attr<std::vector<std::string>>("row_partition_types");
  if (std::ssize(kinds) != k.num_inputs() - 3) throw InvalidArgument("each row partition needs a type");
  std::vector<Dims> splits;
  int64_t rows = -1;
  for (int i = 0; i < std::ssize(kinds); ++i) {
    const Tensor& partition = k.input(3 + i);
    if (kinds[i] == "FIRST_DIM_SIZE" && i == 0) {
      rows = partition.ToInt();
      continue;
    }
    if (kinds[i] != "ROW_SPLITS" && kinds[i] != "VALUE_ROWIDS")
      throw InvalidArgument("can't use a ", kinds[i], " here");
    const Dims given = partition.ToInts();
    splits.push_back(kinds[i] == "ROW_SPLITS" ? CheckedSplits(partition, given.empty() ? 0 : given.back())
                                              : SplitsOfRowIds(given, rows));
    if (rows >= 0 && splits.back().size() != rows + 1)
      throw InvalidArgument("row partition ", i, " needs ", rows, " rows");
    rows = splits.back().back();
  }
  if (splits.empty() || rows != RowsOf(k.input(1))) throw InvalidArgument("the row partitions don't fit the values");
  return splits;
}

void ToTensorShape(ShapeContext& c) {
  const auto& kinds = c.attr<std::vector<std::string>>("row_partition_types");
  const int64_t levels = std::ssize(kinds) - std::ranges::count(kinds, "FIRST_DIM_SIZE");
  const PartialShape natural = PartialShape::OfRank(levels + 1).Concat(c.WithRankAtLeast(c.input(1), 1).Slice(1));
  c.set_output(0, c.Merge(c.InputAsShape(0, /*allow_unknown=*/true), natural));
}

// Rows are cut or padded to the sizes that are given, and otherwise to the longest.
void ToTensorCpu(KernelContext& k) {
  const std::vector<Dims> splits = SplitsOfPartitions(k);
  const Tensor &values = k.input(1), &padding = k.input(2);
  const Shape element = PartialShape(values.shape()).Slice(1).ToShape();
  Dims sizes = {splits[0].size() - 1};
  for (const Dims& level : splits) sizes.push_back(LongestRow(level));
  const Dims wanted = k.input(0).rank() == 0 ? Dims() : k.input(0).ToInts();
  for (int axis = 0; axis < std::min(sizes.size(), wanted.size()); ++axis) {
    if (wanted[axis] >= 0) sizes[axis] = wanted[axis];
  }
  Tensor& out = k.output(0, PartialShape(sizes).Concat(element).ToShape());
  if (ShapeContext::Broadcast(padding.shape(), element) != PartialShape(element)) {
    throw InvalidArgument("a default of shape ", padding.shape(), " doesn't fit elements of shape ", element);
  }
  if (out.size() == 0) return;
  if (padding.size() == 1) {
    FillWith(padding, out, k.pool());
  } else {
    StridedCopy::Gathering(out.shape().dims(), BroadcastLayout(padding.shape(), out.shape().dims()))
        .Run(padding, out, k.pool());
  }

  // The place in the output of each row of one level, or -1 if it is cut off.
  std::vector<int64_t> places(splits[0].size() - 1, -1);
  std::iota(places.begin(), places.begin() + std::min(std::ssize(places), sizes[0]), 0);
  for (int level = 0; level < std::ssize(splits); ++level) {
    const int64_t width = sizes[level + 1];
    std::vector<int64_t> inner(splits[level].back(), -1);
    for (int64_t row = 0; row < std::ssize(places); ++row) {
      const int64_t begin = splits[level][row], count = std::min(width, splits[level][row + 1] - begin);
      if (places[row] >= 0) std::iota(inner.begin() + begin, inner.begin() + begin + count, places[row] * width);
    }
    places = std::move(inner);
  }
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    if (places[i] >= 0) CopyElements(values, i * element.size(), out, places[i] * element.size(), element.size());
  }
}

Handle Boxed(Tensor values, const std::vector<Dims>& splits) {
  Variant::Contents contents{.kind = Variant::Kind::kRagged, .tensors = {std::move(values)}};
  for (const Dims& level : splits) contents.tensors.push_back(Tensor::OfInts(DType::kInt64, level));
  return Handle::Make<Variant>(std::move(contents));
}

void ToVariantShape(ShapeContext& c) {
  c.set_output(0, c.attr<bool>("batched_input") ? PartialShape{-1} : PartialShape());
}

void ToVariantCpu(KernelContext& k) {
  Ragged x = Ragged::Of(k, k.num_inputs() - 1);
  if (!k.attr<bool>("batched_input")) {
    k.output(0).mutable_values<Handle>()[0] = Boxed(Kept(k, k.num_inputs() - 1), x.splits);
    return;
  }
  if (x.splits.empty()) throw InvalidArgument("a batch needs a ragged rank of at least 1");
  const Dims outer = x.splits[0];
  x.splits.erase(x.splits.begin());
  const std::span<Handle> rows = k.output(0, {outer.size() - 1}).mutable_values<Handle>();
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    RowJoiner row(x.splits.size());
    row.Append(x, outer[i], outer[i + 1]);
    rows[i] = Boxed(row.Values(k, x.values.dtype(), {}), row.splits());
  }
}

void FromVariantCpu(KernelContext& k) {
  const Tensor& encoded = k.input(0);
  const int inner_rank = k.num_outputs() - 1 - encoded.rank();
  if (inner_rank < 0) throw InvalidArgument("variants of shape ", encoded.shape(), " need a higher ragged rank");
  RowJoiner joiner(inner_rank + 1);
  for (const Handle& element : encoded.values<Handle>()) {
    Ragged x(Variant::Of(element, Variant::Kind::kRagged).tensors);
    if (std::ssize(x.splits) != inner_rank) {
      throw InvalidArgument("wanted the ragged rank ", inner_rank, ", but found ", x.splits.size());
    }
    if (encoded.rank() == 0) {
      if (x.values.dtype() != k.output_type(inner_rank)) throw InvalidArgument("the values are ", x.values.dtype());
      for (int level = 0; level < inner_rank; ++level) SetIntOutput(k, level, x.splits[level]);
      return k.set_output(inner_rank, x.values);
    }
    x.splits.insert(x.splits.begin(), Dims{0, x.rows()});
    joiner.Append(x, 0, 1);
  }
  joiner.Write(k, encoded.shape(), {});
}

}  // namespace

Dims CheckedSplits(const Tensor& splits, int64_t items) {
  Dims values = splits.ToInts();
  if (splits.rank() != 1 || values.empty() || values[0] != 0 || values.back() != items ||
      !std::ranges::is_sorted(values)) {
    throw InvalidArgument("row splits must be a vector that rises from 0 to ", items, ", but are ",
                          FormatValues(splits));
  }
  return values;
}

Dims SplitsOfRowIds(const Dims& row_ids, int64_t rows) {
  if (rows < 0 || rows > kMostRows) throw InvalidArgument("there can't be ", rows, " rows");
  if (!std::ranges::is_sorted(row_ids) || (!row_ids.empty() && (row_ids[0] < 0 || row_ids.back() >= rows))) {
    throw InvalidArgument("the rows of the values must be in order, and in [0, ", rows, ")");
  }
  Dims splits(rows + 1);
  for (const int64_t row : row_ids) ++splits[row + 1];
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  return splits;
}

void RegisterRaggedOps(OpRegistry& registry) {
  constexpr std::string_view kSplitsType = "Tsplits: {int32, int64} = int64";
  Define(registry, "RaggedRange", {"starts: T", "limits: T", "deltas: T"},
         {"rt_nested_splits: Tsplits", "rt_dense_values: T"},
         {"T: {bfloat16, float, double, int32, int64} = int32", kSplitsType})
      .Shape(RangeShape)
      .Cpu(RangeCpu);
  Define(registry, "RaggedGather",
         {"params_nested_splits: PARAMS_RAGGED_RANK * Tsplits", "params_dense_values: Tvalues", "indices: Tindices"},
         {"output_nested_splits: OUTPUT_RAGGED_RANK * Tsplits", "output_dense_values: Tvalues"},
         {"Tvalues: type", "Tindices: {int32, int64}", kSplitsType, "PARAMS_RAGGED_RANK: int >= 1",
          "OUTPUT_RAGGED_RANK: int >= 0"})
      .Shape(GatherShape)
      .Cpu(GatherCpu);
  Define(registry, "RaggedTensorToSparse", {"rt_nested_splits: RAGGED_RANK * Tsplits", "rt_dense_values: T"},
         {"sparse_indices: int64", "sparse_values: T", "sparse_dense_shape: int64"},
         {"RAGGED_RANK: int >= 1", "T: type", kSplitsType})
      .Shape(ToSparseShape)
      .Cpu(ToSparseCpu);
  Define(
      registry, "RaggedTensorToTensor",
      {"shape: Tshape", "values: T", "default_value: T", "row_partition_tensors: num_row_partition_tensors * Tindex"},
      {"result: T"},
      {"T: type", "Tindex: {int64, int32}", "Tshape: {int64, int32}", "num_row_partition_tensors: int >= 1",
       "row_partition_types: list(string)"})
      .Shape(ToTensorShape)
      .Cpu(ToTensorCpu);
  Define(registry, "RaggedTensorToVariant", {"rt_nested_splits: RAGGED_RANK * Tsplits", "rt_dense_values: Tvalues"},
         {"encoded_ragged: variant"}, {"RAGGED_RANK: int >= 0", "Tvalues: type", kSplitsType, "batched_input: bool"})
      .Shape(ToVariantShape)
      .Cpu(ToVariantCpu);
  Define(registry, "RaggedTensorFromVariant", {"encoded_ragged: variant"},
         {"output_nested_splits: output_ragged_rank * Tsplits", "output_dense_values: Tvalues"},
         {"input_ragged_rank: int >= -1", "output_ragged_rank: int >= 0", "Tvalues: type", kSplitsType})
      .Shape(SplitsShape)
      .Cpu(FromVariantCpu);
}

}  // namespace sluice::internal
