#pragma once

#include <string>

namespace sluice::internal {

bool HasImageExtension(const std::string& path);

// Whether a source, as ReadTensor takes it, is an image file or a folder of them.
bool IsImageSource(const std::string& source);

}  // namespace sluice::internal
