// The feature lists of tf.SequenceExamples. Their outputs follow those of the context: the sparse lists' indices,
// values and shapes, the dense lists and perhaps their lengths, and the ragged lists' values and two splits.
#include <algorithm>

#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/parsing/example_reader.h"
#include "ops/parsing/parts.h"

namespace sluice::internal {
namespace {

struct Layout {
  Layout(const Attrs& attrs, int first)
      : sparse(Length(attrs, "feature_list_sparse_types")),
        dense(Length(attrs, "feature_list_dense_types")),
        ragged(Length(attrs, "feature_list_ragged_value_types")),
        first_sparse(first),
        first_dense(first + 3 * sparse) {
    if (attrs.Get<int64_t>("Nfeature_list_sparse") != sparse || attrs.Get<int64_t>("Nfeature_list_dense") != dense ||
        Length(attrs, "feature_list_dense_shapes") != dense ||
        Length(attrs, "feature_list_ragged_split_types") != ragged) {
      throw InvalidArgument("each feature list needs a key and its types, and a dense one a shape too");
    }
  }

  static int Length(const Attrs& attrs, AttrName name) {
    return attrs.Find(name) ? static_cast<int>(attrs.Find(name)->list_size()) : 0;
  }

  int sparse, dense, ragged, first_sparse, first_dense;
};

void SetShapes(ShapeContext& c, const PartialShape& batch) {
  const Layout n(c.attrs(), SetFeatureShapes(c, batch));
  const Dim rank = batch.has_rank() ? batch.rank() + 2 : -1;
  for (int i = n.first_sparse; i < c.num_outputs(); ++i) c.set_output(i, {-1});
  for (int i = 0; i < n.sparse; ++i) {
    c.set_output(n.first_sparse + i, {-1, rank});
    c.set_output(n.first_sparse + 2 * n.sparse + i, {rank});
  }
  for (int i = 0; i < n.dense; ++i) {
    const Shape step = c.attr<std::vector<PartialShape>>("feature_list_dense_shapes")[i].ToShape();
    c.set_output(n.first_dense + i, batch.WithNewDim(-1, {}).Concat(step));
    if (n.first_dense + n.dense < c.num_outputs()) c.set_output(n.first_dense + n.dense + i, batch);
  }
}

// One feature list in every record.
struct Steps {
  Steps(const Tensor& records, std::string_view key, DType dtype, bool required) {
    for (const String& record : records.values<String>()) {
      const std::optional<std::vector<Feature>> found = FindFeatureList(record, key);
      if (!found && required) throw InvalidArgument("example ", rows(), " lacks the feature list '", key, "'");
      for (const Feature& feature : found.value_or(std::vector<Feature>())) {
        if (feature.dtype != dtype && feature.dtype != DType::kInvalid) {
          throw InvalidArgument("the feature list '", key, "' must hold ", dtype, ", but holds ", feature.dtype);
        }
        features.push_back(feature);
        value_splits.push_back(value_splits.back() + feature.Read(nullptr));
      }
      longest = std::max(longest, std::ssize(features) - step_splits.back());
      step_splits.push_back(std::ssize(features));
    }
  }

  int64_t rows() const { return step_splits.size() - 1; }
  int64_t count(int64_t step) const { return value_splits[step + 1] - value_splits[step]; }

  void WriteValues(KernelContext& k, int output) const {
    Tensor& values = k.output(output, {value_splits.back()});
    for (int64_t i = 0; i < std::ssize(features); ++i) features[i].Read(MutableAt(values, value_splits[i]));
  }

  std::vector<Feature> features;
  Dims step_splits = {0}, value_splits = {0};
  int64_t longest = 0;
};

void WriteSparse(KernelContext& k, const Steps& steps, int first, int stride) {
  const int batched = k.input(0).rank();
  steps.WriteValues(k, first + stride);
  int64_t* index = k.output(first, {steps.value_splits.back(), 2 + batched}).mutable_values<int64_t>().data();
  int64_t widest = 0;
  for (int64_t row = 0; row < steps.rows(); ++row) {
    for (int64_t step = steps.step_splits[row]; step < steps.step_splits[row + 1]; ++step) {
      widest = std::max(widest, steps.count(step));
      for (int64_t j = 0; j < steps.count(step); ++j) {
        if (batched) *index++ = row;
        *index++ = step - steps.step_splits[row];
        *index++ = j;
      }
    }
  }
  const Dims shape = {steps.rows(), steps.longest, widest};
  SetIntOutput(k, first + 2 * stride, std::span(shape).last(2 + batched));
}

// Returns each record's number of steps.
Tensor WriteDense(KernelContext& k, const Steps& steps, int output, std::string_view key, const Shape& shape) {
  Tensor& out =
      k.output(output, PartialShape(k.input(0).shape()).WithNewDim(-1, steps.longest).Concat(shape).ToShape());
  FillZeros(out);
  Dims lengths;
  for (int64_t row = 0; row < steps.rows(); ++row) {
    lengths.push_back(steps.step_splits[row + 1] - steps.step_splits[row]);
    for (int64_t i = 0, step = steps.step_splits[row]; i < lengths.back(); ++i, ++step) {
      if (steps.count(step) != shape.size()) {
        throw InvalidArgument("step ", i, " of example ", row, " has ", steps.count(step), " values for '", key,
                              "', whose shape is ", shape);
      }
      steps.features[step].Read(MutableAt(out, (row * steps.longest + i) * shape.size()));
    }
  }
  return Tensor::OfInts(DType::kInt64, lengths).Reshaped(k.input(0).shape());
}

// `keys` are the context's sparse, dense and ragged ones, and then the same for the lists.
void Parse(KernelContext& k, const std::array<Keys, 6>& keys, FunctionRef<bool(int)> may_be_missing) {
  const Layout n(k.attrs(), ParseFeatures(k, keys[0], keys[1], keys[2]));
  const Keys &sparse = keys[3], &dense = keys[4], &ragged = keys[5];
  if (std::ssize(sparse) != n.sparse || std::ssize(dense) != n.dense || std::ssize(ragged) != n.ragged) {
    throw InvalidArgument("wanted ", n.sparse, " sparse, ", n.dense, " dense and ", n.ragged, " ragged list keys");
  }
  for (int i = 0, output = n.first_sparse; i < n.sparse; ++i, ++output) {
    WriteSparse(k, Steps(k.input(0), sparse[i], k.output_type(output + n.sparse), false), output, n.sparse);
  }
  for (int i = 0, output = n.first_dense; i < n.dense; ++i, ++output) {
    const Steps steps(k.input(0), dense[i], k.output_type(output), !may_be_missing(i));
    const Shape shape = k.attr<std::vector<PartialShape>>("feature_list_dense_shapes")[i].ToShape();
    const Tensor lengths = WriteDense(k, steps, output, dense[i], shape);
    if (output + n.dense < k.num_outputs()) k.set_output(output + n.dense, lengths);
  }
  for (int i = 0, output = n.first_dense + 2 * n.dense; i < n.ragged; ++i, ++output) {
    const Steps steps(k.input(0), ragged[i], k.output_type(output), false);
    steps.WriteValues(k, output);
    SetIntOutput(k, output + n.ragged, k.input(0).rank() > 0 ? steps.step_splits : Dims());
    SetIntOutput(k, output + 2 * n.ragged, steps.value_splits);
  }
}

void ParseWithOptional(KernelContext& k, const std::array<Keys, 6>& keys, const Keys& optional) {
  Parse(k, keys, [&](int i) { return std::ranges::count(optional, keys[4][i]) > 0; });
}

void ParseSingleCpu(KernelContext& k) {
  int next = 2;
  const auto keys = [&](AttrName count) {
    Keys some;
    while (std::ssize(some) < k.attr<int64_t>(count)) some.push_back(k.input(next++).scalar<String>());
    return some;
  };
  ParseWithOptional(k,
                    {keys("Ncontext_sparse"),
                     keys("Ncontext_dense"),
                     {},
                     keys("Nfeature_list_sparse"),
                     keys("Nfeature_list_dense"),
                     {}},
                    KeysIn(k.input(1)));
}

void ParseBatchCpu(KernelContext& k) {
  const auto keys = [&](AttrName name) { return KeysIn(k.attr<std::vector<std::string>>(name)); };
  ParseWithOptional(k,
                    {keys("context_sparse_keys"),
                     keys("context_dense_keys"),
                     {},
                     keys("feature_list_sparse_keys"),
                     keys("feature_list_dense_keys"),
                     {}},
                    keys("feature_list_dense_missing_assumed_empty"));
}

void ParseV2Cpu(KernelContext& k) {
  std::array<Keys, 6> keys;
  for (int i = 0; i < 6; ++i) keys[i] = KeysIn(k.input(2 + i));
  const std::span<const bool> optional = k.input(8).values<bool>();
  if (optional.size() != keys[4].size()) throw InvalidArgument("each dense list needs a flag for being missing");
  Parse(k, keys, [&](int i) { return optional[i]; });
}

}  // namespace

void RegisterSequenceParsingOps(OpRegistry& registry) {
  const auto with_types = [](OpBuilder op, Specs names) {
    for (const std::string_view name : names) op.Attr(StrCat(name, ": list({float, int64, string}) >= 0 = []"));
    return op;
  };
  const auto define = [&](std::string_view op, Specs inputs, bool has_ragged) {
    OpBuilder builder = Define(
        registry, op, inputs,
        {"context_sparse_indices: Ncontext_sparse * int64", "context_sparse_values: context_sparse_types",
         "context_sparse_shapes: Ncontext_sparse * int64", "context_dense_values: Tcontext_dense"},
        {"Ncontext_sparse: int >= 0 = 0", "Nfeature_list_sparse: int >= 0 = 0", "Nfeature_list_dense: int >= 0 = 0",
         "context_dense_shapes: list(shape) >= 0 = []", "feature_list_dense_shapes: list(shape) >= 0 = []"});
    if (has_ragged) {
      builder.Output("context_ragged_values: context_ragged_value_types")
          .Output("context_ragged_row_splits: context_ragged_split_types");
    }
    return with_types(builder, {"context_sparse_types", "Tcontext_dense", "feature_list_dense_types",
                                "feature_list_sparse_types"})
        .Output("feature_list_sparse_indices: Nfeature_list_sparse * int64")
        .Output("feature_list_sparse_values: feature_list_sparse_types")
        .Output("feature_list_sparse_shapes: Nfeature_list_sparse * int64")
        .Output("feature_list_dense_values: feature_list_dense_types");
  };
  constexpr std::string_view kDefaults = "context_dense_defaults: Tcontext_dense",
                             kDenseCount = "Ncontext_dense: int >= 0 = 0",
                             kLengths = "feature_list_dense_lengths: Nfeature_list_dense * int64";
  define("ParseSingleSequenceExample",
         {"serialized: string", "feature_list_dense_missing_assumed_empty: string",
          "context_sparse_keys: Ncontext_sparse * string", "context_dense_keys: Ncontext_dense * string",
          "feature_list_sparse_keys: Nfeature_list_sparse * string",
          "feature_list_dense_keys: Nfeature_list_dense * string", kDefaults, "debug_name: string"},
         false)
      .Attr(kDenseCount)
      .Shape([](ShapeContext& c) { SetShapes(c, c.InputOfRank(0, 0)); })
      .Cpu(ParseSingleCpu);
  define("ParseSequenceExample", {"serialized: string", "debug_name: string", kDefaults}, false)
      .Output(kLengths)
      .Attr(kDenseCount)
      .Attr("feature_list_dense_missing_assumed_empty: list(string) >= 0")
      .Attr("context_sparse_keys: list(string) >= 0")
      .Attr("context_dense_keys: list(string) >= 0")
      .Attr("feature_list_sparse_keys: list(string) >= 0")
      .Attr("feature_list_dense_keys: list(string) >= 0")
      .Shape([](ShapeContext& c) { SetShapes(c, c.InputOfRank(0, 1)); })
      .Cpu(ParseBatchCpu);
  with_types(
      define("ParseSequenceExampleV2",
             {"serialized: string", "debug_name: string", "context_sparse_keys: string", "context_dense_keys: string",
              "context_ragged_keys: string", "feature_list_sparse_keys: string", "feature_list_dense_keys: string",
              "feature_list_ragged_keys: string", "feature_list_dense_missing_assumed_empty: bool", kDefaults},
             true),
      {"context_ragged_value_types", "feature_list_ragged_value_types"})
      .Output(kLengths)
      .Output("feature_list_ragged_values: feature_list_ragged_value_types")
      .Output("feature_list_ragged_outer_splits: feature_list_ragged_split_types")
      .Output("feature_list_ragged_inner_splits: feature_list_ragged_split_types")
      .Attr("context_ragged_split_types: list({int32, int64}) >= 0 = []")
      .Attr("feature_list_ragged_split_types: list({int32, int64}) >= 0 = []")
      .Shape([](ShapeContext& c) { SetShapes(c, c.WithRankAtMost(c.input(0), 1)); })
      .Cpu(ParseV2Cpu);
}

}  // namespace sluice::internal
