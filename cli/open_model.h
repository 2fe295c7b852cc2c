#pragma once

#include <functional>
#include <string>

#include "cli/commands.h"
#include "sluice/analysis.h"

namespace sluice::cli {

// The model of a command line. What it notes goes to stderr, and its messages name flags.
class OpenModel {
 public:
  // Reads the graph, and no weights yet.
  explicit OpenModel(const CommonFlags& flags, const std::function<bool(const std::string&, int)>& unfreeze = {});

  void LoadWeights();
  // Prints what loading has noted since the last call.
  void PrintNotes();

  Model& model() { return model_; }
  const RunOptions& run_options() const { return run_options_; }

 private:
  Model model_;
  RunOptions run_options_;
  size_t notes_printed_ = 0;
};

}  // namespace sluice::cli
