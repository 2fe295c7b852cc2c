#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "sluice/analysis.h"

namespace sluice::internal {

// What a Model keeps for the functions that this folder defines.
struct AnalysisState {
  ModelMessages messages;
  std::string chosen_signature;  // Empty unless the caller has named one.

  std::mutex mutex;  // Guards the rest.
  std::optional<Anatomy> anatomy;
  int analysed_nodes = 0;
};

}  // namespace sluice::internal
