#include "io/data/npz.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "io/data/convert.h"
#include "io/text.h"

namespace sluice {
namespace internal {
namespace {

constexpr std::string_view kEnding = ".npy";
constexpr std::string_view kEmptyArchive("PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 22);

// A key may be a node's name, and must not lead out of the folder that someone unpacks the archive into.
std::string MemberName(const std::string& key) {
  std::string name;
  for (const std::string& part : SplitAt(Printable(key), '/')) {
    name.append(name.empty() ? "" : "/").append(part == ".." || (part.empty() && name.empty()) ? "_" : part);
  }
  std::ranges::replace(name, '\\', '_');
  return name.append(kEnding);
}

class NpzTable : public Table {
 public:
  explicit NpzTable(const std::string& path) : path_(path), file_(path) {}

  const std::vector<std::string>& fields() override { return file_.keys(); }
  int64_t size() override { return fields().empty() ? 0 : SizeOfField(fields()[0]); }
  std::shared_ptr<DataSource> Select(const std::vector<std::string>& keys, DType dtype) override {
    return RowsOfArray(Open(keys), dtype);
  }
  Tensor ReadAll(const std::vector<std::string>& keys, DType dtype) override {
    const ArrayFile array = Open(keys);
    return ConvertExactly(array.ReadAll(), dtype, [&](int64_t /*row*/) { return StrCat("'", array.path(), "'"); });
  }
  std::string PlaceOf(int64_t row) override { return StrCat("row ", row, " of '", path_, "'"); }

 private:
  int64_t SizeOfField(const std::string& key) override { return Select({key}, DType::kInvalid)->size(); }

  ArrayFile Open(const std::vector<std::string>& keys) {
    const std::vector<std::string>& chosen = keys.empty() ? fields() : keys;
    if (chosen.size() != 1) {
      throw InvalidArgument("'", path_, "' has the arrays ", JoinNames(fields()), "; choose one with FILE:KEY");
    }
    const std::string* key = MatchField(fields(), chosen[0]);
    return file_.Open(key ? *key : chosen[0]);
  }

  std::string path_;
  NpzFile file_;
};

using ZipSource = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;

// The archive, in memory: libzip goes back over what it wrote, which an OutputFile can't.
ZipSource Pack(const std::map<std::string, Tensor>& tensors, const std::string& path) {
  ZipSource packed(zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  std::deque<NpyBytes> arrays;  // libzip reads them when the archive is closed.
  std::unique_ptr<zip, void (*)(zip*)> archive(zip_open_from_source(packed.get(), ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) throw ResourceExhausted("there is no memory to write '", path, "'");
  zip_source_keep(packed.get());  // The archive frees it too.
  const auto failure = [&] { return FailedPrecondition("cannot write '", path, "': ", zip_strerror(archive.get())); };
  const auto fragment = [](std::string_view part) {
    return zip_buffer_fragment_t{reinterpret_cast<zip_uint8_t*>(const_cast<char*>(part.data())), part.size()};
  };
  for (const auto& [key, tensor] : tensors) {
    const NpyBytes& bytes = arrays.emplace_back(tensor, StrCat("'", key, "'"));
    const std::array parts = {fragment(bytes.header), fragment(bytes.data)};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), parts.data(), bytes.data.empty() ? 1 : 2, 0);
    const zip_int64_t index = zip_file_add(archive.get(), MemberName(key).c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) != 0) throw failure();
  }
  if (zip_close(archive.get()) != 0) throw failure();
  static_cast<void>(archive.release());
  return packed;
}

}  // namespace

bool NpzFile::Recognizes(const InputFile& file) {
  const std::string head = file.ReadUpTo(0, kEmptyArchive.size());
  return head.starts_with("PK\3\4") || head == kEmptyArchive;
}

NpzFile::NpzFile(const std::string& path) : path_(path), archive_(nullptr, zip_discard) {
  if (Recognizes(InputFile(path))) archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, nullptr));
  if (!archive_) throw DataLoss("'", path, "' is not an .npz file, or is truncated or damaged");
  const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
  for (zip_int64_t i = 0; i < count; ++i) {
    const char* stored = zip_get_name(archive_.get(), i, 0);
    const std::string_view name = stored ? stored : "";
    if (name.ends_with(kEnding)) keys_.emplace_back(name.substr(0, name.size() - kEnding.size()));
  }
  std::set<std::string_view> seen;
  for (const std::string& key : keys_) {
    if (!seen.insert(key).second) throw InvalidArgument("'", path, "' has two arrays named '", key, "'");
  }
  if (count > 0 && keys_.empty())
    throw InvalidArgument("'", path, "' is a zip archive with no arrays; unpack it first");
}

ArrayFile NpzFile::Open(const std::string& key) const {
  const std::string name = StrCat(path_, ":", key);
  const zip_int64_t index = zip_name_locate(archive_.get(), StrCat(key, kEnding).c_str(), 0);
  if (index < 0) throw NotFound("'", path_, "' has no array '", key, "'; it has ", JoinNames(keys_));
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  if (!member) throw DataLoss("cannot unpack '", name, "': ", zip_strerror(archive_.get()));
  return ArrayFile(InputFile::Spool(name, [&](std::span<char> buffer) {
    const zip_int64_t count = zip_fread(member.get(), buffer.data(), buffer.size());
    if (count < 0) throw DataLoss("cannot unpack '", name, "': ", zip_file_strerror(member.get()));
    return static_cast<size_t>(count);
  }));
}

std::shared_ptr<Table> OpenNpz(const std::string& path) { return std::make_shared<NpzTable>(path); }

}  // namespace internal

std::map<std::string, Tensor> ReadNpz(const std::string& path) {
  const internal::NpzFile file(path);
  std::map<std::string, Tensor> tensors;
  for (const std::string& key : file.keys()) tensors[key] = file.Open(key).ReadAll();
  return tensors;
}

void WriteNpz(const std::string& path, const std::map<std::string, Tensor>& tensors) {
  if (tensors.empty()) return internal::WriteFile(path, internal::kEmptyArchive);  // libzip would write nothing.
  const internal::ZipSource packed = internal::Pack(tensors, path);
  internal::OutputFile file(path);
  constexpr size_t kChunkBytes = 1 << 20;
  std::string chunk(kChunkBytes, '\0');
  zip_source_open(packed.get());
  while (const zip_int64_t count = zip_source_read(packed.get(), chunk.data(), chunk.size())) {
    if (count < 0) throw Internal("the archive for '", path, "' can't be read back");
    file.Write({chunk.data(), static_cast<size_t>(count)});
  }
  file.Commit();
}

}  // namespace sluice
