// Which checkpoint holds a graph's own weights.
#pragma once

#include <string>

namespace sluice::internal {

struct OwnCheckpoint {
  std::string prefix;         // Empty if there is no trace of one.
  bool is_neighbour = false;  // It is the folder's latest, and doesn't have the graph's name.
};

// These throw kNotFound if the weights are lost, and never return another checkpoint in their place.

// `folder` has a graph that needs weights.
OwnCheckpoint CheckpointOfSavedModel(const std::string& folder);
// The one with the stem of a GraphDef's or a MetaGraphDef's file. Failing that, the folder's latest.
OwnCheckpoint CheckpointBeside(const std::string& graph_file);

}  // namespace sluice::internal
