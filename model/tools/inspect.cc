#include "sluice/inspect.h"

#include <algorithm>

#include "model/analysis/wording.h"
#include "model/load/locate.h"
#include "model/model_impl.h"

namespace sluice {
namespace {

// The model's default, or else the first that changes nothing. Empty if there is none such.
std::string SignatureToShow(const Model& model) {
  if (!model.signature_name().empty()) return model.signature_name();
  const auto changes_state = [&](const auto& output) { return model.anatomy().HasSideEffects(output.second.op()); };
  for (const auto& [name, signature] : model.signatures()) {
    if (std::ranges::none_of(signature.outputs, changes_state)) return name;
  }
  return "";
}

std::vector<Output> OutputsToShow(const Anatomy& anatomy) {
  if (anatomy.measures().empty() && anatomy.leaves().size() <= internal::kMostListed) return anatomy.leaves();
  const std::vector<Output> candidates = anatomy.Candidates();
  return candidates.empty() ? candidates : std::vector{candidates[0]};
}

}  // namespace

std::optional<std::string> FindBareCheckpoint(const std::string& path) {
  const internal::ModelFiles files = internal::LocateModel(path);
  if (!files.graph.empty()) return std::nullopt;
  return files.checkpoint;
}

ModelOrigin OriginOf(const Model& model) {
  const internal::ModelImpl& impl = model.impl();
  return {.format = impl.format,
          .graph_file = impl.graph_file,
          .graph_bytes = impl.graph_bytes,
          .tags = impl.info.tags,
          .lost_weights = std::string(impl.lost_weights ? impl.lost_weights->message() : "")};
}

ExampleRun SuggestRun(const Model& model, const std::vector<TensorRef>& fetch) {
  ExampleRun run;
  for (const TensorRef& each : fetch) run.outputs.push_back(model.FindResult(each));
  if (fetch.empty()) run.signature = SignatureToShow(model);
  if (!run.signature.empty()) {
    const SignatureDef& signature = model.signatures().at(run.signature);
    for (const auto& [key, tensor] : signature.inputs) run.inputs.push_back({key, tensor});
    for (const auto& [key, tensor] : signature.outputs) run.outputs.push_back({key, tensor});
  } else if (fetch.empty()) {
    for (const Output tensor : OutputsToShow(model.anatomy())) run.outputs.push_back({ShortName(tensor), tensor});
  }
  for (const Output input : model.anatomy().Unfed(NodesOf(run.outputs), TensorsOf(run.inputs))) {
    run.inputs.push_back({IsPipelineEnd(input.op()) ? input.name() : ShortName(input), input});
  }
  return run;
}

}  // namespace sluice
