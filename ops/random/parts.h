// What the files of random ops share.
#pragma once

#include "ops/common/schema.h"

namespace sluice::internal {

// Gives an op a stream of its own, which moves on with each run.
OpBuilder Seeded(OpBuilder op);
// These add the inputs that say where a stateless op's stream starts: a seed, or a key and a counter.
OpBuilder WithSeedInput(OpBuilder op);
OpBuilder WithKeyInputs(OpBuilder op);

void RegisterCandidateOps(OpRegistry& registry);
void RegisterRejectionOps(OpRegistry& registry);
void RegisterStreamOps(OpRegistry& registry);

}  // namespace sluice::internal
