#include "io/checkpoint/tensor_slice.h"

#include <algorithm>
#include <bit>

#include "core/copy.h"
#include "io/text.h"
#include "sluice/proto/checkpoint.pb.h"

namespace sluice::internal {
namespace {

// These three codings keep the order of their values when compared as bytes.

void AppendOrdered(std::string& key, std::string_view text) {
  for (const char c : text) {
    key += c;
    if (c == '\0' || c == '\xff') key += static_cast<char>(~c);
  }
  key.append("\0\1", 2);
}

// Ranks fit in a byte: its count, 0 or 1, and then the byte.
void AppendOrderedRank(std::string& key, int rank) {
  key += static_cast<char>(rank > 0);
  if (rank > 0) key += static_cast<char>(rank);
}

// Big-endian two's complement in n bytes, with the top n bits flipped to give the length.
void AppendOrdered(std::string& key, int64_t value) {
  const int count = static_cast<int>(std::bit_width(static_cast<uint64_t>(value < 0 ? ~value : value))) / 7 + 1;
  const auto flipped = static_cast<uint16_t>(0xffff0000U >> count);
  for (int i = 0; i < count; ++i) {
    const int64_t byte = value >> std::min(63, 8 * (count - 1 - i));
    key += static_cast<char>(byte ^ (i < 2 ? flipped >> (8 - 8 * i) : 0));
  }
}

TensorSlice Checked(TensorSlice slice) {
  bool fits = slice.start.size() == slice.whole.rank();
  for (int i = 0; fits && i < slice.whole.rank(); ++i) {
    fits = slice.length[i] == TensorSlice::kAll
               ? slice.start[i] == 0
               : slice.start[i] >= 0 && slice.length[i] >= 0 && slice.length[i] <= slice.whole.dim(i) - slice.start[i];
  }
  if (fits) return slice;
  throw InvalidArgument("a slice from ", slice.start, " of size ", slice.length, " does not fit ", slice.whole);
}

TensorSlice Overlap(const TensorSlice& a, const TensorSlice& b) {
  TensorSlice both = a;
  const Shape a_shape = a.shape(), b_shape = b.shape();
  for (int i = 0; i < a.whole.rank(); ++i) {
    both.start[i] = std::max(a.start[i], b.start[i]);
    const int64_t end = std::min(a.start[i] + a_shape.dim(i), b.start[i] + b_shape.dim(i));
    both.length[i] = std::max<int64_t>(0, end - both.start[i]);
  }
  return both;
}

}  // namespace

TensorSlice TensorSlice::All(const Shape& whole) { return {whole, Dims(whole.rank(), 0), Dims(whole.rank(), kAll)}; }

TensorSlice TensorSlice::FromProto(const proto::TensorSliceProto& message, const Shape& whole) {
  TensorSlice slice{whole, {}, {}};
  for (const auto& extent : message.extent()) {
    slice.start.push_back(extent.start());
    slice.length.push_back(extent.has_length_case() == proto::TensorSliceProto::Extent::kLength ? extent.length()
                                                                                                : kAll);
  }
  return Checked(slice);
}

std::optional<TensorSlice> TensorSlice::Parse(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const auto number = [&](std::string_view word) {
    if (const std::optional<int64_t> value = ParseInteger(word); value && *value >= 0) return *value;
    throw InvalidArgument("'", text, "' is not a shape and a slice, such as '4 6 0,2:-'");
  };
  const std::vector<std::string> words = SplitAt(text, ' ');
  Dims whole;
  for (size_t i = 0; i + 1 < words.size(); ++i) whole.push_back(number(words[i]));
  TensorSlice slice{whole, {}, {}};
  for (const std::string_view extent : SplitAt(words.back(), ':')) {
    const size_t comma = std::min(extent.find(','), extent.size());
    slice.start.push_back(extent == "-" ? 0 : number(extent.substr(0, comma)));
    slice.length.push_back(extent == "-" ? kAll : number(extent.substr(std::min(comma + 1, extent.size()))));
  }
  return Checked(slice);
}

Shape TensorSlice::shape() const {
  Dims dims = length;
  for (int i = 0; i < dims.size(); ++i) {
    if (dims[i] == kAll) dims[i] = whole.dim(i);
  }
  return dims;
}

void TensorSlice::ToProto(proto::TensorSliceProto* message) const {
  for (int i = 0; i < start.size(); ++i) {
    auto* extent = message->add_extent();
    extent->set_start(start[i]);
    if (length[i] != kAll) extent->set_length(length[i]);
  }
}

std::string TensorSlice::ToSpec() const {
  std::string text;
  for (const int64_t size : whole.dims()) text += StrCat(size, " ");
  for (int i = 0; i < start.size(); ++i) {
    if (i > 0) text += ':';
    text += length[i] == kAll ? "-" : StrCat(start[i], ",", length[i]);
  }
  return text;
}

std::string TensorSlice::Key(std::string_view name) const {
  std::string key(1, '\0');  // Sorts before every name.
  AppendOrdered(key, name);
  AppendOrderedRank(key, whole.rank());
  for (int i = 0; i < start.size(); ++i) {
    AppendOrdered(key, start[i]);
    AppendOrdered(key, length[i]);
  }
  return key;
}

int64_t OverlapSize(const TensorSlice& a, const TensorSlice& b) { return Overlap(a, b).shape().size(); }

void CopyOverlap(const Tensor& from, const TensorSlice& from_slice, Tensor& to, const TensorSlice& to_slice) {
  const TensorSlice both = Overlap(from_slice, to_slice);
  const Shape shape = both.shape();
  const Dims from_strides = from.shape().strides(), to_strides = to.shape().strides();
  const int64_t run = shape.rank() > 0 ? shape.dim(-1) : 1;
  for (int64_t first = 0; first < shape.size(); first += run) {
    int64_t source = 0, target = 0;
    for (int64_t axis = shape.rank() - 1, rest = first; axis >= 0; rest /= both.length[axis--]) {
      const int64_t at = both.start[axis] + rest % both.length[axis];
      source += (at - from_slice.start[axis]) * from_strides[axis];
      target += (at - to_slice.start[axis]) * to_strides[axis];
    }
    CopyElements(from, source, to, target, run);
  }
}

}  // namespace sluice::internal
