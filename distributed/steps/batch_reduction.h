#pragma once

#include <vector>

#include "sluice/scope.h"

namespace sluice::internal {

// What a tensor does with the examples of a batch, and so how the ranks' values make the whole batch's.
enum class BatchReduction : uint8_t {
  kNone,  // It doesn't depend on them, nor on anything that is trained.
  kMean,  // Also a penalty on the weights, which any share of a batch gives in full.
  kSum,
  kMixed,
  kByExample,
};

// Judged from the ops between `data` and each of `tensors`. With no `data`, every placeholder but a scalar is such.
std::vector<BatchReduction> BatchReductionsOf(const std::vector<Output>& tensors, const std::vector<Output>& data);

// Whether the gradient of `loss` is a sum over the examples. Throws kInvalidArgument, ending with `remedy`, if it is
// neither that nor a mean.
bool SumsExamples(Output loss, const std::vector<Output>& data, std::string_view remedy);

// A node that runs `updates` on all ranks together; see distributed/steps/shared_steps.h.
Operation SharedStep(const Scope& s, const std::vector<Operation>& updates, bool sums, const std::vector<Output>& data);

}  // namespace sluice::internal
