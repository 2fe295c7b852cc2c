#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "io/data/convert.h"
#include "io/data/table.h"
#include "io/text.h"

namespace sluice::internal {
namespace {

using Json = nlohmann::json;
using Place = std::function<std::string()>;

Json Parse(std::string_view text, const Place& place) {
  try {
    return Json::parse(text.data(), text.data() + text.size(), nullptr, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // It begins with a code in brackets.
    throw InvalidArgument(place(), " is not valid JSON: ", message.substr(message.find("] ") + 2, 200));
  }
}

bool IsJson(std::string_view text) { return Json::accept(text.data(), text.data() + text.size(), true); }

// The leaves of nested lists, which must form a box.
struct Leaves {
  void Add(const Json& value, int depth, const Place& place) {
    if (values.empty() && depth == dims.size() && value.is_array()) {
      if (depth == kMaxRank) throw InvalidArgument(place(), " nests lists more than ", kMaxRank, " deep");
      dims.push_back(static_cast<int64_t>(value.size()));
    }
    if (value.is_array() ? depth >= dims.size() || std::cmp_not_equal(value.size(), dims[depth])
                         : depth != dims.size()) {
      throw InvalidArgument(place(), " has lists of differing lengths");
    }
    if (value.is_null()) throw InvalidArgument(place(), " holds null, where a value is needed");
    if (value.is_object()) throw InvalidArgument(place(), " holds an object, where a value is needed");
    if (!value.is_array()) return values.push_back(&value);
    for (const Json& item : value) Add(item, depth + 1, place);
  }

  DType NaturalType() const {
    const auto any = [&](bool (Json::*test)() const noexcept) { return std::ranges::any_of(values, test); };
    if (any(&Json::is_string)) return DType::kString;
    if (values.empty() || any(&Json::is_number_float)) return DType::kFloat;
    return any(&Json::is_number) ? DType::kInt64 : DType::kBool;
  }

  Dims dims;
  std::vector<const Json*> values;
};

// JSON has no NaN, so a string may spell a number.
double NumberOf(const Json& value, const Place& place) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number()) return value.get<double>();
  const auto& text = value.get_ref<const std::string&>();
  if (const std::optional<double> number = ParseReal(text)) return *number;
  throw InvalidArgument(place(), " holds \"", text.substr(0, 60), "\", which is not a number");
}

Tensor ToTensor(const Leaves& leaves, DType dtype, const Place& place) {
  if (dtype == DType::kInvalid) dtype = leaves.NaturalType();
  // Doubles would round large integers.
  const bool integers = std::ranges::all_of(leaves.values, &Json::is_number_integer);
  const bool natural = integers && std::ranges::all_of(leaves.values, &Json::is_number_unsigned);
  const DType parsed = dtype == DType::kString ? dtype
                       : natural               ? DType::kUInt64
                       : integers              ? DType::kInt64
                                               : DType::kDouble;
  Tensor tensor(parsed, leaves.dims);
  for (size_t i = 0; i < leaves.values.size(); ++i) {
    const Json& value = *leaves.values[i];
    if (parsed == DType::kString) {
      tensor.mutable_values<String>()[i] = value.is_string() ? value.get_ref<const std::string&>() : value.dump();
    }
    if (parsed == DType::kUInt64) tensor.mutable_values<uint64_t>()[i] = value.get<uint64_t>();
    if (parsed == DType::kInt64) tensor.mutable_values<int64_t>()[i] = value.get<int64_t>();
    if (parsed == DType::kDouble) tensor.mutable_values<double>()[i] = NumberOf(value, place);
  }
  return ConvertExactly(tensor, dtype, [&](int64_t /*row*/) { return place(); });
}

std::vector<std::string> KeysOf(const Json& value) {
  std::vector<std::string> keys;
  if (!value.is_object()) return keys;
  for (const auto& [key, ignored] : value.get_ref<const Json::object_t&>()) keys.push_back(key);
  return keys;
}

// The values under `keys`, one after another along a new first axis if there are several. No keys means them all.
Leaves Pick(const Json& value, const std::vector<std::string>& keys, const Place& place) {
  Leaves leaves;
  if (keys.empty() && value.is_object() && value.size() != 1) {
    throw InvalidArgument(place(), " has the keys ", JoinNames(KeysOf(value)), "; choose with FILE:KEY");
  }
  if (keys.empty()) leaves.Add(value.is_object() ? value.front() : value, 0, place);
  if (keys.size() > 1) leaves.dims.push_back(std::ssize(keys));
  for (const std::string& key : keys) {
    if (!value.contains(key)) {
      throw NotFound(place(), " has no key '", key, "'", value.is_object() ? "; it has " : "",
                     JoinNames(KeysOf(value)));
    }
    leaves.Add(value[key], keys.size() > 1 ? 1 : 0, [&] { return StrCat(place(), ", key '", key, "',"); });
  }
  return leaves;
}

// Examples, each of which is a JSON value.
class JsonTable : public Table {
 public:
  const std::vector<std::string>& fields() const override { return fields_; }
  std::shared_ptr<DataSource> Select(const std::vector<std::string>& keys, DType dtype) override;

  Tensor Cell(int64_t row, const std::string& key, DType dtype) override {
    const Json& record = Record(row);
    return record.contains(key) && !record[key].is_null() ? Read(row, {key}, dtype) : Tensor();
  }

  Tensor Read(int64_t row, const std::vector<std::string>& keys, DType dtype) {
    const Place place = [&] { return PlaceOf(row); };
    return ToTensor(Pick(Record(row), keys, place), dtype, place);
  }

 protected:
  // It lasts until the next call.
  virtual const Json& Record(int64_t row) = 0;

  // Examples may leave keys out, so this looks at a good many.
  void FindFields() {
    for (int64_t row = 0; row < std::min<int64_t>(size(), 1000); ++row) {
      for (const std::string& key : KeysOf(Record(row))) {
        if (!std::ranges::count(fields_, key)) fields_.push_back(key);
      }
    }
  }

 private:
  std::vector<std::string> fields_;
};

class JsonSource : public DataSource {
 public:
  JsonSource(std::shared_ptr<JsonTable> table, std::vector<std::string> keys, DType dtype)
      : table_(std::move(table)), keys_(std::move(keys)), dtype_(dtype) {}

  int64_t size() const override { return table_->size(); }
  Tensor Read(std::span<const int64_t> rows) override {
    return StackWhileAlike(std::ssize(rows), [&](int64_t i) { return table_->Read(rows[i], keys_, dtype_); });
  }

 private:
  std::shared_ptr<JsonTable> table_;
  std::vector<std::string> keys_;
  DType dtype_;
};

std::shared_ptr<DataSource> JsonTable::Select(const std::vector<std::string>& keys, DType dtype) {
  if (dtype == DType::kInvalid && size() > 0) {
    dtype = Read(0, keys, dtype).dtype();
    for (int64_t row = 1; row < size() && dtype == DType::kInt64; ++row) {
      if (Read(row, keys, DType::kInvalid).dtype() == DType::kFloat) dtype = DType::kFloat;
    }
  }
  return std::make_shared<JsonSource>(std::static_pointer_cast<JsonTable>(shared_from_this()), keys, dtype);
}

class JsonLines : public JsonTable {
 public:
  explicit JsonLines(InputFile file) : file_(std::move(file)) {
    constexpr uint64_t kChunkBytes = 1 << 16;
    int64_t number = 1;
    bool blank = true;
    for (uint64_t offset = 0; offset < file_.size();) {
      for (const char c : file_.ReadUpTo(offset, kChunkBytes)) {
        if (blank && c != ' ' && c != '\t' && c != '\r' && c != '\n') {
          lines_.push_back({offset, number});
          blank = false;
        }
        blank = blank || c == '\n' || c == '\r';
        number += int{c == '\n'};
        ++offset;
      }
    }
    FindFields();
  }

  int64_t size() override { return std::ssize(lines_); }

 private:
  struct Line {
    uint64_t offset;
    int64_t number;
  };

  const Json& Record(int64_t row) override {
    if (row == loaded_row_) return loaded_;
    const uint64_t end = row + 1 < size() ? lines_[row + 1].offset : file_.size();
    loaded_ = Parse(file_.Read(lines_[row].offset, end - lines_[row].offset), [&] { return PlaceOf(row); });
    loaded_row_ = row;
    return loaded_;
  }
  std::string PlaceOf(int64_t row) override { return StrCat("line ", lines_[row].number, " of '", file_.path(), "'"); }

  InputFile file_;
  std::vector<Line> lines_;
  Json loaded_;
  int64_t loaded_row_ = -1;
};

// One value: a list of examples, an object whose values are such lists, or just a tensor.
class JsonDocument : public JsonTable {
 public:
  explicit JsonDocument(const InputFile& file)
      : name_(StrCat("'", file.path(), "'")),
        root_(Parse(file.Read(0, file.size()), [&] { return name_; })),
        keys_(KeysOf(root_)) {
    if (root_.is_array()) FindFields();
  }

  const std::vector<std::string>& fields() const override { return root_.is_object() ? keys_ : JsonTable::fields(); }

  int64_t size() override {
    if (root_.is_array()) return static_cast<int64_t>(root_.size());
    const Json* longest = nullptr;
    for (const Json& column : root_) {
      if (column.is_array() && (!longest || column.size() > longest->size())) longest = &column;
    }
    if (!longest) throw InvalidArgument(name_, " holds no list of examples");
    return static_cast<int64_t>(longest->size());
  }

  std::shared_ptr<DataSource> Select(const std::vector<std::string>& keys, DType dtype) override {
    if (root_.is_array()) return JsonTable::Select(keys, dtype);
    const Tensor whole = ReadAll(keys, dtype);
    if (whole.rank() == 0) throw InvalidArgument(name_, " holds one value there, and no list of examples");
    return DataSource::Of(whole);
  }

  Tensor ReadAll(const std::vector<std::string>& keys, DType dtype) override {
    if (root_.is_array() ? !fields().empty() : keys.size() > 1)
      return ReadEveryRow(*JsonTable::Select(keys, dtype), dtype);
    const Place place = [&] { return name_; };
    return ToTensor(Pick(root_, keys, place), dtype, place);
  }

 private:
  const Json& Record(int64_t row) override {
    if (root_.is_array()) return root_[row];
    gathered_ = Json::object();
    for (const std::string& key : keys_) {
      const Json& column = root_[key];
      if (!column.is_array() || std::cmp_greater_equal(row, column.size()) || column[row].is_null()) continue;
      Leaves().Add(column[row], 0, [&] { return PlaceOf(row); });  // Bounds the depth, since copying recurses.
      gathered_[key] = column[row];
    }
    return gathered_;
  }
  std::string PlaceOf(int64_t row) override { return StrCat("item ", row + 1, " of ", name_); }

  std::string name_;
  const Json root_;
  std::vector<std::string> keys_;
  Json gathered_;
};

}  // namespace

std::shared_ptr<Table> OpenJson(InputFile file) {
  const std::string head = file.ReadUpTo(0, size_t{1} << 20);
  const std::string_view text = Trim(head), first_line = text.substr(0, text.find('\n'));
  const std::string name = Lower(BaseName(file.path()));
  const bool named_lines = name.find(".jsonl") != std::string::npos || name.find(".ndjson") != std::string::npos;
  if (named_lines || (first_line.size() < text.size() && IsJson(first_line))) {
    return std::make_shared<JsonLines>(std::move(file));
  }
  return std::make_shared<JsonDocument>(file);
}

Tensor ParseLiteral(const std::string& text, DType dtype) {
  const Place place = [&] { return StrCat("the value ", text.substr(0, 60)); };
  const std::string word = Lower(text);
  const std::optional<double> real = ParseReal(text);
  Json value;
  if (word == "true" || word == "false") {
    value = word == "true";
  } else if (dtype == DType::kString && real) {
    value = text;  // As it was spelled.
  } else if ((real || text.starts_with('[')) && IsJson(text)) {
    value = Parse(text, place);
  } else if (real) {
    value = *real;  // ".5", "nan".
  } else if (text.starts_with('[') && !IsFile(text) && !IsFolder(text) && text.ends_with(']')) {
    Parse(text, place);  // Says what is wrong with it.
  } else {
    return {};
  }
  return ToTensor(Pick(value, {}, place), dtype, place);
}

}  // namespace sluice::internal
