#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "model/model_impl.h"
#include "sluice/analysis.h"

namespace sluice::cli {

using Named = NamedOutput;

std::pair<std::vector<Output>, std::vector<Operation>> FetchesAndTargets(const std::vector<Named>& named);

// The model of a command line, with the names that its flags use.
class OpenModel {
 public:
  // Reads the graph, and no weights yet.
  explicit OpenModel(const CommonFlags& flags, const std::function<bool(const std::string&, int)>& unfreeze = {});

  // Restores what there is, initialises the rest, and says which on stderr.
  void LoadWeights();
  // Prints what the library has noted since the last call.
  void PrintNotes();

  Model& model() { return model_; }
  internal::ModelImpl& impl() const { return model_.impl(); }
  Graph& graph() const { return *model_.graph(); }
  Session& session() const { return model_.session(); }
  const RunOptions& run_options() const { return run_options_; }
  const Anatomy& anatomy() const { return model_.anatomy(); }

  std::string signature_name() const { return model_.signature_name(); }
  Output Input(const std::string& name) const { return model_.FindInput(name); }
  Named Result(const std::string& name) const { return model_.FindResult(name); }

 private:
  Model model_;
  RunOptions run_options_;
  size_t notes_printed_ = 0;
};

}  // namespace sluice::cli
