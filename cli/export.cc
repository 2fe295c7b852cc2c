#include "model/export/export.h"

#include <algorithm>

#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/open_model.h"
#include "cli/terminal.h"
#include "io/file.h"
#include "io/text.h"
#include "model/load/locate.h"
#include "sluice/checkpoint.h"

namespace sluice::cli {
namespace {

bool IsSavedModelPath(const std::string& path) {
  return internal::ContainerAt(path) == internal::ExportKind::kSavedModel;
}

void Report(const std::string& out, const std::vector<Named>& outputs, bool json) {
  Json described = Json::Array();
  std::vector<Strings> rows;
  for (const Named& output : outputs) {
    described.Add(Json::Describe(output.tensor));
    rows.push_back({ShortName(output.tensor), TypeAndShape(output.tensor)});
  }
  if (json) return PrintRaw(Json::Object().Set("file", out).Set("outputs", described).Line());
  Print(StrCat("wrote ", out, rows.empty() ? "\n" : ", with the outputs\n", Columns(rows)));
}

void ExportBareCheckpoint(const std::string& path, const std::string& out) {
  const Checkpoint checkpoint(path);
  std::map<std::string, Tensor> tensors;
  for (const Checkpoint::Entry& entry : checkpoint.entries()) tensors[entry.name] = checkpoint.Read(entry.name);
  WriteNpz(out, tensors);
}

void ExportModel(const CommonFlags& common, const ExportFlags& flags) {
  OpenModel model(common);
  ExportOptions options{.freeze = flags.freeze};
  for (const auto& [name, tensor] : ParseAssignments(flags.inputs)) {
    const Output input = model.Input(tensor);
    std::string placeholder = name.empty() ? ShortName(input) : name;
    std::ranges::replace(placeholder, ':', '_');
    options.inputs[placeholder] = input;
  }
  std::vector<Named> outputs;
  for (const std::string& name : flags.fetches) outputs.push_back(model.Result(name));
  const bool prunes = flags.freeze || !options.inputs.empty() || !common.signature.empty();
  if (outputs.empty() && prunes) outputs = model.model().DefaultOutputs();
  options.outputs = TensorsOf(outputs);

  // A whole graph keeps all its nodes, and still gets a signature, for its likeliest output.
  const Anatomy& anatomy = model.anatomy();
  if (outputs.empty() && IsSavedModelPath(flags.out) && model.impl().info.signatures.empty() &&
      !anatomy.predictions().empty()) {
    SignatureDef& signature = options.signatures["serving_default"];
    std::vector<Output> served = anatomy.predictions();
    if (!anatomy.measures().empty()) served.resize(1);
    for (const Output tensor : served) signature.outputs[ShortName(tensor)] = tensor;
    for (const Output input : anatomy.Unfed({served.begin(), served.end()})) signature.inputs[ShortName(input)] = input;
  }
  model.LoadWeights();
  internal::ExportModel(model.session(), model.impl().info, flags.out, options);
  Report(flags.out, outputs, common.json);
}

}  // namespace

void ExportCommand(const CommonFlags& common, const ExportFlags& flags) {
  for (const char* foreign : {".onnx", ".tflite", ".h5", ".keras", ".npy", ".json"}) {
    if (internal::LowerExtension(flags.out) != foreign) continue;
    throw UsageError(StrCat("export writes a .pb, .pbtxt, .meta or .npz, or a SavedModel folder, but no ", foreign));
  }
  const internal::ModelFiles files = internal::LocateModel(common.model);
  if (!files.graph.empty() || internal::ContainerAt(flags.out) != internal::ExportKind::kNpz)
    return ExportModel(common, flags);
  ExportBareCheckpoint(files.checkpoint, flags.out);
  Report(flags.out, {}, common.json);
}

}  // namespace sluice::cli
