// Decoding and encoding. As in TensorFlow, each decoder reads any of the formats.
#include "io/image.h"

#include "ops/common/operands.h"
#include "ops/families.h"
#include "ops/image/parts.h"

namespace sluice::internal {
namespace {

// kFrames is 1 if the result has an axis of frames, 0 if it has none, and -1 if that depends on the file.
template <int kFrames>
void DecodeShape(ShapeContext& c) {
  c.InputOfRank(0, 0);
  const int64_t channels = c.attrs().GetOr<int64_t>("channels", 3), ratio = c.attrs().GetOr<int64_t>("ratio", 1);
  if (channels < 0 || channels > 4) throw InvalidArgument("'channels' must be in [0, 4], but is ", channels);
  if (ratio != 1 && ratio != 2 && ratio != 4 && ratio != 8)
    throw InvalidArgument("'ratio' must be 1, 2, 4 or 8, but is ", ratio);
  if (kFrames < 0 && c.attr<bool>("expand_animations")) return;
  const PartialShape image = {-1, -1, channels > 0 ? channels : -1};
  c.set_output(0, kFrames > 0 ? image.WithNewDim(0, {}) : image);
}

DecodeOptions OptionsOf(const KernelContext& k) {
  const Attrs& attrs = k.attrs();
  return {.channels = static_cast<int>(attrs.GetOr<int64_t>("channels", 3)),
          .dtype = k.output_type(0) == DType::kFloat ? DType::kUInt16 : k.output_type(0),
          .all_frames = attrs.GetOr<bool>("expand_animations", true),
          .ratio = static_cast<int>(attrs.GetOr<int64_t>("ratio", 1)),
          .fancy_upscaling = attrs.GetOr<bool>("fancy_upscaling", true),
          .accurate_dct = attrs.GetOr<std::string>("dct_method", "") == "INTEGER_ACCURATE",
          .acceptable_fraction =
              attrs.GetOr<bool>("try_recover_truncated", false) ? attrs.Get<float>("acceptable_fraction") : 1};
}

template <int kFrames>
void DecodeCpu(KernelContext& k) {
  Tensor image = DecodeImage(k.input(0).scalar<String>(), OptionsOf(k));
  if (kFrames == 0 && image.rank() == 4) {
    if (image.dim(0) != 1)
      throw InvalidArgument("this GIF has ", image.dim(0), " frames; use DecodeGif or DecodeImage");
    image = image.Row(0);
  }
  if (kFrames > 0 && image.rank() == 3) image = image.Reshaped({1, image.dim(0), image.dim(1), image.dim(2)});
  if (k.output_type(0) == DType::kUInt16 && SniffImage(k.input(0).scalar<String>()) != ImageFormat::kPng) {
    for (uint16_t& value : image.mutable_values<uint16_t>()) value &= 0xff00;  // TensorFlow only shifts these.
  }
  if (k.output_type(0) == DType::kFloat) {
    image = Converted(k, image, DType::kFloat);
    for (float& value : image.mutable_values<float>()) value /= UINT16_MAX;
  }
  k.set_output(0, std::move(image));
}

void EncodePngShape(ShapeContext& c) { c.set_output(0, c.WithRankAtLeast(c.input(0), 3).Slice(0, -3)); }

void EncodePngCpu(KernelContext& k) {
  const Tensor& images = k.input(0);
  const int64_t compression = k.attr<int64_t>("compression");
  if (compression < -1 || compression > 9)
    throw InvalidArgument("'compression' must be in [-1, 9], but is ", compression);
  const Shape shape = {images.dim(-3), images.dim(-2), images.dim(-1)};
  int64_t i = 0;
  for (String& file : k.output(0).mutable_values<String>()) {
    file = EncodePng(images.View(i++ * shape.size(), shape), static_cast<int>(compression));
  }
}

}  // namespace

void RegisterImageOps(OpRegistry& registry) {
  registry.Define("DecodeGif").Input("contents: string").Output("image: uint8").Shape(DecodeShape<1>).Cpu(DecodeCpu<1>);
  registry.DefineLike("DecodeBmp", "DecodeGif").Attr("channels: int = 0").Shape(DecodeShape<0>).Cpu(DecodeCpu<0>);
  registry.DefineLike("DecodeJpeg", "DecodeBmp")
      .Attr("ratio: int = 1")
      .Attr("fancy_upscaling: bool = true")
      .Attr("try_recover_truncated: bool = false")
      .Attr("acceptable_fraction: float = 1")
      .Attr("dct_method: {'', 'INTEGER_FAST', 'INTEGER_ACCURATE'} = ''");
  registry.Define("DecodePng")
      .Input("contents: string")
      .Output("image: dtype")
      .Attr("channels: int = 0")
      .Attr("dtype: {uint8, uint16} = uint8")
      .Shape(DecodeShape<0>)
      .Cpu(DecodeCpu<0>);
  registry.DefineLike("DecodeImage", "DecodePng")
      .Attr("dtype: {uint8, uint16, float} = uint8")
      .Attr("expand_animations: bool = true")
      .Shape(DecodeShape<-1>)
      .Cpu(DecodeCpu<-1>);
  registry.Define("EncodePng")
      .Input("image: T")
      .Output("contents: string")
      .Attr("compression: int = -1")
      .Attr("T: {uint8, uint16} = uint8")
      .Shape(EncodePngShape)
      .Cpu(EncodePngCpu);
  RegisterCropOps(registry);
  RegisterResizeOps(registry);
  RegisterSuppressionOps(registry);
}

}  // namespace sluice::internal
