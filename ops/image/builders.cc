#include "sluice/ops/image.h"

namespace sluice::ops {
namespace {

Attrs AttrsOf(const ResizeOptions& options) {
  return {{"align_corners", options.align_corners}, {"half_pixel_centers", options.half_pixel_centers}};
}

}  // namespace

Output DecodeImage(const Scope& s, const Input& contents, int channels) {
  return s.Apply("DecodeImage", {contents}, {{"channels", channels}, {"expand_animations", false}});
}
Output EncodePng(const Scope& s, const Input& image) { return s.Apply("EncodePng", {image}); }
Output ResizeBilinear(const Scope& s, const Input& images, const Input& size, const ResizeOptions& options) {
  return s.Apply("ResizeBilinear", {images, size}, AttrsOf(options));
}
Output ResizeNearestNeighbor(const Scope& s, const Input& images, const Input& size, const ResizeOptions& options) {
  return s.Apply("ResizeNearestNeighbor", {images, size}, AttrsOf(options));
}
Output CropAndResize(const Scope& s, const Input& images, const Input& boxes, const Input& box_indices,
                     const Input& size) {
  return s.Apply("CropAndResize", {images, boxes, box_indices, size});
}
Output NonMaxSuppression(const Scope& s, const Input& boxes, const Input& scores, const Input& max_output_size,
                         const Input& iou_threshold, const Input& score_threshold) {
  return s.Apply("NonMaxSuppressionV3", {boxes, scores, max_output_size, iou_threshold, score_threshold});
}

}  // namespace sluice::ops
