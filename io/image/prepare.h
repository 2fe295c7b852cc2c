#pragma once

#include <string_view>

#include "sluice/data.h"

namespace sluice::internal {

// Decodes an image, and gives it the channels, size and range that `options` asks for. A PNG keeps its 16
// bits if `wanted` is kUInt16.
Tensor PrepareImage(std::string_view bytes, const ImageOptions& options, DType wanted);

}  // namespace sluice::internal
