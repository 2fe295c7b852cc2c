// Resizes, their gradients, and crops. A thread takes one element of the result.
#include "gpu/kernels/images.h"
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/launch/launch.h"
#include "ops/image/sampling.h"

namespace sluice::internal::gpu {
namespace {

template <typename T>
SLUICE_DEVICE float Interpolate(const T* images, const Images& layout, int64_t image, Between y, Between x,
                                int64_t channel) {
  const auto along = [&](int64_t row) {
    const auto a = static_cast<float>(images[layout(image, row, x.low, channel)]);
    return a + (static_cast<float>(images[layout(image, row, x.high, channel)]) - a) * x.fraction;
  };
  const float top = along(y.low);
  return top + (along(y.high) - top) * y.fraction;
}

struct Resizing {
  Resizing(const Attrs& attrs, const Shape& original, const Shape& resized, bool nearest)
      : from(original, false),
        to(resized, false),
        rows(attrs, original.dim(1), resized.dim(1), nearest),
        columns(attrs, original.dim(2), resized.dim(2), nearest) {}

  Images from, to;
  ResizedAxis rows, columns;
};

template <typename T>
void Bilinear(KernelContext& k) {
  const Resizing r(k.attrs(), k.input(0).shape(), k.output_shape(0), false);
  const bool is_same = k.input(0).shape() == k.output_shape(0);
  const T* images = In<T>(k.input(0));
  float* result = Out<float>(k.output(0));
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        const Images::Place at = r.to.PlaceOf(i);
        result[i] = is_same ? static_cast<float>(images[i])
                            : Interpolate(images, r.from, at.image, r.rows[at.y], r.columns[at.x], at.channel);
      });
}

using Pixel = TypeList<float, uint8_t>;

void BilinearGpu(KernelContext& k) {
  Dispatch<Pixel>(k.input(0).dtype(), [&]<typename T>() { Bilinear<T>(k); });
}

template <typename T>
void Nearest(KernelContext& k) {
  const Resizing r(k.attrs(), k.input(0).shape(), k.output_shape(0), true);
  const T* images = In<T>(k.input(0));
  T* result = Out<T>(k.output(0));
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        const Images::Place at = r.to.PlaceOf(i);
        result[i] = images[r.from(at.image, r.rows[at.y].low, r.columns[at.x].low, at.channel)];
      });
}

void NearestGpu(KernelContext& k) {
  DispatchWord(SizeOf(k.output_type(0)), [&]<typename T>() { Nearest<T>(k); });
}

// Calls `visit(i, weight)` for each of `count` resized pixels that takes from `pixel`. They are neighbours.
template <bool kNearest, typename Visit>
SLUICE_DEVICE void ForEachTaker(const ResizedAxis& axis, int64_t count, int64_t pixel, Visit visit) {
  int64_t first = 0;
  for (int64_t end = count; first < end;) {
    const int64_t middle = (first + end) / 2;
    if ((kNearest ? axis[middle].low : axis[middle].high) < pixel) {
      first = middle + 1;
    } else {
      end = middle;
    }
  }
  for (int64_t i = first; i < count && axis[i].low <= pixel; ++i) {
    const Between at = axis[i];
    const float weight = (at.low == pixel ? 1 - at.fraction : 0) + (at.high == pixel ? at.fraction : 0);
    visit(i, kNearest ? 1 : weight);
  }
}

// Each original pixel gathers its shares, so that no two threads add to one place.
template <bool kNearest>
void ResizeGradGpu(KernelContext& k) {
  if (ZeroIfEmpty(k, {0})) return;
  const Resizing r(k.attrs(), k.output_shape(0), k.input(0).shape(), kNearest);
  const float* gradient = In<float>(k.input(0));
  float* result = Out<float>(k.output(0));
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        const Images::Place at = r.from.PlaceOf(i);
        float total = 0;
        ForEachTaker<kNearest>(r.rows, r.to.height(), at.y, [&](int64_t y, float down) {
          ForEachTaker<kNearest>(r.columns, r.to.width(), at.x, [&](int64_t x, float across) {
            total += down * across * gradient[r.to(at.image, y, x, at.channel)];
          });
        });
        result[i] = total;
      });
}

template <typename T>
void Crop(KernelContext& k) {
  const Images from(k.input(0).shape(), false), to(k.output_shape(0), false);
  const int64_t count = k.input(0).dim(0);
  const bool nearest = k.attr<std::string>("method") == "nearest";
  const float outside = k.attr<float>("extrapolation_value");
  const T* images = In<T>(k.input(0));
  const float* boxes = In<float>(k.input(1));
  const IndexReader image_of(k.input(2));
  const IndexCheck check = IndexCheckOf(k);
  float* result = Out<float>(k.output(0));
  ForEach(
      GpuOf(k), k.output(0).size(), SLUICE_KERNEL(int64_t i) {
        const Images::Place at = to.PlaceOf(i);
        const float* box = boxes + 4 * at.image;
        Between y, x;
        const bool is_inside = check.InRange(image_of[at.image], count) &&
                               SampleOfCrop(box[0], box[2], at.y, to.height(), from.height(), nearest, y) &&
                               SampleOfCrop(box[1], box[3], at.x, to.width(), from.width(), nearest, x);
        result[i] = is_inside ? Interpolate(images, from, image_of[at.image], y, x, at.channel) : outside;
      });
}

void CropGpu(KernelContext& k) {
  Dispatch<Pixel>(k.input(0).dtype(), [&]<typename T>() { Crop<T>(k); });
}

}  // namespace

void AddImageKernels(KernelTable& table) {
  table.Add("ResizeBilinear", Pixel(), BilinearGpu).OnHost({"size"});
  table.Add("ResizeNearestNeighbor", NearestGpu).OnHost({"size"});
  table.Add("ResizeBilinearGrad", Float(), ResizeGradGpu<false>).Anywhere({"original_image"});
  table.Add("ResizeNearestNeighborGrad", Float(), ResizeGradGpu<true>).OnHost({"size"});
  table.Add("CropAndResize", Pixel(), CropGpu).OnHost({"crop_size"});
}

}  // namespace sluice::internal::gpu
