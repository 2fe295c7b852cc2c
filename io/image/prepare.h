#pragma once

#include <string_view>

#include "sluice/data.h"

namespace sluice::internal {

// Decodes an image, and gives it the channels, size and range that `options` asks for.
Tensor PrepareImage(std::string_view bytes, const ImageOptions& options);

}  // namespace sluice::internal
