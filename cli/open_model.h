#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/anatomy.h"
#include "cli/commands.h"
#include "model/model_impl.h"

namespace sluice::cli {

// A tensor, and what the user calls it. An index of -1 stands for a node that is run for its effect.
struct Named {
  std::string name;
  Output tensor;
};

std::vector<Output> TensorsOf(const std::vector<Named>& named);
std::vector<Operation> NodesOf(const std::vector<Named>& named);
std::pair<std::vector<Output>, std::vector<Operation>> FetchesAndTargets(const std::vector<Named>& named);

// The model of a command line, with the names that its flags use.
class OpenModel {
 public:
  // Reads the graph, and no weights yet.
  explicit OpenModel(const CommonFlags& flags, const std::function<bool(const std::string&, int)>& unfreeze = {});

  // Restores what there is, unless told not to, initialises the rest, and says which on stderr.
  void LoadWeights(bool restore = true);
  // Prints what the library has noted since the last call.
  void PrintNotes();

  internal::ModelImpl& impl() const { return *impl_; }
  Graph& graph() const { return *impl_->graph; }
  Session& session() const { return impl_->session; }
  const RunOptions& run_options() const { return run_options_; }
  // Of the graph as it is now.
  const Anatomy& anatomy();

  // The one that --signature names, or else "serving_default" or the only one. Null if there is none.
  const SignatureDef* signature() const { return signature_; }
  const std::string& signature_name() const { return signature_name_; }

  // By a signature's key, or a name such as "node" or "node:1". These throw kNotFound, with a suggestion.
  Output Input(const std::string& name) const;
  Named Result(const std::string& name) const;
  // The signature's key for an input, or else its own name.
  std::string NameOfInput(Output input) const;

  // The outputs when none is named. Throws kInvalidArgument, listing the candidates, if the choice is unclear.
  // `fed` is absent where there are no feeds to go by.
  std::vector<Named> DefaultOutputs(const std::optional<std::vector<Output>>& fed);

  // Session::Prepare, with the errors of a command line: all missing ops, or else all unfed inputs.
  Callable Prepare(const std::vector<Output>& feeds, const std::vector<Output>& fetches,
                   const std::vector<Operation>& targets = {});

 private:
  Output Find(const std::string& name, std::map<std::string, Output> SignatureDef::* side) const;
  std::vector<Named> SignatureOutputs(const std::optional<std::vector<Output>>& fed);

  std::unique_ptr<internal::ModelImpl> impl_;
  RunOptions run_options_;
  const SignatureDef* signature_ = nullptr;
  std::string signature_name_;
  bool signature_was_named_;
  std::optional<Anatomy> anatomy_;
  int analysed_nodes_ = 0;
};

// Lines that describe tensors, for an error that asks the user to choose.
std::string ListTensors(const std::vector<Output>& tensors);

}  // namespace sluice::cli
