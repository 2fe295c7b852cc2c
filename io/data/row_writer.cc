#include <algorithm>
#include <optional>

#include "core/copy.h"
#include "io/text.h"
#include "sluice/results.h"

namespace sluice {
namespace {

using Texts = std::vector<std::string>;

// A spreadsheet runs a cell that begins so, quoted or not, unless a ' comes first. A number is no formula, and nor is
// punctuation alone, such as a label "-".
bool MayRunAsFormula(std::string_view text) {
  constexpr std::string_view kOperators = "=+-@";
  text = Trim(text);
  return text.find_first_of(kOperators) == 0 && text.find_first_not_of(kOperators) != std::string_view::npos &&
         !ParseReal(text);
}

std::string TextCell(std::string text, char delimiter) {
  if (MayRunAsFormula(text)) text.insert(0, "'");
  const char special[] = {delimiter, '"', '\r', '\n', '\0'};
  if (text.find_first_of(special) == std::string::npos && Trim(text) == text) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

Tensor Concatenated(const std::vector<Tensor>& parts, int64_t rows) {
  Dims dims = parts[0].shape().dims();
  dims[0] = rows;
  Tensor whole(parts[0].dtype(), dims);
  int64_t at = 0;
  for (const Tensor& part : parts) {
    internal::CopyElements(part, 0, whole, at, part.size());
    at += part.size();
  }
  return whole;
}

}  // namespace

class RowWriter::Impl {
 public:
  Impl(const std::string& path, std::function<void(std::string_view)> sink, ResultFormat format, Texts names)
      : path_(path), sink_(std::move(sink)), format_(format), names_(std::move(names)), batches_(names_.size()) {
    if (sink_ && !IsTable(format_)) throw InvalidArgument("only a table can be written as text");
    if (!IsTable(format_) && format_ != FormatOfResults(path_)) {
      throw InvalidArgument("the extension of '", path_, "' is that of another format");
    }
    if (sink_) return;
    if (IsTable(format_)) {
      file_.emplace(path_);
      sink_ = [this](std::string_view text) { file_->Write(text); };
    } else {
      internal::CheckReplaceable(path_);  // Before the run, which may be long.
    }
  }

  int64_t rows() const { return rows_; }

  void Add(const std::vector<Tensor>& values, const Texts& files) {
    const int64_t count = CountRows(values, files);
    if (count == 0) return;
    if (rows_ == 0) by_file_ = !files.empty();
    if (by_file_ == files.empty()) throw InvalidArgument("either every batch names its files, or none does");
    Texts keys = files;
    for (int64_t i = 0; !by_file_ && i < count; ++i) keys.push_back(std::to_string(rows_ + i));
    if (format_ != ResultFormat::kJsonLines) CheckShapes(keys[0], values);

    if (format_ == ResultFormat::kJsonLines) {
      sink_(JsonLines(keys, values));
    } else if (IsTable(format_)) {
      if (rows_ == 0) sink_(Header());
      sink_(DelimitedLines(keys, values));
    } else {
      files_.insert(files_.end(), files.begin(), files.end());
      for (size_t i = 0; i < values.size(); ++i) batches_[i].push_back(values[i]);
    }
    rows_ += count;
  }

  std::vector<WrittenTensor> Finish() {
    if (file_) file_->Commit();
    if (IsTable(format_)) return {};
    if (rows_ == 0 && !names_.empty()) throw InvalidArgument("there are no results to write to '", path_, "'");
    Texts names = names_;
    std::vector<Tensor> values;
    for (std::vector<Tensor>& parts : batches_) values.push_back(Concatenated(std::exchange(parts, {}), rows_));
    if (by_file_ && (format_ == ResultFormat::kNpz || format_ == ResultFormat::kFolder)) {
      names.push_back(KeyTitle());
      Tensor& files = values.emplace_back(DType::kString, Shape{rows_});
      std::copy(files_.begin(), files_.end(), files.mutable_values<String>().begin());
    }
    return WriteTensors(path_, names, values);
  }

 private:
  int64_t CountRows(const std::vector<Tensor>& values, const Texts& files) const {
    if (values.size() != names_.size()) {
      throw InvalidArgument("there are ", Plural(std::ssize(names_), "name"), " and ",
                            Plural(std::ssize(values), "value"));
    }
    if (values.empty()) return 0;
    const auto rows_of = [](const Tensor& value) { return value.rank() > 0 ? value.dim(0) : -1; };
    const int64_t count = files.empty() ? rows_of(values[0]) : std::ssize(files);
    for (size_t i = 0; i < values.size(); ++i) {
      if (count >= 0 && rows_of(values[i]) == count) continue;
      throw InvalidArgument("'", names_[i], "' has shape ", values[i].shape(), ", and so no row for each example");
    }
    return count;
  }

  void CheckShapes(const std::string& key, const std::vector<Tensor>& values) {
    for (size_t i = 0; i < values.size(); ++i) {
      const Shape shape = values[i].Row(0).shape();
      if (shapes_.size() == i) shapes_.push_back(shape);
      if (shape != shapes_[i]) {
        throw InvalidArgument("'", names_[i], "' has shape ", shape, " for ", KeyTitle(), " ", key, " and ", shapes_[i],
                              " for the first, which one table cannot hold; write JSON, as to a .jsonl");
      }
      if (!batches_[i].empty() && batches_[i][0].dtype() != values[i].dtype()) {
        throw InvalidArgument("'", names_[i], "' was ", batches_[i][0].dtype(), ", and is now ", values[i].dtype());
      }
    }
  }

  std::string KeyTitle() const {
    std::string title = by_file_ ? "file" : "row";
    while (std::ranges::count(names_, title) > 0) title.insert(0, "_");
    return title;
  }

  char delimiter() const { return format_ == ResultFormat::kTsv ? '\t' : ','; }

  std::string Header() const {
    std::string header = KeyTitle();
    for (size_t i = 0; i < names_.size(); ++i) {
      const int64_t count = shapes_[i].size();
      for (int64_t j = 0; j < count; ++j) {
        header += delimiter();
        header += TextCell(Printable(count == 1 ? names_[i] : StrCat(names_[i], "_", j)), delimiter());
      }
    }
    return header + '\n';
  }

  std::string DelimitedLines(const Texts& keys, const std::vector<Tensor>& values) const {
    Texts lines;
    for (const std::string& key : keys) lines.push_back(TextCell(key, delimiter()));
    for (const Tensor& value : values) {
      const Texts cells = ElementTexts(value);
      const size_t width = cells.size() / keys.size();
      for (size_t i = 0; i < cells.size(); ++i) {
        lines[i / width] += delimiter();
        lines[i / width] += value.dtype() == DType::kString ? TextCell(cells[i], delimiter()) : cells[i];
      }
    }
    std::string text;
    for (const std::string& line : lines) text.append(line).push_back('\n');
    return text;
  }

  std::string JsonLines(const Texts& keys, const std::vector<Tensor>& values) const {
    const std::string key_title = JsonString(KeyTitle());
    Texts titles;
    for (const std::string& name : names_) titles.push_back(JsonString(name));
    std::string text;
    for (int64_t row = 0; row < std::ssize(keys); ++row) {
      text += StrCat("{", key_title, ":", by_file_ ? ToJson(Tensor::Scalar(keys[row])) : keys[row]);
      for (size_t i = 0; i < values.size(); ++i) text += StrCat(",", titles[i], ":", ToJson(values[i].Row(row)));
      text += "}\n";
    }
    return text;
  }

  const std::string path_;
  std::function<void(std::string_view)> sink_;
  const ResultFormat format_;
  const Texts names_;
  std::optional<internal::OutputFile> file_;
  int64_t rows_ = 0;
  bool by_file_ = false;
  std::vector<Shape> shapes_;  // Of the first example's values.
  // Until Finish, for the formats that are not tables.
  std::vector<std::vector<Tensor>> batches_;
  Texts files_;
};

RowWriter::RowWriter(const std::string& path, ResultFormat format, std::vector<std::string> names)
    : impl_(std::make_unique<Impl>(path, nullptr, format, std::move(names))) {}
RowWriter::RowWriter(std::function<void(std::string_view)> sink, ResultFormat format, std::vector<std::string> names)
    : impl_(std::make_unique<Impl>("", std::move(sink), format, std::move(names))) {}
RowWriter::RowWriter(RowWriter&&) noexcept = default;
RowWriter& RowWriter::operator=(RowWriter&&) noexcept = default;
RowWriter::~RowWriter() = default;

void RowWriter::Add(const std::vector<Tensor>& values, const std::vector<std::string>& files) {
  impl_->Add(values, files);
}
std::vector<WrittenTensor> RowWriter::Finish() { return impl_->Finish(); }
int64_t RowWriter::rows() const { return impl_->rows(); }

}  // namespace sluice
