// CropAndResize and its gradients. A box is [y1, x1, y2, x2], where 0 is the first pixel and 1 the last.
#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"
#include "ops/image/parts.h"

namespace sluice::internal {
namespace {

std::optional<Between> Sample(float first, float last, int64_t i, int64_t count, int64_t size, bool nearest) {
  Between sample;
  return SampleOfCrop(first, last, i, count, size, nearest, sample) ? std::optional(sample) : std::nullopt;
}

[[gnu::always_inline]] inline void Interpolate(Pixels<const float> image, const Between& y, const Between& x,
                                               float* out) {
  const float *a = image.at(y.low, x.low), *b = image.at(y.low, x.high), *c = image.at(y.high, x.low),
              *d = image.at(y.high, x.high);
  const float across = x.fraction, down = y.fraction;
  for (int64_t i = 0; i < image.channels; ++i) {
    const float top = a[i] + (b[i] - a[i]) * across, bottom = c[i] + (d[i] - c[i]) * across;
    out[i] = top + (bottom - top) * down;
  }
}

// The samples of some boxes in a batch of images.
class Crops {
 public:
  // Input `boxes` holds them, and the next says which image each is in.
  Crops(KernelContext& k, int boxes, const Shape& images, const Shape& crops)
      : boxes_(k.input(boxes).values<float>()),
        image_of_(k, boxes + 1),
        images_(images),
        crops_(crops),
        nearest_(k.attr<std::string>("method") == "nearest") {
    image_of_.CheckBelow(images.dim(0), "box_ind");
  }

  template <typename T>
  Pixels<T> Image(std::span<T> all, int64_t box) const {
    return {all.data() + image_of_[box] * images_.size(1, 4), images_.dim(2), images_.dim(3)};
  }

  // Calls `visit` with each sample of `box` that lies in the image: its row and column, its offset among the crops'
  // elements, and its place.
  template <typename Visit>
  void ForEachSample(int64_t box, Visit visit) const {
    const float* corners = &boxes_[4 * box];
    const int64_t height = crops_.dim(1), width = crops_.dim(2);
    if (crops_.size() == 0) return;
    std::vector<std::optional<Between>> columns(width);
    for (int64_t i = 0; i < width; ++i) columns[i] = Sample(corners[1], corners[3], i, width, images_.dim(2), nearest_);
    for (int64_t row = 0, channels = crops_.dim(3); row < height; ++row) {
      const std::optional<Between> y = Sample(corners[0], corners[2], row, height, images_.dim(1), nearest_);
      for (int64_t i = 0; y && i < width; ++i) {
        if (columns[i]) visit(row, i, ((box * height + row) * width + i) * channels, *y, *columns[i]);
      }
    }
  }

 private:
  std::span<const float> boxes_;
  Indices image_of_;
  Shape images_, crops_;
  bool nearest_;
};

// The shape of the crops, but for their height and width.
PartialShape CropsShape(ShapeContext& c, const PartialShape& images, int boxes) {
  if (images.dim(1).Is(0) || images.dim(2).Is(0))
    throw InvalidArgument("the images have no pixels: their shape is ", images);
  const Dim count = c.InputOfRank(boxes + 1, 1).dim(0);
  if (!c.input(boxes).CouldBe({count, 4}))
    throw InvalidArgument("the boxes must have shape ", PartialShape{count, 4}, ", but have ", c.input(boxes));
  return {c.Merge(count, c.input(boxes).dim(0)), {}, {}, images.dim(3)};
}

void CropShape(ShapeContext& c) {
  const PartialShape size = ReadImageSize(c, 3);
  c.set_output(0, CropsShape(c, c.InputOfRank(0, 4), 1).WithDim(1, size.dim(0)).WithDim(2, size.dim(1)));
}

void CropCpu(KernelContext& k) {
  const Tensor images = Converted(k, k.input(0), DType::kFloat);
  Tensor& out = k.output(0);
  const Crops crops(k, 1, images.shape(), out.shape());
  FillWith(Tensor::Scalar(k.attr<float>("extrapolation_value")), out, k.pool());
  k.pool().ParallelFor(out.dim(0), out.shape().size(1, 3) * (40 + out.dim(3)), [&](int64_t begin, int64_t end) {
    for (int64_t box = begin; box < end; ++box) {
      const Pixels<const float> image = crops.Image(images.values<float>(), box);
      float* to = out.mutable_values<float>().data();
      crops.ForEachSample(box, [=](int64_t, int64_t, int64_t at, const Between& y, const Between& x) {
        Interpolate(image, y, x, to + at);
      });
    }
  });
}

void GradImageShape(ShapeContext& c) {
  const PartialShape images = c.WithRank(c.InputAsShape(3), 4);
  c.Merge(c.input(0), CropsShape(c, images, 1));
  c.set_output(0, images);
}

void GradImageCpu(KernelContext& k) {
  const Tensor& dy = k.input(0);
  Tensor dx = k.Allocate(DType::kFloat, k.output_shape(0));
  FillWithZeros(dx, k.pool());
  const Crops crops(k, 1, dx.shape(), dy.shape());
  for (int64_t box = 0; box < dy.dim(0); ++box) {
    const Pixels<float> image = crops.Image(dx.mutable_values<float>(), box);
    crops.ForEachSample(box, [&](int64_t, int64_t, int64_t at, Between y, Between x) {
      Distribute(&dy.values<float>()[at], y, x, image);
    });
  }
  k.set_output(0, Converted(k, dx, k.output_type(0)));
}

void GradBoxesShape(ShapeContext& c) {
  c.set_output(0, {c.Merge(c.input(0), CropsShape(c, c.InputOfRank(1, 4), 2)).dim(0), 4});
}

void GradBoxesCpu(KernelContext& k) {
  const Tensor &dy = k.input(0), images = Converted(k, k.input(1), DType::kFloat);
  const Crops crops(k, 2, images.shape(), dy.shape());
  FillWithZeros(k.output(0), k.pool());
  // A sample moves with each end of its box in proportion to how near it is.
  const auto share = [&](float* ends, int axis, int64_t i, float slope) {
    const float nearness = dy.dim(axis) > 1 ? static_cast<float>(i) / (dy.dim(axis) - 1) : 0.5f;
    ends[0] += slope * (images.dim(axis) - 1) * (1 - nearness);
    ends[2] += slope * (images.dim(axis) - 1) * nearness;
  };
  for (int64_t box = 0; box < dy.dim(0); ++box) {
    const Pixels<const float> image = crops.Image(images.values<float>(), box);
    float* corners = &k.output(0).mutable_values<float>()[4 * box];
    crops.ForEachSample(box, [&](int64_t row, int64_t column, int64_t at, Between y, Between x) {
      const float *a = image.at(y.low, x.low), *b = image.at(y.low, x.high), *c = image.at(y.high, x.low),
                  *d = image.at(y.high, x.high);
      float down = 0, across = 0;
      for (int64_t i = 0; i < image.channels; ++i) {
        const float gradient = dy.values<float>()[at + i];
        down += gradient * ((1 - x.fraction) * (c[i] - a[i]) + x.fraction * (d[i] - b[i]));
        across += gradient * ((1 - y.fraction) * (b[i] - a[i]) + y.fraction * (d[i] - c[i]));
      }
      share(corners, 1, row, down);
      share(corners + 1, 2, column, across);
    });
  }
}

}  // namespace

void RegisterCropOps(OpRegistry& registry) {
  constexpr std::string_view kMethod = "method: {'bilinear', 'nearest'} = 'bilinear'";
  registry.Define("CropAndResize")
      .Input("image: T")
      .Input("boxes: float")
      .Input("box_ind: int32")
      .Input("crop_size: int32")
      .Output("crops: float")
      .Attr("T: realnumbertype")
      .Attr(kMethod)
      .Attr("extrapolation_value: float = 0")
      .Shape(CropShape)
      .Cpu(CropCpu);
  registry.Define("CropAndResizeGradImage")
      .Input("grads: float")
      .Input("boxes: float")
      .Input("box_ind: int32")
      .Input("image_size: int32")
      .Output("output: T")
      .Attr("T: floattype")
      .Attr(kMethod)
      .Shape(GradImageShape)
      .Cpu(GradImageCpu);
  registry.Define("CropAndResizeGradBoxes")
      .Input("grads: float")
      .Input("image: T")
      .Input("boxes: float")
      .Input("box_ind: int32")
      .Output("output: float")
      .Attr("T: realnumbertype")
      .Attr("method: {'bilinear'} = 'bilinear'")
      .Shape(GradBoxesShape)
      .Cpu(GradBoxesCpu);
}

}  // namespace sluice::internal
