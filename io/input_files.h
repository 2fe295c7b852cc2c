// What an InputGuard remembers. InputFile and OutputFile tell it of themselves.
#pragma once

#include <string>

#include "sluice/error.h"

namespace sluice::internal {

// These do nothing unless a guard lives. A file that was written is no input when it is read back.
void NoteInput(const std::string& path);
void NoteOutput(const std::string& path);
bool IsGuardedInput(const std::string& path);

Error WouldReplaceInput(const std::string& path);

// While one lives, what its thread reads is not noted. A writer holds one as it looks at what it is about to replace.
class NotAnInput {
 public:
  NotAnInput();
  NotAnInput(const NotAnInput&) = delete;
  NotAnInput& operator=(const NotAnInput&) = delete;
  ~NotAnInput();

 private:
  const bool was_noting_;
};

}  // namespace sluice::internal
