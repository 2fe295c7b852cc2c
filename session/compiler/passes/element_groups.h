// Sets of nodes that become one _ElementProgram each. See ops/fused/program_steps.h.
#pragma once

#include "ops/fused/program_steps.h"
#include "session/compiler/analysis/invariance.h"
#include "session/compiler/passes/fusion.h"

namespace sluice::internal {

// In order, so the last is one whose result is read from outside.
using ElementGroup = std::vector<const Node*>;

// Whether a tensor of shape `part` would be repeated to fill `whole`, unless an open size is 1.
bool IsSmaller(const PartialShape& part, const PartialShape& whole);

// The op as an element-wise step of a program, or an empty string if it can't be one.
std::string StepOf(const Node& node);
// What `node` does as a step of a program, if it is a reduction of leading or of trailing axes, which then count from
// 0.
std::optional<ProgramStep::Reducing> ReducingOf(const Node& node);

// Joins groups that work on the same large tensors, where no cycle comes of it. Such a group has several results.
void MergeGroups(const PlanGraph& graph, const Fusibility& fusibility, const Frames& frames,
                 const Invariance& invariance, std::vector<ElementGroup>& groups);

void RewriteAsProgram(PlanGraph& graph, const Fusibility& fusibility, const ElementGroup& members);

// The node that adds the one result of a group to a variable, or subtracts it, if nothing else reads that.
Node* UpdateEnding(const Fusibility& fusibility, const ElementGroup& members);
void RewriteAsUpdate(Node& update, const ElementGroup& members);

}  // namespace sluice::internal
