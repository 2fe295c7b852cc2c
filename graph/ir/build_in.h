// Adding nodes inside loops and branches.
#pragma once

#include "graph/ir/graph_impl.h"

namespace sluice::internal {

// While it lives, new nodes go in `region`.
class BuildIn {
 public:
  BuildIn(GraphImpl& graph, Region* region) : graph_(graph), outer_(std::exchange(graph.building_in, region)) {}
  BuildIn(const BuildIn&) = delete;
  BuildIn& operator=(const BuildIn&) = delete;
  ~BuildIn() { graph_.building_in = outer_; }

 private:
  GraphImpl& graph_;
  Region* outer_;
};

// `tensor` as nodes in `region` must read it: through an Enter for each loop on the way in, and a Switch for each
// branch. Throws kInvalidArgument if it was made in a region that doesn't hold this one.
Output Capture(GraphImpl& graph, Region* region, Output tensor);

// Makes `node` one that runs exactly when `region` is live, by capturing its inputs or else with a control edge.
void PlaceIn(GraphImpl& graph, Region* region, Node& node);

// Adds a Switch, Merge, Enter, Exit or NextIteration with its inputs as they are, in the Ref form for references.
Operation AddFlow(GraphImpl& graph, std::string_view op, const std::string& prefix, std::vector<Output> inputs,
                  Attrs attrs = {}, std::vector<Operation> after = {});
Output AddEnter(GraphImpl& graph, Region* loop, Output tensor, bool is_constant, std::vector<Operation> after = {});

// The part of a node's name before its last component, with the '/'.
std::string PrefixOf(Operation op);

}  // namespace sluice::internal
