// The decoders behind DecodeImage. Each may return other channels than were asked for, and uint8 in place of uint16.
#pragma once

#include "io/image/image.h"

namespace sluice::internal {

// A black image. Throws kInvalidArgument if it would be empty or over the limit.
Tensor NewImage(DType dtype, const Shape& shape);

Tensor DecodePng(std::string_view bytes, const DecodeOptions& options);
Tensor DecodeJpeg(std::string_view bytes, const DecodeOptions& options);
Tensor DecodeGif(std::string_view bytes, const DecodeOptions& options);
Tensor DecodeBmp(std::string_view bytes);

}  // namespace sluice::internal
