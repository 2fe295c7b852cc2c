#include "io/input_files.h"

#include <sys/stat.h>

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "sluice/input_guard.h"

namespace sluice {
namespace internal {
namespace {

using FileId = std::pair<dev_t, ino_t>;

std::atomic<int> guards = 0;
std::mutex mutex;
std::map<FileId, bool> is_input;  // Under `mutex`.
thread_local bool is_noting = true;

// Nothing for a pipe or a terminal, which writing doesn't destroy.
std::optional<FileId> GuardedIdOf(const std::string& path) {
  struct stat status{};
  if (guards == 0 || ::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileId(status.st_dev, status.st_ino);
}

}  // namespace

void NoteInput(const std::string& path) {
  const std::optional<FileId> id = is_noting ? GuardedIdOf(path) : std::nullopt;
  if (!id) return;
  const std::lock_guard lock(mutex);
  is_input.emplace(*id, true);
}

void NoteOutput(const std::string& path) {
  const std::optional<FileId> id = GuardedIdOf(path);
  if (!id) return;
  const std::lock_guard lock(mutex);
  is_input[*id] = false;  // A new file may have the number of one that was deleted.
}

bool IsGuardedInput(const std::string& path) {
  const std::optional<FileId> id = GuardedIdOf(path);
  if (!id) return false;
  const std::lock_guard lock(mutex);
  const auto found = is_input.find(*id);
  return found != is_input.end() && found->second;
}

Error WouldReplaceInput(const std::string& path) {
  return InvalidArgument("'", path, "' is an input, and an output never replaces one; write to another path");
}

NotAnInput::NotAnInput() : was_noting_(std::exchange(is_noting, false)) {}
NotAnInput::~NotAnInput() { is_noting = was_noting_; }

}  // namespace internal

InputGuard::InputGuard() { ++internal::guards; }

InputGuard::~InputGuard() {
  const std::lock_guard lock(internal::mutex);
  if (--internal::guards == 0) internal::is_input.clear();
}

}  // namespace sluice
