// Finds the branches of a run that could overlap: the two directions of a recurrent layer, the towers of an Inception
// block, or several decompositions that meet only in a sum.
//
// A branch is all that leads only to one input of a later step. Nothing in a fork's stretch of code writes what the
// session keeps, so the order of its steps changes no result.
#pragma once

#include "session/compiler/program.h"
#include "session/compiler/schedule.h"

namespace sluice::internal {

// Step i of `order`, which is the root's, has the instructions of `program` from `starts[i]` up to `starts[i + 1]`.
std::vector<Fork> FindForks(const PlanGraph& graph, const Frames& frames, std::span<const Step> order,
                            std::span<const int> starts, const Program& program);

}  // namespace sluice::internal
