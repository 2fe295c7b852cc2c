#include "cli/inputs.h"
#include "cli/open_model.h"
#include "cli/results.h"
#include "cli/terminal.h"

namespace sluice::cli {
namespace {

void Stream(const Model& model, const ModelInputs& inputs, const RunRequest& request, const std::string& out,
            bool json) {
  std::optional<RowWriter> writer;
  std::optional<Progress> progress;
  model.Stream(inputs, request, [&](const StreamedRows& rows) {
    if (rows.first == 0) {
      writer = OpenRows(rows.names, out, json);
      progress.emplace(rows.total);
    }
    writer->Add(rows.values, rows.files);
    const int64_t done = rows.first + rows.count;
    progress->Advance(done, rows.count);
    if (progress->IsDue()) progress->Show(StrCat(done, "/", rows.total));
  });
  FinishRows(*writer, out, json);
}

}  // namespace

void Run(const CommonFlags& common, const RunFlags& flags) {
  const ModelInputs inputs = ToModelInputs(flags.inputs);
  if (inputs.data.empty() && inputs.batch > 0) throw UsageError("--batch needs --data");
  CheckOutputFlag(flags);
  OpenModel model(common);
  model.LoadWeights();
  const RunRequest request{.fetch = {flags.fetches.begin(), flags.fetches.end()},
                           .target = {flags.targets.begin(), flags.targets.end()},
                           .dump = flags.dumps,
                           .run = model.run_options(),
                           .last_run = true};
  if (!inputs.data.empty()) return Stream(model.model(), inputs, request, flags.out, common.json);
  const RunResults results = model.model().RunOnce(inputs, request);
  WriteResults(results.names, results.values, flags.out, common.json);
}

}  // namespace sluice::cli
