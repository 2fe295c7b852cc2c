#pragma once

#include <string>
#include <vector>

#include "sluice/proto/model.pb.h"

namespace sluice::internal {

// A file that holds a graph, of any kind, as a MetaGraphDef.
struct Container {
  enum class Kind : uint8_t { kGraphDef, kMetaGraph, kSavedModel };

  // `tags` choose among a SavedModel's graphs. Throws kInvalidArgument, saying what the file is if that is plain.
  static Container Read(const std::string& path, const std::vector<std::string>& tags);

  Kind kind = Kind::kGraphDef;
  proto::MetaGraphDef meta;
  size_t file_bytes = 0;
};

}  // namespace sluice::internal
