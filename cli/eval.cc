#include <fmt/core.h>

#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/open_model.h"
#include "cli/terminal.h"

namespace sluice::cli {

void Eval(const CommonFlags& common, const EvalFlags& flags) {
  const ModelInputs inputs = ToModelInputs(flags.inputs);
  if (inputs.data.empty()) throw UsageError("eval needs --data");
  OpenModel model(common);
  model.LoadWeights();

  std::optional<Progress> progress;
  int64_t shown = 0;
  const auto show = [&](int64_t done, int64_t total) {
    if (!progress) progress.emplace(total);
    progress->Advance(done, done - std::exchange(shown, done));
    if (progress->IsDue()) progress->Show(StrCat(done, "/", total));
  };
  const Evaluation evaluation = model.model().Evaluate(
      inputs,
      {.metric = {flags.metrics.begin(), flags.metrics.end()}, .run = model.run_options(), .on_progress = show});

  Json json = Json::Object();
  for (const auto& [name, value] : evaluation.metrics) {
    json.Set(name, value);
    if (!common.json) Print(fmt::format("{}: {:.7g}\n", name, value));
  }
  if (common.json) PrintRaw(Json::Object().Set("examples", evaluation.examples).Set("metrics", json).Line());
}

}  // namespace sluice::cli
