// An entry is one file: a line with the checksum of the rest and the length of the key, the key, and the value.
#include "io/cache.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>

#include "io/coding.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

namespace fs = std::filesystem;

// Empty if the user has no home.
fs::path FolderFor(std::string_view name) {
  const char *cache = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
  if (cache && *cache == '/') return fs::path(cache) / "sluice" / name;
  return home && *home == '/' ? fs::path(home) / ".cache/sluice" / name : fs::path();
}

// Entries hold code that will run, so nobody else may have written them.
bool IsPrivate(const fs::path& folder) {
  struct stat status = {};
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

std::string NameOf(std::string_view key) { return StrCat(std::hash<std::string_view>()(key)); }

std::string HeaderOf(std::string_view key, std::string_view value) {
  return StrCat(Crc32c(value, Crc32c(key)), ' ', key.size());
}

}  // namespace

std::optional<std::string> ReadCached(std::string_view folder, std::string_view key) {
  const fs::path path = FolderFor(folder);
  if (!IsPrivate(path)) return std::nullopt;
  std::ifstream file(path / NameOf(key), std::ios::binary);
  std::string header;
  if (!std::getline(file, header)) return std::nullopt;
  std::string rest(std::istreambuf_iterator<char>(file), {});
  if (!rest.starts_with(key)) return std::nullopt;
  rest.erase(0, key.size());
  return header == HeaderOf(key, rest) ? std::optional(std::move(rest)) : std::nullopt;
}

// WriteFile won't do: this may be called during a run, whose fence is for the graph's own files.
void WriteCached(std::string_view folder, std::string_view key, std::string_view value) {
  const fs::path path = FolderFor(folder);
  if (path.empty()) return;
  std::error_code failure;
  fs::create_directories(path.parent_path(), failure);
  mkdir(path.c_str(), S_IRWXU);
  if (!IsPrivate(path)) return;
  const fs::path draft = path / StrCat(NameOf(key), ".", gettid());
  std::ofstream file(draft, std::ios::binary);
  file << HeaderOf(key, value) << '\n' << key << value;
  file.close();
  if (file) fs::rename(draft, path / NameOf(key), failure);
  fs::remove(draft, failure);
}

std::string LibraryStamp(const void* address) {
  Dl_info library = {};
  struct stat status = {};
  if (!dladdr(address, &library) || stat(library.dli_fname, &status) != 0) return "";
  return StrCat(library.dli_fname, ' ', status.st_size, ' ', status.st_mtim.tv_sec, '.', status.st_mtim.tv_nsec);
}

}  // namespace sluice::internal
