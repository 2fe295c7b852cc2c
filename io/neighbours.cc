#include "io/neighbours.h"

#include <dlfcn.h>

#include "sluice/error.h"

namespace sluice::internal {
namespace {

// Every version of each has these.
constexpr std::pair<const char*, const char*> kWitnesses[] = {
    {"protobuf", "_ZN6google8protobuf11MessageLite14ParseFromArrayEPKvi"}, {"RE2", "_ZN3re23RE2D1Ev"}};

std::string FindIntruder() {
  Dl_info self, other;
  if (!dladdr(static_cast<const void*>(kWitnesses), &self)) return "";
  void* const library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return "";
  std::string intruder;
  for (const auto& [name, symbol] : kWitnesses) {
    const void *const meant = dlsym(library, symbol), *const bound = dlsym(RTLD_DEFAULT, symbol);
    if (intruder.empty() && meant && bound != meant && dladdr(bound, &other))
      intruder = StrCat(other.dli_fname, " has its own copy of ", name);
  }
  dlclose(library);
  return intruder;
}

// Looked for at load, since one that comes later finds the calls already bound.
const std::string kIntruder = FindIntruder();

}  // namespace

void CheckNeighbours() {
  if (kIntruder.empty()) return;
  throw FailedPrecondition(kIntruder, ", which takes the place of the one that sluice needs. Load that library with ",
                           "RTLD_LOCAL, or load sluice before it, or with RTLD_DEEPBIND");
}

}  // namespace sluice::internal
