// Which checkpoint holds a model's own weights.
#pragma once

#include <string>

#include "io/file_policy.h"
#include "model/model_impl.h"

namespace sluice::internal {

// What the model's checkpoint has to hold. `checkpoint` chooses among several savers, and may be null.
SaverLayout LayoutOf(const ModelImpl& model, const CheckpointReader* checkpoint);

struct OwnCheckpoint {
  std::string prefix;         // Empty if the graph needs none, or there is no trace of one.
  bool is_neighbour = false;  // It is the folder's latest, and doesn't have the graph's name.
};

// A SavedModel's variables/, or the checkpoint with the stem of the graph's file, or else the latest of its folder.
// Throws kNotFound if the weights are lost, and never returns another checkpoint in their place.
OwnCheckpoint FindOwnCheckpoint(const ModelImpl& model);

// Whether `path` is spelled as something in `folder`.
bool LiesIn(const std::string& path, const std::string& folder);
// Throws kPermissionDenied unless the checkpoint `found` lies with what the caller `named`, or `files` allows it.
void CheckFoundBeside(const std::string& found, const std::string& named, const FilePolicy* files);

}  // namespace sluice::internal
