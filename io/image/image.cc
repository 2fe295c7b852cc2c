#include "io/image/image.h"

#include <gif_lib.h>

#include <algorithm>
#include <array>

#include "core/limits.h"
#include "core/memory_limit.h"
#include "io/coding.h"
#include "io/image/codecs.h"

namespace sluice::internal {
namespace {

Tensor WithChannels(const Tensor& image, int64_t channels) {
  const int64_t have = image.dim(-1);
  if (channels == 0 || channels == have) return image;
  Dims dims = image.shape().dims();
  dims.back() = channels;
  Tensor result = NewImage(DType::kUInt8, dims);
  const uint8_t* in = image.values<uint8_t>().data();
  uint8_t* out = result.mutable_values<uint8_t>().data();
  for (int64_t i = 0; i < image.size() / have; ++i, in += have, out += channels) {
    if (channels >= 3) {
      for (int c = 0; c < 3; ++c) out[c] = in[have >= 3 ? c : 0];
    } else {
      out[0] = have >= 3 ? (299 * in[0] + 587 * in[1] + 114 * in[2] + 500) / 1000 : in[0];
    }
    if (channels % 2 == 0) out[channels - 1] = have % 2 == 0 ? in[have - 1] : 255;
  }
  return result;
}

// Paints a GIF's frames, each over the one before.
class GifReader {
 public:
  explicit GifReader(std::string_view bytes) : rest_(bytes) {
    int error = 0;
    gif_.reset(DGifOpen(&rest_, Read, &error));
    Check(gif_ ? GIF_OK : GIF_ERROR);
    canvas_ = NewImage(DType::kUInt8, {gif_->SHeight, gif_->SWidth, 3});
  }

  const Tensor& canvas() const { return canvas_; }

  bool NextFrame() {
    for (int transparent = NO_TRANSPARENT_COLOR;;) {
      GifRecordType record = UNDEFINED_RECORD_TYPE;
      Check(DGifGetRecordType(gif_.get(), &record));
      if (record == TERMINATE_RECORD_TYPE) return false;
      if (record == IMAGE_DESC_RECORD_TYPE) {
        Paint(transparent);
        return true;
      }
      int code = 0;
      GifByteType* block = nullptr;
      Check(DGifGetExtension(gif_.get(), &code, &block));
      GraphicsControlBlock control{};
      if (code == GRAPHICS_EXT_FUNC_CODE && block && DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
        transparent = control.TransparentColor;
      }
      while (block) Check(DGifGetExtensionNext(gif_.get(), &block));
    }
  }

 private:
  static int Read(GifFileType* gif, GifByteType* out, int size) {
    auto& rest = *static_cast<std::string_view*>(gif->UserData);
    const size_t count = rest.copy(reinterpret_cast<char*>(out), size);
    rest.remove_prefix(count);
    return static_cast<int>(count);
  }

  static void Check(int status) {
    if (status != GIF_OK) throw InvalidArgument("the GIF is damaged or truncated");
  }

  void Paint(int transparent) {
    Check(DGifGetImageDesc(gif_.get()));
    const GifImageDesc& frame = gif_->Image;
    const ColorMapObject* palette = frame.ColorMap ? frame.ColorMap : gif_->SColorMap;
    Check(palette && frame.Width > 0 && frame.Height > 0 ? GIF_OK : GIF_ERROR);
    std::vector<GifPixelType> line(frame.Width);
    const auto paint_rows = [&](int first, int step) {
      for (int y = first; y < frame.Height; y += step) {
        Check(DGifGetLine(gif_.get(), line.data(), frame.Width));
        if (frame.Top + y >= gif_->SHeight) continue;
        uint8_t* row = canvas_.mutable_values<uint8_t>().data() + int64_t{frame.Top + y} * gif_->SWidth * 3;
        for (int64_t x = 0; x < std::min(frame.Width, gif_->SWidth - frame.Left); ++x) {
          if (line[x] == transparent) continue;
          Check(line[x] < palette->ColorCount ? GIF_OK : GIF_ERROR);
          const GifColorType& color = palette->Colors[line[x]];
          std::ranges::copy(std::array{color.Red, color.Green, color.Blue}, row + (frame.Left + x) * 3);
        }
      }
    };
    if (!frame.Interlace) return paint_rows(0, 1);
    paint_rows(0, 8);
    for (int step = 8; step > 1; step /= 2) paint_rows(step / 2, step);
  }

  struct Close {
    void operator()(GifFileType* gif) const { DGifCloseFile(gif, nullptr); }
  };

  std::string_view rest_;
  std::unique_ptr<GifFileType, Close> gif_;
  Tensor canvas_;
};

constexpr size_t kBmpHeaderBytes = 54;

}  // namespace

Tensor NewImage(DType dtype, const Shape& shape) {
  if (shape.size() == 0) throw InvalidArgument("the image is empty: its shape is ", shape);
  if (shape.size() > kMaxImageValues) {
    throw InvalidArgument("an image of shape ", shape, " is over the limit of ", kMaxImageValues, " values");
  }
  MemoryLimit::Check(shape.size(), SizeOf(dtype));
  return Tensor::Zeros(dtype, shape);
}

Tensor DecodeGif(std::string_view bytes, const DecodeOptions& options) {
  GifReader reader(bytes);
  if (!reader.NextFrame()) throw InvalidArgument("the GIF has no frames");
  const Tensor& canvas = reader.canvas();
  if (!options.all_frames) return canvas;
  std::vector<uint8_t> frames;
  do {
    if (std::ssize(frames) + canvas.size() > kMaxImageValues) {
      throw InvalidArgument("the GIF's frames are over the limit of ", kMaxImageValues, " values");
    }
    MemoryLimit::Check(std::ssize(frames) + canvas.size(), 1);
    frames.insert(frames.end(), canvas.values<uint8_t>().begin(), canvas.values<uint8_t>().end());
  } while (reader.NextFrame());
  const Shape shape = {std::ssize(frames) / canvas.size(), canvas.dim(0), canvas.dim(1), 3};
  return Tensor::Adopt(std::move(frames), shape);
}

Tensor DecodeBmp(std::string_view bytes) {
  if (bytes.size() < kBmpHeaderBytes) throw InvalidArgument("the BMP is truncated");
  const size_t start = LoadFixed<uint32_t>(bytes, 10);
  const size_t palette_start = size_t{14} + LoadFixed<uint32_t>(bytes, 14);
  const int64_t width = LoadFixed<int32_t>(bytes, 18), signed_height = LoadFixed<int32_t>(bytes, 22);
  const int64_t height = std::abs(signed_height);
  const int bits = LoadFixed<uint16_t>(bytes, 28);
  const auto compression = LoadFixed<uint32_t>(bytes, 30);
  constexpr uint32_t kBitFields = 3;
  if ((bits != 1 && bits != 4 && bits != 8 && bits != 24 && bits != 32) ||
      (compression != 0 && !(compression == kBitFields && bits == 32))) {
    throw InvalidArgument("only uncompressed BMPs of 1, 4, 8, 24 or 32 bits a pixel can be read; this one has ", bits,
                          " bits and compression ", compression);
  }
  const int64_t stride = (width * bits + 31) / 32 * 4;
  if (width <= 0 || start > bytes.size() || static_cast<int64_t>(bytes.size() - start) / stride < height) {
    throw InvalidArgument("the BMP is truncated or damaged");
  }

  // Blue, green, red and a spare byte for each index. Without one, the index is a grey level.
  const std::string_view palette = bits <= 8 ? bytes.substr(0, start).substr(std::min(start, palette_start)) : "";
  bool grey = bits <= 8;
  for (size_t i = 0; i + 4 <= palette.size(); i += 4) {
    grey = grey && palette[i] == palette[i + 1] && palette[i] == palette[i + 2];
  }
  const int64_t channels = grey ? 1 : std::max(3, bits / 8);
  Tensor image = NewImage(DType::kUInt8, {height, width, channels});
  uint8_t* out = image.mutable_values<uint8_t>().data();
  for (int64_t y = 0; y < height; ++y) {
    const char* row = bytes.data() + start + (signed_height > 0 ? height - 1 - y : y) * stride;
    for (int64_t x = 0; x < width; ++x, out += channels) {
      const char* pixel = row + x * bits / 8;
      if (!palette.empty()) {
        const size_t index = (static_cast<uint8_t>(*pixel) >> (8 - bits - x * bits % 8)) & ((1U << bits) - 1);
        if (4 * index + 4 > palette.size()) throw InvalidArgument("the BMP has a pixel outside its palette");
        pixel = palette.data() + 4 * index;
      }
      std::copy_n(pixel, channels, out);
      if (!grey) std::swap(out[0], out[2]);
    }
  }
  return image;
}

ImageFormat SniffImage(std::string_view bytes) {
  if (bytes.starts_with("\x89PNG\r\n\x1a\n")) return ImageFormat::kPng;
  if (bytes.starts_with("\xff\xd8\xff")) return ImageFormat::kJpeg;
  if (bytes.starts_with("GIF87a") || bytes.starts_with("GIF89a")) return ImageFormat::kGif;
  // Text can begin with "BM" too, but has no zero bytes.
  if (bytes.starts_with("BM") && bytes.substr(0, 32).find('\0') != std::string_view::npos) return ImageFormat::kBmp;
  return ImageFormat::kUnknown;
}

Tensor DecodeImage(std::string_view bytes, const DecodeOptions& options) {
  if (options.channels < 0 || options.channels > 4) {
    throw InvalidArgument("an image has 1 to 4 channels, but ", options.channels, " were asked for");
  }
  Tensor image;
  switch (SniffImage(bytes)) {
    case ImageFormat::kPng: image = DecodePng(bytes, options); break;
    case ImageFormat::kJpeg: image = DecodeJpeg(bytes, options); break;
    case ImageFormat::kGif: image = DecodeGif(bytes, options); break;
    case ImageFormat::kBmp: image = DecodeBmp(bytes); break;
    case ImageFormat::kUnknown: throw InvalidArgument("the ", bytes.size(), " bytes are not a JPEG, PNG, GIF or BMP");
  }
  image = WithChannels(image, options.channels);
  if (options.dtype == DType::kUInt16 && image.dtype() == DType::kUInt8) {
    image = image.Cast(DType::kUInt16);
    for (uint16_t& value : image.mutable_values<uint16_t>()) value *= 257;
  }
  return image;
}

}  // namespace sluice::internal
