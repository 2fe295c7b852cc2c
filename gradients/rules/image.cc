// Each op that samples an image is linear in it, and so it and its *Grad op are each other's gradients.
#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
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

void ResizeGrad(GradientContext& g) {
  if (!IsFloating(g.input(0).dtype())) return;
  g.set(0, g.scope().Apply(g.type() + "Grad", {g.upstream(0), g.input(0)}, AlignmentOf(g)));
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

void ScaleAndTranslateGrad(GradientContext& g) {
  if (!IsFloating(g.input(0).dtype())) return;
  const bool forward = g.type() == "ScaleAndTranslate";
  const Input original = forward ? Input(Term(g, g.input(0)).As(DType::kFloat)) : HeightAndWidth(g, g.input(0));
  const Term dx = Term(g, g.upstream(0))
                      .Op(forward ? "ScaleAndTranslateGrad" : "ScaleAndTranslate", {original, g.input(2), g.input(3)},
                          CopyAttrs(g, {"kernel_type", "antialias"}));
  g.set(0, dx.As(g.input(0).dtype()));
}

// As in TensorFlow, this is the inverse transform of the gradient, which is exact only for those that move whole
// pixels.
void ProjectiveTransformGrad(GradientContext& g) {
  const Term matrices =
      Term(g, ops::Pad(g.scope(), g.input(1), Tensor::Of({0, 0, 0, 1}, {2, 2}), 1)).Op("Reshape", {Dims{-1, 3, 3}});
  const Term inverses = matrices.Op("MatrixInverse").Op("Reshape", {Dims{-1, 9}});
  const std::vector<Output> parts = ops::SplitV(g.scope(), inverses, {8, 1}, 1);
  InputList others = {Term(g, parts[0]) / parts[1], HeightAndWidth(g, g.input(0))};
  if (g.num_inputs() > 3) others.push_back(0);
  g.set(0, Term(g, g.upstream(0)).Op(g.type(), others, CopyAttrs(g, {"interpolation", "fill_mode"})));
}

// The hue is (next - previous) / (6 range) and a constant, where those channels are the brightest one's neighbours.
void RgbToHsvGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Term rgb(g, g.input(0)), value = rgb.Op("Max", {-1}, {{"keep_dims", true}});
  const auto dot = [](const Term& a, const Term& b) { return (a * b).Op("Sum", {-1}, {{"keep_dims", true}}); };
  const auto mark = [&](std::string_view op) { return rgb.Op(op, {-1}).Op("OneHot", {3, 1.0, 0.0}).As(rgb.dtype()); };
  const Term brightest = mark("ArgMax"), d_range = brightest - mark("ArgMin"), range = dot(d_range, rgb);
  const Term d_gap = brightest.Op("Roll", {1, -1}) - brightest.Op("Roll", {-1, -1});
  const Term d_hue = (d_gap - d_range * dot(d_gap, rgb).Op("DivNoNan", {range})).Op("DivNoNan", {range * 6});
  const Term d_saturation = ((d_range - brightest * range / value) / value).Where(value.Op("Greater", {0}));
  const std::vector<Output> d_hsv = ops::Split(s, -1, g.upstream(0), 3);
  g.set(0, d_hue * d_hsv[0] + d_saturation * d_hsv[1] + brightest * d_hsv[2]);
}

}  // namespace

void RegisterImageGradients(GradientRegistry& registry) {
  for (const char* op : {"ResizeBilinear", "ResizeBicubic"}) registry.Add(op, ResizeGrad);
  registry.Add("ResizeBicubicGrad", [](GradientContext& g) { ResizeBack(g, "ResizeBicubic"); });
  registry.Add("ResizeBilinearGrad", [](GradientContext& g) { ResizeBack(g, "ResizeBilinear"); });
  registry.Add("ResizeNearestNeighbor", [](GradientContext& g) { ResizeBack(g, "ResizeNearestNeighborGrad"); });
  registry.Add("ResizeNearestNeighborGrad", [](GradientContext& g) { ResizeBack(g, "ResizeNearestNeighbor"); });
  registry.Add("CropAndResize", CropAndResizeGrad);
  registry.Add("CropAndResizeGradImage", CropAndResizeGradImageGrad);
  registry.Add("CropAndResizeGradBoxes", RefuseGradient);
  for (const char* op : {"ScaleAndTranslate", "ScaleAndTranslateGrad"}) registry.Add(op, ScaleAndTranslateGrad);
  for (const char* op : {"ImageProjectiveTransformV2", "ImageProjectiveTransformV3"})
    registry.Add(op, ProjectiveTransformGrad);
  registry.Add("RGBToHSV", RgbToHsvGrad);
  for (const char* op :
       {"ResizeArea", "AdjustHue", "AdjustSaturation", "AdjustContrastv2", "CombinedNonMaxSuppression"}) {
    registry.Add(op, RefuseGradient);
  }
  registry.NoGradient({"HSVToRGB", "DecodeAndCropJpeg", "ExtractJpegShape", "EncodeJpeg", "EncodeJpegVariableQuality",
                       "NonMaxSuppressionWithOverlaps"});
  registry.NoGradient({"DecodeBmp", "DecodeGif", "DecodeImage", "DecodeJpeg", "DecodePng", "EncodePng",
                       "NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4",
                       "NonMaxSuppressionV5"});
}

}  // namespace sluice::internal
