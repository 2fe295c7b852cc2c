#include "gradients/engine/aggregate.h"

#include <algorithm>
#include <map>

#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "sluice/ops/state.h"

namespace sluice::internal {
namespace {

Gradient JoinRows(const Scope& s, const std::vector<Gradient>& terms) {
  if (terms.size() == 1) return terms[0];
  const bool wide =
      std::ranges::any_of(terms, [](const Gradient& term) { return term.indices.dtype() == DType::kInt64; });
  std::vector<Output> values, indices;
  for (const Gradient& term : terms) {
    values.push_back(term.values);
    const bool narrow = wide && term.indices.dtype() != DType::kInt64;
    indices.push_back(narrow ? ops::Cast(s, term.indices, DType::kInt64) : term.indices);
  }
  return {ops::Concat(s, values, 0), ops::Concat(s, indices, 0), terms[0].dense_shape};
}

// Each device sums its own terms, so that only one tensor a device has to travel.
Output AddByDevice(const Scope& s, const std::vector<Output>& terms) {
  std::map<std::string, std::vector<Output>> by_device;
  for (const Output term : terms) by_device[term.op().device()].push_back(term);
  std::vector<Output> sums;
  sums.reserve(by_device.size());
  for (const auto& [device, local] : by_device) {
    sums.push_back(local.size() == 1 ? local[0] : ops::AddN(device.empty() ? s : s.WithDevice(device), local));
  }
  return sums.size() == 1 ? sums[0] : ops::AddN(s, sums);
}

Output AddInPairs(const Scope& s, const std::vector<Output>& terms) {
  Output sum = terms[0];
  for (const Output term : std::span(terms).subspan(1)) sum = ops::AddN(s, {sum, term});
  return sum;
}

}  // namespace

Gradient Aggregate(const Scope& s, const std::vector<Gradient>& terms, Aggregation method) {
  std::vector<Output> dense;
  std::vector<Gradient> sparse;
  for (const Gradient& term : terms) {
    if (term.is_sparse()) {
      sparse.push_back(term);
    } else {
      dense.push_back(term.values);
    }
  }
  if (dense.empty()) return sparse.empty() ? Gradient() : JoinRows(s, sparse);
  if (!sparse.empty()) dense.push_back(JoinRows(s, sparse).ToDense(s));
  if (dense.size() == 1) return dense[0];
  if (dense[0].dtype() == DType::kVariant) return ops::AddN(s, dense);
  switch (method) {
    case Aggregation::kAddN: return AddByDevice(s, dense);
    case Aggregation::kTree: return AddInPairs(s, dense);
    case Aggregation::kAccumulateN: return ops::AccumulateN(s, dense);
  }
  throw InvalidArgument("there is no aggregation method ", static_cast<int>(method));
}

}  // namespace sluice::internal
