// Binding nodes that came from a file, where one that doesn't fit fails only the runs that need it.
#pragma once

#include "graph/ir/node.h"

namespace sluice::internal {

// Binds `node`, whose inputs have been through here, or else sets it aside. A back edge may still be null.
// Throws kInvalidArgument only if it reads an output that doesn't exist.
void BindOrSetAside(Node& node);
void SetAside(Node& node, const Error& problem);
// For when the sources of its back edges are bound too.
void CheckBackEdges(const Node& node);

// Some attributes name other nodes, or what must not be shared with another import of the same graph.
void PrefixReferences(const std::string& prefix, Attrs& attrs);

}  // namespace sluice::internal
