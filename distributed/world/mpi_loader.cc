#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>

#include "distributed/world/mpi_module.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

std::string ModulePath() {
  if (const char* chosen = std::getenv("SLUICE_MPI_MODULE"); chosen && *chosen) return chosen;
  Dl_info self = {};
  dladdr(reinterpret_cast<const void*>(&ModulePath), &self);
  std::error_code ignored;
  return std::filesystem::canonical(self.dli_fname ? self.dli_fname : "", ignored).parent_path() / "libsluice_mpi.so";
}

}  // namespace

MpiModule& LoadMpiModule() {
  const std::string path = ModulePath();
  if (access(path.c_str(), F_OK) != 0) {
    throw FailedPrecondition("there is no ", path, ", so this sluice was built without MPI. Install an MPI library ",
                             "(on Debian, `apt-get install libopenmpi-dev openmpi-bin`), and build it again.");
  }
  // MPI's own plug-ins look for its symbols in the global scope.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (!library) {
    throw FailedPrecondition("the MPI module can't be loaded (", dlerror(), "). Install the MPI library that it was ",
                             "built for (on Debian, `apt-get install openmpi-bin`).");
  }
  const auto entry = reinterpret_cast<MpiModuleEntry>(dlsym(library, kMpiModuleEntry));
  MpiModule* module = entry ? entry(SLUICE_VERSION) : nullptr;
  if (!module)
    throw FailedPrecondition(path, " is not from this release of sluice, " SLUICE_VERSION ". Install both together.");
  return *module;
}

}  // namespace sluice::internal
