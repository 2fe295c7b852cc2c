// What all tables share, and which kind of table a file is.
#include "io/data/table.h"

#include <algorithm>
#include <filesystem>

#include "io/data/csv_layout.h"
#include "io/data/lines.h"
#include "io/data/npz.h"
#include "io/data/source.h"
#include "io/text.h"

namespace sluice::internal {
namespace {

constexpr size_t kHeadBytes = 4096;

bool BeginsAsJson(const InputFile& file) {
  const std::string head = file.ReadUpTo(0, kHeadBytes);
  return Trim(head).starts_with('{') || Trim(head).starts_with('[');
}

// Text that neither its name nor a header shows to be a table. Where strings are wanted, each line is one, whole.
class PlainText : public Table {
 public:
  explicit PlainText(std::shared_ptr<const InputFile> file) : file_(std::move(file)) {}

  const std::vector<std::string>& fields() override { return no_fields_; }
  int64_t size() override { return TextLines(file_).size(); }
  std::string PlaceOf(int64_t row) override { return StrCat("line ", row + 1, " of '", file_->path(), "'"); }

  std::shared_ptr<DataSource> Select(const std::vector<std::string>& fields, DType dtype) override {
    if (IsReadAsLines(fields, dtype)) return std::make_shared<TextLines>(file_);
    return AsTable(fields)->Select(fields, dtype);
  }

  Tensor ReadAll(const std::vector<std::string>& fields, DType dtype) override {
    if (IsReadAsLines(fields, dtype)) return Table::ReadAll(fields, DType::kString);
    return AsTable(fields)->ReadAll(fields, dtype);
  }

 private:
  bool IsReadAsLines(const std::vector<std::string>& fields, DType dtype) const {
    if (!fields.empty()) return false;
    if (dtype != DType::kInvalid) return dtype == DType::kString;
    return !BeginsAsJson(*file_) && !CsvLayout::HoldsNumbers(*file_);
  }

  std::shared_ptr<Table> AsTable(const std::vector<std::string>& named) const {
    return BeginsAsJson(*file_) ? OpenJson(file_, named) : OpenCsv(file_, named);
  }

  std::shared_ptr<const InputFile> file_;
  const std::vector<std::string> no_fields_;
};

void CheckText(const InputFile& file) {
  const std::string head = file.ReadUpTo(0, kHeadBytes);
  if (Trim(head).empty() && head.size() == file.size()) throw InvalidArgument("'", file.path(), "' is empty");
  if (head.find('\0') < 2) {
    throw InvalidArgument("'", file.path(), "' begins with a zero byte, as UTF-32 does, and UTF-16 with no byte-order ",
                          "mark; save it as UTF-8");
  }
  if (head.starts_with("version https://git-lfs")) {
    throw InvalidArgument("'", file.path(), "' is a Git LFS pointer; run `git lfs pull` to get the file itself");
  }
}

bool HasNamedKey(const InputFile& file, const std::vector<std::string>& named) {
  const std::string head = Lower(file.ReadUpTo(0, kHeadBytes));
  return std::ranges::any_of(
      named, [&](const std::string& name) { return head.find(StrCat('"', Lower(name), "\":")) != std::string::npos; });
}

}  // namespace

int64_t Table::SizeOf(const std::vector<std::string>& fields) {
  if (fields.empty()) return size();
  const int64_t first = SizeOfField(fields[0]);
  for (const std::string& field : fields) {
    if (const int64_t count = SizeOfField(field); count != first) {
      throw InvalidArgument("'", fields[0], "' has ", Plural(first, "example"), ", but '", field, "' has ", count);
    }
  }
  return first;
}

Tensor Table::ReadAll(const std::vector<std::string>& fields, DType dtype) {
  return ReadEveryRow(*Select(fields, dtype), dtype);
}

Tensor Table::Cell(int64_t row, const std::string& field, DType dtype) {
  std::shared_ptr<DataSource>& column = columns_[field];
  if (!column) column = Select({field}, dtype);
  if (row >= column->size()) throw InvalidArgument("'", field, "' has only ", column->size(), " examples");
  return column->Read({&row, 1}).Row(0);
}

const std::string* MatchField(const std::vector<std::string>& fields, const std::string& name,
                              const std::vector<std::string>& named) {
  if (const auto exact = std::ranges::find(fields, name); exact != fields.end()) return &*exact;
  const std::string* match = nullptr;
  for (const std::string& field : fields) {
    if (!EqualButForCase(field, name) || std::ranges::count(named, field) > 0) continue;
    if (match) throw InvalidArgument("'", name, "' may be '", *match, "' or '", field, "'; spell one as it is wanted");
    match = &field;
  }
  return match;
}

std::string DataExtension(const std::string& path) {
  const std::string extension = LowerExtension(path);
  return extension == ".gz" ? LowerExtension(path.substr(0, path.size() - extension.size())) : extension;
}

std::shared_ptr<Table> OpenTable(InputFile file, const std::vector<std::string>& named) {
  if (NpzFile::Recognizes(file)) return OpenNpz(file.path());
  const std::string extension = DataExtension(file.path());
  const bool is_csv = extension == ".csv" || extension == ".tsv", is_txt = extension == ".txt";
  const bool is_json = extension.starts_with(".json") || extension == ".ndjson";
  if (!is_csv && !is_txt && !is_json && !LooksLikeText(file.ReadUpTo(0, kHeadBytes))) return nullptr;
  const auto text = std::make_shared<const InputFile>(AsUtf8(std::move(file)));
  CheckText(*text);
  if (is_csv) return OpenCsv(text, named);
  // A sentence may begin with a bracket too.
  if (is_json || (BeginsAsJson(*text) && (!is_txt || HasNamedKey(*text, named)))) return OpenJson(text, named);
  if (CsvLayout::HasNamedHeader(*text, named)) return OpenCsv(text, named);
  return std::make_shared<PlainText>(text);
}

std::shared_ptr<Table> OpenTable(const std::string& path, const std::vector<std::string>& named) {
  if (!IsFile(path) || HasImageExtension(path)) return nullptr;
  InputFile file = OpenDataFile(path);
  std::shared_ptr<Table> table = IsBinaryData(file) ? nullptr : OpenTable(std::move(file), named);
  // The caller would open it again as something else, and find it empty or wait for ever.
  if (std::error_code absent; !table && std::filesystem::is_fifo(path, absent)) {
    throw InvalidArgument(
        "'", path, "' is a pipe, which can be read only once, and was looked at for a table; save its data to a file");
  }
  return table;
}

}  // namespace sluice::internal
