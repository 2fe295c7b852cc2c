#include <algorithm>

#include "cli/json.h"
#include "cli/open_model.h"
#include "cli/terminal.h"
#include "model/export/export.h"
#include "sluice/ops/state.h"

namespace sluice::cli {

void Grad(const CommonFlags& common, const GradFlags& flags) {
  OpenModel model(common);
  const Output loss = model.Result(flags.loss).tensor;
  if (loss.index() < 0 || !(IsFloating(loss.dtype()) || IsComplex(loss.dtype()))) {
    throw InvalidArgument("the loss '", flags.loss, "' is ", TypeAndShape(loss), ", but only floats have gradients");
  }
  Strings names = flags.wrt;
  if (names.empty()) {
    for (const Variable& variable : model.graph().trainable_variables()) names.push_back(variable.name());
    if (names.empty()) throw InvalidArgument("the graph has no trainable variable; name tensors with --wrt");
  }
  std::vector<Named> wrt;
  for (std::string name : names) {
    const Output tensor = model.Input(name);
    if (name.ends_with(":0")) name.resize(name.size() - 2);
    std::ranges::replace(name, ':', '_');
    name = "grad/" + name;
    if (model.graph().FindOperation(name)) throw AlreadyExists("the graph has a node '", name, "' already");
    if (!std::ranges::count(wrt, name, &Named::name)) wrt.push_back({name, tensor});
  }

  const Scope root(model.impl().graph);
  const std::vector<Output> gradients = Gradients(root, {loss}, TensorsOf(wrt), {.aggregation = flags.aggregation});
  Json added = Json::Array();
  std::vector<Strings> rows;
  for (size_t i = 0; i < wrt.size(); ++i) {
    const Output gradient = ops::Identity(root.WithName(wrt[i].name), gradients[i]);
    added.Add(Json::Describe(gradient));
    rows.push_back({ShortName(gradient), TypeAndShape(gradient)});
  }

  // With no weights to pass on, a GraphDef is just the graph.
  if (model.impl().checkpoint.empty() && !model.impl().lost_weights &&
      internal::ContainerAt(flags.out) == internal::ExportKind::kGraphDef) {
    internal::WriteGraph(model.graph(), model.impl().info, flags.out);
  } else {
    model.LoadWeights();
    internal::ExportModel(model.session(), model.impl().info, flags.out, {});
  }
  if (common.json) return PrintRaw(Json::Object().Set("file", flags.out).Set("gradients", added).Line());
  Print(StrCat("wrote ", flags.out, ", with\n", Columns(rows)));
}

}  // namespace sluice::cli
