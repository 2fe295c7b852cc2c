#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"
#include "ops/image/parts.h"
#include "ops/math/loops.h"

namespace sluice::internal {
namespace {

// Where each pixel of a resized axis lies along the original. The arithmetic is TensorFlow's, in float, since a pixel
// that lands on a boundary must fall to the same side.
std::vector<Between> MapAxis(const Attrs& attrs, int64_t original, int64_t resized, bool nearest) {
  const bool corners = attrs.Get<bool>("align_corners"), centers = attrs.Get<bool>("half_pixel_centers");
  const float scale = corners && resized > 1 ? static_cast<float>(original - 1) / (resized - 1)
                                             : static_cast<float>(original) / resized;
  const auto pixel = [&](float at) { return std::clamp<int64_t>(static_cast<int64_t>(at), 0, original - 1); };
  std::vector<Between> places(resized);
  for (int64_t i = 0; i < resized; ++i) {
    const float at = (static_cast<float>(i) + (centers ? 0.5f : 0)) * scale - (centers && !nearest ? 0.5f : 0);
    places[i] = {pixel(nearest && corners ? std::round(at) : std::floor(at)), pixel(std::ceil(at)),
                 at - std::floor(at)};
  }
  return places;
}

struct Mapping {
  Mapping(const Attrs& attrs, const Shape& original, const Shape& resized, bool nearest)
      : rows(MapAxis(attrs, original.dim(1), resized.dim(1), nearest)),
        columns(MapAxis(attrs, original.dim(2), resized.dim(2), nearest)) {}

  std::vector<Between> rows, columns;
};

void CheckResize(ShapeContext& c, const PartialShape& images) {
  if (c.attr<bool>("align_corners") && c.attr<bool>("half_pixel_centers"))
    throw InvalidArgument("choose 'align_corners' or 'half_pixel_centers', not both");
  if (images.dim(1).Is(0) || images.dim(2).Is(0))
    throw InvalidArgument("the images have no pixels: their shape is ", images);
}

void ResizeShape(ShapeContext& c) {
  const PartialShape images = c.InputOfRank(0, 4), size = ReadImageSize(c, 1);
  CheckResize(c, images);
  c.set_output(0, {images.dim(0), size.dim(0), size.dim(1), images.dim(3)});
}

void BilinearCpu(KernelContext& k) {
  const Tensor images = Converted(k, k.input(0), DType::kFloat);
  if (images.shape() == k.output_shape(0)) return k.set_output(0, images);
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const Mapping& map = k.Memo([&] { return Mapping(k.attrs(), images.shape(), out.shape(), false); });
  const int64_t height = out.dim(1), width = out.dim(2), channels = out.dim(3);
  k.pool().ParallelFor(out.dim(0) * height, width * (12 + channels), [&](int64_t begin, int64_t end) {
    float* to = &out.mutable_values<float>()[begin * width * channels];
    for (int64_t row = begin; row < end; ++row) {
      const Pixels<const float> image{&images.values<float>()[row / height * images.shape().size(1, 4)], images.dim(2),
                                      channels};
      for (const Between x : map.columns)
        Interpolate(image, map.rows[row % height], x, std::exchange(to, to + channels));
    }
  });
}

void BilinearGradShape(ShapeContext& c) {
  const PartialShape dy = c.InputOfRank(0, 4), images = c.InputOfRank(1, 4);
  CheckResize(c, images);
  c.set_output(0, c.Merge(images, {dy.dim(0), {}, {}, dy.dim(3)}));
}

void BilinearGradCpu(KernelContext& k) {
  const Tensor& dy = k.input(0);
  Tensor dx = k.Allocate(DType::kFloat, k.output_shape(0));
  FillWithZeros(dx, k.pool());
  if (dy.size() > 0) {
    const Mapping& map = k.Memo([&] { return Mapping(k.attrs(), dx.shape(), dy.shape(), false); });
    k.pool().ParallelFor(dy.dim(0), 4 * dy.size() / dy.dim(0), [&](int64_t begin, int64_t end) {
      const float* from = &dy.values<float>()[begin * dy.shape().size(1, 4)];
      for (int64_t i = begin; i < end; ++i) {
        const Pixels<float> image{&dx.mutable_values<float>()[i * dx.shape().size(1, 4)], dx.dim(2), dx.dim(3)};
        for (const Between y : map.rows) {
          for (const Between x : map.columns) Distribute(std::exchange(from, from + image.channels), y, x, image);
        }
      }
    });
  }
  k.set_output(0, Converted(k, dx, k.output_type(0)));
}

void NearestCpu(KernelContext& k) {
  const Tensor& images = k.input(0);
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const Mapping& map = k.Memo([&] { return Mapping(k.attrs(), images.shape(), out.shape(), true); });
  const int64_t height = out.dim(1), width = out.dim(2), channels = out.dim(3);
  Tensor scratch = k.Allocate(DType::kInt64, {width});
  const std::span<int64_t> columns = scratch.mutable_values<int64_t>();
  std::ranges::transform(map.columns, columns.begin(), &Between::low);
  k.pool().ParallelFor(out.dim(0) * height, width * (3 + channels / 3), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t source = row / height * images.dim(1) + map.rows[row % height].low;
      GatherRows(out.dtype(), At(images, source * images.dim(2) * channels), columns, channels,
                 MutableAt(out, row * width * channels));
    }
  });
}

void NearestGradCpu(KernelContext& k) {
  const Tensor& dy = k.input(0);
  Tensor& dx = k.output(0);
  FillWithZeros(dx, k.pool());
  if (dy.size() == 0) return;
  const Mapping& map = k.Memo([&] { return Mapping(k.attrs(), dx.shape(), dy.shape(), true); });
  const ElementFunction add = ElementFunction::Of("Add", dy.dtype());
  const int64_t channels = dy.dim(3);
  k.pool().ParallelFor(dy.dim(0), dy.shape().size(1, 3) * (20 + channels / 2), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin, from = begin * dy.shape().size(1, 4); i < end; ++i) {
      for (const Between y : map.rows) {
        for (const Between x : map.columns) {
          void* pixel = MutableAt(dx, ((i * dx.dim(1) + y.low) * dx.dim(2) + x.low) * channels);
          add(pixel, At(dy, std::exchange(from, from + channels)), pixel, channels);
        }
      }
    }
  });
}

}  // namespace

PartialShape ReadImageSize(ShapeContext& c, int i) {
  if (!c.input(i).CouldBe({2}))
    throw InvalidArgument("the size must be a height and a width, but has shape ", c.input(i));
  const PartialShape size = c.WithRank(c.InputAsShape(i), 2);
  if (size.size().Is(0)) throw InvalidArgument("the height and width must be positive, but are ", size);
  return size;
}

void Interpolate(Pixels<const float> image, Between y, Between x, float* __restrict out) {
  constexpr int64_t kGroup = 8;  // A fixed count, which compilers vectorise even at -O2.
  const float *a = image.at(y.low, x.low), *b = image.at(y.low, x.high), *c = image.at(y.high, x.low),
              *d = image.at(y.high, x.high);
  const auto channel = [&](int64_t i) {
    const float top = a[i] + (b[i] - a[i]) * x.fraction, bottom = c[i] + (d[i] - c[i]) * x.fraction;
    return top + (bottom - top) * y.fraction;
  };
  int64_t i = 0;
  for (; i + kGroup <= image.channels; i += kGroup) {
    for (int64_t j = 0; j < kGroup; ++j) out[i + j] = channel(i + j);
  }
  for (; i < image.channels; ++i) out[i] = channel(i);
}

void Distribute(const float* gradient, Between y, Between x, Pixels<float> image) {
  const auto add = [&](float* to, float weight) {
    for (int64_t i = 0; i < image.channels; ++i) to[i] += weight * gradient[i];
  };
  add(image.at(y.low, x.low), (1 - y.fraction) * (1 - x.fraction));
  add(image.at(y.low, x.high), (1 - y.fraction) * x.fraction);
  add(image.at(y.high, x.low), y.fraction * (1 - x.fraction));
  add(image.at(y.high, x.high), y.fraction * x.fraction);
}

void RegisterResizeOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, std::string_view first, std::string_view second,
                          std::string_view output) {
    return registry.Define(op)
        .Input(first)
        .Input(second)
        .Output(output)
        .Attr("T: realnumbertype")
        .Attr("align_corners: bool = false")
        .Attr("half_pixel_centers: bool = false")
        .Shape(ResizeShape);
  };
  define("ResizeBilinear", "images: T", "size: int32", "resized_images: float").Cpu(BilinearCpu);
  define("ResizeBilinearGrad", "grads: float", "original_image: T", "output: T")
      .Attr("T: floattype")
      .Shape(BilinearGradShape)
      .Cpu(BilinearGradCpu);
  define("ResizeNearestNeighbor", "images: T", "size: int32", "resized_images: T").Cpu(NearestCpu);
  define("ResizeNearestNeighborGrad", "grads: T", "size: int32", "output: T").Cpu(NearestGradCpu);
}

}  // namespace sluice::internal
