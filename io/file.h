#pragma once

#include <cerrno>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/error.h"

// Every failure here throws an Error that names the path, with the code that TensorFlow gives the same errno.
namespace sluice::internal {

// "cannot ACTION 'PATH': ", and what the system says of `number`.
Error FileError(std::string_view action, const std::string& path, int number = errno);

bool IsFile(const std::string& path);  // True for a pipe or a device too.
bool IsFolder(const std::string& path);
bool IsLink(const std::string& path);
// Whether both exist and are one file or folder, however they are spelled or linked.
bool IsSameFile(const std::string& a, const std::string& b);
// Where the link `path` leads, through further links, whether or not that exists. Any other path is returned as it is.
std::string FollowLinks(std::string path);
std::string FolderOf(const std::string& path);  // Empty for a bare name.
std::string BaseName(const std::string& path);
std::string JoinPath(const std::string& folder, const std::string& name);
std::string LowerExtension(const std::string& path);  // With its dot.

// The names in a folder, sorted.
std::vector<std::string> ListFolder(const std::string& folder);
// The paths that match a shell pattern, sorted.
std::vector<std::string> MatchingFiles(const std::string& pattern);
void MakeFolders(const std::string& path);
void RenameFile(const std::string& from, const std::string& to);
void RemoveIfPresent(const std::string& path);

std::string ReadFile(const std::string& path);
// Replaces `path` whole, or leaves it as it was, as OutputFile does.
void WriteFile(const std::string& path, std::string_view bytes);

// Throws unless the file at `path`, if there is one, may be replaced or deleted: a FileFence may forbid that, it may be
// an input under an InputGuard, or it may be read-only. OutputFile asks this itself. Ask it too before long work, and
// before handing FollowLinks(path) to a library that writes by name.
void CheckReplaceable(const std::string& path);
// Gives `to` the mode and the access list of `from`, and its owner and group as far as this user may.
void CopyPermissions(const std::string& from, const std::string& to);
// Waits for the disk to hold the folder's list of names, where the file system can promise that.
void SyncFolder(const std::string& folder);

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept { std::swap(fd_, other.fd_); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

// A file to read at any offset, from any thread. A pipe is first copied to an unnamed temporary file.
class InputFile {
 public:
  explicit InputFile(const std::string& path);
  // Opens `path`, or what it holds if it is gzipped.
  static InputFile Unzipped(const std::string& path);
  // An unnamed temporary file with what `next` puts in its buffer, until that returns a count of 0.
  static InputFile Spool(const std::string& name, const std::function<size_t(std::span<char>)>& next);

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  int descriptor() const { return fd_.get(); }

  // These throw kDataLoss, before they allocate, if the file ends too soon.
  void CheckRange(uint64_t offset, uint64_t count) const;
  void ReadInto(uint64_t offset, uint64_t count, void* out) const;
  std::string Read(uint64_t offset, uint64_t count) const;
  // Returns fewer bytes at the end of the file.
  std::string ReadUpTo(uint64_t offset, uint64_t count) const;

 private:
  InputFile() = default;

  std::string path_;
  Descriptor fd_;
  uint64_t size_ = 0;
};

// A whole file's bytes, without a copy.
class MappedFile {
 public:
  explicit MappedFile(const InputFile& file);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

// A file being written. Missing folders are made. It keeps the permissions of the file that it replaces, and replaces
// none that CheckReplaceable refuses.
class OutputFile {
 public:
  enum class Mode : uint8_t {
    // Nothing appears at the path until Commit, and a file that is never committed is removed. A link stays, and the
    // file that it leads to is replaced.
    kAtomic,
    // The same, but a link is replaced. This is for a part of a checkpoint, whose link leads into another one.
    kAtomicPart,
    kInPlace,  // Each Flush is visible to readers.
  };

  explicit OutputFile(const std::string& path, Mode mode = Mode::kAtomic);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  uint64_t size() const { return size_; }
  void Write(std::string_view bytes);
  void Flush();
  // Waits for the disk, after which Commit needs no more room.
  void Sync();
  // Syncs, then gives the file its name.
  void Commit() { CommitAs(target_); }
  // The same, under another name in the same folder.
  void CommitAs(const std::string& path);

 private:
  // Gives the file a hidden name beside its path, by the first call of `make` that finds its name free.
  void NameTemporary(const std::function<int(const char* name)>& make);

  std::string path_;    // As the caller spelled it, for messages.
  std::string target_;  // The name that Commit gives it.
  bool in_place_ = false;
  std::string temporary_;  // Empty while it has no name.
  Descriptor fd_;
  std::string buffer_;
  uint64_t size_ = 0;
};

}  // namespace sluice::internal
