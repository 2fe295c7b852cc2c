// What an export holds, whichever container it goes to.
#pragma once

#include <map>
#include <string>

#include "model/model_impl.h"
#include "model/saver_layout.h"
#include "sluice/proto/model.pb.h"

namespace sluice::internal {

enum class ExportKind : uint8_t;

struct ExportedModel {
  // The session's graph as `options` describe it. Only a SavedModel's loader feeds assets their paths, so any other
  // `kind` of graph holds the paths that they will have in `assets_folder`.
  ExportedModel(const Session& session, const ModelInfo& info, const ExportOptions& options, ExportKind kind,
                const std::string& assets_folder = "");

  bool has_weights() const { return !weights.keys.empty() || !weights.tables.empty() || has_objects; }

  proto::MetaGraphDef meta;
  SaverLayout weights;                        // What its checkpoint is to hold.
  bool has_objects = false;                   // Whether `meta` still describes a TensorFlow 2 program's objects.
  std::map<std::string, std::string> assets;  // Their bytes, by their base names.
  std::string keras_metadata;                 // For a SavedModel's folder. Empty if it has none.
};

}  // namespace sluice::internal
