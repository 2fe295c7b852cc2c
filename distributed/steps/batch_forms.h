// How each tensor of a graph depends on the batch of examples.
#pragma once

#include <vector>

#include "graph/ir/node.h"

namespace sluice::internal {

struct BatchForm {
  // Where values of several kinds meet, the result has the last of those.
  enum class Kind : uint8_t {
    kNone,       // It doesn't depend on the batch.
    kSizes,      // A shape, in which element `axis` grows with the batch.
    kCount,      // It follows from the batch's size alone.
    kTotal,      // A sum or a mean over the examples, or a function of such.
    kByExample,  // It has some elements for each example, along `axis`. An array is taken as the stack of its elements.
    kMixed,      // It adds terms of different degrees.
    kUnknown,
  };

  bool Is(Kind other) const { return kind == other; }
  bool is_constant() const { return kind == Kind::kNone && !trained; }

  Kind kind = Kind::kNone;
  // If each example came k times, its values would be k to this power times as large: 0 for a mean, and 1 for a sum.
  // NaN for a count that arithmetic on shapes has obscured.
  double degree = 0;
  int axis = -1;             // Negative if it is not known, and then taken to be the first.
  bool one_example = false;  // It is a slice across the batch's axis, as in a loop over the examples.
  bool trained = false;      // Gradients flow through it.
  bool uniform = false;      // Its elements don't depend on the examples' values.
  bool filtered = false;     // The examples' values decide how many elements it has.
  bool offset = false;       // It has a term of another degree, which has no gradient.
  bool whole = false;        // It is a total that is computed from the whole batch's totals, and not from a rank's.
  // In a graph that fixes its batch size: a constant that counts the batch, or values that are divided by one.
  bool counts_batch = false, divided_by_count = false;
};

class BatchForms {
 public:
  // With no `data`, every placeholder but a scalar holds examples.
  BatchForms(const Graph& graph, std::vector<Output> data);

  const BatchForm& Of(Output tensor) const { return forms_[tensor.op().id()][tensor.index()]; }
  // Whether each run is given just one example.
  bool takes_one_example() const { return takes_one_example_; }
  // Whether `node` is not linear in the totals that it reads, so that each rank needs those of the whole batch.
  bool NeedsWholeTotals(const Node& node) const { return needs_whole_[node.id]; }

 private:
  BatchForm Derive(const Node& node, int output);
  BatchForm OfShapeReader(const Node& node, int output) const;
  BatchForm OfPartOfSizes(const Node& node, int output) const;
  BatchForm OfReduction(const Node& node);
  BatchForm OfArithmetic(const Node& node, int output);
  BatchForm WithLayout(const Node& node, int output, BatchForm form) const;
  int EvidentAxis(Output tensor, int guess) const;
  BatchForm Summed(BatchForm terms) const;
  void NoteFoldedCount(const Node& node, BatchForm& form) const;

  std::vector<Output> data_;
  int64_t fixed_batch_ = 0;  // 0 if the graph leaves it open.
  bool takes_one_example_ = true;
  std::vector<std::vector<BatchForm>> forms_;
  std::vector<bool> needs_whole_;
};

}  // namespace sluice::internal
