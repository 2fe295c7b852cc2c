// Tests give the fuzzers their first inputs, if SLUICE_FUZZ_SEEDS names a folder for them.
#pragma once

#include <string_view>

#include "sluice/graph.h"

namespace sluice {

void SaveSeed(std::string_view target, std::string_view bytes);
void SaveSeed(const Graph& graph);

}  // namespace sluice
