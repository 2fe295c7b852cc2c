#pragma once

#include <string>
#include <vector>

#include "model/model_impl.h"
#include "model/weights.h"

namespace sluice::internal {

enum class ExportKind : uint8_t { kGraphDef, kMetaGraph, kSavedModel, kNpz };

// The container that Export writes at `path`.
ExportKind ContainerAt(const std::string& path);

// Just the GraphDef, in binary or text as the path says.
void WriteGraph(const Graph& graph, const std::string& path);

void ExportModel(const Session& session, const ModelInfo& info, const std::string& path, const ExportOptions& options);

// A serialized MetaGraphDef of the session's whole graph, and the variables that its saver restores.
struct SavedGraph {
  // `folder` is where it will be written, and is given a copy of the assets.
  SavedGraph(const Session& session, const ModelInfo& info, const std::string& folder);

  std::string meta;
  std::vector<VariableKey> keys;
};

}  // namespace sluice::internal
