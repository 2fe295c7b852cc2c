// A request in one fixed order, so that a client which keeps its feeds in a hash map needs one plan and not many.
#pragma once

#include <vector>

#include "session/compiler/plan_graph.h"

namespace sluice::internal {

class SortedRequest {
 public:
  static bool IsSorted(const Request& request);

  // `values` are those of the feeds.
  SortedRequest(const Request& request, std::span<const Tensor* const> values);

  Request request() const { return {feeds_, fetches_, targets_, any_shapes_}; }
  std::span<const Tensor* const> values() const { return values_; }
  // Puts the results of the sorted request in the order that they were asked for.
  void Unsort(std::span<Tensor> sorted, std::span<Tensor> results) const;

 private:
  std::vector<Output> feeds_, fetches_;
  std::vector<Operation> targets_;
  bool any_shapes_;
  std::vector<const Tensor*> values_;
  std::vector<size_t> fetch_places_;
};

}  // namespace sluice::internal
