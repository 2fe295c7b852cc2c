#include "session/runtime/product_batch.h"

#include <algorithm>

#include "core/stack_rows.h"

namespace sluice::internal {

int64_t ProductBatch::Add(const Call& call, const Tensor* slots, int iteration) {
  if (terms_.empty()) {
    slots_.resize(call.inputs.size() + 1);
    for (size_t i = 1; i < call.inputs.size(); ++i) slots_[i] = slots[call.inputs[i].slot];
  }
  Term& term = terms_.emplace_back(Term{iteration, slots[call.inputs[0].slot]});
  if (call.node->attrs.GetOr<int64_t>("addends", 0)) term.addend = slots[call.inputs.back().slot];
  if (term.left.rank() > 0) rows_ += term.left.dim(0);
  const auto bytes = static_cast<int64_t>(term.left.byte_size() + (term.addend ? term.addend.byte_size() : 0));
  bytes_ += bytes;
  return bytes;
}

// Otherwise something broadcasts or doesn't fit, and the kernel had better see the operands as they came.
bool ProductBatch::TermsStack() const {
  const Term& first = terms_[0];
  return terms_.size() > 1 && std::ranges::all_of(terms_, [&](const Term& term) {
           if (term.left.rank() != 2 || term.left.dim(1) != first.left.dim(1)) return false;
           return !term.addend || (term.addend.rank() == 2 && term.addend.dim(0) == term.left.dim(0) &&
                                   term.addend.dim(1) == first.addend.dim(1));
         });
}

Tensor ProductBatch::Stacked(const RunContext& run, Tensor Term::* part) const {
  std::vector<Tensor> parts;
  parts.reserve(terms_.size());
  for (const Term& term : terms_) parts.push_back(term.*part);
  return StackRows(*run.allocator, parts, *run.pool);
}

void ProductBatch::Finish(const RunContext& run, std::vector<Tensor>& results,
                          FunctionRef<void(Tensor* slots)> multiply) {
  if (terms_.empty()) return;
  const auto product = [&](Tensor left, Tensor addend) {
    slots_[0] = std::move(left);
    if (addend) slots_[slots_.size() - 2] = std::move(addend);
    multiply(slots_.data());
    return std::move(slots_.back());
  };
  if (TermsStack()) {
    const Tensor all = product(Stacked(run, &Term::left), terms_[0].addend ? Stacked(run, &Term::addend) : Tensor());
    int64_t row = 0;
    for (const Term& term : terms_) {
      results[term.iteration] = all.Rows(row, row + term.left.dim(0));
      row += term.left.dim(0);
    }
  } else {
    for (Term& term : terms_) results[term.iteration] = product(std::move(term.left), std::move(term.addend));
  }
  Clear();
}

void ProductBatch::Clear() {
  terms_.clear();
  for (Tensor& slot : slots_) slot.Reset();
  rows_ = bytes_ = 0;
}

}  // namespace sluice::internal
