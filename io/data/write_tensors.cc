// Whole results, in the format that a path names.
#include <algorithm>
#include <set>

#include "io/data/array_file.h"
#include "io/text.h"
#include "sluice/results.h"

namespace sluice {
namespace {

// A node's name comes from a file, and must not lead out of the folder.
std::string FileNameFor(std::string name, std::set<std::string>& taken) {
  constexpr size_t kLongest = 200;  // With a number and an extension, a name must fit in 255 bytes.
  for (char& c : name) {
    if (!std::isalnum(static_cast<unsigned char>(c)) && c != '-' && c != '.') c = '_';
  }
  name.erase(0, name.size() - std::min(name.size(), kLongest));
  if (name.empty() || name[0] == '.' || name[0] == '-') name.replace(0, 1, "_");
  std::string unique = name;
  for (int i = 1; !taken.insert(unique).second; ++i) unique = StrCat(name, "_", i);
  return unique + ".npy";
}

void WriteStrings(const std::string& path, const std::string& name, const Tensor& value) {
  if (value.dtype() != DType::kString) {
    throw InvalidArgument("a .tfrecord holds strings, but '", name, "' is ", value.dtype());
  }
  WriteRecords(path, ElementTexts(value));
}

}  // namespace

ResultFormat FormatOfResults(const std::string& path) {
  using enum ResultFormat;
  constexpr std::pair<std::string_view, ResultFormat> kFormats[] = {
      {".csv", kCsv},        {".txt", kCsv}, {".tsv", kTsv}, {".jsonl", kJsonLines},  {".ndjson", kJsonLines},
      {".json", kJsonLines}, {".npy", kNpy}, {".npz", kNpz}, {".tfrecord", kRecords}, {".tfrecords", kRecords}};
  // Whoever writes one of these expects a file, and not a folder of that name.
  constexpr std::string_view kForeign[] = {".gz", ".zip",  ".bz2", ".xz",  ".zst", ".xls",  ".xlsx", ".parquet",
                                           ".h5", ".hdf5", ".pkl", ".png", ".jpg", ".jpeg", ".wav"};
  const std::string extension = internal::LowerExtension(path);
  for (const auto& [ending, format] : kFormats) {
    if (extension == ending) return format;
  }
  if (std::ranges::count(kForeign, extension) == 0 || internal::IsFolder(path)) return kFolder;
  throw InvalidArgument("results can't be written as ", extension, "; write a .csv, .tsv, .jsonl, .npy, .npz or ",
                        ".tfrecord, or end a folder's name with a slash");
}

bool IsTable(ResultFormat format) {
  return format == ResultFormat::kCsv || format == ResultFormat::kTsv || format == ResultFormat::kJsonLines;
}

std::vector<WrittenTensor> WriteTensors(const std::string& path, const std::vector<std::string>& names,
                                        const std::vector<Tensor>& values) {
  const ResultFormat format = FormatOfResults(path);
  if (IsTable(format)) throw InvalidArgument("'", path, "' would be a table, which takes a row for each example");
  if (names.size() != values.size())
    throw InvalidArgument(names.size(), " names are given for ", values.size(), " values");
  if ((format == ResultFormat::kNpy || format == ResultFormat::kRecords) && names.size() != 1) {
    throw InvalidArgument("'", path, "' holds one tensor, but there are ", names.size(), "; write an .npz or a folder");
  }

  std::vector<WrittenTensor> written;
  std::set<std::string> taken;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string file =
        format == ResultFormat::kFolder ? internal::JoinPath(path, FileNameFor(names[i], taken)) : path;
    if (format != ResultFormat::kRecords) internal::CheckFitsNpy(values[i], StrCat("'", names[i], "'"));
    internal::CheckReplaceable(file);
    written.push_back({names[i], values[i].dtype(), values[i].shape(), file});
  }

  if (format == ResultFormat::kRecords) {
    WriteStrings(path, names[0], values[0]);
  } else if (format == ResultFormat::kNpz) {
    std::map<std::string, Tensor> arrays;
    for (size_t i = 0; i < names.size(); ++i) {
      if (!arrays.emplace(names[i], values[i]).second) throw InvalidArgument("two results are named '", names[i], "'");
    }
    WriteNpz(path, arrays);
  } else {
    for (size_t i = 0; i < names.size(); ++i) WriteNpy(written[i].file, values[i]);
  }
  return written;
}

}  // namespace sluice
