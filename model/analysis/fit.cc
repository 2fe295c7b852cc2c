#include "model/analysis/fit.h"

#include <algorithm>
#include <cmath>

#include "io/data/convert.h"
#include "model/analysis/roles.h"

namespace sluice::internal {
namespace {

constexpr int kMostChannels = 4;  // Red, green, blue and alpha.

bool TakesImageBatches(const Node& node) {
  return node.def && !node.inputs.empty() &&
         (node.def->FindAttr("data_format") || node.input_arg(0).name == "images") && !node.Computes("BiasAdd");
}

// Old graphs often declare no shape, but what first reads an image or a file's bytes shows its rank.
PartialShape EvidentShape(const Roles& roles, Output input, bool is_image) {
  if (input.shape().has_rank()) return input.shape();
  constexpr int kStepsToLook = 8;  // Enough for casting, scaling and shifting pixels.
  const Node* node = &NodeOf(input);
  for (int step = 0; step < kStepsToLook; ++step) {
    const std::span<const Consumers::Use> uses = roles.consumers().Of(*node);
    const auto use = std::ranges::find_if(uses, [](const Consumers::Use& u) { return !ReadsOnlyShapes(*u.node); });
    if (use == uses.end()) break;
    node = use->node;
    if (DecodesAFile(*node)) return {};
    if (node->Computes("ParseExample") && step == 0) return {-1};
    if (!is_image || node->Computes("Reshape")) break;
    if (node->Computes("ExpandDims")) return PartialShape::OfRank(3);
    if (TakesImageBatches(*node)) return PartialShape::OfRank(4);
  }
  return input.shape();
}

Dims WithoutOnes(const Dims& dims) {
  Dims rest;
  for (const int64_t size : dims) {
    if (size != 1) rest.push_back(size);
  }
  return rest;
}

// The sizes that `wanted` has for an example of shape `have`, if the order of its elements leaves no doubt.
std::optional<Dims> Reshape(const Dims& have, const PartialShape& wanted) {
  if (wanted.CouldBe(have)) return have;
  const int64_t count = Shape(have).size();
  Dims dims = wanted.dims();
  if (wanted.IsFullyKnown()) {
    const Dims from = WithoutOnes(have), to = WithoutOnes(dims);
    const bool fits = wanted.size().Is(count) && (from == to || from.size() == 1 || to.size() == 1);
    return fits ? std::optional(dims) : std::nullopt;
  }
  if (have.empty() && WithoutOnes(dims).size() == 1) return Dims(dims.size(), 1);
  Dims changed = have;  // Grey images come with and without an axis for their one channel.
  if (have.size() + 1 == dims.size() && dims.back() == 1) changed.push_back(1);
  if (have.size() == dims.size() + 1 && have.back() == 1) changed.pop_back();
  return wanted.CouldBe(changed) ? std::optional(changed) : std::nullopt;
}

// One channel of an image whose three are all the same.
Tensor GreyOf(const Tensor& images) {
  if (images.rank() < 3 || images.dim(-1) != 3 || !IsPlain(images.dtype())) return {};
  Dims dims = images.shape().dims();
  dims.back() = 1;
  Tensor grey(images.dtype(), dims);
  const size_t width = SizeOf(images.dtype());
  for (int64_t i = 0; i < grey.size(); ++i) {
    const char* pixel = static_cast<const char*>(images.data()) + 3 * i * width;
    if (!std::equal(pixel, pixel + 2 * width, pixel + width)) return {};
    std::copy_n(pixel, width, static_cast<char*>(grey.mutable_data()) + i * width);
  }
  return grey;
}

}  // namespace

Fitter::Fitter(const Model& model, Output input, std::string name, std::string source, bool is_image)
    : name_(std::move(name)),
      source_(std::move(source)),
      shape_(EvidentShape(model.anatomy().roles(), input, is_image)),
      is_image_(is_image && input.dtype() != DType::kString),
      is_label_(model.anatomy().IsLabel(input)),
      names_flags_(model.messages().name_flags) {}

Tensor Fitter::Reshaped(const Tensor& batch, const PartialShape& example) const {
  Dims have = batch.shape().dims();
  have.erase(0);
  if (std::optional<Dims> dims = Reshape(have, example)) {
    dims->insert(0, batch.dim(0));
    return batch.Reshaped(*dims);
  }
  const Tensor grey = is_image_ ? GreyOf(batch) : Tensor();
  return grey ? Reshaped(grey, example) : grey;
}

Tensor Fitter::OneHot(const Tensor& batch) const {
  if (!is_label_ || shape_.rank() != 2 || shape_.dim(1).value() < 2 || batch.size() != batch.dim(0)) return {};
  if (!IsPlain(batch.dtype())) return {};
  const int64_t classes = shape_.dim(1).value();
  const Tensor numbers = batch.Cast(DType::kDouble);
  Tensor hot = Tensor::Zeros(DType::kUInt8, {batch.size(), classes});
  for (int64_t i = 0; i < batch.size(); ++i) {
    const double number = numbers.values<double>()[i];
    if (!(number >= 0 && number < static_cast<double>(classes)) || number != std::floor(number)) {
      throw InvalidArgument("'", source_, "' holds ", number, ", but '", name_, "' takes a class from 0 to ",
                            classes - 1);
    }
    hot.mutable_values<uint8_t>()[i * classes + static_cast<int64_t>(number)] = 1;
  }
  return hot.Cast(batch.dtype());
}

Tensor Fitter::Unbatched(const Tensor& value) const {
  const Tensor row = Reshaped(AsOneRow(value), shape_);
  return row ? row.Row(0) : row;
}

Tensor Fitter::Value(const Tensor& value) const {
  if (shape_.CouldBe(value.shape())) return value;
  if (shape_.rank() > 0) {
    const bool as_one = shape_.dim(0).CouldBe(1),
               as_many = value.rank() > 0 && !is_image_ && shape_.dim(0).CouldBe(value.dim(0));
    const Tensor one = AsOneRow(value);
    Tensor fitted = as_one && shape_.CouldBe(one.shape()) ? one : Tensor();
    if (!fitted && as_many) fitted = Reshaped(value, shape_.Slice(1));
    if (!fitted && as_one) fitted = Reshaped(one, shape_.Slice(1));
    if (!fitted && (as_many || (as_one && value.rank() == 0))) fitted = OneHot(as_many ? value : one);
    if (fitted) return fitted;
  }
  if (const Tensor fitted = Unbatched(value)) return fitted;
  Refuse(StrCat("'", source_, "'"), value.shape());
}

bool Fitter::TakesBatches(const Tensor& batch) const {
  if (shape_.rank() == 0) return false;
  return Reshaped(batch, shape_.Slice(1)) || !Unbatched(batch.Row(0));
}

Tensor Fitter::Batch(const Tensor& batch, const std::string& file) const {
  Tensor fitted = shape_.rank() == 0 ? Tensor() : Reshaped(batch, shape_.Slice(1));
  if (!fitted) fitted = OneHot(batch);
  if (!fitted && batch.dim(0) == 1) fitted = Unbatched(batch.Row(0));
  if (fitted) return fitted;
  Refuse(file.empty() ? StrCat("each example of '", source_, "'") : StrCat("'", file, "'"), batch.Row(0).shape());
}

std::string Fitter::ImageRemedy(const Shape& shape) const {
  if (!names_flags_) return "; `image` can change an image's size and channels";
  if (shape_.rank() < 3 || shape.rank() < 3) {
    return StrCat("; --image ", name_, "=size:HxW,channels:C changes an image's size and channels");
  }
  const bool has_channel_axis = shape_.rank() > 3 || shape_.dim(-1).value() <= kMostChannels;
  const int width_axis = has_channel_axis ? -2 : -1;
  const Dim height = shape_.dim(width_axis - 1), width = shape_.dim(width_axis);
  const Dim channels = has_channel_axis ? shape_.dim(-1) : Dim(1);
  std::string steps;
  if (!height.CouldBe(shape.dim(-3)) || !width.CouldBe(shape.dim(-2))) steps = StrCat(",size:", height, "x", width);
  if (!channels.CouldBe(shape.dim(-1))) steps += StrCat(",channels:", channels);
  if (steps.empty() || channels.value() > kMostChannels) return "";
  return StrCat("; add --image ", name_, "=", steps.substr(1));
}

void Fitter::Refuse(const std::string& what, const Shape& shape) const {
  throw InvalidArgument(what, is_image_ ? " is an image of" : " has", " shape ", shape, ", but '", name_, "' takes ",
                        shape_, is_image_ ? ImageRemedy(shape) : "");
}

}  // namespace sluice::internal
