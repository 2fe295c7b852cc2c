// What a TensorFlow 2 model's graph of objects says of its variables.
#pragma once

#include <vector>

#include "sluice/graph.h"

namespace sluice::proto {
class SavedObjectGraph;
}

namespace sluice::internal {

struct ObjectVariables {
  // Both are empty if the graph's saver has no copy of the graph of objects, which is what ties an object to a key.
  ObjectVariables(const proto::SavedObjectGraph& objects, const Graph& graph, Operation restore_op);

  std::vector<Variable> all;     // Every variable of the graph, with `trainable` and `local` set.
  std::vector<Variable> frozen;  // Those that would be trainable, if their Keras layer were.
};

}  // namespace sluice::internal
