#include "io/file.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <system_error>

#include "core/limits.h"
#include "io/file_policy.h"
#include "io/input_files.h"
#include "io/text.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

namespace fs = std::filesystem;

constexpr size_t kChunkBytes = size_t{1} << 18;

Code CodeOf(int number) {
  switch (number) {
    case ENOENT: return Code::kNotFound;
    case EACCES:
    case EPERM:
    case EROFS: return Code::kPermissionDenied;
    case EEXIST: return Code::kAlreadyExists;
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY: return Code::kFailedPrecondition;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM: return Code::kResourceExhausted;
    case EINVAL:
    case ENAMETOOLONG: return Code::kInvalidArgument;
    default: return Code::kUnknown;
  }
}

void WriteAll(int fd, std::string_view bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t done = ::write(fd, bytes.data(), bytes.size());
    if (done < 0 && errno != EINTR) throw FileError("write", path);
    if (done > 0) bytes.remove_prefix(done);
  }
}

Descriptor UnnamedFile(const std::string& name) {
  std::error_code ignored;
  int fd = ::open(fs::temp_directory_path(ignored).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
  if (fd < 0) fd = ::memfd_create("sluice", MFD_CLOEXEC);  // No writable disk.
  if (fd < 0) throw FileError("make a temporary copy of", name);
  return Descriptor(fd);
}

std::string PathOf(const Descriptor& fd) { return StrCat("/proc/self/fd/", fd.get()); }

void RenameForGood(const std::string& from, const std::string& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw FileError(StrCat("move '", from, "' to"), to);
  SyncFolder(FolderOf(to));  // A rename survives a power cut only once its folder is on the disk.
}

// Under an access list, a mode's group bits are only an upper bound, so the mode alone would grant more than before.
void CopyAccessList(const std::string& from, const std::string& to) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  const ssize_t size = ::getxattr(from.c_str(), kAccessList, nullptr, 0);
  if (size <= 0) {
    ::removexattr(to.c_str(), kAccessList);  // It may have inherited its folder's.
    return;
  }
  std::string list(size, '\0');
  if (::getxattr(from.c_str(), kAccessList, list.data(), list.size()) != size) return;
  ::setxattr(to.c_str(), kAccessList, list.data(), list.size(), 0);
}

}  // namespace

Error FileError(std::string_view action, const std::string& path, int number) {
  return {CodeOf(number), StrCat("cannot ", action, " '", path, "': ", std::generic_category().message(number))};
}

bool IsFile(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && !S_ISDIR(status.st_mode);
}

bool IsFolder(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

bool IsLink(const std::string& path) {
  std::error_code absent;
  return fs::is_symlink(path, absent);
}

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent);
}

std::string FollowLinks(std::string path) {
  constexpr int kMostLinks = 40;  // Linux's own limit, past which it takes them for a cycle.
  for (int links = 0; IsLink(path); ++links) {
    std::error_code error;
    const fs::path target = fs::read_symlink(path, error);
    if (error || links == kMostLinks) throw FileError("follow the link", path, error ? error.value() : ELOOP);
    if (target.string().find(".sluice-") != std::string::npos) break;  // A FileSwap left it, and it stands for a file.
    path = JoinPath(FolderOf(path), target);
  }
  return path;
}

std::string FolderOf(const std::string& path) { return fs::path(path).parent_path(); }
std::string BaseName(const std::string& path) { return fs::path(path).filename(); }
std::string JoinPath(const std::string& folder, const std::string& name) { return fs::path(folder) / name; }
std::string LowerExtension(const std::string& path) { return Lower(fs::path(path).extension().string()); }

std::vector<std::string> ListFolder(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator it(folder.empty() ? "." : folder, error), end; !error && it != end; it.increment(error)) {
    names.push_back(it->path().filename());
  }
  if (error) throw FileError("list", folder, error.value());
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> MatchingFiles(const std::string& pattern) {
  glob_t found{};
  ::glob(pattern.c_str(), GLOB_NOSORT | GLOB_PERIOD, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  ::globfree(&found);
  std::erase_if(paths, [](const std::string& path) {
    return BaseName(path) == "." || BaseName(path) == ".." || !FileFence::Allows(path, FileUse::kRead);
  });
  std::ranges::sort(paths);
  return paths;
}

void MakeFolders(const std::string& path) {
  std::error_code error;
  if (!path.empty()) fs::create_directories(path, error);
  if (error) throw FileError("make the folder", path, error.value());
}

void RenameFile(const std::string& from, const std::string& to) {
  FileFence::Check(from, FileUse::kWrite);
  CheckReplaceable(to);
  if (IsFile(to)) CopyPermissions(to, from);
  RenameForGood(from, to);
}

void RemoveIfPresent(const std::string& path) {
  if (FileFence::Allows(path, FileUse::kWrite) && !IsGuardedInput(path)) static_cast<void>(::remove(path.c_str()));
}

void CheckReplaceable(const std::string& path) {
  FileFence::Check(path, FileUse::kWrite);
  if (IsGuardedInput(path)) throw WouldReplaceInput(path);
  // A rename asks only for leave to write the folder.
  if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES) throw FileError("write", path);
}

void CopyPermissions(const std::string& from, const std::string& to) {
  struct stat status{};
  if (::stat(from.c_str(), &status) != 0) return;
  mode_t mode = status.st_mode & (S_ISDIR(status.st_mode) ? ALLPERMS : ACCESSPERMS);
  const bool has_group = ::chown(to.c_str(), status.st_uid, status.st_gid) == 0 ||
                         ::chown(to.c_str(), static_cast<uid_t>(-1), status.st_gid) == 0;
  // What one group was granted must not pass to another, which gets what everyone has.
  if (!has_group) mode = (mode & ~S_IRWXG) | (mode & S_IRWXO) << 3;
  CopyAccessList(from, to);
  ::chmod(to.c_str(), mode);  // Some file systems have no modes.
}

void SyncFolder(const std::string& folder) {
  const Descriptor opened(::open(JoinPath(folder, ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (opened.get() >= 0) ::fsync(opened.get());
}

std::string ReadFile(const std::string& path) {
  const InputFile file(path);
  return file.Read(0, file.size());
}

void WriteFile(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.Write(bytes);
  file.Commit();
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) ::close(fd_);
}

InputFile::InputFile(const std::string& path) : path_(path) {
  FileFence::Check(path, FileUse::kRead);
  fd_ = Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (fd_.get() < 0 || ::fstat(fd_.get(), &status) != 0) throw FileError("read", path);
  if (S_ISDIR(status.st_mode)) throw FileError("read", path, EISDIR);
  size_ = status.st_size;
  NoteInput(path);
  if (S_ISREG(status.st_mode)) return;
  *this = Spool(path, [&](std::span<char> buffer) {
    for (;;) {
      const ssize_t count = ::read(fd_.get(), buffer.data(), buffer.size());
      if (count >= 0) return static_cast<size_t>(count);
      if (errno != EINTR) throw FileError("read", path);
    }
  });
}

InputFile InputFile::Unzipped(const std::string& path) {
  InputFile file(path);
  if (file.ReadUpTo(0, 3) != "\x1f\x8b\x08") return file;
  ::lseek(file.descriptor(), 0, SEEK_SET);
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> zipped(::gzdopen(::dup(file.descriptor()), "rb"), ::gzclose);
  if (!zipped) throw FileError("read", path);
  return Spool(path, [&](std::span<char> buffer) {
    const int count = ::gzread(zipped.get(), buffer.data(), buffer.size());
    int status = Z_OK;
    ::gzerror(zipped.get(), &status);
    if (count < 0 || status != Z_OK) throw DataLoss("'", path, "' is a damaged or truncated gzip file");
    return static_cast<size_t>(count);
  });
}

InputFile InputFile::Spool(const std::string& name, const std::function<size_t(std::span<char>)>& next) {
  InputFile file;
  file.path_ = name;
  file.fd_ = UnnamedFile(name);
  std::vector<char> buffer(kChunkBytes);
  while (const size_t count = next(buffer)) {
    file.size_ += count;
    if (file.size_ > kMaxUnpackedBytes) {
      throw ResourceExhausted("'", name, "' unpacks to more than the limit of ", kMaxUnpackedBytes >> 30, " GiB");
    }
    WriteAll(file.descriptor(), {buffer.data(), count}, "a temporary copy of " + name);
  }
  return file;
}

void InputFile::CheckRange(uint64_t offset, uint64_t count) const {
  if (offset > size_ || count > size_ - offset) {
    throw DataLoss("'", path_, "' is truncated or damaged: ", count, " bytes were expected at offset ", offset,
                   ", but it has ", size_, " in all");
  }
}

void InputFile::ReadInto(uint64_t offset, uint64_t count, void* out) const {
  CheckRange(offset, count);
  for (uint64_t done = 0; done < count;) {
    const ssize_t got = ::pread(fd_.get(), static_cast<char*>(out) + done, count - done, offset + done);
    if (got == 0) throw DataLoss("'", path_, "' shrank while it was being read");
    if (got < 0 && errno != EINTR) throw FileError("read", path_);
    if (got > 0) done += got;
  }
}

std::string InputFile::Read(uint64_t offset, uint64_t count) const {
  CheckRange(offset, count);
  std::string bytes(count, '\0');
  ReadInto(offset, count, bytes.data());
  return bytes;
}

std::string InputFile::ReadUpTo(uint64_t offset, uint64_t count) const {
  return offset < size_ ? Read(offset, std::min(count, size_ - offset)) : std::string();
}

MappedFile::MappedFile(const InputFile& file) {
  if (file.size() == 0) return;
  data_ = ::mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (data_ == MAP_FAILED) throw FileError("map", file.path());
  size_ = file.size();
}

MappedFile::~MappedFile() {
  if (size_ > 0) ::munmap(data_, size_);
}

OutputFile::OutputFile(const std::string& path, Mode mode) : path_(path), target_(path) {
  CheckReplaceable(path);
  MakeFolders(FolderOf(path));
  // Renaming over a device or a pipe would replace it and not write to it. /dev/stdout may be a link to a plain file.
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  const bool stream = path.starts_with("/dev/std") || path.starts_with("/dev/fd/");
  in_place_ = mode == Mode::kInPlace || stream || (exists && !S_ISREG(status.st_mode));
  const auto open = [&](const char* name, int flags) {
    fd_ = Descriptor(::open(name, flags | O_WRONLY | O_CLOEXEC, exists ? status.st_mode & ACCESSPERMS : DEFFILEMODE));
    return fd_.get();
  };
  if (in_place_) {
    if (open(path.c_str(), stream ? O_APPEND : O_CREAT | O_TRUNC) < 0) throw FileError("write", path);
    return;
  }
  if (mode == Mode::kAtomic) target_ = FollowLinks(path);
  // A file with no name goes when its process does, so a kill leaves nothing to fill the disk. Not every system has
  // them.
  if (open(JoinPath(FolderOf(target_), ".").c_str(), O_TMPFILE) >= 0 && IsFile(PathOf(fd_))) return;
  NameTemporary([&](const char* name) { return open(name, O_CREAT | O_EXCL); });
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::NameTemporary(const std::function<int(const char*)>& make) {
  static std::atomic<uint64_t> counter = 0;
  while (temporary_.empty()) {
    std::string name = JoinPath(FolderOf(target_), StrCat(".sluice-", ::getpid(), "-", counter++, ".tmp"));
    if (make(name.c_str()) >= 0) {
      temporary_ = std::move(name);
    } else if (errno != EEXIST) {
      throw FileError("write", path_);
    }
  }
}

void OutputFile::Write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() > kChunkBytes) Flush();
  if (bytes.size() > kChunkBytes) {
    WriteAll(fd_.get(), bytes, path_);
  } else {
    buffer_ += bytes;
  }
  size_ += bytes.size();
}

void OutputFile::Flush() {
  WriteAll(fd_.get(), buffer_, path_);
  buffer_.clear();
}

void OutputFile::Sync() {
  Flush();
  if (in_place_) return;
  if (::fsync(fd_.get()) != 0 && errno != EINVAL) throw FileError("write", path_);
}

void OutputFile::CommitAs(const std::string& path) {
  Sync();
  if (in_place_) return;
  CheckReplaceable(path);  // It may have been read since it was opened.
  const std::string self = PathOf(fd_);
  NameTemporary([&](const char* name) { return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW); });
  if (IsFile(target_)) CopyPermissions(target_, temporary_);
  RenameForGood(temporary_, path);
  temporary_.clear();
  NoteOutput(path);
}

}  // namespace sluice::internal
