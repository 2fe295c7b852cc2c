#pragma once

#include <string>

namespace sluice::internal {

bool HasImageExtension(const std::string& path);

// The file or folder that a source names. Empty for a literal.
std::string FileOfSource(const std::string& source);

// Whether a source, as ReadTensor takes it, is an image file or a folder of them.
bool IsImageSource(const std::string& source);

}  // namespace sluice::internal
