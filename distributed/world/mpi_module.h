// What the engine and libsluice_mpi.so know of each other.
#pragma once

#include <functional>
#include <span>

namespace sluice::internal {

// Where this process stands: among all the ranks, and among those on its machine.
struct Place {
  int rank = 0, size = 1;
  int local_rank = 0, local_size = 1;
};

// A range of bytes for each rank.
struct Parts {
  std::span<const int> sizes, offsets;
};

// MPI's non-blocking collectives, on bytes. One is under way at a time, and its arguments must last until it is done.
// One thread at a time may call it. A failure throws an Error.
class MpiModule {
 public:
  // If the program finalises MPI before Leave, `on_finalize` is called just before, while MPI still works.
  virtual Place Join(std::function<void()> on_finalize) = 0;
  virtual void Leave() = 0;
  // Ends every rank. It may not return.
  virtual void Abort(int status) = 0;
  // False if only the thread that joined may call.
  virtual bool AllowsThreads() const = 0;

  // Each rank's part of `all` goes to the same place on the others.
  virtual void StartAllGather(void* all, Parts parts) = 0;
  virtual void StartAllToAll(const void* from, Parts sent, void* to, Parts received) = 0;
  virtual void StartBroadcast(void* data, int bytes, int root) = 0;
  // Also moves the transfer along, which MPI does only when it is called.
  virtual bool IsDone() = 0;

 protected:
  ~MpiModule() = default;
};

// The module's one entry point. It returns null to any other release of the engine.
using MpiModuleEntry = MpiModule* (*)(const char* engine_version);
inline constexpr const char* kMpiModuleEntry = "sluice_mpi_module_2";

// Throws kFailedPrecondition, saying what to install.
MpiModule& LoadMpiModule();

}  // namespace sluice::internal
