// Images. A batch of them is [batch, height, width, channels].
#pragma once

#include <limits>

#include "sluice/scope.h"

namespace sluice::ops {

// The uint8 [height, width, channels] pixels of a PNG, JPEG or BMP file's bytes, or of a GIF's first frame.
// With 0 `channels`, it has as many as the file.
Output DecodeImage(const Scope& s, const Input& contents, int channels = 0);
Output EncodePng(const Scope& s, const Input& image);

// With neither, as in TensorFlow 1, the first pixels line up and the last ones don't.
struct ResizeOptions {
  bool align_corners = false;       // The centres of the corner pixels line up.
  bool half_pixel_centers = false;  // The edges of the images line up, as in TensorFlow 2.
};

// `size` is the new height and width. The first gives float32.
Output ResizeBilinear(const Scope& s, const Input& images, const Input& size, const ResizeOptions& options = {});
Output ResizeNearestNeighbor(const Scope& s, const Input& images, const Input& size, const ResizeOptions& options = {});

// Cuts box i from image box_indices[i] and resizes it bilinearly. A box is [y1, x1, y2, x2], where 0 is the first pixel
// and 1 the last. What lies outside the image is 0.
Output CropAndResize(const Scope& s, const Input& images, const Input& boxes, const Input& box_indices,
                     const Input& size);

// The indices of the best boxes, best first, leaving out each that overlaps a better one by over `iou_threshold`.
Output NonMaxSuppression(const Scope& s, const Input& boxes, const Input& scores, const Input& max_output_size,
                         const Input& iou_threshold = 0.5,
                         const Input& score_threshold = -std::numeric_limits<double>::infinity());

}  // namespace sluice::ops
