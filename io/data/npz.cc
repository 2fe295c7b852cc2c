#include "io/data/npz.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <deque>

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

}  // namespace internal

std::map<std::string, Tensor> ReadNpz(const std::string& path) {
  const internal::NpzFile file(path);
  std::map<std::string, Tensor> tensors;
  for (const std::string& key : file.keys()) tensors[key] = file.Open(key).ReadAll();
  return tensors;
}

void WriteNpz(const std::string& path, const std::map<std::string, Tensor>& tensors) {
  if (tensors.empty()) return internal::WriteFile(path, internal::kEmptyArchive);  // libzip would write nothing.
  internal::MakeFolders(internal::FolderOf(path));
  std::deque<internal::NpyBytes> arrays;  // libzip reads them when the archive is closed.
  std::unique_ptr<zip, void (*)(zip*)> archive(zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  const auto failure = [&] {
    return FailedPrecondition("cannot write '", path, "': ", archive ? zip_strerror(archive.get()) : "it is no file");
  };
  if (!archive) throw failure();
  for (const auto& [key, tensor] : tensors) {
    const internal::NpyBytes& bytes = arrays.emplace_back(tensor);
    const auto fragment = [](std::string_view part) {
      return zip_buffer_fragment_t{reinterpret_cast<zip_uint8_t*>(const_cast<char*>(part.data())), part.size()};
    };
    const std::array parts = {fragment(bytes.header), fragment(bytes.data)};
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), parts.data(), bytes.data.empty() ? 1 : 2, 0);
    const std::string name = internal::MemberName(key);
    const zip_int64_t index = zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_UTF_8);
    if (index < 0) zip_source_free(source);
    if (index < 0 || zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) != 0) throw failure();
  }
  if (zip_close(archive.get()) != 0) throw failure();
  static_cast<void>(archive.release());
}

}  // namespace sluice
