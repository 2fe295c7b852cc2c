// What attention does to the scores Q K before they weigh V.
#pragma once

#include <cstdint>

namespace sluice::internal {

// Those after the softmax are linear, so none is kAdd, and a selection hides with 0.
enum class ScoreStep : uint8_t {
  kScale,     // By the step's number.
  kAdd,       // Its operand.
  kMultiply,  // By its operand.
  kSelect,    // Gives the step's number where its operand is false.
  kSoftmax,
};

constexpr bool TakesOperand(ScoreStep step) { return step != ScoreStep::kScale && step != ScoreStep::kSoftmax; }

}  // namespace sluice::internal
