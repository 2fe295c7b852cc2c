#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "sluice/error.h"

namespace sluice::internal {

// The files that a path given as a model stands for.
struct ModelFiles {
  std::string graph;                  // Empty for a checkpoint that has none.
  std::string checkpoint;             // Set only if the path itself named one.
  bool names_checkpoint = false;      // The path is spelled as a checkpoint's prefix, of which only the graph is there.
  std::optional<Error> lost_weights;  // The path stands for a checkpoint that is lost. The graph is still of use.
};

// Throws kNotFound if there is nothing there, and kInvalidArgument if a folder holds several models.
ModelFiles LocateModel(const std::string& path);

// What a file that is no TensorFlow model is instead, and what to do about it. Empty if its first bytes don't say.
std::string DescribeForeignFile(std::string_view bytes);

}  // namespace sluice::internal
