// Each op that samples an image is linear in it, and so it and its *Grad op are each other's gradients.
#include "gradients/families.h"
#include "gradients/formula.h"
#include "sluice/ops/array.h"

namespace sluice::internal {
namespace {

// The one that TensorFlow 1.13 lacks is left out where it can be.
Attrs AlignmentOf(const GradientContext& g) {
  Attrs attrs = {{"align_corners", g.attr<bool>("align_corners")}};
  if (g.attr<bool>("half_pixel_centers")) attrs.Set("half_pixel_centers", true);
  return attrs;
}

Output HeightAndWidth(const GradientContext& g, Output images) {
  return ops::Slice(g.scope(), g.ShapeOf(images), {1}, {2});
}

void ResizeBack(GradientContext& g, std::string_view op) {
  g.set(0, g.scope().Apply(op, {g.upstream(0), HeightAndWidth(g, g.input(0))}, AlignmentOf(g)));
}

void ResizeBilinearGrad(GradientContext& g) {
  if (!IsFloating(g.input(0).dtype())) return;
  g.set(0, g.scope().Apply("ResizeBilinearGrad", {g.upstream(0), g.input(0)}, AlignmentOf(g)));
}

void CropAndResizeGrad(GradientContext& g) {
  const Term dy(g, g.upstream(0));
  const auto& method = g.attr<std::string>("method");
  if (g.needs(0) && IsFloating(g.input(0).dtype())) {
    g.set(0, dy.Op("CropAndResizeGradImage", {g.input(1), g.input(2), g.ShapeOf(g.input(0))},
                   {{"T", g.input(0).dtype()}, {"method", method}}));
  }
  if (g.needs(1)) g.set(1, dy.Op("CropAndResizeGradBoxes", {g.input(0), g.input(1), g.input(2)}));
}

void CropAndResizeGradImageGrad(GradientContext& g) {
  const Term dy(g, g.upstream(0));
  const auto& method = g.attr<std::string>("method");
  if (g.needs(0))
    g.set(0, dy.Op("CropAndResize", {g.input(1), g.input(2), HeightAndWidth(g, g.input(0))}, {{"method", method}}));
  if (g.needs(1) && method == "bilinear")
    g.set(1, g.scope().Apply("CropAndResizeGradBoxes", {g.input(0), dy, g.input(1), g.input(2)}));
}

}  // namespace

void RegisterImageGradients(GradientRegistry& registry) {
  registry.Add("ResizeBilinear", ResizeBilinearGrad);
  registry.Add("ResizeBilinearGrad", [](GradientContext& g) { ResizeBack(g, "ResizeBilinear"); });
  registry.Add("ResizeNearestNeighbor", [](GradientContext& g) { ResizeBack(g, "ResizeNearestNeighborGrad"); });
  registry.Add("ResizeNearestNeighborGrad", [](GradientContext& g) { ResizeBack(g, "ResizeNearestNeighbor"); });
  registry.Add("CropAndResize", CropAndResizeGrad);
  registry.Add("CropAndResizeGradImage", CropAndResizeGradImageGrad);
  registry.Add("CropAndResizeGradBoxes", RefuseGradient);
  registry.NoGradient({"DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng", "EncodePng",
                       "NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4",
                       "NonMaxSuppressionV5"});
}

}  // namespace sluice::internal
