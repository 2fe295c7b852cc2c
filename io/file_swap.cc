#include "io/file_swap.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace sluice::internal {
namespace {

namespace fs = std::filesystem;

bool Exists(const std::string& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

void Rename(const std::string& from, const std::string& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw FileError("write", to);
}

// Relative to `folder`. None if it doesn't exist.
std::vector<std::string> FilesUnder(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::recursive_directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    if (it->is_symlink(error) || !it->is_directory(error)) names.push_back(it->path().lexically_relative(folder));
  }
  if (error && Exists(folder)) throw FileError("list", folder, error.value());
  return names;
}

std::string WithoutLastSlashes(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

// Links are relative, so that a folder can be moved or copied while it has them.
std::string LinkThroughCurrent(const std::string& hidden, const std::string& name) {
  std::string up;
  for (int64_t depth = std::ranges::count(name, '/'); depth > 0; --depth) up += "../";
  return StrCat(up, BaseName(hidden), "/current/", name);
}

}  // namespace

FileSwap::FileSwap(std::string folder, std::string main)
    : folder_(folder.empty() ? "." : FollowLinks(WithoutLastSlashes(std::move(folder)))),
      main_(std::move(main)),
      is_new_folder_(!Exists(folder_)) {
  if (IsFile(folder_)) throw FileError("make the folder", folder_, ENOTDIR);
  hidden_ = is_new_folder_ ? JoinPath(FolderOf(folder_), StrCat(".sluice-", BaseName(folder_), "-", main_, ".swap"))
                           : Live(StrCat(".sluice-", main_, ".swap"));
  Lock();
  Settle();
  MakeFolders(Hidden("new"));
  // Until the new files have the permissions of the old, they are for nobody else to read.
  ::chmod(hidden_.c_str(), S_IRWXU);
}

FileSwap::~FileSwap() {
  try {
    Settle();
    ::rmdir(hidden_.c_str());
  } catch (const std::exception&) {  // The files are whole behind their links, and the next swap tries again.
  }
}

void FileSwap::Lock() {
  MakeFolders(hidden_);
  lock_ = Descriptor(::open(hidden_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (lock_.get() < 0) throw FileError("write", hidden_);
  const bool is_taken = ::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat status{};
  const bool was_just_finished = ::fstat(lock_.get(), &status) == 0 && status.st_nlink == 0;
  if (is_taken || was_just_finished) {
    throw Aborted("something else is writing '", Live(main_), "' at the same time");
  }
}

std::string FileSwap::Staged(const std::string& name) const { return Hidden("new/" + name); }

std::vector<std::string> FileSwap::ChangedNames() const {
  std::vector<std::string> names = FilesUnder(Hidden("new"));
  for (const std::string& name : removed_) {
    if (Exists(Live(name)) && !Exists(Staged(name))) names.push_back(name);
  }
  std::ranges::stable_partition(names, [&](const std::string& name) { return name != main_; });
  return names;
}

std::vector<std::string> FileSwap::ChangedFiles() const {
  std::vector<std::string> paths;
  for (const std::string& name : ChangedNames()) {
    if (Exists(Live(name))) paths.push_back(Live(name));
  }
  return paths;
}

void FileSwap::Commit() {
  if (is_new_folder_) {
    Rename(Hidden("new"), folder_);
    return SyncFolder(FolderOf(folder_));
  }
  const std::vector<std::string> names = ChangedNames();
  for (const std::string& name : names) CheckAndKeepPermissions(name);
  CopyPermissions(folder_, hidden_);
  CopyPermissions(folder_, Hidden("new"));
  if (names.size() > 1 && KeepOld(names)) {
    SwapByLinks(names);
  } else {
    SwapByRenames(names);
  }
}

void FileSwap::CheckAndKeepPermissions(const std::string& name) const {
  const std::string subfolder = FolderOf(name);
  if (!subfolder.empty() && IsLink(Live(subfolder))) {
    throw FailedPrecondition("'", Live(subfolder),
                             "' is a link to a folder that other files may depend on; remove the ",
                             "link, or write to another path");
  }
  if (IsFolder(Live(name))) throw FileError("write", Live(name), EISDIR);
  CheckReplaceable(Live(name));
  if (!Exists(Staged(name))) return;
  CopyPermissions(Live(IsFile(Live(name)) ? name : main_), Staged(name));
  if (subfolder.empty()) return;
  MakeFolders(Live(subfolder));
  CopyPermissions(Live(subfolder), Staged(subfolder));
}

// Step 1. Returns false if the file system can't.
bool FileSwap::KeepOld(const std::vector<std::string>& names) const {
  MakeFolders(Hidden("old"));
  for (const std::string& name : names) {
    const std::string live = Live(name), kept = Hidden("old/" + name);
    if (!Exists(live)) continue;
    MakeFolders(FolderOf(kept));
    CopyPermissions(FolderOf(live), FolderOf(kept));
    const int result = IsLink(live) ? ::symlink(fs::absolute(FollowLinks(live)).c_str(), kept.c_str())
                                    : ::link(live.c_str(), kept.c_str());
    if (result != 0) return false;
    SyncFolder(FolderOf(kept));
  }
  return ::symlink("old", Hidden("current").c_str()) == 0;
}

// Makes `path` a link, at one stroke.
void FileSwap::Link(const std::string& target, const std::string& path) const {
  if (::symlink(target.c_str(), Hidden("next").c_str()) != 0) throw FileError("write", path);
  Rename(Hidden("next"), path);
  SyncFolder(FolderOf(path));
}

void FileSwap::SwapByLinks(const std::vector<std::string>& names) const {
  SyncFolder(hidden_);
  for (const std::string& name : names) Link(LinkThroughCurrent(hidden_, name), Live(name));
  Link("new", Hidden("current"));
}

void FileSwap::SwapByRenames(const std::vector<std::string>& names) const {
  if (names.size() > 1) RemoveIfPresent(Live(main_));
  for (const std::string& name : names) {
    if (Exists(Staged(name))) {
      Rename(Staged(name), Live(name));
    } else {
      RemoveIfPresent(Live(name));
    }
    SyncFolder(FolderOf(Live(name)));
  }
}

// Step 4, after which it empties the hidden folder. Before step 3, that brings the old files back.
void FileSwap::Settle() const {
  std::error_code error;
  for (const char* side : {"old", "new"}) {
    for (const std::string& name : FilesUnder(Hidden(side))) {
      const std::string live = Live(name), current = Hidden("current/" + name);
      if (fs::read_symlink(live, error) != LinkThroughCurrent(hidden_, name)) continue;
      if (Exists(current)) {
        Rename(current, live);
      } else {
        ::unlink(live.c_str());
      }
      SyncFolder(FolderOf(live));
    }
  }
  for (const std::string& name : ListFolder(hidden_)) {
    fs::remove_all(Hidden(name), error);
    if (error) throw FileError("remove", Hidden(name), error.value());
  }
}

}  // namespace sluice::internal
