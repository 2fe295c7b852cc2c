// --feed, --data and --image.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "sluice/analysis.h"

namespace sluice::cli {

// "NAME=VALUE". The name is empty where there was none.
struct Assignment {
  std::string name, value;
};

// Splits each flag at the commas that begin another NAME=, and not at those inside a value.
std::vector<Assignment> ParseAssignments(const Strings& flags);

// Throws UsageError for whatever is wrong with the flags whichever model they are for.
void CheckInputFlags(const InputFlags& flags);

std::vector<InputSource> ToSources(const Strings& flags);
// It checks the flags too.
ModelInputs ToModelInputs(const InputFlags& flags);

}  // namespace sluice::cli
