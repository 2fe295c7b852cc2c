// What the benchmarks of whole models share: a model and its feeds, as the command line names them.
#pragma once

#include <span>
#include <string_view>

#include "sluice/analysis.h"
#include "sluice/model.h"

namespace sluice {

// One run of a model's usual outputs on the CPU. Any number of threads may call it.
class ModelStep {
 public:
  // `arguments` are the model's path, and then INPUT=SOURCE for each feed.
  ModelStep(std::span<char* const> arguments, int threads)
      : model_(Model::Load(arguments[0], {.session = {.threads = threads, .gpu = {.use = GpuOptions::Use::kNever}}})),
        feeds_(model_.Fit(InputsOf(arguments.subspan(1)))) {
    std::vector<Output> fed;
    for (const Feed& feed : feeds_) fed.push_back(feed.output);
    fetches_ = TensorsOf(model_.DefaultOutputs(fed));
  }

  void operator()() const { model_.session().Run(feeds_, fetches_); }

 private:
  static ModelInputs InputsOf(std::span<char* const> arguments) {
    ModelInputs inputs;
    for (const std::string_view argument : arguments) {
      const size_t equals = argument.find('=');
      if (equals == std::string_view::npos) throw InvalidArgument("'", argument, "' is not INPUT=SOURCE");
      inputs.feed.push_back({std::string(argument.substr(0, equals)), std::string(argument.substr(equals + 1))});
    }
    return inputs;
  }

  Model model_;
  std::vector<Feed> feeds_;
  std::vector<Output> fetches_;
};

}  // namespace sluice
