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

Output ResizeBicubic(const Scope& s, const Input& images, const Input& size, const ResizeOptions& options) {
  return s.Apply("ResizeBicubic", {images, size}, AttrsOf(options));
}
Output ResizeArea(const Scope& s, const Input& images, const Input& size) {
  return s.Apply("ResizeArea", {images, size});
}
Output ScaleAndTranslate(const Scope& s, const Input& images, const Input& size, const Input& scale,
                         const Input& translation, std::string_view filter) {
  return s.Apply("ScaleAndTranslate", {images, size, scale, translation}, {{"kernel_type", filter}});
}
Output ProjectiveTransform(const Scope& s, const Input& images, const Input& transforms, const Input& size) {
  return s.Apply("ImageProjectiveTransformV2", {images, transforms, size}, {{"interpolation", "BILINEAR"}});
}
Output RGBToHSV(const Scope& s, const Input& images) { return s.Apply("RGBToHSV", {images}); }
Output HSVToRGB(const Scope& s, const Input& images) { return s.Apply("HSVToRGB", {images}); }
Output AdjustHue(const Scope& s, const Input& images, const Input& turns) {
  return s.Apply("AdjustHue", {images, turns});
}
Output AdjustSaturation(const Scope& s, const Input& images, const Input& factor) {
  return s.Apply("AdjustSaturation", {images, factor});
}
Output AdjustContrast(const Scope& s, const Input& images, const Input& factor) {
  return s.Apply("AdjustContrastv2", {images, factor});
}

Output EncodeJpeg(const Scope& s, const Input& image, int quality) {
  return s.Apply("EncodeJpeg", {image}, {{"quality", quality}});
}

Detections CombinedNonMaxSuppression(const Scope& s, const Input& boxes, const Input& scores,
                                     const Input& max_per_class, const Input& max_total, const Input& iou_threshold,
                                     const Input& score_threshold) {
  const Operation op =
      s.Add("CombinedNonMaxSuppression", {boxes, scores, max_per_class, max_total, iou_threshold, score_threshold});
  return {op.output(0), op.output(1), op.output(2), op.output(3)};
}

}  // namespace sluice::ops
