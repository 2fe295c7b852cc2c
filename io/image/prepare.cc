#include "io/image/prepare.h"

#include <algorithm>

#include "io/image/codecs.h"
#include "io/text.h"

namespace sluice {
namespace internal {
namespace {

// The two source pixels that an output pixel lies between, with pixel centres aligned as tf.image.resize has them.
struct Tap {
  int64_t low, high;
  float weight;
};

std::vector<Tap> Taps(int64_t from, int64_t to) {
  std::vector<Tap> taps;
  const float scale = static_cast<float>(from) / static_cast<float>(to);
  for (int64_t i = 0; i < to; ++i) {
    const float at = std::max(0.0F, (static_cast<float>(i) + 0.5F) * scale - 0.5F);
    const int64_t low = std::min(static_cast<int64_t>(at), from - 1);
    taps.push_back({low, std::min(low + 1, from - 1), at - static_cast<float>(low)});
  }
  return taps;
}

template <typename Pixel>
Tensor Resize(const Tensor& image, int64_t height, int64_t width) {
  const int64_t channels = image.dim(2), stride = image.dim(1) * channels;
  Tensor result = NewImage(DType::kFloat, {height, width, channels});
  const Pixel* in = image.values<Pixel>().data();
  float* out = result.mutable_values<float>().data();
  const std::vector<Tap> columns = Taps(image.dim(1), width);
  const auto mix = [](float a, float b, float weight) { return a + (b - a) * weight; };
  for (const Tap& y : Taps(image.dim(0), height)) {
    const Pixel *top = in + y.low * stride, *bottom = in + y.high * stride;
    for (const Tap& x : columns) {
      for (int64_t left = x.low * channels, right = x.high * channels, c = 0; c < channels; ++c) {
        *out++ = mix(mix(top[left + c], top[right + c], x.weight), mix(bottom[left + c], bottom[right + c], x.weight),
                     y.weight);
      }
    }
  }
  return result;
}

template <typename Pixel>
Tensor DecodeAndResize(std::string_view bytes, const ImageOptions& options) {
  Tensor image = DecodeImage(bytes, {.channels = options.channels, .dtype = kDTypeOf<Pixel>});
  if (options.channels == 0 && image.dim(2) % 2 == 0) {
    image = DecodeImage(bytes, {.channels = static_cast<int>(image.dim(2)) - 1, .dtype = kDTypeOf<Pixel>});
  }
  if (options.bgr && image.dim(2) >= 3) {
    const std::span<Pixel> values = image.mutable_values<Pixel>();
    for (size_t i = 0; i < values.size(); i += image.dim(2)) std::swap(values[i], values[i + 2]);
  }
  return options.height != 0 || options.width != 0 ? Resize<Pixel>(image, options.height, options.width) : image;
}

bool Is16BitPng(std::string_view bytes) {
  constexpr size_t kDepthOffset = 24;  // In IHDR, which is always the first chunk.
  return SniffImage(bytes) == ImageFormat::kPng && bytes.size() > kDepthOffset && bytes[kDepthOffset] == 16;
}

}  // namespace

Tensor PrepareImage(std::string_view bytes, const ImageOptions& options, DType wanted) {
  const bool is_deep = wanted == DType::kUInt16 && Is16BitPng(bytes);
  Tensor image = is_deep ? DecodeAndResize<uint16_t>(bytes, options) : DecodeAndResize<uint8_t>(bytes, options);
  if (options.scale != 1 || options.offset != 0) {
    if (image.dtype() != DType::kFloat) image = image.Cast(DType::kFloat);
    for (float& value : image.mutable_values<float>()) value = value * options.scale + options.offset;
  }
  return image;
}

}  // namespace internal

void WriteImage(const std::string& path, const Tensor& image) {
  Tensor pixels = image.rank() == 2 ? image.Reshaped({image.dim(0), image.dim(1), 1}) : image;
  if (IsFloating(pixels.dtype())) {
    pixels = pixels.Cast(DType::kFloat).Clone();
    for (float& value : pixels.mutable_values<float>()) value = std::clamp(value, 0.0F, 1.0F) * 255 + 0.5F;
    pixels = pixels.Cast(DType::kUInt8);
  }
  const std::string extension = internal::LowerExtension(path);
  const bool jpeg = extension == ".jpg" || extension == ".jpeg";
  internal::WriteFile(path, jpeg ? internal::EncodeJpeg(pixels) : internal::EncodePng(pixels));
}

}  // namespace sluice
