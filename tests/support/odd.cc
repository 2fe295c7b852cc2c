#include "tests/support/odd.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "core/copy.h"
#include "io/image/image.h"
#include "ops/audio/wav.h"
#include "sluice/data.h"

namespace sluice {
namespace {

using namespace std::string_literals;
using Kind = AttrValue::Kind;

// None holds a slash, so as paths they all stay in the working folder.
const std::vector<std::string>& Words() {
  static const std::vector<std::string> words = {"",
                                                 "a",
                                                 "1",
                                                 "-2.5",
                                                 "1,2",
                                                 "a b c",
                                                 "a|(b+)",
                                                 "{}",
                                                 "{} {}",
                                                 "UTF-8",
                                                 "UTF-16-LE",
                                                 "NHWC",
                                                 "NCHW",
                                                 "NDHWC",
                                                 "SAME",
                                                 "ij,jk->ik",
                                                 "...ii->...i",
                                                 "a-b",
                                                 "union",
                                                 "bilinear",
                                                 "NEAREST",
                                                 "BILINEAR",
                                                 "CONSTANT",
                                                 "GZIP",
                                                 "YWJj",
                                                 "2 0,1",
                                                 "x",
                                                 "\xc3\xa9\xe2\x82\xac",
                                                 "RIGHT_LEFT",
                                                 "ROW_SPLITS",
                                                 "VALUE_ROWIDS",
                                                 "FIRST_DIM_SIZE"};
  return words;
}

int64_t OddInt(Dice& dice) {
  constexpr int64_t kMax32 = std::numeric_limits<int32_t>::max(), kMax64 = std::numeric_limits<int64_t>::max();
  if (dice.OneIn(2)) return dice.Among<int64_t>({0, 0, -1, -1, 1, 2, 3, 4, -2, -3, -7, 9, 40, 300});
  return dice.Among<int64_t>({kMax32, kMax32 - 1, -kMax32 - 1, 1 << 30, kMax32 + 2, int64_t{1} << 32, int64_t{1} << 40,
                              int64_t{1} << 62, kMax64, kMax64 - 1, -kMax64, -kMax64 - 1});
}

double OddReal(Dice& dice) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return dice.Among(
      {std::nan(""), kInfinity, -kInfinity, 0.0, -0.0, -1.0, 1.0, 1.5, 1e-40, 1e-20, 3e9, 1e19, 3e38, -3e38});
}

std::vector<int64_t> PlainInts(Dice& dice, int64_t count, int64_t size) {
  std::vector<int64_t> values(count);
  const int64_t style = dice.Below(8);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t styles[] = {0, 1, size, size, i, i % size, i * size, dice.Below(size + 1)};
    values[i] = styles[style];
  }
  return values;
}

template <typename Make>
auto ListOf(int64_t count, Make make) {
  std::vector<decltype(make())> list(count);
  for (int64_t i = 0; i < count; ++i) list[i] = make();
  return list;
}

PartialShape PlainShape(Dice& dice, int64_t size) {
  return dice.OneIn(3) ? PartialShape::Unknown() : PartialShape(PlainDims(dice, size));
}

Dims OddDims(Dice& dice, Dims dims) {
  const int change = static_cast<int>(dice.Below(8));
  if (change == 0) return Dims(dice.Among({0, 0, 7, 9, kMaxRank}), 1);
  if (change <= 2 || dims.empty()) {
    if (dims.size() < kMaxRank) dims.insert(static_cast<int>(dice.Below(dims.size() + 1)), dice.Below(3));
  } else if (change == 3) {
    dims.erase(static_cast<int>(dice.Below(dims.size())));
  } else {
    dims[dice.Below(dims.size())] = OddSize(dice);
  }
  return dims;
}

Tensor OddElement(Dice& dice, const Tensor& value, int64_t i) {
  if (value.dtype() == DType::kString) return Tensor::Scalar(OddText(dice, std::string(value.values<String>()[i])));
  const bool is_real = IsFloating(value.dtype()) || IsComplex(value.dtype());
  return (is_real ? Tensor::Scalar(OddReal(dice)) : Tensor::Scalar(OddInt(dice))).Cast(value.dtype());
}

// Drops or repeats a member, or changes one.
template <typename T, typename Change>
std::vector<T> OddList(Dice& dice, std::vector<T> list, T fresh, Change change) {
  if (list.empty() || dice.OneIn(6)) {
    list.push_back(list.empty() ? fresh : T(list.back()));
  } else if (dice.OneIn(6)) {
    list.resize(dice.Below(std::ssize(list)));
  } else {
    const int64_t i = dice.Below(std::ssize(list));
    list[i] = change(list[i]);
  }
  return list;
}

}  // namespace

int64_t Setting(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : otherwise;
}

const std::vector<std::string>& EncodedSamples() {
  static const std::vector<std::string> samples = [] {
    const Tensor image = Resized(Tensor::Of<uint8_t>({0, 90, 200, 255}), {4, 4, 3});
    const std::string example =
        MakeExample({{"a", Tensor::Of({1.5F, 2.F})}, {"x", Tensor::Of({1, 2})}, {"1", Tensor::Scalar("b")}});
    const std::string feature = "\x12\x06\x0a\x04\x00\x00\x80\x3f"s, list = "\x0a\x08" + feature;
    return std::vector<std::string>{
        internal::EncodePng(image),
        internal::EncodeJpeg(image),
        internal::EncodeWav(std::vector{0.F, 0.5F, -0.5F, 1.F}, 2, 8000),
        "GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"s,
        "BM\x3a\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\1\0\0\0\1\0\0\0\1\0\x18"s + std::string(25, '\0') + "\1\2\3\0"s,
        example,
        example + "\x12\x11\x0a\x0f\x0a\x01"s + "a\x12\x0a" + list,   // A SequenceExample.
        "\x08\x01\x12\x04\x12\x02\x08\x02\x2a\x04\x00\x00\x80\x3f"s,  // A TensorProto.
        "\x78\x9c\x4b\x04\x00\x00\x62\x00\x62"s,                      // "a", deflated.
        R"({"features":{"feature":{"a":{"floatList":{"value":[1]}}}}})"};
  }();
  return samples;
}

Dims PlainDims(Dice& dice, int64_t size) {
  Dims dims(dice.Among({0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 4, 4, 5}), size);
  if (dice.OneIn(2) && !dims.empty())
    dims[dice.OneIn(2) ? dims.size() - 1 : dice.Below(dims.size())] =
        dice.Among<int64_t>({1, 2, 3, 4, size + 1, 2 * size, 4 * size});
  return dims;
}

Tensor PlainTensor(Dice& dice, DType dtype, const Shape& shape, int64_t size) {
  if (StorageType(dtype) == DType::kResource) return {dtype, shape};
  if (dtype == DType::kString) {
    Tensor tensor(dtype, shape);
    const std::string& common = dice.Among(dice.OneIn(2) ? Words() : EncodedSamples());
    const bool alike = !dice.OneIn(4);
    for (String& text : tensor.mutable_values<String>()) text = alike ? common : dice.Among(Words());
    return tensor;
  }
  if ((!IsFloating(dtype) && !IsComplex(dtype)) || dice.OneIn(4)) {
    return Tensor::OfInts(DType::kInt64, PlainInts(dice, shape.size(), size)).Reshaped(shape).Cast(dtype);
  }
  return Tensor::Adopt(ListOf(shape.size(), [&] { return dice.Uniform(); }), shape).Cast(dtype);
}

DType AnyType(Dice& dice) { return static_cast<DType>(1 + dice.Below(static_cast<int>(DType::kUInt64))); }

AttrValue PlainAttr(Dice& dice, const internal::AttrDef& attr, int64_t size) {
  const auto type = [&] {
    const DType common = dice.Among({DType::kFloat, DType::kFloat, DType::kInt64, DType::kString});
    if (!dice.OneIn(3) && (attr.allowed_types.empty() || std::ranges::count(attr.allowed_types, common))) return common;
    return attr.allowed_types.empty() ? AnyType(dice) : dice.Among(attr.allowed_types);
  };
  const auto word = [&] { return dice.Among(attr.allowed_strings.empty() ? Words() : attr.allowed_strings); };
  const auto shape = [&] { return PlainShape(dice, size); };
  const auto real = [&] { return static_cast<float>(dice.OneIn(2) ? 1 : 2 * dice.Uniform()); };
  const auto tensor = [&] { return PlainTensor(dice, DType::kFloat, PlainDims(dice, size), size); };
  const int64_t least = attr.minimum.value_or(0), count = std::max(least, dice.Among<int64_t>({0, 1, 1, 1, 2}));
  switch (attr.kind) {
    case Kind::kInt: {
      if (!attr.is_list) return std::max(attr.minimum.value_or(-1), dice.Among<int64_t>({0, 1, 1, 2, size, -1}));
      Dims list(std::max(least, dice.Among<int64_t>({0, 1, 2, 4, 4, 4, 5, 8})), dice.OneIn(8) ? 0 : 1);
      for (int i = 1; i + 1 < list.size(); ++i) list[i] += dice.OneIn(4);
      return list;
    }
    case Kind::kFloat:
      return attr.is_list ? AttrValue(ListOf(dice.Among({1, 2, 4}), [&] { return dice.OneIn(4) ? real() : 1.F; }))
                          : real();
    case Kind::kBool: return attr.is_list ? AttrValue(std::vector<bool>(count, dice.OneIn(2))) : dice.OneIn(2);
    case Kind::kType: return attr.is_list ? AttrValue(ListOf(count, type)) : type();
    case Kind::kString: return attr.is_list ? AttrValue(ListOf(count, word)) : word();
    case Kind::kShape: return attr.is_list ? AttrValue(ListOf(count, shape)) : shape();
    case Kind::kTensor: return attr.is_list ? AttrValue(ListOf(count, tensor)) : tensor();
    case Kind::kOpaque: break;
  }
  return AttrValue::Opaque{};
}

int64_t OddSize(Dice& dice) {
  return dice.Among<int64_t>(
      {0, 0, 0, 0, 1, 1, 2, 3, 5, 17, 33, (int64_t{1} << 31) - 1, int64_t{1} << 32, int64_t{1} << 40});
}

std::string OddText(Dice& dice, std::string text) {
  if (text.empty() || dice.OneIn(4)) return dice.Among(dice.OneIn(2) ? Words() : EncodedSamples());
  const auto at = static_cast<size_t>(dice.Below(std::ssize(text)));
  switch (dice.Below(4)) {
    case 0: return text.substr(0, at);
    case 1:
      return text.insert(at, dice.Among({"99999999999999999999", "-", "\"", "%n", "...", "\xff\xff\xff\x7f", ","}));
    default: text[at] = dice.Among<char>({'\0', '\1', '\x7f', '\x80', '\xff', static_cast<char>(text[at] + 1)});
  }
  return text;
}

Tensor Resized(const Tensor& value, const Dims& dims) {
  constexpr double kMostElements = 5000;
  double extent = 1;
  for (const int64_t size : dims) extent *= static_cast<double>(std::max<int64_t>(size, 1));
  if (extent > (std::ranges::count(dims, 0) ? 0x1p48 : kMostElements)) return value;
  Tensor result = Tensor::Zeros(value.dtype(), dims);
  for (int64_t at = 0; value.size() > 0 && at < result.size(); at += value.size()) {
    internal::CopyElements(value, 0, result, at, std::min(value.size(), result.size() - at));
  }
  return result;
}

Tensor OddTensor(Dice& dice, const Tensor& value) {
  if (value.size() == 0 || StorageType(value.dtype()) == DType::kResource || dice.OneIn(3)) {
    return Resized(value, OddDims(dice, value.shape().dims()));
  }
  const int64_t i = dice.Below(value.size());
  const Tensor element = OddElement(dice, value, i);
  if (dice.OneIn(3)) return Resized(element, value.shape().dims());
  Tensor result = value.Clone();
  internal::CopyElements(element, 0, result, i, 1);
  return result;
}

AttrValue OddAttr(Dice& dice, const AttrValue& value) {
  const auto integer = [&](int64_t) { return OddInt(dice); };
  const auto real = [&](float) { return static_cast<float>(OddReal(dice)); };
  const auto type = [&](DType) { return AnyType(dice); };
  const auto text = [&](const std::string& old) { return OddText(dice, old); };
  const auto shape = [&](const PartialShape& old) {
    const PartialShape odd = OddDims(dice, old.dims());
    return odd.rank() > 0 && dice.OneIn(4) ? odd.WithDim(0, dice.OneIn(2) ? -1 : OddInt(dice)) : odd;
  };
  const auto one_or_list = [&]<typename T>(T fresh, auto change) -> AttrValue {
    if (!value.is_list()) return change(value.get<T>());
    return OddList<T>(dice, value.get<std::vector<T>>(), fresh, change);
  };
  switch (value.kind()) {
    case Kind::kInt:
      if (!value.is_list()) return OddInt(dice);
      return OddList<int64_t>(dice, {value.get<Dims>().begin(), value.get<Dims>().end()}, 1, integer);
    case Kind::kFloat: return one_or_list(1.F, real);
    case Kind::kBool: return one_or_list(true, [](bool old) { return !old; });
    case Kind::kType: return one_or_list(DType::kFloat, type);
    case Kind::kString: return one_or_list("a"s, text);
    case Kind::kShape: return one_or_list(PartialShape(), shape);
    case Kind::kTensor: return one_or_list(Tensor::Scalar(1), [&](const Tensor& old) { return OddTensor(dice, old); });
    case Kind::kOpaque: break;
  }
  return value;
}

}  // namespace sluice
