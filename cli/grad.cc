#include "cli/json.h"
#include "cli/open_model.h"
#include "cli/terminal.h"
#include "sluice/convert.h"

namespace sluice::cli {

void Grad(const CommonFlags& common, const GradFlags& flags) {
  OpenModel opened(common);
  const std::vector<Output> gradients =
      AddGradients(opened.model(), flags.loss, {flags.wrt.begin(), flags.wrt.end()}, flags.aggregation);
  ExportAsOpened(opened.model(), flags.out);
  opened.PrintNotes();

  Json added = Json::Array();
  std::vector<Strings> rows;
  for (const Output gradient : gradients) {
    added.Add(Json::Describe(gradient));
    rows.push_back({ShortName(gradient), TypeAndShape(gradient)});
  }
  if (common.json) return PrintRaw(Json::Object().Set("file", flags.out).Set("gradients", added).Line());
  Print(StrCat("wrote ", flags.out, ", with\n", Columns(rows)));
}

}  // namespace sluice::cli
