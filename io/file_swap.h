// Replacing several files at one stroke.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "io/file.h"

namespace sluice::internal {

// Changes files of one folder together: at every instant, and so after a kill or a full disk too, any reader finds all
// the old ones or all the new. Other files in the folder are left alone.
//
// No system call renames two files, so the change goes through links, in a hidden folder beside the files:
//   1. `new/` is filled, `old/` gets a second name for each old file, and the link `current` leads to `old/`.
//   2. Each file in turn becomes a link through `current`, which changes no contents.
//   3. One rename has `current` lead to `new/`.
//   4. Each link in turn gives way to the file that it leads to, which again changes no contents.
// The next swap does step 4 for one that was killed. A file system that has no links gets plain renames, during which
// the main file is absent, so that a reader finds nothing, but never a mixture.
class FileSwap {
 public:
  // `main` names the file without which readers ignore the others. It identifies the swap too: this throws kAborted if
  // another process is replacing it. Names are relative to `folder`, which is made if need be.
  FileSwap(std::string folder, std::string main);
  FileSwap(const FileSwap&) = delete;
  FileSwap& operator=(const FileSwap&) = delete;
  // Discards all that was staged and not committed.
  ~FileSwap();

  // The path at which to write the new file `name`, or the new checkpoint with that prefix.
  std::string Staged(const std::string& name) const;
  // Has Commit delete `name`, unless it is staged.
  void Remove(const std::string& name) { removed_.insert(name); }
  // The paths of the files that exist, and that Commit would replace or delete.
  std::vector<std::string> ChangedFiles() const;
  // Throws, having changed nothing, if CheckReplaceable refuses a file. Each keeps its permissions.
  void Commit();

 private:
  std::string Live(const std::string& name) const { return JoinPath(folder_, name); }
  std::string Hidden(const std::string& name) const { return JoinPath(hidden_, name); }
  std::vector<std::string> ChangedNames() const;  // The main file comes last.
  void Lock();
  void CheckAndKeepPermissions(const std::string& name) const;
  bool KeepOld(const std::vector<std::string>& names) const;
  void Link(const std::string& target, const std::string& path) const;
  void SwapByLinks(const std::vector<std::string>& names) const;
  void SwapByRenames(const std::vector<std::string>& names) const;
  void Settle() const;

  std::string folder_;
  const std::string main_;
  bool is_new_folder_;  // Then it is staged beside its place, and takes one rename.
  std::string hidden_;
  Descriptor lock_;
  std::set<std::string> removed_;
};

}  // namespace sluice::internal
