// Works out what a source such as "t.csv:age" names, by the content of its file, and opens it.
#include "io/data/source.h"

#include <algorithm>
#include <cmath>

#include "io/data/array_file.h"
#include "io/data/convert.h"
#include "io/data/records.h"
#include "io/data/table.h"
#include "io/image/image.h"
#include "io/image/prepare.h"
#include "io/text.h"

namespace sluice {
namespace internal {
namespace {

constexpr size_t kHeadBytes = 4096;
constexpr int kMaxFolderDepth = 16;  // Links can make a folder contain itself.

// "PATH" or "PATH:a,b". A path may have colons of its own.
struct Spec {
  explicit Spec(const std::string& source) {
    for (size_t end = source.size(); end != std::string::npos && end > 0; end = source.rfind(':', end - 1)) {
      path = source.substr(0, end);
      if (!IsFile(path) && !IsFolder(path)) continue;
      if (end < source.size()) fields = SplitAt(std::string_view(source).substr(end + 1), ',');
      return;
    }
  }

  void CheckNoFields(std::string_view what) const {
    if (!fields.empty()) throw InvalidArgument("'", path, "' is ", what, ", which has no part '", fields[0], "'");
  }

  std::string path;
  std::vector<std::string> fields;
};

RowNamer Naming(const std::string& path) {
  return [path](int64_t /*row*/) { return StrCat("'", path, "'"); };
}

Tensor ReadImageFile(const InputFile& file, const ReadOptions& options) {
  Tensor image;
  try {
    image = PrepareImage(file.Read(0, file.size()), options.image, options.dtype);
  } catch (const Error& error) {
    throw error.WithContext(StrCat("'", file.path(), "'"));
  }
  if (IsInteger(options.dtype) && image.dtype() == DType::kFloat) {  // Resizing makes fractions that were never data.
    for (float& value : image.mutable_values<float>()) value = std::round(value);
  }
  return ConvertExactly(image, options.dtype, Naming(file.path()));
}

// Files that are one example each.
class FileListSource : public DataSource {
 public:
  FileListSource(std::string folder, std::vector<std::string> names, const ReadOptions& options)
      : folder_(std::move(folder)), names_(std::move(names)), options_(options) {}

  int64_t size() const override { return std::ssize(names_); }
  std::string FileOf(int64_t row) const override { return names_[row]; }

  Tensor Read(std::span<const int64_t> rows) override {
    return StackWhileAlike(std::ssize(rows), [&](int64_t i) {
      if (rows[i] != last_row_) last_ = ReadOne(JoinPath(folder_, names_[rows[i]]));
      last_row_ = rows[i];
      return last_;
    });
  }

 private:
  Tensor ReadOne(const std::string& path) const {
    if (options_.dtype == DType::kString) return Tensor::Scalar(ReadFile(path));
    if (HasImageExtension(path)) return ReadImageFile(InputFile(path), options_);
    return ReadTensor(path.starts_with('/') ? path : "./" + path, options_);
  }

  std::string folder_;
  std::vector<std::string> names_;
  ReadOptions options_;
  Tensor last_;  // The example that ends one batch by its shape begins the next.
  int64_t last_row_ = -1;
};

void ListFiles(const std::string& root, const std::string& under, int depth, std::vector<std::string>& names) {
  if (depth > kMaxFolderDepth) throw InvalidArgument("'", root, "' has folders over ", kMaxFolderDepth, " deep");
  for (const std::string& name : ListFolder(JoinPath(root, under))) {
    if (name.starts_with('.') || name == "Thumbs.db" || name == "desktop.ini" || name == "__MACOSX") continue;
    const std::string path = JoinPath(under, name);
    if (IsFolder(JoinPath(root, path))) {
      ListFiles(root, path, depth + 1, names);
    } else {
      names.push_back(path);
    }
  }
}

bool IsNote(const std::string& name) {
  constexpr std::string_view kNotes[] = {".txt", ".md", ".csv", ".json", ".xml"};
  return std::ranges::count(kNotes, LowerExtension(name)) || BaseName(name) == "LICENSE" || name == "README";
}

// In name order, relative to `folder`. Notes that lie among images are no examples.
std::vector<std::string> ExampleFiles(const std::string& folder) {
  std::vector<std::string> names;
  ListFiles(folder, "", 0, names);
  if (std::ranges::any_of(names, HasImageExtension)) std::erase_if(names, IsNote);
  if (names.empty()) throw NotFound("the folder '", folder, "' has no files");
  return names;
}

// The index of each file's subfolder among all the subfolders, empty ones too, so that the numbers of a training folder
// and a validation folder agree.
Tensor FolderLabels(const std::string& folder) {
  std::vector<std::string> classes = ListFolder(folder);
  std::erase_if(classes, [&](const std::string& name) {
    return name.starts_with('.') || name == "__MACOSX" || !IsFolder(JoinPath(folder, name));
  });
  Dims labels;
  for (const std::string& name : ExampleFiles(folder)) {
    const auto found = std::ranges::find(classes, name.substr(0, name.find('/')));
    if (found == classes.end())
      throw InvalidArgument("'", JoinPath(folder, name), "' has no label: it is in no subfolder");
    labels.push_back(found - classes.begin());
  }
  return Tensor::OfInts(DType::kInt64, labels);
}

// The records of a folder of TFRecord shards. Null if its first file, notes aside, is of another kind.
std::shared_ptr<DataSource> OpenShards(const std::string& folder, const std::vector<std::string>& names) {
  std::vector<InputFile> shards;
  for (const std::string& name : names) {
    if (IsNote(name)) continue;
    InputFile file = InputFile::Unzipped(JoinPath(folder, name));
    if (file.size() == 0) continue;  // Such as the marker "_SUCCESS".
    if (shards.empty() && !IsRecordFile(file)) return nullptr;
    shards.push_back(std::move(file));
  }
  return shards.empty() ? nullptr : OpenRecords(std::move(shards));
}

// Such a file has many examples, so its bytes must never pass for one.
bool IsNamedAsRecords(const std::string& path) {
  const std::string name = Lower(BaseName(path));
  return GlobMatch("*.tfrec*", name) || GlobMatch("*.record*", name) || GlobMatch("*[0-9]-of-[0-9]*", name);
}

// A source, opened: it is an array, examples, an array file or a table.
struct Opened {
  Tensor array;
  std::shared_ptr<DataSource> examples;
  bool is_one_example = false;  // It has no first axis when it is read whole.
  std::optional<ArrayFile> array_file;
  std::shared_ptr<Table> table;
  std::vector<std::string> fields;
};

Opened OpenSource(const std::string& source, ReadOptions options) {
  Opened opened;
  const auto one_file = [&](const std::string& path) {
    opened.examples = std::make_shared<FileListSource>(FolderOf(path), std::vector{BaseName(path)}, options);
    opened.is_one_example = true;
    return std::move(opened);
  };
  if (source.starts_with("str:")) {
    opened.array = ConvertExactly(Tensor::Scalar(source.substr(4)), options.dtype, Naming(source));
    return opened;
  }
  if (source.starts_with('@')) {
    ConvertExactly(Tensor::Scalar(""), std::exchange(options.dtype, DType::kString), Naming(source));
    return one_file(source.substr(1));
  }
  if ((opened.array = ParseLiteral(source, options.dtype))) return opened;

  const Spec spec(source);
  if (IsFolder(spec.path)) {
    if (spec.fields == std::vector<std::string>{"labels"}) {
      opened.array = ConvertExactly(FolderLabels(spec.path), options.dtype, Naming(source));
      return opened;
    }
    spec.CheckNoFields("a folder");
    const std::vector<std::string> names = ExampleFiles(spec.path);
    if (options.dtype == DType::kString || options.dtype == DType::kInvalid)
      opened.examples = OpenShards(spec.path, names);
    if (!opened.examples) opened.examples = std::make_shared<FileListSource>(spec.path, names, options);
    return opened;
  }
  if (!IsFile(spec.path)) {
    throw NotFound("there is no file '", spec.path, "'",
                   options.dtype == DType::kString ? "; for text, write str:" : "",
                   options.dtype == DType::kString ? source : "");
  }
  if ((opened.table = SharedTables::Find(spec.path, spec.fields))) {
    opened.fields = spec.fields;
    return opened;
  }
  InputFile file = OpenDataFile(spec.path);
  if (SniffImage(file.ReadUpTo(0, kHeadBytes)) != ImageFormat::kUnknown || HasImageExtension(spec.path)) {
    spec.CheckNoFields("an image");
    const bool bytes = options.dtype == DType::kString;
    opened.array = bytes ? Tensor::Scalar(file.Read(0, file.size())) : ReadImageFile(file, options);
    opened.is_one_example = true;
  } else if (IsRecordFile(file) || IsDamagedRecordFile(file)) {
    spec.CheckNoFields("a TFRecord file");
    ConvertExactly(Tensor::Scalar(""), options.dtype, Naming(source));
    std::vector<InputFile> files;
    files.push_back(std::move(file));
    opened.examples = OpenRecords(std::move(files));
  } else if (ArrayFile::Recognizes(file)) {
    spec.CheckNoFields("one array");
    opened.array_file.emplace(std::move(file));
  } else if ((opened.table = OpenTable(std::move(file), spec.fields))) {
    opened.fields = spec.fields;
    SharedTables::Add(spec.path, opened.table);
  } else if (IsNamedAsRecords(spec.path)) {
    throw DataLoss("'", spec.path,
                   "' is damaged, or is not a TFRecord file that is plain, GZIP or ZLIB; for its bytes ",
                   "as one string, write @", spec.path);
  } else if (options.dtype == DType::kString) {
    spec.CheckNoFields("a binary file");
    return one_file(spec.path);
  } else {
    throw InvalidArgument("'", spec.path, "' is not an .npy, .npz, IDX, CSV, JSON, TFRecord or image file");
  }
  return opened;
}

thread_local SharedTables* shared_tables = nullptr;

}  // namespace

SharedTables::SharedTables() : outer_(std::exchange(shared_tables, this)) {}
SharedTables::~SharedTables() { shared_tables = outer_; }

std::shared_ptr<Table> SharedTables::Find(const std::string& path, const std::vector<std::string>& fields) {
  if (!shared_tables || fields.empty() || !shared_tables->tables_.contains(path)) return nullptr;
  Shared& shared = shared_tables->tables_[path];
  if (shared.fields.empty()) shared.fields.insert(shared.table->fields().begin(), shared.table->fields().end());
  const auto has = [&](const std::string& field) { return shared.fields.contains(field); };
  return std::ranges::all_of(fields, has) ? shared.table : nullptr;
}

void SharedTables::Add(const std::string& path, std::shared_ptr<Table> table) {
  if (shared_tables) shared_tables->tables_[path] = {std::move(table)};
}

bool HasImageExtension(const std::string& path) {
  constexpr std::string_view kExtensions[] = {".png", ".jpg", ".jpeg", ".gif", ".bmp"};
  return std::ranges::count(kExtensions, LowerExtension(path)) > 0;
}

std::string FileOfSource(const std::string& source) {
  if (source.starts_with("str:") || ParseReal(source)) return "";
  const std::string path = source.starts_with('@') ? source.substr(1) : Spec(source).path;
  return IsFile(path) || IsFolder(path) ? path : "";
}

bool IsImageSource(const std::string& source) {
  if (IsFolder(source)) return std::ranges::any_of(ExampleFiles(source), HasImageExtension);
  return IsFile(source) && HasImageExtension(source);
}

InputFile OpenDataFile(const std::string& path) {
  using namespace std::string_view_literals;
  constexpr std::pair<std::string_view, std::string_view> kPackers[] = {
      {"\xfd\x37zXZ\0"sv, "xz"}, {"\x28\xb5\x2f\xfd", "zstd"}, {"\x04\x22\x4d\x18", "lz4"}};
  InputFile file = InputFile::Unzipped(path);
  const std::string head = file.ReadUpTo(0, kHeadBytes);
  std::string_view packer = GlobMatch("BZh[1-9]1AY&SY*", head) ? "bzip2" : "";
  for (const auto& [magic, name] : kPackers) {
    if (head.starts_with(magic)) packer = name;
  }
  if (packer.empty()) return file;
  throw InvalidArgument("'", path, "' is compressed with ", packer, "; unpack it first, or use gzip");
}

bool IsBinaryData(const InputFile& file) {
  return SniffImage(file.ReadUpTo(0, kHeadBytes)) != ImageFormat::kUnknown || IsRecordFile(file) ||
         ArrayFile::Recognizes(file);
}

}  // namespace internal

Tensor ReadTensor(const std::string& source, const ReadOptions& options) {
  const internal::Opened opened = internal::OpenSource(source, options);
  if (opened.array) return opened.array;
  if (opened.table) return opened.table->ReadAll(opened.fields, options.dtype);
  if (opened.array_file) {
    return internal::ConvertExactly(opened.array_file->ReadAll(), options.dtype, internal::Naming(source));
  }
  const Tensor rows = internal::ReadEveryRow(*opened.examples, options.dtype);
  return opened.is_one_example ? rows.Row(0) : rows;
}

std::shared_ptr<DataSource> DataSource::Open(const std::string& source, const ReadOptions& options) {
  internal::Opened opened = internal::OpenSource(source, options);
  if (opened.examples) return opened.examples;
  if (opened.table) return opened.table->Select(opened.fields, options.dtype);
  if (opened.array_file) return internal::RowsOfArray(std::move(*opened.array_file), options.dtype);
  if (opened.is_one_example) {
    const std::vector names = {internal::BaseName(source)};
    return std::make_shared<internal::FileListSource>(internal::FolderOf(source), names, options);
  }
  if (opened.array.rank() == 0) throw InvalidArgument("'", source, "' is one value, and no list of examples");
  return Of(opened.array);
}

}  // namespace sluice
