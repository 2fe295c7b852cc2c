// How a run is divided among devices.
#pragma once

#include "cli/json.h"
#include "cli/open_model.h"

namespace sluice::cli {

struct Parts {
  std::vector<Strings> devices, copies;  // Rows.
  Json devices_json = Json::Object(), copies_json = Json::Array();
  std::map<std::string, std::string> device_of;  // By node.
};

// Plans the run, and throws what that does.
Parts FindParts(OpenModel& model, const std::vector<Output>& feeds, const std::vector<Named>& results);

}  // namespace sluice::cli
