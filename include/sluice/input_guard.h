// Keeps a program from writing over what it reads.
#pragma once

namespace sluice {

// While one lives, sluice remembers each file that it reads, on any thread, and whatever would replace one of them
// throws kInvalidArgument instead, however the path is spelled or linked. Files that sluice itself wrote in that time
// don't count. It suits a program that turns inputs into outputs once, as the `sluice` command does.
class InputGuard {
 public:
  InputGuard();
  InputGuard(const InputGuard&) = delete;
  InputGuard& operator=(const InputGuard&) = delete;
  ~InputGuard();
};

}  // namespace sluice
