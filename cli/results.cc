#include "cli/results.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "cli/json.h"
#include "cli/terminal.h"
#include "core/copy.h"
#include "io/text.h"
#include "sluice/data.h"

namespace sluice::cli {
namespace {

constexpr int64_t kMostPrinted = 1000;

// A node's name comes from a file, and must not lead out of the folder.
std::string FileNameFor(std::string name, std::set<std::string>& taken) {
  constexpr size_t kLongest = 200;
  for (char& c : name) {
    if (!std::isalnum(static_cast<unsigned char>(c)) && c != '-' && c != '.') c = '_';
  }
  name.erase(0, name.size() - std::min(name.size(), kLongest));
  if (name.empty() || name[0] == '.' || name[0] == '-') name.replace(0, 1, "_");
  std::string unique = name;
  for (int i = 1; !taken.insert(unique).second; ++i) unique = StrCat(name, "_", i);
  return unique + ".npy";
}

// Returns the path that each value went to.
Strings WriteArrays(const Strings& names, const std::vector<Tensor>& values, const std::string& out) {
  const std::string extension = internal::LowerExtension(out);
  Strings paths(names.size(), out);
  if (extension == ".npz") {
    std::map<std::string, Tensor> arrays;
    for (size_t i = 0; i < names.size(); ++i) arrays[names[i]] = values[i];
    WriteNpz(out, arrays);
    return paths;
  }
  if (extension == ".npy" && names.size() != 1) {
    throw InvalidArgument("an .npy holds one tensor, but there are ", names.size(), "; write an .npz or a folder");
  }
  std::set<std::string> taken;
  for (size_t i = 0; i < names.size(); ++i) {
    if (extension != ".npy") paths[i] = internal::JoinPath(out, FileNameFor(names[i], taken));
    WriteNpy(paths[i], values[i]);
  }
  return paths;
}

bool IsDevice(const std::string& path) { return internal::FolderOf(path) == "/dev" || path.starts_with("/dev/fd/"); }

std::string CsvCell(const std::string& text) {
  if (text.find_first_of(",\"\r\n") == std::string::npos && internal::Trim(text) == text) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

// A spreadsheet would take some names for formulas.
std::string CsvTitle(const std::string& name) {
  return CsvCell((name.find_first_of("=+-@") == 0 ? "'" : "") + internal::Printable(name));
}

Tensor Concatenated(const std::vector<Tensor>& parts, int64_t rows) {
  Dims dims = parts[0].shape().dims();
  dims[0] = rows;
  Tensor whole(parts[0].dtype(), dims);
  int64_t at = 0;
  for (const Tensor& part : parts)
    internal::CopyElements(part, 0, whole, std::exchange(at, at + part.size()), part.size());
  return whole;
}

}  // namespace

void WriteResults(const Strings& names, const std::vector<Tensor>& values, const std::string& out, bool json) {
  const Strings paths = out.empty() ? Strings() : WriteArrays(names, values, out);
  Json all = Json::Object();
  for (size_t i = 0; i < names.size(); ++i) {
    const Tensor& value = values[i];
    if (json) {
      Json one = Json::Object().Set("dtype", ToString(value.dtype())).Set("shape", PartialShape(value.shape()));
      all.Set(names[i], out.empty() ? one.Set("values", Json::Values(value)) : one.Set("file", paths[i]));
    } else {
      Print(StrCat(internal::Printable(names[i]), ": ", value.dtype(), " ", value.shape(),
                   out.empty() ? "\n" + FormatValues(value, kMostPrinted) : " in " + paths[i], "\n"));
    }
  }
  if (json) PrintRaw(all.Line());
}

RowWriter::RowWriter(std::string key, Strings names, std::string out, bool json)
    : key_(std::move(key)), out_(std::move(out)), names_(std::move(names)), json_(json), batches_(names_.size()) {
  const std::string extension = internal::LowerExtension(out_);
  const bool stream = out_.empty() || IsDevice(out_);
  format_ = extension == ".jsonl" || extension == ".json" || extension == ".ndjson" || (stream && json)
                ? Format::kJsonLines
            : extension == ".csv" || extension == ".txt" || stream ? Format::kCsv
                                                                   : Format::kArrays;
  if (format_ != Format::kArrays && !out_.empty()) file_ = std::make_unique<internal::OutputFile>(out_);
  while (std::ranges::count(names_, key_)) key_.insert(0, "_");
}

std::string RowWriter::CsvHeader() const {
  std::string header = key_;
  for (size_t i = 0; i < names_.size(); ++i) {
    const int64_t count = shapes_[i].size();
    for (int64_t j = 0; j < count; ++j) header += "," + CsvTitle(count == 1 ? names_[i] : StrCat(names_[i], "_", j));
  }
  return header + '\n';
}

void RowWriter::CheckShapes(const std::string& key, const std::vector<Tensor>& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    const Shape shape = values[i].Row(0).shape();
    if (shapes_.size() == i) shapes_.push_back(shape);
    if (shape == shapes_[i]) continue;
    throw InvalidArgument("'", names_[i], "' has shape ", shape, " for ", key_, " ", key, " and ", shapes_[i],
                          " for the first, which one table cannot hold; pass --json or write a .jsonl");
  }
}

void RowWriter::Add(const Strings& keys, const std::vector<Tensor>& values) {
  const bool first = rows_ == 0;
  rows_ += std::ssize(keys);
  if (format_ != Format::kJsonLines) CheckShapes(keys[0], values);
  std::string text;
  if (format_ == Format::kArrays) {
    keys_.insert(keys_.end(), keys.begin(), keys.end());
    for (size_t i = 0; i < values.size(); ++i) batches_[i].push_back(values[i]);
    return;
  }
  if (format_ == Format::kCsv) {
    Strings lines;
    for (const std::string& key : keys) lines.push_back(CsvCell(key));
    for (const Tensor& value : values) {
      const Strings cells = ElementTexts(value);
      for (size_t i = 0; i < cells.size(); ++i) {
        lines[i / (cells.size() / keys.size())].append(",").append(value.dtype() == DType::kString ? CsvCell(cells[i])
                                                                                                   : cells[i]);
      }
    }
    if (first) text = CsvHeader();
    for (const std::string& line : lines) text.append(line).push_back('\n');
  }
  for (int64_t row = 0; format_ == Format::kJsonLines && row < std::ssize(keys); ++row) {
    Json line = Json::Object().Set(key_, key_.ends_with("row") ? Json(std::stoll(keys[row])) : Json(keys[row]));
    for (size_t i = 0; i < values.size(); ++i) line.Set(names_[i], Json::Values(values[i].Row(row)));
    text += line.Line();
  }
  if (file_) return file_->Write(text);
  ::isatty(STDOUT_FILENO) != 0 ? Print(text) : PrintRaw(text);
}

void RowWriter::Finish() {
  if (file_) file_->Commit();
  if (file_ && !IsDevice(out_)) {
    json_ ? PrintRaw(Json::Object().Set("file", out_).Set("rows", rows_).Line())
          : Print(StrCat("wrote ", Plural(rows_, "row"), " to ", out_, "\n"));
  }
  if (format_ != Format::kArrays) return;
  std::vector<Tensor> values;
  for (std::vector<Tensor>& parts : batches_) values.push_back(Concatenated(std::exchange(parts, {}), rows_));
  if (key_.ends_with("file") && internal::LowerExtension(out_) != ".npy") {
    Tensor& files = values.emplace_back(DType::kString, Shape{rows_});
    std::copy(keys_.begin(), keys_.end(), files.mutable_values<String>().begin());
    names_.push_back(key_);
  }
  WriteResults(names_, values, out_, json_);
}

}  // namespace sluice::cli
