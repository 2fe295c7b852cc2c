#include <algorithm>
#include <unordered_map>

#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/families.h"
#include "ops/parsing/example_reader.h"

namespace sluice::internal {
namespace {

using Keys = std::vector<std::string_view>;

// How many features of each kind a node reads. Its outputs are the sparse ones' indices, values and shapes, the dense
// ones, and the ragged ones' values and splits. Its last inputs are the dense ones' defaults.
struct Counts {
  explicit Counts(const Attrs& attrs)
      : sparse(Length(attrs, "sparse_types")),
        dense(Length(attrs, "Tdense")),
        ragged(Length(attrs, "ragged_value_types")) {}

  static int Length(const Attrs& attrs, AttrName name) {
    const AttrValue* list = attrs.Find(name);
    return list ? static_cast<int>(list->list_size()) : 0;
  }

  int sparse, dense, ragged;
};

void CheckCounts(const ShapeContext& c, const Counts& n) {
  const Attrs& attrs = c.attrs();
  if (attrs.GetOr<int64_t>("num_sparse", attrs.GetOr<int64_t>("Nsparse", 0)) != n.sparse) {
    throw InvalidArgument("'sparse_types' needs a type for each sparse feature");
  }
  if (Counts::Length(attrs, "dense_shapes") != n.dense || attrs.GetOr<int64_t>("Ndense", n.dense) != n.dense) {
    throw InvalidArgument("each dense feature needs a key, a default and a shape");
  }
  if (Counts::Length(attrs, "ragged_split_types") != n.ragged)
    throw InvalidArgument("each ragged feature needs two types");
}

// `batch` is the shape of the serialized examples: a scalar's or a vector's.
void SetShapes(ShapeContext& c, const PartialShape& batch) {
  const Counts n(c.attrs());
  CheckCounts(c, n);
  const Dim rank = batch.has_rank() ? batch.rank() + 1 : -1;
  for (int i = 0; i < n.sparse; ++i) {
    c.set_output(i, {-1, rank});
    c.set_output(n.sparse + i, {-1});
    c.set_output(2 * n.sparse + i, {rank});
  }
  for (int i = 0; i < n.dense; ++i) {
    const PartialShape& shape = c.attr<std::vector<PartialShape>>("dense_shapes")[i];
    if (!shape.Slice(1).IsFullyKnown())
      throw InvalidArgument("only the first size of a dense feature may be unknown, but one has shape ", shape);
    c.set_output(3 * n.sparse + i, batch.Concat(shape));
  }
  for (int i = 3 * n.sparse + n.dense; i < c.num_outputs(); ++i) c.set_output(i, {-1});
}

// One feature in every example.
struct Column {
  std::string_view key;
  DType dtype;
  std::vector<Feature> features;
  std::vector<int64_t> counts;

  int64_t longest() const { return counts.empty() ? 0 : std::ranges::max(counts); }
};

void ReadExample(std::string_view example, int64_t row, const std::unordered_map<std::string_view, Column*>& by_key) {
  ForEachFeature(example, [&](std::string_view name, Feature feature) {
    const auto found = by_key.find(name);
    if (found == by_key.end()) return;
    Column& column = *found->second;
    if (feature.dtype != DType::kInvalid && feature.dtype != column.dtype) {
      throw InvalidArgument("the feature '", name, "' must hold ", column.dtype, ", but holds ", feature.dtype);
    }
    column.features[row] = feature;
    column.counts[row] = feature.Read(nullptr);
  });
}

void ReadColumns(KernelContext& k, std::vector<Column>& columns) {
  const std::span<const String> examples = k.input(0).values<String>();
  std::unordered_map<std::string_view, Column*> by_key;
  for (Column& column : columns) {
    if (!by_key.emplace(column.key, &column).second) throw InvalidArgument("the key '", column.key, "' is given twice");
    column.features.resize(examples.size());
    column.counts.resize(examples.size());
  }
  k.pool().ParallelFor(std::ssize(examples), 200 * (1 + std::ssize(columns)), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      try {
        ReadExample(examples[row], row, by_key);
      } catch (const Error& error) {
        throw error.WithContext(StrCat("example ", row));
      }
    }
  });
}

// Makes an output of all the values, and returns where each example's begin, and where the last's end.
Dims WriteValues(KernelContext& k, int output, const Column& column) {
  Dims splits = {0};
  for (const int64_t count : column.counts) splits.push_back(splits.back() + count);
  Tensor& values = k.output(output, {splits.back()});
  for (size_t row = 0; row < column.features.size(); ++row) column.features[row].Read(MutableAt(values, splits[row]));
  return splits;
}

void WriteSparse(KernelContext& k, int i, int count, const Column& column) {
  const bool batched = k.input(0).rank() > 0;
  const int64_t total = WriteValues(k, count + i, column).back();
  int64_t* index = k.output(i, {total, batched ? 2 : 1}).mutable_values<int64_t>().data();
  for (int64_t row = 0; row < std::ssize(column.counts); ++row) {
    for (int64_t j = 0; j < column.counts[row]; ++j) {
      if (batched) *index++ = row;
      *index++ = j;
    }
  }
  SetIntOutput(k, 2 * count + i, batched ? Dims{k.input(0).size(), column.longest()} : Dims{column.longest()});
}

void WriteFixed(KernelContext& k, int output, const Column& column, const PartialShape& shape, const Tensor& fallback) {
  const int64_t width = shape.size().value();
  if (fallback.size() > 0 && !shape.CouldBe(fallback.shape())) {
    throw InvalidArgument("the default of '", column.key, "' must have shape ", shape, ", but has ", fallback.shape());
  }
  Tensor& out = k.output(output);
  for (int64_t row = 0; row < std::ssize(column.features); ++row) {
    if (column.features[row].dtype == DType::kInvalid) {
      if (fallback.size() == 0)
        throw InvalidArgument("example ", row, " lacks the feature '", column.key, "', which is required");
      CopyElements(fallback, 0, out, row * width, width);
    } else if (column.counts[row] == width) {
      column.features[row].Read(MutableAt(out, row * width));
    } else {
      throw InvalidArgument("example ", row, " has ", column.counts[row], " values for '", column.key,
                            "', whose shape is ", shape);
    }
  }
}

// Sequences are padded to the longest.
void WritePadded(KernelContext& k, int output, const Column& column, const PartialShape& shape, const Tensor& padding) {
  if (padding.size() != 1)
    throw InvalidArgument("the padding of '", column.key, "' must be one value, but has shape ", padding.shape());
  const int64_t step = shape.Slice(1).size().value(), width = column.longest();
  for (int64_t row = 0; row < std::ssize(column.counts); ++row) {
    if (step == 0 ? column.counts[row] == 0 : column.counts[row] % step == 0) continue;
    throw InvalidArgument("example ", row, " has ", column.counts[row], " values for '", column.key,
                          "', whose shape is ", shape);
  }
  Tensor& out =
      k.output(output, PartialShape(k.input(0).shape()).Concat(shape.WithDim(0, step ? width / step : 0)).ToShape());
  FillWith(padding, out, k.pool());
  for (int64_t row = 0; row < std::ssize(column.features); ++row)
    column.features[row].Read(MutableAt(out, row * width));
}

void Parse(KernelContext& k, const Keys& sparse, const Keys& dense, const Keys& ragged) {
  const Counts n(k.attrs());
  if (std::ssize(sparse) != n.sparse || std::ssize(dense) != n.dense || std::ssize(ragged) != n.ragged) {
    throw InvalidArgument("wanted ", n.sparse, " sparse, ", n.dense, " dense and ", n.ragged,
                          " ragged keys, but found ", sparse.size(), ", ", dense.size(), " and ", ragged.size());
  }
  const int first_dense = 3 * n.sparse, first_ragged = first_dense + n.dense;
  std::vector<Column> columns;
  for (int i = 0; i < n.sparse; ++i) columns.push_back({sparse[i], k.output_type(n.sparse + i)});
  for (int i = 0; i < n.dense; ++i) columns.push_back({dense[i], k.output_type(first_dense + i)});
  for (int i = 0; i < n.ragged; ++i) columns.push_back({ragged[i], k.output_type(first_ragged + i)});
  ReadColumns(k, columns);

  auto column = columns.begin();
  for (int i = 0; i < n.sparse; ++i) WriteSparse(k, i, n.sparse, *column++);
  for (int i = 0; i < n.dense; ++i) {
    const PartialShape& shape = k.attr<std::vector<PartialShape>>("dense_shapes")[i];
    (shape.IsFullyKnown() ? WriteFixed : WritePadded)(k, first_dense + i, *column++, shape,
                                                      k.input(k.num_inputs() - n.dense + i));
  }
  for (int i = 0; i < n.ragged; ++i) {
    const Dims splits = WriteValues(k, first_ragged + i, *column++);
    SetIntOutput(k, first_ragged + n.ragged + i, k.input(0).rank() > 0 ? splits : Dims());
  }
}

void ParseExampleCpu(KernelContext& k) {
  const Counts n(k.attrs());
  Keys sparse, dense;
  for (int i = 0; i < n.sparse + n.dense; ++i)
    (i < n.sparse ? sparse : dense).push_back(k.input(2 + i).scalar<String>());
  Parse(k, sparse, dense, {});
}

void ParseExampleV2Cpu(KernelContext& k) {
  const auto keys = [&](int i) { return Keys(k.input(i).values<String>().begin(), k.input(i).values<String>().end()); };
  Parse(k, keys(2), keys(3), keys(4));
}

void ParseSingleExampleCpu(KernelContext& k) {
  const auto keys = [&](AttrName name) {
    const auto& list = k.attr<std::vector<std::string>>(name);
    return Keys(list.begin(), list.end());
  };
  Parse(k, keys("sparse_keys"), keys("dense_keys"), {});
}

void DecodeRawShape(ShapeContext& c) { c.set_output(0, c.input(0).WithNewDim(-1, {})); }

void DecodeRawCpu(KernelContext& k) {
  const std::span<const String> strings = k.input(0).values<String>();
  const DType dtype = k.output_type(0);
  const size_t length = strings.empty() ? 0 : strings[0].size(), width = SizeOf(dtype);
  if (length % width != 0) throw InvalidArgument(length, " bytes aren't a whole number of ", dtype);
  Tensor& out =
      k.output(0, PartialShape(k.input(0).shape()).WithNewDim(-1, static_cast<int64_t>(length / width)).ToShape());
  const std::span<char> bytes(MutableAt(out, 0), out.byte_size());
  for (size_t i = 0; i < strings.size(); ++i) {
    if (strings[i].size() != length) {
      throw InvalidArgument("the strings must be equally long, but the first has ", length, " bytes and string ", i,
                            " has ", strings[i].size());
    }
    std::ranges::copy(strings[i].view(), bytes.data() + i * length);
  }
  if (dtype == DType::kBool) std::ranges::transform(bytes, bytes.begin(), [](char byte) { return byte != 0; });
  if (k.attr<bool>("little_endian")) return;
  const size_t part = IsComplex(dtype) ? width / 2 : width;
  for (size_t at = 0; at < bytes.size(); at += part) std::ranges::reverse(bytes.subspan(at, part));
}

}  // namespace

void RegisterParsingOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, std::string_view sparse, std::initializer_list<std::string_view> keys) {
    OpBuilder builder = registry.Define(op).Input("serialized: string");
    for (const std::string_view input : keys) builder.Input(input);
    return builder.Input("dense_defaults: Tdense")
        .Output(StrCat("sparse_indices: ", sparse, " * int64"))
        .Output("sparse_values: sparse_types")
        .Output(StrCat("sparse_shapes: ", sparse, " * int64"))
        .Output("dense_values: Tdense")
        .Attr(StrCat(sparse, ": int >= 0"))
        .Attr("sparse_types: list({float, int64, string}) >= 0")
        .Attr("Tdense: list({float, int64, string}) >= 0")
        .Attr("dense_shapes: list(shape) >= 0");
  };
  define("ParseExample", "Nsparse", {"names: string", "sparse_keys: Nsparse * string", "dense_keys: Ndense * string"})
      .Attr("Ndense: int >= 0")
      .Shape([](ShapeContext& c) { SetShapes(c, c.InputOfRank(0, 1)); })
      .Cpu(ParseExampleCpu);
  define("ParseExampleV2", "num_sparse",
         {"names: string", "sparse_keys: string", "dense_keys: string", "ragged_keys: string"})
      .Output("ragged_values: ragged_value_types")
      .Output("ragged_row_splits: ragged_split_types")
      .Attr("ragged_value_types: list({float, int64, string}) >= 0")
      .Attr("ragged_split_types: list({int32, int64}) >= 0")
      .Shape([](ShapeContext& c) { SetShapes(c, c.WithRankAtMost(c.input(0), 1)); })
      .Cpu(ParseExampleV2Cpu);
  define("ParseSingleExample", "num_sparse", {})
      .Attr("sparse_keys: list(string) >= 0")
      .Attr("dense_keys: list(string) >= 0")
      .Shape([](ShapeContext& c) { SetShapes(c, c.InputOfRank(0, 0)); })
      .Cpu(ParseSingleExampleCpu);
  registry.Define("DecodeRaw")
      .Input("bytes: string")
      .Output("output: out_type")
      .Attr("out_type: {numbertype, bool}")
      .Attr("little_endian: bool = true")
      .Shape(DecodeRawShape)
      .Cpu(DecodeRawCpu);
}

}  // namespace sluice::internal
