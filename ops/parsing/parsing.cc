// tf.Examples, and the contexts of tf.SequenceExamples.
#include <algorithm>
#include <unordered_map>

#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/families.h"
#include "ops/parsing/example_reader.h"
#include "ops/parsing/parts.h"

namespace sluice::internal {
namespace {

// How many features of each kind a node reads. Its outputs begin with the sparse ones' indices, values and shapes, the
// dense ones, and the ragged ones' values and splits. The ops for sequences call all this their context.
struct Counts {
  explicit Counts(const Attrs& attrs) {
    const auto find = [&](std::initializer_list<AttrName> names) -> const AttrValue* {
      const auto* name = std::ranges::find_if(names, [&](AttrName each) { return attrs.Find(each) != nullptr; });
      return name == names.end() ? nullptr : attrs.Find(*name);
    };
    const auto length = [](const AttrValue* list) { return list ? static_cast<int>(list->list_size()) : 0; };
    sparse = length(find({"sparse_types", "context_sparse_types"}));
    dense = length(find({"Tdense", "Tcontext_dense"}));
    ragged = length(find({"ragged_value_types", "context_ragged_value_types"}));
    shapes = &find({"dense_shapes", "context_dense_shapes"})->get<std::vector<PartialShape>>();
    if (*find({"num_sparse", "Nsparse", "Ncontext_sparse"}) != sparse) {
      throw InvalidArgument("each sparse feature needs a type");
    }
    const AttrValue* keys = find({"Ndense", "Ncontext_dense"});
    if (std::ssize(*shapes) != dense || (keys && *keys != dense)) {
      throw InvalidArgument("each dense feature needs a key, a default and a shape");
    }
    if (length(find({"ragged_split_types", "context_ragged_split_types"})) != ragged) {
      throw InvalidArgument("each ragged feature needs two types");
    }
  }

  int outputs() const { return 3 * sparse + dense + 2 * ragged; }

  int sparse, dense, ragged;
  const std::vector<PartialShape>* shapes;
};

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

void ParseExampleCpu(KernelContext& k) {
  const Counts n(k.attrs());
  Keys sparse, dense;
  for (int i = 0; i < n.sparse + n.dense; ++i)
    (i < n.sparse ? sparse : dense).push_back(k.input(2 + i).scalar<String>());
  ParseFeatures(k, sparse, dense, {});
}

void ParseExampleV2Cpu(KernelContext& k) {
  ParseFeatures(k, KeysIn(k.input(2)), KeysIn(k.input(3)), KeysIn(k.input(4)));
}

void ParseSingleExampleCpu(KernelContext& k) {
  const auto keys = [&](AttrName name) { return KeysIn(k.attr<std::vector<std::string>>(name)); };
  ParseFeatures(k, keys("sparse_keys"), keys("dense_keys"), {});
}

}  // namespace

Keys KeysIn(const Tensor& keys) { return {keys.values<String>().begin(), keys.values<String>().end()}; }
Keys KeysIn(const std::vector<std::string>& keys) { return {keys.begin(), keys.end()}; }

int SetFeatureShapes(ShapeContext& c, const PartialShape& batch) {
  const Counts n(c.attrs());
  const Dim rank = batch.has_rank() ? batch.rank() + 1 : -1;
  for (int i = 0; i < n.sparse; ++i) {
    c.set_output(i, {-1, rank});
    c.set_output(n.sparse + i, {-1});
    c.set_output(2 * n.sparse + i, {rank});
  }
  for (int i = 0; i < n.dense; ++i) {
    const PartialShape& shape = (*n.shapes)[i];
    if (!shape.Slice(1).IsFullyKnown())
      throw InvalidArgument("only the first size of a dense feature may be unknown, but one has shape ", shape);
    c.set_output(3 * n.sparse + i, batch.Concat(shape));
  }
  for (int i = 3 * n.sparse + n.dense; i < n.outputs(); ++i) c.set_output(i, {-1});
  return n.outputs();
}

int ParseFeatures(KernelContext& k, const Keys& sparse, const Keys& dense, const Keys& ragged) {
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

  const int first_default = k.num_inputs() - n.dense - int{k.op() == "ParseSingleSequenceExample"};
  auto column = columns.begin();
  for (int i = 0; i < n.sparse; ++i) WriteSparse(k, i, n.sparse, *column++);
  for (int i = 0; i < n.dense; ++i) {
    const PartialShape& shape = (*n.shapes)[i];
    const auto write = shape.IsFullyKnown() ? WriteFixed : WritePadded;
    write(k, first_dense + i, *column++, shape, k.input(first_default + i));
  }
  for (int i = 0; i < n.ragged; ++i) {
    const Dims splits = WriteValues(k, first_ragged + i, *column++);
    SetIntOutput(k, first_ragged + n.ragged + i, k.input(0).rank() > 0 ? splits : Dims());
  }
  return n.outputs();
}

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
      .Shape([](ShapeContext& c) { SetFeatureShapes(c, c.InputOfRank(0, 1)); })
      .Cpu(ParseExampleCpu);
  define("ParseExampleV2", "num_sparse",
         {"names: string", "sparse_keys: string", "dense_keys: string", "ragged_keys: string"})
      .Output("ragged_values: ragged_value_types")
      .Output("ragged_row_splits: ragged_split_types")
      .Attr("ragged_value_types: list({float, int64, string}) >= 0")
      .Attr("ragged_split_types: list({int32, int64}) >= 0")
      .Shape([](ShapeContext& c) { SetFeatureShapes(c, c.WithRankAtMost(c.input(0), 1)); })
      .Cpu(ParseExampleV2Cpu);
  define("ParseSingleExample", "num_sparse", {})
      .Attr("sparse_keys: list(string) >= 0")
      .Attr("dense_keys: list(string) >= 0")
      .Shape([](ShapeContext& c) { SetFeatureShapes(c, c.InputOfRank(0, 0)); })
      .Cpu(ParseSingleExampleCpu);
  RegisterSequenceParsingOps(registry);
  RegisterDecodingOps(registry);
}

}  // namespace sluice::internal
