// Making features from columns that are dense, sparse or ragged: crosses, counts and buckets.
#include <algorithm>

#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/ragged/splits.h"
#include "ops/sparse/sparse_tensor.h"
#include "ops/strings/hashes.h"

namespace sluice::internal {
namespace {

// Some values for each example of a batch.
struct Column {
  int64_t rows() const { return splits.size() - 1; }
  int64_t count(int64_t row) const { return splits[row + 1] - splits[row]; }

  const Tensor* values;
  Dims splits;
  bool is_sparse = false;
};

Column DenseColumn(const Tensor& x) {
  if (x.rank() != 2) throw InvalidArgument("a dense input must be a matrix, but has shape ", x.shape());
  Column column{&x, Dims(x.dim(0) + 1)};
  for (int64_t row = 0; row <= x.dim(0); ++row) column.splits[row] = row * x.dim(1);
  return column;
}

Column SparseColumn(const KernelContext& k, int first, int step) {
  const Sparse x(k, first, step);
  if (x.rank() != 2) throw InvalidArgument("a sparse input must be a matrix, but has shape ", x.shape());
  Dims rows;
  for (int64_t i = 0; i < x.size(); ++i) rows.push_back(x[i][0]);
  return {&k.input(first + step), SplitsOfRowIds(rows, x.shape()[0]), true};
}

// Every way to take one value from each column, for each example. The last column varies fastest.
class Crosser {
 public:
  explicit Crosser(std::vector<Column> columns) : columns_(std::move(columns)) {
    if (columns_.empty()) throw InvalidArgument("there is nothing to cross");
    for (const Column& column : columns_) {
      if (column.rows() == columns_[0].rows()) continue;
      throw InvalidArgument("the inputs have ", columns_[0].rows(), " and ", column.rows(), " rows");
    }
    for (int64_t row = 0; row < columns_[0].rows(); ++row) {
      Dim count = 1;
      for (const Column& column : columns_) count = count * column.count(row);
      splits_.push_back((count + splits_.back()).value());
    }
  }

  const Dims& splits() const { return splits_; }

  void Join(std::string_view separator, Tensor& out) const {
    ForEach([&](int64_t at, const Dims& places) {
      std::string text;
      for (int i = 0; i < places.size(); ++i) {
        const Tensor& values = *columns_[i].values;
        if (i > 0) text += separator;
        text += values.dtype() == DType::kString ? std::string(values.values<String>()[places[i]])
                                                 : StrCat(values.values<int64_t>()[places[i]]);
      }
      out.mutable_values<String>()[at] = text;
    });
  }

  // Without a `key`, the first value's hash stands in for it.
  void Hash(std::optional<uint64_t> key, int64_t buckets, FunctionRef<uint64_t(const Column&, int64_t)> hash,
            Tensor& out) const {
    ForEach([&](int64_t at, const Dims& places) {
      std::optional<uint64_t> total = key;
      for (int i = 0; i < places.size(); ++i) {
        total = total ? CombineFingerprints(*total, hash(columns_[i], places[i])) : hash(columns_[i], places[i]);
      }
      out.mutable_values<int64_t>()[at] = static_cast<int64_t>(*total % (buckets > 0 ? buckets : INT64_MAX));
    });
  }

 private:
  void ForEach(FunctionRef<void(int64_t, const Dims&)> visit) const {
    Dims places(columns_.size());
    for (int64_t row = 0; row + 1 < splits_.size(); ++row) {
      for (int64_t at = splits_[row]; at < splits_[row + 1]; ++at) {
        for (int64_t i = places.size() - 1, rest = at - splits_[row]; i >= 0; rest /= columns_[i--].count(row)) {
          places[i] = columns_[i].splits[row] + rest % columns_[i].count(row);
        }
        visit(at, places);
      }
    }
  }

  std::vector<Column> columns_;
  Dims splits_ = {0};
};

uint64_t PlainHash(const Column& column, int64_t place) {
  const Tensor& values = *column.values;
  return values.dtype() == DType::kString ? Fingerprint(values.values<String>()[place])
                                          : values.values<int64_t>()[place];
}

// By the attributes that SparseCross and RaggedCross share.
void WriteCrosses(const KernelContext& k, const Crosser& crosser, Tensor& out) {
  if (out.dtype() == DType::kString) return crosser.Join("_X_", out);
  crosser.Hash(k.attr<int64_t>("hash_key"), k.attr<int64_t>("num_buckets"), &PlainHash, out);
}

void WriteSaltedCrosses(const KernelContext& k, const Crosser& crosser, int first, Tensor& out) {
  const bool strong = k.input(first + 1).scalar<bool>();
  const Dims salt = k.input(first + 2).ToInts();
  if (salt.size() != 2) throw InvalidArgument("the salt must be two numbers, but is ", salt.size());
  const auto hash = [&](const Column& column, int64_t place) {
    const Tensor& values = *column.values;
    if (!strong && !column.is_sparse) return PlainHash(column, place);
    // TensorFlow hashes only the low half of an integer here.
    const std::string_view bytes = values.dtype() == DType::kString ? values.values<String>()[place].view()
                                                                    : std::string_view(At(values, place), 4);
    return strong ? SipHash(salt[0], salt[1], bytes) : Fingerprint(bytes);
  };
  crosser.Hash(std::nullopt, k.input(first).ToInt(), hash, out);
}

int LengthOf(const KernelContext& k, AttrName list) { return static_cast<int>(k.attrs().Find(list)->list_size()); }

void SparseCrossCpu(KernelContext& k) {
  const int sparse = LengthOf(k, "sparse_types"), rest = 3 * sparse + LengthOf(k, "dense_types");
  if (sparse != k.attr<int64_t>("N")) throw InvalidArgument("each sparse input needs indices, values and a shape");
  std::vector<Column> columns;
  columns.reserve(rest);
  for (int i = 0; i < sparse; ++i) columns.push_back(SparseColumn(k, i, sparse));
  for (int i = 3 * sparse; i < rest; ++i) columns.push_back(DenseColumn(k.input(i)));
  const Crosser crosser(std::move(columns));
  const Dims& splits = crosser.splits();
  Tensor& values = k.output(1, {splits.back()});
  if (k.op() == "SparseCross") WriteCrosses(k, crosser, values);
  if (k.op() == "SparseCrossV2") crosser.Join(k.input(rest).scalar<String>(), values);
  if (k.op() == "SparseCrossHashed") WriteSaltedCrosses(k, crosser, rest, values);

  int64_t* index = k.output(0, {splits.back(), 2}).mutable_values<int64_t>().data();
  int64_t widest = 0;
  for (int64_t row = 0; row + 1 < splits.size(); ++row) {
    widest = std::max(widest, splits[row + 1] - splits[row]);
    for (int64_t j = 0; j < splits[row + 1] - splits[row]; ++j)
      index = std::ranges::copy(std::array{row, j}, index).out;
  }
  SetIntOutput(k, 2, Dims{splits.size() - 1, widest});
}

void RaggedCrossCpu(KernelContext& k) {
  const int ragged = LengthOf(k, "ragged_values_types"), sparse = LengthOf(k, "sparse_values_types");
  const auto& order = k.attr<std::string>("input_order");
  if (ragged != LengthOf(k, "ragged_splits_types") || sparse != k.attr<int64_t>("Nsparse") ||
      std::ranges::count(order, 'R') != ragged || std::ranges::count(order, 'S') != sparse ||
      std::ssize(order) != ragged + sparse + LengthOf(k, "dense_types")) {
    throw InvalidArgument("the inputs don't fit the order '", order, "'");
  }
  std::vector<Column> columns;
  int next_ragged = 0, next_sparse = 2 * ragged, next_dense = 2 * ragged + 3 * sparse;
  for (const char kind : order) {
    if (kind != 'R') {
      columns.push_back(kind == 'S' ? SparseColumn(k, next_sparse++, sparse) : DenseColumn(k.input(next_dense++)));
      continue;
    }
    const Tensor& values = k.input(next_ragged);
    columns.push_back({&values, CheckedSplits(k.input(ragged + next_ragged++), values.size())});
  }
  const Crosser crosser(std::move(columns));
  WriteCrosses(k, crosser, k.output(0, {crosser.splits().back()}));
  SetIntOutput(k, 1, crosser.splits());
}

// The last two inputs are the number of bins, and the weights if there are any. `row_of` gives each value's row.
void CountInBins(KernelContext& k, Dims shape, FunctionRef<int64_t(int64_t)> row_of) {
  const Indices values(k, 1);
  const int64_t bins = k.input(k.num_inputs() - 2).ToInt();
  const Tensor weights = Converted(k, k.input(k.num_inputs() - 1), DType::kDouble);
  if (weights.size() > 0 && weights.size() != values.size()) {
    throw InvalidArgument("there are ", values.size(), " values, but ", weights.size(), " weights");
  }
  shape.push_back(bins);
  Tensor counts = k.Allocate(DType::kDouble, shape);
  FillZeros(counts);
  const bool binary = k.attr<bool>("binary_output");
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0) throw InvalidArgument(values.Describe(i, "values"), " is negative");
    if (values[i] >= bins) continue;
    double& count = counts.mutable_values<double>()[row_of(i) * bins + values[i]];
    if (binary) {
      count = 1;
    } else {
      count += weights.size() > 0 ? weights.values<double>()[i] : 1;
    }
  }
  k.set_output(0, Converted(k, counts, k.output_type(0)));
}

void SparseBincountCpu(KernelContext& k) {
  const Sparse x(k, 0);
  if (x.rank() != 1 && x.rank() != 2) throw InvalidArgument("the rank must be 1 or 2, but is ", x.rank());
  if (x.rank() == 1) return CountInBins(k, {}, [](int64_t) -> int64_t { return 0; });
  const Shape rows = {x.shape()[0]};
  CountInBins(k, rows.dims(), [&](int64_t i) { return OffsetOf(x[i].first(1), rows); });
}

void RaggedBincountCpu(KernelContext& k) {
  const Dims splits = CheckedSplits(k.input(0), k.input(1).size());
  CountInBins(k, {splits.size() - 1},
              [&](int64_t i) { return std::ranges::upper_bound(splits, i) - splits.begin() - 1; });
}

void BucketizeShape(ShapeContext& c) {
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, c.InputOfRank(i, 1));
}

// The first boundary that isn't below the value, or else the last.
void BucketizeCpu(KernelContext& k) {
  for (int i = 0; i < k.num_outputs(); ++i) {
    const std::span<const float> boundaries = k.input(k.num_outputs() + i).values<float>();
    const auto inner = boundaries.first(boundaries.size() - !boundaries.empty());
    std::ranges::transform(k.input(i).values<float>(), k.output(i).mutable_values<int32_t>().begin(),
                           [&](float x) { return std::ranges::lower_bound(inner, x) - inner.begin(); });
  }
}

void VectorsShape(ShapeContext& c) {
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, {-1});
}

}  // namespace

void RegisterFeatureOps(OpRegistry& registry) {
  const auto define_cross = [&](std::string_view op, std::string_view values) {
    return Define(
               registry, op,
               {"indices: N * int64", "values: sparse_types", "shapes: N * int64", "dense_inputs: dense_types"},
               {"output_indices: int64", values, "output_shape: int64"},
               {"N: int >= 0", "sparse_types: list({int64, string}) >= 0", "dense_types: list({int64, string}) >= 0"})
        .Shape([](ShapeContext& c) { SetSparseOutput(c, {}, 2); })
        .Cpu(SparseCrossCpu);
  };
  const auto with_hashing = [](OpBuilder op) {
    return op.Attr("hashed_output: bool").Attr("num_buckets: int >= 0").Attr("hash_key: int");
  };
  with_hashing(define_cross("SparseCross", "output_values: out_type"))
      .Attr("out_type: {int64, string}")
      .Attr("internal_type: {int64, string}");
  define_cross("SparseCrossV2", "output_values: string").Input("sep: string");
  define_cross("SparseCrossHashed", "output_values: int64")
      .Input("num_buckets: int64")
      .Input("strong_hash: bool")
      .Input("salt: int64");
  with_hashing(Define(registry, "RaggedCross",
                      {"ragged_values: ragged_values_types", "ragged_row_splits: ragged_splits_types",
                       "sparse_indices: Nsparse * int64", "sparse_values: sparse_values_types",
                       "sparse_shape: Nsparse * int64", "dense_inputs: dense_types"},
                      {"output_values: out_values_type", "output_row_splits: out_row_splits_type"},
                      {"Nsparse: int >= 0", "input_order: string", "ragged_values_types: list({int64, string}) >= 0",
                       "ragged_splits_types: list({int32, int64}) >= 0",
                       "sparse_values_types: list({int64, string}) >= 0", "dense_types: list({int64, string}) >= 0",
                       "out_values_type: {int64, string}", "out_row_splits_type: {int32, int64}"}))
      .Shape(VectorsShape)
      .Cpu(RaggedCrossCpu);

  const Specs counting = {"Tidx: {int32, int64}", "T: {int32, int64, float, double}", "binary_output: bool = false"};
  Define(registry, "SparseBincount",
         {"indices: int64", "values: Tidx", "dense_shape: int64", "size: Tidx", "weights: T"}, {"output: T"}, counting)
      .Cpu(SparseBincountCpu);
  Define(registry, "RaggedBincount", {"splits: int64", "values: Tidx", "size: Tidx", "weights: T"}, {"output: T"},
         counting)
      .Shape([](ShapeContext& c) { c.set_output(0, {-1, c.int_scalar(2).value_or(-1)}); })
      .Cpu(RaggedBincountCpu);
  Define(registry, "BoostedTreesBucketize",
         {"float_values: num_features * float", "bucket_boundaries: num_features * float"},
         {"buckets: num_features * int32"}, {"num_features: int >= 0"})
      .Shape(BucketizeShape)
      .Cpu(BucketizeCpu);
}

}  // namespace sluice::internal
