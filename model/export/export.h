#pragma once

#include <string>
#include <vector>

#include "model/model_impl.h"
#include "model/weights.h"

namespace sluice::internal {

enum class ExportKind : uint8_t { kGraphDef, kMetaGraph, kSavedModel, kNpz };

// The container that Export writes at `path`.
ExportKind ContainerAt(const std::string& path);

// Just the GraphDef, in binary or text as the path says. Its variables will start from their initializers.
void WriteGraph(const Graph& graph, const ModelInfo& info, const std::string& path);

void ExportModel(const Session& session, const ModelInfo& info, const std::string& path, const ExportOptions& options);

// A serialized MetaGraphDef of the session's whole graph, to write beside each of many checkpoints.
struct SavedGraph {
  // `folder` is where it will be written, and is given a copy of the assets. Throws kAlreadyExists if it has others of
  // the same names.
  SavedGraph(const Session& session, const ModelInfo& info, const std::string& folder);

  // What a checkpoint of it holds now: variables and their copies, mutable tables, and the graph of objects.
  std::vector<SavedTensor> Tensors(const Session& session) const { return TensorsToSave(session, weights); }

  std::string meta;
  SaverLayout weights;
};

}  // namespace sluice::internal
