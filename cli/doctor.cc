#include <google/protobuf/stubs/common.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/terminal.h"
#include "kernels/vector/instructions.h"
#include "session/compiler/placement/gpu_loader.h"

namespace sluice::cli {
namespace {

using Rows = std::vector<Strings>;

struct Findings {
  Rows cards;
  Json cards_json = Json::Array();
  std::string problem;  // Why no GPU can be used.
};

// Starts on each card just as a session would.
Findings TryGpus() {
  Findings found;
  try {
    for (const internal::Card& card : internal::FindCards()) {
      std::string problem;
      try {
        internal::LoadGpuModule().Open(card, {});
      } catch (const Error& error) {
        problem = error.message();
      }
      const std::string capability = StrCat(card.major, '.', card.minor);
      found.cards.push_back({StrCat("gpu:", card.number), card.name, "compute " + capability,
                             StrCat(FormatBytes(card.free_bytes), " free of ", FormatBytes(card.total_bytes)),
                             problem.empty() ? "ready" : "can't be used: " + problem});
      found.cards_json.Add(Json::Object()
                               .Set("number", card.number)
                               .Set("name", card.name)
                               .Set("compute_capability", capability)
                               .Set("free_bytes", card.free_bytes)
                               .Set("total_bytes", card.total_bytes)
                               .Set("problem", problem.empty() ? Json() : Json(problem)));
    }
  } catch (const Error& error) {
    found.problem = error.message();
  }
  return found;
}

Rows Versions() {
  Rows rows = {{"sluice", SLUICE_VERSION},
               {"protobuf", StrCat(GOOGLE_PROTOBUF_VERSION / 1000000, '.', GOOGLE_PROTOBUF_VERSION / 1000 % 1000)}};
  try {
    for (const auto& [name, version] : internal::LoadGpuModule().Versions()) rows.push_back({name, version});
  } catch (const Error& error) {
    rows.push_back({"GPU module", std::string(error.message())});
  }
  return rows;
}

}  // namespace

void Doctor(bool json) {
  const Findings gpus = TryGpus();
  const Rows versions = Versions();
  const int threads = ThreadPool(0).size();
  if (json) {
    Json libraries = Json::Object();
    for (const Strings& row : versions) libraries.Set(row[0], row[1]);
    return PrintRaw(
        Json::Object()
            .Set("cpu", Json::Object().Set("threads", threads).Set("instructions", internal::VectorInstructions()))
            .Set("gpus", gpus.cards_json)
            .Set("gpu_problem", gpus.problem.empty() ? Json() : Json(gpus.problem))
            .Set("versions", libraries)
            .Line());
  }
  Print("CPU\n" + Columns({{"threads", StrCat(threads)}, {"vector instructions", internal::VectorInstructions()}}));
  Print("\nGPUs\n" + Columns(gpus.problem.empty() ? gpus.cards : Rows{{"None can be used: " + gpus.problem}}));
  Print("\nVersions\n" + Columns(versions));
}

}  // namespace sluice::cli
