// Images. A batch of them is [batch, height, width, channels].
#pragma once

#include <limits>

#include "sluice/scope.h"

namespace sluice::ops {

// The uint8 [height, width, channels] pixels of a PNG, JPEG or BMP file's bytes, or of a GIF's first frame.
// With 0 `channels`, it has as many as the file.
Output DecodeImage(const Scope& s, const Input& contents, int channels = 0);
Output EncodePng(const Scope& s, const Input& image);
Output EncodeJpeg(const Scope& s, const Input& image, int quality = 95);

// With neither, as in TensorFlow 1, the first pixels line up and the last ones don't.
struct ResizeOptions {
  bool align_corners = false;       // The centres of the corner pixels line up.
  bool half_pixel_centers = false;  // The edges of the images line up, as in TensorFlow 2.
};

// `size` is the new height and width. The first gives float32.
Output ResizeBilinear(const Scope& s, const Input& images, const Input& size, const ResizeOptions& options = {});
Output ResizeNearestNeighbor(const Scope& s, const Input& images, const Input& size, const ResizeOptions& options = {});

// Both give float32. The second averages the pixels that each new one covers.
Output ResizeBicubic(const Scope& s, const Input& images, const Input& size, const ResizeOptions& options = {});
Output ResizeArea(const Scope& s, const Input& images, const Input& size);
// Antialiased. `scale` and `translation` are {y, x}, and `filter` is "lanczos1", "lanczos3", "lanczos5", "gaussian",
// "box", "triangle", "keyscubic" or "mitchellcubic".
Output ScaleAndTranslate(const Scope& s, const Input& images, const Input& size, const Input& scale,
                         const Input& translation, std::string_view filter = "lanczos3");
// Each row of `transforms`, [a0 a1 a2 b0 b1 b2 c0 c1], takes the new pixel (x, y) to (a0 x + a1 y + a2, b0 x + b1 y +
// b2) / (c0 x + c1 y + 1) in its image, which is read bilinearly, and is 0 outside.
Output ProjectiveTransform(const Scope& s, const Input& images, const Input& transforms, const Input& size);

// Hue, saturation and value are in [0, 1].
Output RGBToHSV(const Scope& s, const Input& images);
Output HSVToRGB(const Scope& s, const Input& images);
Output AdjustHue(const Scope& s, const Input& images, const Input& turns);
Output AdjustSaturation(const Scope& s, const Input& images, const Input& factor);
Output AdjustContrast(const Scope& s, const Input& images, const Input& factor);

// Cuts box i from image box_indices[i] and resizes it bilinearly. A box is [y1, x1, y2, x2], where 0 is the first pixel
// and 1 the last. What lies outside the image is 0.
Output CropAndResize(const Scope& s, const Input& images, const Input& boxes, const Input& box_indices,
                     const Input& size);

// The indices of the best boxes, best first, leaving out each that overlaps a better one by over `iou_threshold`.
Output NonMaxSuppression(const Scope& s, const Input& boxes, const Input& scores, const Input& max_output_size,
                         const Input& iou_threshold = 0.5,
                         const Input& score_threshold = -std::numeric_limits<double>::infinity());

// Each is [batch, max_total, ...], best first, and zeros after the first `count` of each image.
struct Detections {
  Output boxes, scores, classes, count;
};

// The same within each class of each image. `boxes` is [batch, boxes, 1 or classes, 4], with corners in [0, 1], and
// `scores` is [batch, boxes, classes].
Detections CombinedNonMaxSuppression(const Scope& s, const Input& boxes, const Input& scores,
                                     const Input& max_per_class, const Input& max_total,
                                     const Input& iou_threshold = 0.5,
                                     const Input& score_threshold = -std::numeric_limits<double>::infinity());

}  // namespace sluice::ops
