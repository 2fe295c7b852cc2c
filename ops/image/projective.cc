// Projective transforms, on which rotating, shifting, shearing and zooming images run. Eight numbers take each new
// pixel (x, y) to ((a0 x + a1 y + a2) / w, (b0 x + b1 y + b2) / w) in the original, where w = c0 x + c1 y + 1.
#include <algorithm>
#include <cmath>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/image/parts.h"

namespace sluice::internal {
namespace {

void TransformShape(ShapeContext& c) {
  const PartialShape images = c.InputOfRank(0, 4), transforms = c.InputOfRank(1, 2), size = ReadImageSize(c, 2);
  if (!transforms.CouldBe({1, 8}) && !transforms.CouldBe({images.dim(0), 8})) {
    throw InvalidArgument("'transforms' must be 8 numbers, for all the images or for each, but has shape ", transforms);
  }
  if (c.num_inputs() > 3) c.InputOfRank(3, 0);
  c.set_output(0, {images.dim(0), size.dim(0), size.dim(1), images.dim(3)});
}

enum class Fill : uint8_t { kConstant, kNearest, kReflect, kWrap };

// The place that stands in for one beyond an axis of `size` pixels.
float Folded(float at, float size, Fill fill) {
  if (fill == Fill::kConstant || (at >= 0 && at <= size - 1)) return at;
  if (fill == Fill::kWrap) {
    at -= size * (std::trunc(at / (size - 1)) - (at < 0));
  } else if (fill == Fill::kReflect) {
    at -= 2 * size * std::trunc(at / (2 * size));
    if (at < -size) {
      at += 2 * size;
    } else if (at < 0) {
      at = -at - 1;
    } else if (at >= size) {
      at = 2 * size - at - 1;
    }
  }
  return at > 0 ? std::min(at, size - 1) : 0;
}

Fill FillNamed(std::string_view mode) {
  if (mode == "NEAREST") return Fill::kNearest;
  if (mode == "REFLECT") return Fill::kReflect;
  if (mode == "WRAP") return Fill::kWrap;
  return Fill::kConstant;
}

template <typename T>
void Transform(KernelContext& k, const Tensor& images, Tensor& out) {
  const Fill fill = FillNamed(k.attr<std::string>("fill_mode"));
  const bool nearest = k.attr<std::string>("interpolation") == "NEAREST";
  const int64_t channels = out.dim(3);
  const auto height = static_cast<float>(images.dim(1)), width = static_cast<float>(images.dim(2));
  const std::vector<T> filler(channels, k.num_inputs() > 3 ? k.input(3).scalar<float>() : 0);
  k.pool().ParallelFor(out.dim(0) * out.dim(1), out.dim(2) * (60 + 4 * channels), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const int64_t image = row / out.dim(1);
      const Pixels<const T> pixels{images.values<T>().data() + image * images.shape().size(1, 4), images.dim(2),
                                   channels};
      const auto read = [&](float y, float x) {
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        return inside ? pixels.at(static_cast<int64_t>(y), static_cast<int64_t>(x)) : filler.data();
      };
      const float* t = &k.input(1).values<float>()[image % k.input(1).dim(0) * 8];
      T* to = &out.mutable_values<T>()[row * out.dim(2) * channels];
      for (int64_t column = 0; column < out.dim(2); ++column, to += channels) {
        const auto new_y = static_cast<float>(row % out.dim(1)), new_x = static_cast<float>(column);
        const float w = t[6] * new_x + t[7] * new_y + 1;
        const float x = Folded((t[0] * new_x + t[1] * new_y + t[2]) / w, width, fill);
        const float y = Folded((t[3] * new_x + t[4] * new_y + t[5]) / w, height, fill);
        if (w == 0 || nearest) {
          std::copy_n(w == 0 ? filler.data() : read(std::round(y), std::round(x)), channels, to);
          continue;
        }
        const float top = std::floor(y), left = std::floor(x), down = y - top, right = x - left;
        const T *a = read(top, left), *b = read(top, left + 1), *c = read(top + 1, left), *d = read(top + 1, left + 1);
        for (int64_t i = 0; i < channels; ++i) {
          to[i] = (1 - down) * ((1 - right) * a[i] + right * b[i]) + down * ((1 - right) * c[i] + right * d[i]);
        }
      }
    }
  });
}

void TransformCpu(KernelContext& k) {
  const DType type = k.output_type(0);
  const Tensor images =
      Converted(k, k.input(0), type == DType::kFloat || SizeOf(type) < 4 ? DType::kFloat : DType::kDouble);
  Tensor out = k.Allocate(images.dtype(), k.output_shape(0));
  if (out.size() > 0) (out.dtype() == DType::kFloat ? Transform<float> : Transform<double>)(k, images, out);
  k.set_output(0, Converted(k, out, type));
}

}  // namespace

void RegisterProjectiveOps(OpRegistry& registry) {
  Define(registry, "ImageProjectiveTransformV2", {"images: dtype", "transforms: float", "output_shape: int32"},
         {"transformed_images: dtype"},
         {"dtype: {floattype, uint8, int32, int64}", "interpolation: {'NEAREST', 'BILINEAR'}",
          "fill_mode: {'CONSTANT', 'NEAREST', 'REFLECT', 'WRAP'} = 'CONSTANT'"})
      .Shape(TransformShape)
      .Cpu(TransformCpu);
  registry.DefineLike("ImageProjectiveTransformV3", "ImageProjectiveTransformV2").Input("fill_value: float");
}

}  // namespace sluice::internal
