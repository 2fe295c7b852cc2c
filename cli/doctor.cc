#include "cli/commands.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "sluice/inspect.h"

namespace sluice::cli {
namespace {

Json TextOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json AsJson(const Machine& machine) {
  Json gpus = Json::Array(), versions = Json::Object();
  for (const Machine::Gpu& gpu : machine.gpus) {
    gpus.Add(Json::Object()
                 .Set("number", gpu.number)
                 .Set("name", gpu.name)
                 .Set("compute_capability", gpu.compute_capability)
                 .Set("free_bytes", gpu.free_bytes)
                 .Set("total_bytes", gpu.total_bytes)
                 .Set("problem", TextOrNull(gpu.problem)));
  }
  for (const auto& [name, version] : machine.versions) versions.Set(name, version);
  return Json::Object()
      .Set("cpu", Json::Object().Set("threads", machine.threads).Set("instructions", machine.vector_instructions))
      .Set("gpus", gpus)
      .Set("gpu_problem", TextOrNull(machine.gpu_problem))
      .Set("versions", versions);
}

std::string AsText(const Machine& machine) {
  std::vector<Strings> gpus, versions;
  for (const Machine::Gpu& gpu : machine.gpus) {
    gpus.push_back({StrCat("gpu:", gpu.number), gpu.name, "compute " + gpu.compute_capability,
                    StrCat(FormatBytes(gpu.free_bytes), " free of ", FormatBytes(gpu.total_bytes)),
                    gpu.problem.empty() ? "ready" : "can't be used: " + gpu.problem});
  }
  if (!machine.gpu_problem.empty()) gpus = {{"None can be used: " + machine.gpu_problem}};
  for (const auto& [name, version] : machine.versions) versions.push_back({name, version});
  return StrCat("CPU\n",
                Columns({{"threads", StrCat(machine.threads)}, {"vector instructions", machine.vector_instructions}}),
                "\nGPUs\n", Columns(gpus), "\nVersions\n", Columns(versions));
}

}  // namespace

void Doctor(bool json) {
  const Machine machine = DescribeMachine();
  if (json) return PrintRaw(AsJson(machine).Line());
  Print(AsText(machine));
}

}  // namespace sluice::cli
