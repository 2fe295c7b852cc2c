// The two modes of a graph, training and inference, and the inputs that switch between them.
#pragma once

#include <vector>

#include "graph/algorithms/walk.h"
#include "sluice/trainer.h"

namespace sluice::internal {

// The flags among `inputs`, which are placeholders and the handles of variables, judged by what they do to `results`
// and by their names.
std::vector<train::TrainingFlag> FindTrainingFlags(const Model& model, const std::vector<Output>& inputs,
                                                   const std::vector<Operation>& results);

// What to feed to `input` for a truth value.
Tensor FlagValue(Output input, bool value);

// While it lives, the flags that are variables have their values for steps, or else for validation.
class ScopedMode {
 public:
  ScopedMode(Session& session, const std::vector<train::TrainingFlag>& flags, bool training);
  ScopedMode(const ScopedMode&) = delete;
  ScopedMode& operator=(const ScopedMode&) = delete;
  ~ScopedMode();

 private:
  Session& session_;
  std::vector<std::pair<Variable, Tensor>> before_;
};

// The nodes that `roots` take their values from, given `feeds`. Branches that those rule out are left out.
NodeSet LiveNodes(const Graph& graph, const std::vector<Operation>& roots, const std::vector<Feed>& feeds);

bool DrawsRandomNumbers(const Node& node);

}  // namespace sluice::internal
