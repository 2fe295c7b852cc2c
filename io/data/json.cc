#include <google/protobuf/stubs/strutil.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "io/data/convert.h"
#include "io/data/json_parse.h"
#include "io/data/lines.h"
#include "io/data/table.h"
#include "io/text.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {
namespace {

using Json = nlohmann::json;
using Place = std::function<std::string()>;
using Names = std::vector<std::string>;

// A string that is not UTF-8, as TensorFlow Serving and our results spell one: {"b64": "/9j/"}.
bool IsBytes(const Json& value) {
  return value.is_object() && value.size() == 1 && value.contains("b64") && value.front().is_string();
}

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
    if (value.is_object() && !IsBytes(value))
      throw InvalidArgument(place(), " holds an object, where a value is needed");
    if (!value.is_array()) return values.push_back(&value);
    for (const Json& item : value) Add(item, depth + 1, place);
  }

  DType NaturalType() const {
    const auto any = [&](bool (Json::*test)() const noexcept) { return std::ranges::any_of(values, test); };
    if (any(&Json::is_string) || any(&Json::is_object)) return DType::kString;
    if (values.empty() || any(&Json::is_number_float)) return DType::kFloat;
    return any(&Json::is_number) ? DType::kInt64 : DType::kBool;
  }

  Dims dims;
  std::vector<const Json*> values;
};

// Standard JSON has no NaN, so a string may spell a number.
double NumberOf(const Json& value, const Place& place) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_number()) return value.get<double>();
  const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  if (const std::optional<double> number = ParseReal(text)) return *number;
  throw InvalidArgument(place(), " holds \"", text.substr(0, 60), "\", which is not a number");
}

// A double would round a large integer, so one never passes through that.
int64_t IntegerOf(const Json& value, const Place& place) {
  const bool too_large = value.is_number_unsigned() && !std::in_range<int64_t>(value.get<uint64_t>());
  if (value.is_number_integer() && !too_large) return value.get<int64_t>();
  if (value.is_string()) {
    if (const std::optional<int64_t> integer = ParseInteger(value.get_ref<const std::string&>())) return *integer;
  }
  const double number = NumberOf(value, place);
  if (number == std::trunc(number) && std::abs(number) < kInexactIntegers) return static_cast<int64_t>(number);
  throw InvalidArgument(place(), " holds ", number, ", which does not fit an integer exactly");
}

std::string TextOf(const Json& value, const Place& place) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    throw InvalidArgument(place(), " holds ", value.get<double>(), ", where a text is needed");
  }
  if (!IsBytes(value)) return value.dump();
  std::string bytes;
  if (google::protobuf::Base64Unescape(value.front().get_ref<const std::string&>(), &bytes)) return bytes;
  throw InvalidArgument(place(), " holds a \"b64\" that is not Base64");
}

// A type that holds the leaves whole, on their way to `wanted`.
DType TypeToParse(const Leaves& leaves, DType wanted) {
  if (wanted == DType::kString) return wanted;
  if (!IsInteger(wanted)) return DType::kDouble;
  return std::ranges::all_of(leaves.values, &Json::is_number_unsigned) ? DType::kUInt64 : DType::kInt64;
}

Tensor ToTensor(const Leaves& leaves, DType dtype, const Place& place) {
  if (dtype == DType::kInvalid) dtype = leaves.NaturalType();
  const DType parsed = TypeToParse(leaves, dtype);
  Tensor tensor(parsed, leaves.dims);
  for (size_t i = 0; i < leaves.values.size(); ++i) {
    const Json& value = *leaves.values[i];
    if (parsed == DType::kString) tensor.mutable_values<String>()[i] = TextOf(value, place);
    if (parsed == DType::kUInt64) tensor.mutable_values<uint64_t>()[i] = value.get<uint64_t>();
    if (parsed == DType::kInt64) tensor.mutable_values<int64_t>()[i] = IntegerOf(value, place);
    if (parsed == DType::kDouble) tensor.mutable_values<double>()[i] = NumberOf(value, place);
  }
  return ConvertExactly(tensor, dtype, [&](int64_t /*row*/) { return place(); });
}

Names KeysOf(const Json& value) {
  Names keys;
  if (!value.is_object()) return keys;
  for (const auto& [key, ignored] : value.get_ref<const Json::object_t&>()) keys.push_back(key);
  return keys;
}

// Finds an object's value for a key, by the rule of MatchField, without going through all of its keys each time.
class KeyFinder {
 public:
  explicit KeyFinder(Names named) : named_(std::move(named)) {}

  // Null if it has none. `number` tells the object from the others that this is asked about.
  const Json* Find(const Json& object, size_t number, const std::string& key) {
    if (const auto exact = object.find(key); exact != object.end()) return &*exact;
    if (number >= has_noted_.size()) has_noted_.resize(number + 1);
    if (!has_noted_[number]) {
      for (std::string& spelling : KeysOf(object)) spellings_[FoldCase(spelling)].insert(std::move(spelling));
      has_noted_[number] = true;
    }
    Names alike;
    std::ranges::copy_if(spellings_[FoldCase(key)], std::back_inserter(alike),
                         [&](const std::string& spelling) { return object.contains(spelling); });
    const std::string* match = MatchField(alike, key, named_);
    return match ? &object[*match] : nullptr;
  }

 private:
  Names named_;
  std::vector<bool> has_noted_;
  std::unordered_map<std::string, std::set<std::string>> spellings_;  // By FoldCase.
};

using Finder = FunctionRef<const Json*(const std::string& key)>;

// The values under `keys`, one after another along a new first axis if there are several. No keys means them all.
Leaves Pick(const Json& value, const Names& keys, Finder find, const Place& place) {
  Leaves leaves;
  const bool has_keys = value.is_object() && !IsBytes(value);
  if (keys.empty() && has_keys && value.size() != 1) {
    throw InvalidArgument(place(), " has the keys ", JoinNames(KeysOf(value)), "; choose with FILE:KEY");
  }
  if (keys.empty()) leaves.Add(has_keys ? value.front() : value, 0, place);
  if (keys.size() > 1) leaves.dims.push_back(std::ssize(keys));
  for (const std::string& key : keys) {
    const Json* found = find(key);
    if (!found) {
      throw NotFound(place(), " has no key '", key, "'", value.is_object() ? "; it has " : "",
                     JoinNames(KeysOf(value)));
    }
    leaves.Add(*found, keys.size() > 1 ? 1 : 0, [&] { return StrCat(place(), ", key '", key, "',"); });
  }
  return leaves;
}

// Examples, each of which is a JSON value.
class JsonTable : public Table {
 public:
  explicit JsonTable(const Names& named) : finder_(named) {}

  // Examples may leave keys out, so this reads them all.
  const Names& fields() override {
    if (fields_) return *fields_;
    Names fields;
    std::set<std::string> seen;
    for (int64_t row = 0; row < size(); ++row) {
      for (std::string& key : KeysOf(Record(row))) {
        if (seen.insert(key).second) fields.push_back(std::move(key));
      }
    }
    return fields_.emplace(std::move(fields));
  }

  std::shared_ptr<DataSource> Select(const Names& keys, DType dtype) override;

  Tensor Cell(int64_t row, const std::string& key, DType dtype) override {
    const Json& record = Record(row);
    if (!record.is_object()) throw InvalidArgument(PlaceOf(row), " is not an object with keys, as the others are");
    const Json* value = finder_.Find(record, row, key);
    return value && !value->is_null() ? Read(row, {key}, dtype) : Tensor();
  }

  Tensor Read(int64_t row, const Names& keys, DType dtype) {
    const Place place = [&] { return PlaceOf(row); };
    const Json& record = Record(row);
    const auto find = [&](const std::string& key) { return finder_.Find(record, row, key); };
    return ToTensor(Pick(record, keys, find, place), dtype, place);
  }

  // A source reads these rows through `read`.
  virtual Tensor ReadBatch(std::span<const int64_t> /*rows*/, FunctionRef<Tensor()> read) { return read(); }

 protected:
  // It lasts until the next call.
  virtual const Json& Record(int64_t row) = 0;
  int64_t sources() const { return sources_; }

 private:
  // One pass over the file answers this for every key.
  bool MayHaveFloats(const Names& keys);

  KeyFinder finder_;
  int64_t sources_ = 0;
  std::optional<std::set<std::string>> keys_of_floats_;  // With case folded.
  std::optional<Names> fields_;
};

class JsonSource : public DataSource {
 public:
  JsonSource(std::shared_ptr<JsonTable> table, Names keys, DType dtype)
      : table_(std::move(table)), keys_(std::move(keys)), dtype_(dtype) {}

  int64_t size() const override { return table_->size(); }
  Tensor Read(std::span<const int64_t> rows) override {
    const auto read = [&](int64_t i) { return table_->Read(rows[i], keys_, dtype_); };
    return table_->ReadBatch(rows, [&] { return StackWhileAlike(std::ssize(rows), read); });
  }

 private:
  std::shared_ptr<JsonTable> table_;
  Names keys_;
  DType dtype_;
};

// False for what is too deep to be read.
bool HoldsOnlyIntegers(const Json& value, int depth = 0) {
  if (!value.is_array()) return value.is_number_integer();
  return depth < kMaxRank && !value.empty() &&
         std::ranges::all_of(value, [&](const Json& item) { return HoldsOnlyIntegers(item, depth + 1); });
}

bool JsonTable::MayHaveFloats(const Names& keys) {
  if (!keys_of_floats_) {
    std::set<std::string> found;
    for (int64_t row = 0; row < size(); ++row) {
      const Json& record = Record(row);
      if (!record.is_object()) continue;
      for (const auto& [key, value] : record.get_ref<const Json::object_t&>()) {
        if (!HoldsOnlyIntegers(value)) found.insert(FoldCase(key));
      }
    }
    keys_of_floats_ = std::move(found);
  }
  return std::ranges::any_of(keys, [&](const std::string& key) { return keys_of_floats_->contains(FoldCase(key)); });
}

std::shared_ptr<DataSource> JsonTable::Select(const Names& keys, DType dtype) {
  if (keys.empty() && size() > 0 && Record(0).is_object() && Record(0).size() == 1 && fields().size() > 1) {
    throw InvalidArgument(PlaceOf(0), " has one key, but the file has ", JoinNames(fields()), "; choose with FILE:KEY");
  }
  if (dtype == DType::kInvalid && size() > 0) {
    dtype = Read(0, keys, dtype).dtype();
    const bool may_be_floats = dtype == DType::kInt64 && (keys.empty() || MayHaveFloats(keys));
    for (int64_t row = 1; may_be_floats && row < size() && dtype == DType::kInt64; ++row) {
      if (Read(row, keys, DType::kInvalid).dtype() == DType::kFloat) dtype = DType::kFloat;
    }
  }
  ++sources_;
  return std::make_shared<JsonSource>(std::static_pointer_cast<JsonTable>(shared_from_this()), keys, dtype);
}

class JsonLines : public JsonTable {
 public:
  JsonLines(std::shared_ptr<const InputFile> file, const Names& named)
      : JsonTable(named), lines_(std::move(file)), filled_(lines_.FilledRows()) {}

  int64_t size() override { return std::ssize(filled_); }

  // Each of several sources reads the same rows in turn, so those are parsed once and kept.
  Tensor ReadBatch(std::span<const int64_t> rows, FunctionRef<Tensor()> read) override {
    if (sources() < 2 || rows.empty()) return read();
    if (!batch_.contains(rows.front()) || !batch_.contains(rows.back())) {
      batch_.clear();
      for (const int64_t row : rows) batch_.try_emplace(row);
    }
    return read();
  }

 private:
  const Json& Record(int64_t row) override {
    if (const auto kept = batch_.find(row); kept != batch_.end()) {
      if (!kept->second) kept->second = Parse(row);
      return *kept->second;
    }
    if (row == loaded_row_) return loaded_;
    loaded_ = Parse(row);
    loaded_row_ = row;
    return loaded_;
  }
  Json Parse(int64_t row) {
    return ParseJson(lines_.Line(filled_[row]), [&] { return PlaceOf(row); });
  }
  std::string PlaceOf(int64_t row) override { return lines_.PlaceOf(filled_[row]); }

  TextLines lines_;
  std::vector<int64_t> filled_;
  Json loaded_;
  int64_t loaded_row_ = -1;
  std::unordered_map<int64_t, std::optional<Json>> batch_;
};

// One value: a list of examples, an object whose values are such lists, or just a tensor.
class JsonDocument : public JsonTable {
 public:
  JsonDocument(const InputFile& file, const Names& named)
      : JsonTable(named),
        name_(StrCat("'", file.path(), "'")),
        root_(ParseJson(file.Read(0, file.size()), [&] { return name_; })),
        keys_(KeysOf(root_)),
        root_finder_(named) {}

  const Names& fields() override { return root_.is_array() ? JsonTable::fields() : keys_; }

  int64_t size() override {
    if (root_.is_array()) return static_cast<int64_t>(root_.size());
    const Json* longest = nullptr;
    for (const Json& column : root_) {
      if (column.is_array() && (!longest || column.size() > longest->size())) longest = &column;
    }
    if (!longest) throw InvalidArgument(name_, " holds no list of examples");
    return static_cast<int64_t>(longest->size());
  }

  std::shared_ptr<DataSource> Select(const Names& keys, DType dtype) override {
    if (root_.is_array()) return JsonTable::Select(keys, dtype);
    const Tensor whole = ReadAll(keys, dtype);
    if (whole.rank() == 0) throw InvalidArgument(name_, " holds one value there, and no list of examples");
    return DataSource::Of(whole);
  }

  Tensor ReadAll(const Names& keys, DType dtype) override {
    if (root_.is_array() ? !fields().empty() : keys.size() > 1) {
      return ReadEveryRow(*JsonTable::Select(keys, dtype), dtype);
    }
    const Place place = [&] { return name_; };
    return ToTensor(Pick(
                        root_, keys, [&](const std::string& key) { return root_finder_.Find(root_, 0, key); }, place),
                    dtype, place);
  }

 private:
  int64_t SizeOfField(const std::string& key) override {
    const Json* column = root_.is_object() ? root_finder_.Find(root_, 0, key) : &root_;
    if (column && column->is_array()) return static_cast<int64_t>(column->size());
    throw InvalidArgument(name_, " holds no list of examples under '", key, "'");
  }

  const Json& Record(int64_t row) override {
    if (root_.is_array()) return root_[row];
    if (row == gathered_row_) return gathered_;
    gathered_row_ = -1;
    gathered_ = Json::object();
    for (const std::string& key : keys_) {
      const Json& column = root_[key];
      if (!column.is_array() || std::cmp_greater_equal(row, column.size()) || column[row].is_null()) continue;
      Leaves().Add(column[row], 0, [&] { return PlaceOf(row); });  // Bounds the depth, since copying recurses.
      gathered_[key] = column[row];
    }
    gathered_row_ = row;
    return gathered_;
  }
  std::string PlaceOf(int64_t row) override { return StrCat("item ", row + 1, " of ", name_); }

  std::string name_;
  const Json root_;
  Names keys_;
  KeyFinder root_finder_;
  Json gathered_;
  int64_t gathered_row_ = -1;
};

}  // namespace

std::shared_ptr<Table> OpenJson(std::shared_ptr<const InputFile> file, const Names& named) {
  const std::string head = file->ReadUpTo(0, size_t{1} << 20);
  const std::string_view text = Trim(head), first_line = text.substr(0, text.find_first_of("\r\n"));
  const std::string extension = DataExtension(file->path());
  const bool named_lines = (extension == ".jsonl" || extension == ".ndjson") && Trim(first_line) != "[";
  if (named_lines || (first_line.size() < text.size() && IsJson(first_line))) {
    return std::make_shared<JsonLines>(std::move(file), named);
  }
  return std::make_shared<JsonDocument>(*file, named);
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
    value = ParseJson(text, place);
  } else if (real) {
    value = *real;  // ".5", "nan".
  } else if (text.starts_with('[') && !IsFile(text) && !IsFolder(text) && text.ends_with(']')) {
    ParseJson(text, place);  // Says what is wrong with it.
  } else {
    return {};
  }
  return ToTensor(Pick(value, {}, [](const std::string&) -> const Json* { return nullptr; }, place), dtype, place);
}

}  // namespace sluice::internal
