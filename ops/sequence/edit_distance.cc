// The Levenshtein distance between the rows of two sparse tensors.
#include <algorithm>
#include <numeric>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/math/loops.h"
#include "ops/sequence/ctc.h"

namespace sluice::internal {
namespace {

constexpr int kHypothesis = 0, kTruth = 3;

void DistanceShape(ShapeContext& c) {
  const Dim rank = c.Merge(c.InputOfRank(kHypothesis + 2, 1), c.InputOfRank(kTruth + 2, 1)).dim(0);
  if (rank.known() && rank.value() < 2) throw InvalidArgument("the sequences need rank 2 or more, but have ", rank);
  for (const int i : {kHypothesis, kTruth}) c.Merge(c.InputOfRank(i, 2), {c.InputOfRank(i + 1, 1).dim(0), rank});
  const PartialShape a = c.InputAsShape(kHypothesis + 2).Slice(0, -1), b = c.InputAsShape(kTruth + 2).Slice(0, -1);
  if (!a.has_rank() || !b.has_rank()) return;
  Dims dims = a.dims();
  for (int axis = 0; axis < a.rank(); ++axis) {
    dims[axis] = a.dim(axis).known() && b.dim(axis).known() ? std::max(dims[axis], b.dims()[axis]) : -1;
  }
  c.set_output(0, dims);
}

// Where each row's values start in the sparse tensor at input `first`, and then where the last row's end.
std::vector<int64_t> RowStarts(KernelContext& k, int first, const Shape& rows) {
  const Indices indices(k, first);
  std::vector<int64_t> starts(rows.size() + 1);
  for (int64_t at = 0, last = 0; at < indices.size(); at += rows.rank() + 1) {
    int64_t row = 0;
    for (int axis = 0; axis < rows.rank(); ++axis) {
      if (indices[at + axis] < 0 || indices[at + axis] >= rows.dim(axis)) {
        throw InvalidArgument(indices.Describe(at + axis, "indices"), " is outside the shape ", rows);
      }
      row = row * rows.dim(axis) + indices[at + axis];
    }
    if (row < std::exchange(last, row)) throw InvalidArgument(indices.Describe(at, "indices"), " is out of order");
    ++starts[row + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

int64_t Distance(const ElementFunction& differ, const Tensor& a, const Tensor& b) {
  std::vector<int64_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  Tensor different(DType::kBool, b.shape());
  for (int64_t i = 0; i < a.size(); ++i) {
    LoopArgs args{.in = {{{At(a, i), 0}, {b.data()}}}, .out = different.mutable_data(), .count = b.size()};
    differ(args);
    int64_t diagonal = costs[0]++, j = 0;
    for (const bool changes : different.values<bool>()) {
      diagonal = std::exchange(costs[j + 1], std::min({diagonal + changes, costs[j] + 1, costs[j + 1] + 1}));
      ++j;
    }
  }
  return costs.back();
}

void DistanceCpu(KernelContext& k) {
  const std::span<float> out = k.output(0).mutable_values<float>();
  const std::vector<int64_t> guessed = RowStarts(k, kHypothesis, k.output_shape(0));
  const std::vector<int64_t> wanted = RowStarts(k, kTruth, k.output_shape(0));
  const ElementFunction differ = ElementFunction::Of("NotEqual", k.input(kTruth + 1).dtype());
  for (size_t i = 0; i < out.size(); ++i) {
    const Tensor truth = k.input(kTruth + 1).Rows(wanted[i], wanted[i + 1]);
    out[i] = static_cast<float>(Distance(differ, k.input(kHypothesis + 1).Rows(guessed[i], guessed[i + 1]), truth));
    if (out[i] > 0 && k.attr<bool>("normalize")) out[i] /= static_cast<float>(truth.size());
  }
}

}  // namespace

void RegisterEditDistanceOps(OpRegistry& registry) {
  Define(registry, "EditDistance",
         {"hypothesis_indices: int64", "hypothesis_values: T", "hypothesis_shape: int64", "truth_indices: int64",
          "truth_values: T", "truth_shape: int64"},
         {"output: float"}, {"T: {numbertype, bool, string}", "normalize: bool = true"})
      .Shape(DistanceShape)
      .Cpu(DistanceCpu);
}

}  // namespace sluice::internal
