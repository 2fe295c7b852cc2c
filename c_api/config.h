// The messages that configure a session and a run, and report on one.
#pragma once

#include "sluice/session.h"

namespace sluice::internal {

// Each takes or gives a serialized message: a ConfigProto, a RunOptions and a RunMetadata.
SessionOptions SessionOptionsFromProto(std::string_view bytes);
RunOptions RunOptionsFromProto(std::string_view bytes);
std::string RunMetadataToProto(const RunMetadata& metadata, std::chrono::system_clock::time_point start);

}  // namespace sluice::internal
