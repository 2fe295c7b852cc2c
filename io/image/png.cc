#include <png.h>

#include "io/image/codecs.h"

namespace sluice::internal {
namespace {

// libpng's error handler must not return. An exception unwinds its frames as longjmp would, and runs our destructors.
[[noreturn]] void Fail(png_structp /*png*/, png_const_charp message) { throw InvalidArgument("bad PNG: ", message); }
void IgnoreWarning(png_structp /*png*/, png_const_charp /*message*/) {}

struct Png {
  explicit Png(bool writing)
      : png((writing ? png_create_write_struct : png_create_read_struct)(PNG_LIBPNG_VER_STRING, nullptr, Fail,
                                                                         IgnoreWarning)),
        info(png_create_info_struct(png)),
        writing(writing) {
    if (!info) throw ResourceExhausted("no memory for a PNG");
  }
  Png(const Png&) = delete;
  Png& operator=(const Png&) = delete;
  ~Png() {
    if (writing) {
      png_destroy_write_struct(&png, &info);
    } else {
      png_destroy_read_struct(&png, &info, nullptr);
    }
  }

  png_structp png;
  png_infop info;
  bool writing;
};

void ReadBytes(png_structp png, png_bytep out, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.copy(reinterpret_cast<char*>(out), count) != count) Fail(png, "it is truncated");
  rest.remove_prefix(count);
}

void WriteBytes(png_structp png, png_bytep bytes, size_t count) {
  static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(bytes), count);
}

}  // namespace

Tensor DecodePng(std::string_view bytes, const DecodeOptions& options) {
  const Png reader(/*writing=*/false);
  png_structp png = reader.png;
  png_infop info = reader.info;
  png_set_read_fn(png, &bytes, ReadBytes);
  png_read_info(png, info);

  const int type = png_get_color_type(png, info);
  const bool transparent = png_get_valid(png, info, PNG_INFO_tRNS) != 0;
  const bool has_color = (type & PNG_COLOR_MASK_COLOR) != 0;
  const bool has_alpha = (type & PNG_COLOR_MASK_ALPHA) != 0 || transparent;
  const int stored = type == PNG_COLOR_TYPE_PALETTE ? 3 + int{transparent} : png_get_channels(png, info);
  const int channels = options.channels > 0 ? options.channels : stored;
  const bool wide = options.dtype == DType::kUInt16 && png_get_bit_depth(png, info) == 16;

  png_set_expand(png);
  if (wide) {
    png_set_swap(png);
  } else {
    png_set_strip_16(png);
  }
  if (channels % 2 == 1 && has_alpha) png_set_strip_alpha(png);
  if (channels % 2 == 0 && !has_alpha) png_set_add_alpha(png, 0xffff, PNG_FILLER_AFTER);
  if (channels < 3 && has_color) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
  if (channels >= 3 && !has_color) png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);

  Tensor image = NewImage(wide ? DType::kUInt16 : DType::kUInt8,
                          {png_get_image_height(png, info), png_get_image_width(png, info), channels});
  const size_t stride = image.byte_size() / image.dim(0);
  if (png_get_rowbytes(png, info) != stride) Fail(png, "its pixels have an unexpected layout");
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < image.dim(0); ++y) {
      png_read_row(png, static_cast<png_bytep>(image.mutable_data()) + y * stride, nullptr);
    }
  }
  return image;
}

std::string EncodePng(const Tensor& image, int compression) {
  const bool wide = image.dtype() == DType::kUInt16;
  if ((!wide && image.dtype() != DType::kUInt8) || image.rank() != 3 || image.size() == 0 || image.dim(2) > 4) {
    throw InvalidArgument("a PNG is made from uint8 or uint16 [height, width, 1 to 4 channels], not from ",
                          image.dtype(), image.shape());
  }
  constexpr int kTypes[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB, PNG_COLOR_TYPE_RGBA};
  std::string bytes;
  const Png writer(/*writing=*/true);
  png_set_write_fn(writer.png, &bytes, WriteBytes, [](png_structp /*png*/) {});
  png_set_compression_level(writer.png, compression);
  png_set_IHDR(writer.png, writer.info, image.dim(1), image.dim(0), wide ? 16 : 8, kTypes[image.dim(2) - 1],
               PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  png_write_info(writer.png, writer.info);
  if (wide) png_set_swap(writer.png);
  const size_t stride = image.byte_size() / image.dim(0);
  for (int64_t y = 0; y < image.dim(0); ++y) {
    png_write_row(writer.png, static_cast<png_const_bytep>(image.data()) + y * stride);
  }
  png_write_end(writer.png, nullptr);
  return bytes;
}

}  // namespace sluice::internal
