#pragma once

#include <string>
#include <string_view>

namespace sluice::internal {

// The files that a path given as a model stands for.
struct ModelFiles {
  std::string graph;       // Empty for a checkpoint that has none.
  std::string checkpoint;  // Set only if the path itself named one.
};

// Throws kNotFound if there is nothing there, and kInvalidArgument if a folder holds several models.
ModelFiles LocateModel(const std::string& path);

// What a file that is no TensorFlow model is instead, and what to do about it. Empty if its first bytes don't say.
std::string DescribeForeignFile(std::string_view bytes);

}  // namespace sluice::internal
