// Pictures of graphs.
#pragma once

#include <map>
#include <string>

#include "sluice/graph.h"

namespace sluice::cli {

// Writes an SVG through Graphviz's `dot`, or if `path` ends in .dot, the text that it would be given. Name scopes are
// folded until the picture is readable. `devices` gives the nodes' by name, in place of those that they ask for.
void Draw(const Graph& graph, const std::map<std::string, std::string>& devices, const std::string& path);

}  // namespace sluice::cli
