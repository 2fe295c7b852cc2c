#include "gradients/engine/terms.h"

#include <algorithm>

#include "gradients/engine/aggregate.h"
#include "gradients/engine/like.h"
#include "sluice/ops/math.h"
#include "sluice/ops/state.h"

namespace sluice::internal {

Terms::Terms(Scope scope, Tape& tape, const GradientOptions& options)
    : scope_(std::move(scope)), graph_(scope_.graph()->impl()), tape_(tape), options_(options) {}

Scope Terms::ScopeFor(Operation op) const {
  const Scope s = scope_.WithPrefix(StrCat(scope_.prefix(), op.name(), "_grad"));
  return options_.colocate ? s.ColocatedWith(op) : s;
}

void Terms::Add(Output tensor, const Gradient& term, Region* region) {
  if (term) terms_[tensor].push_back({term, region});
}

void Terms::PassOn(Output from, Output to) {
  const std::vector<Term> terms = terms_[from];
  for (const Term& term : terms) Add(to, term.gradient, term.region);
}

Gradient Terms::Total(Output tensor) {
  const auto found = terms_.find(tensor);
  if (found == terms_.end() || found->second.empty()) return {};
  std::vector<Term>& terms = found->second;
  Region* region = tape_.Mirror(graph_.regions.Of(tensor));
  terms = {{SumIn(region, tensor, terms), region}};
  return terms[0].gradient;
}

Gradient Terms::SumIn(Region* region, Output tensor, const std::vector<Term>& terms) {
  std::vector<Gradient> here;
  std::vector<Region*> branches;  // The false side of each.
  std::unordered_map<Region*, std::vector<Term>> within;
  for (const Term& term : terms) {
    if (term.region == region) {
      here.push_back(term.gradient);
      continue;
    }
    Region* branch = term.region;
    while (branch->kind == Region::Kind::kBranch && branch->parent != region) branch = branch->parent;
    if (branch->kind != Region::Kind::kBranch) {
      throw Unimplemented("can't differentiate '", tensor.name(), "', which is read outside the branch that makes it");
    }
    if (!within.contains(branch) && !within.contains(branch->opposite))
      branches.push_back(branch->side ? branch->opposite : branch);
    within[branch].push_back(term);
  }
  for (Region* if_false : branches) {
    const Gradient no = SumIn(if_false, tensor, within[if_false]);
    here.push_back(JoinBranches(if_false, tensor, no, SumIn(if_false->opposite, tensor, within[if_false->opposite])));
  }
  const BuildIn build_in(graph_, region);
  return Aggregate(ScopeFor(tensor), here, options_.aggregation);
}

// The gradient of whichever branch ran. One that doesn't use `tensor` gives zeros.
Gradient Terms::JoinBranches(Region* if_false, Output tensor, Gradient no, Gradient yes) {
  const Scope s = ScopeFor(tensor);
  const bool sparse = (!no || no.is_sparse()) && (!yes || yes.is_sparse());
  const auto complete = [&](Region* branch, const Gradient& own, const Gradient& other) -> std::vector<Output> {
    const BuildIn build_in(graph_, branch);
    if (!sparse) return {ops::Identity(s, own ? own.ToDense(s) : ZerosLike(s, tensor))};
    const Gradient rows = own ? own : NoRowsLike(s, other, tensor);
    return {ops::Identity(s, rows.values), ops::Cast(s, ops::Identity(s, rows.indices), DType::kInt64)};
  };
  const std::vector<Output> a = complete(if_false, no, yes), b = complete(if_false->opposite, yes, no);
  const auto merge = [&](int i) { return AddFlow(graph_, "Merge", s.prefix(), {a[i], b[i]}).output(); };
  if (!sparse) return merge(0);
  const BuildIn outside(graph_, if_false->parent);
  return {merge(0), merge(1), ShapeOf(s, tensor)};
}

}  // namespace sluice::internal
