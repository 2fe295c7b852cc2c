#include "io/data/array_file.h"

#include <algorithm>

#include "core/copy.h"
#include "io/coding.h"
#include "io/data/convert.h"
#include "io/text.h"

namespace sluice {
namespace internal {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

constexpr std::pair<std::string_view, DType> kNpyTypes[] = {
    {"f2", DType::kHalf},      {"f4", DType::kFloat},      {"f8", DType::kDouble}, {"i1", DType::kInt8},
    {"i2", DType::kInt16},     {"i4", DType::kInt32},      {"i8", DType::kInt64},  {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},    {"u4", DType::kUInt32},     {"u8", DType::kUInt64}, {"b1", DType::kBool},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128}};

DType IdxType(char code) {
  switch (code) {
    case 0x08: return DType::kUInt8;
    case 0x09: return DType::kInt8;
    case 0x0b: return DType::kInt16;
    case 0x0c: return DType::kInt32;
    case 0x0d: return DType::kFloat;
    case 0x0e: return DType::kDouble;
    default: return DType::kInvalid;
  }
}

// What follows `'key':` in a Python dictionary.
std::string_view ValueOf(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  return colon == std::string_view::npos ? "" : Trim(dictionary.substr(colon + 1));
}

// From UTF-32.
std::string Utf8Of(std::string_view words) {
  std::string text;
  for (size_t i = 0; i < words.size(); i += 4) AppendUtf8(text, LoadFixed<int32_t>(words, i));
  return text;
}

// Reorders elements that are laid out with the first axis varying fastest.
Tensor FromFortranOrder(const Tensor& stored) {
  Tensor result(stored.dtype(), stored.shape());
  const Dims strides = result.shape().strides();
  Dims index(result.rank(), 0);
  for (int64_t from = 0, to = 0; from < stored.size(); ++from) {
    CopyElements(stored, from, result, to, 1);
    for (int axis = 0; axis < result.rank(); ++axis) {
      to += strides[axis];
      if (++index[axis] < result.dim(axis)) break;
      to -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

Shape WithRows(const Shape& shape, size_t rows) {
  Dims dims = shape.dims();
  dims[0] = static_cast<int64_t>(rows);
  return dims;
}

class ArraySource : public DataSource {
 public:
  ArraySource(ArrayFile array, DType dtype) : array_(std::move(array)), dtype_(dtype) {
    if (array_.shape().rank() == 0) throw InvalidArgument("'", array_.path(), "' holds a scalar, and no examples");
  }

  int64_t size() const override { return array_.shape().dim(0); }
  Tensor Read(std::span<const int64_t> rows) override {
    return ConvertExactly(array_.ReadRows(rows), dtype_,
                          [&](int64_t i) { return StrCat("row ", rows[i], " of '", array_.path(), "'"); });
  }

 private:
  ArrayFile array_;
  DType dtype_;
};

}  // namespace

bool ArrayFile::Recognizes(const InputFile& file) {
  const std::string head = file.ReadUpTo(0, kNpyMagic.size());
  return head == kNpyMagic ||
         (head.size() > 4 && head[0] == 0 && head[1] == 0 && IdxType(head[2]) != DType::kInvalid && head[3] != 0);
}

ArrayFile::ArrayFile(InputFile file) : file_(std::move(file)) {
  if (!Recognizes(file_)) throw InvalidArgument("'", path(), "' is not an .npy or IDX file");
  bool fortran_order = false;
  try {
    if (file_.Read(0, 1)[0] == 0) {
      ReadIdxHeader();
    } else {
      fortran_order = ReadNpyHeader();
    }
  } catch (const Error& error) {
    throw error.code() == Code::kInvalidArgument ? error.WithContext(StrCat("'", path(), "'")) : error;
  }
  if ((file_.size() - start_) / element_bytes_ < static_cast<uint64_t>(shape_.size())) {
    throw DataLoss("'", path(), "' is truncated: ", file_.size(), " bytes are too few for ", dtype_, shape_);
  }
  const uint64_t end = start_ + shape_.size() * element_bytes_;
  if (file_.ReadUpTo(end, kNpyMagic.size()) == kNpyMagic) {
    throw InvalidArgument("'", path(), "' holds several arrays, one after another; join them, or save an .npz");
  }
  // Less than a row is padding, such as a newline that a transfer added.
  const uint64_t row_bytes = element_bytes_ * (shape_.rank() > 1 ? shape_.size(1, shape_.rank()) : 1);
  if (file_.size() > end && file_.size() - end >= row_bytes) {
    throw DataLoss("'", path(), "' has ", file_.size() - end, " bytes more than the ", dtype_, shape_,
                   " that its header names; correct the header, or those rows would be lost");
  }
  if (fortran_order && shape_.rank() > 1) transposed_ = FromFortranOrder(ReadAll());
}

bool ArrayFile::ReadNpyHeader() {
  const std::string fixed = file_.Read(0, 12);
  const bool short_header = fixed[kNpyMagic.size()] == 1;
  const uint64_t length = short_header ? LoadFixed<uint16_t>(fixed, 8) : LoadFixed<uint32_t>(fixed, 8);
  const std::string header = file_.Read(short_header ? 10 : 12, length);
  start_ = (short_header ? 10 : 12) + length;

  std::string_view type = ValueOf(header, "descr"), sizes = ValueOf(header, "shape");
  if (type.starts_with('[')) throw InvalidArgument("it holds records; save each field as an array of its own");
  if (type.size() < 4 || !sizes.starts_with('(')) throw InvalidArgument("its header is damaged");
  big_endian_ = type[1] == '>';
  type = type.substr(2, type.find(type[0], 2) - 2);
  if (type.starts_with('O')) throw InvalidArgument("it holds pickled objects; save it with a number or string dtype");
  if (type.starts_with('S') || type.starts_with('U')) {
    dtype_ = DType::kString;
    word_bytes_ = type[0] == 'U' ? 4 : 1;
    element_bytes_ = word_bytes_ * std::clamp<int64_t>(ParseInteger(type.substr(1)).value_or(0), 0, INT32_MAX);
  } else if (const auto* known = std::ranges::find(kNpyTypes, type, [](const auto& entry) { return entry.first; });
             known != std::end(kNpyTypes)) {
    dtype_ = known->second;
    element_bytes_ = SizeOf(dtype_);
    word_bytes_ = element_bytes_ / (IsComplex(dtype_) ? 2 : 1);
  }
  if (element_bytes_ == 0) throw InvalidArgument("its dtype '", type, "' is not one that a tensor can have");

  Dims dims;
  for (const std::string& word : SplitAt(sizes.substr(1, sizes.find(')') - 1), ',')) {
    if (Trim(word).empty()) continue;
    // Python 2 wrote "3L".
    const std::optional<int64_t> size = ParseInteger(Trim(std::string_view(word).substr(0, word.find('L'))));
    if (!size) throw InvalidArgument("its header is damaged");
    dims.push_back(*size);
  }
  shape_ = dims;
  return ValueOf(header, "fortran_order").starts_with("True");
}

void ArrayFile::ReadIdxHeader() {
  const std::string fixed = file_.Read(0, 4);
  dtype_ = IdxType(fixed[2]);
  element_bytes_ = word_bytes_ = SizeOf(dtype_);
  big_endian_ = true;
  const std::string sizes = file_.Read(4, size_t{4} * static_cast<uint8_t>(fixed[3]));
  Dims dims;
  for (size_t i = 0; i < sizes.size(); i += 4) dims.push_back(__builtin_bswap32(LoadFixed<uint32_t>(sizes, i)));
  shape_ = dims;
  start_ = 4 + sizes.size();
}

void ArrayFile::ReadElements(int64_t first, int64_t count, Tensor& out, int64_t at) const {
  const size_t size = count * element_bytes_;
  std::string text(dtype_ == DType::kString ? size : 0, '\0');
  char* bytes = dtype_ == DType::kString ? text.data() : static_cast<char*>(out.mutable_data()) + at * element_bytes_;
  file_.ReadInto(start_ + first * element_bytes_, size, bytes);
  if (big_endian_ && word_bytes_ > 1) {
    for (size_t i = 0; i < size; i += word_bytes_) std::reverse(bytes + i, bytes + i + word_bytes_);
  }
  if (dtype_ == DType::kBool) std::transform(bytes, bytes + size, bytes, [](char byte) { return byte != 0; });
  if (dtype_ != DType::kString) return;
  for (int64_t i = 0; i < count; ++i) {
    const std::string_view padded(bytes + i * element_bytes_, element_bytes_);
    std::string value = word_bytes_ == 1 ? std::string(padded) : Utf8Of(padded);
    value.erase(value.find_last_not_of('\0') + 1);
    out.mutable_values<String>()[at + i] = value;
  }
}

Tensor ArrayFile::ReadAll() const {
  if (transposed_) return transposed_;
  Tensor tensor(dtype_, shape_);
  ReadElements(0, shape_.size(), tensor, 0);
  return tensor;
}

Tensor ArrayFile::ReadRows(std::span<const int64_t> rows) const {
  if (transposed_) return GatherRows(transposed_, rows);
  Tensor tensor(dtype_, WithRows(shape_, rows.size()));
  const int64_t width = shape_.size(1, shape_.rank());
  for (int64_t begin = 0, end = 0; begin < std::ssize(rows); begin = end) {
    for (end = begin + 1; end < std::ssize(rows) && rows[end] == rows[end - 1] + 1;) ++end;
    ReadElements(rows[begin] * width, (end - begin) * width, tensor, begin * width);
  }
  return tensor;
}

Tensor GatherRows(const Tensor& tensor, std::span<const int64_t> rows) {
  Tensor result(tensor.dtype(), WithRows(tensor.shape(), rows.size()));
  const int64_t width = tensor.shape().size(1, tensor.rank());
  for (int64_t i = 0; i < std::ssize(rows); ++i) CopyElements(tensor, rows[i] * width, result, i * width, width);
  return result;
}

std::shared_ptr<DataSource> RowsOfArray(ArrayFile array, DType dtype) {
  return std::make_shared<ArraySource>(std::move(array), dtype);
}

void CheckFitsNpy(const Tensor& tensor, std::string_view what) {
  if (IsPlain(tensor.dtype())) return;
  if (tensor.dtype() != DType::kString)
    throw InvalidArgument("an .npy file cannot hold ", what, ", a ", tensor.dtype());
  for (const String& text : tensor.values<String>()) {
    if (!text.view().ends_with('\0')) continue;
    throw InvalidArgument(what, " has a string that ends in a zero byte, which NumPy would cut off; write a .tfrecord ",
                          "or JSON, which keep every byte");
  }
}

NpyBytes::NpyBytes(const Tensor& tensor, std::string_view what)
    : data(static_cast<const char*>(tensor.data()), tensor.byte_size()) {
  CheckFitsNpy(tensor, what);
  std::string type;
  if (tensor.dtype() == DType::kString) {
    size_t width = 1;
    for (const String& text : tensor.values<String>()) width = std::max(width, text.size());
    for (const String& text : tensor.values<String>()) storage.append(text).append(width - text.size(), '\0');
    type = StrCat("|S", width);
    data = storage;
  } else if (tensor.dtype() == DType::kBFloat16) {  // NumPy has none, and a float holds it exactly.
    const Tensor wide = tensor.Cast(DType::kFloat);
    data = storage.assign(static_cast<const char*>(wide.data()), wide.byte_size());
    type = "<f4";
  }
  for (const auto& [name, dtype] : kNpyTypes) {
    if (dtype == StorageType(tensor.dtype())) type = StrCat(SizeOf(dtype) == 1 ? "|" : "<", name);
  }
  if (type.empty()) throw InvalidArgument("an .npy file cannot hold a tensor of type ", tensor.dtype());

  std::string dictionary = StrCat("{'descr': '", type, "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : tensor.shape().dims()) dictionary += StrCat(size, ",");
  dictionary += "), }";
  constexpr size_t kFixedBytes = 10, kAlignment = 64;
  dictionary.append(kAlignment - 1 - (kFixedBytes + dictionary.size()) % kAlignment, ' ').push_back('\n');
  header.append(kNpyMagic).append("\1\0", 2);
  AppendFixed<uint16_t>(header, dictionary.size());
  header += dictionary;
}

}  // namespace internal

void WriteNpy(const std::string& path, const Tensor& tensor) {
  const internal::NpyBytes bytes(tensor, StrCat("the tensor for '", path, "'"));
  internal::OutputFile file(path);
  file.Write(bytes.header);
  file.Write(bytes.data);
  file.Commit();
}

}  // namespace sluice
