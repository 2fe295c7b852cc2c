#include "session/compiler/placement/gpu_loader.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

namespace sluice::internal {
namespace {

namespace fs = std::filesystem;

const char* ChosenModule() {
  const char* path = std::getenv("SLUICE_GPU_MODULE");
  return path && *path ? path : nullptr;
}

bool CardsAreHidden() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible && (*visible == '\0' || *visible == '-');
}

bool HasDriver() {
  const auto exists = [](const char* path) { return access(path, F_OK) == 0; };
  return exists("/dev/nvidiactl") || exists("/usr/lib/wsl/lib/libcuda.so.1") || exists("/dev/nvgpu");
}

// A display controller of NVIDIA's on the PCI bus.
bool HasCard() {
  static const bool found = [] {
    const auto starts = [](const fs::path& file, std::string_view prefix) {
      std::string text;
      return std::ifstream(file) >> text && text.starts_with(prefix);
    };
    std::error_code ignored;
    for (fs::directory_iterator at("/sys/bus/pci/devices", ignored), end; at != end; at.increment(ignored)) {
      if (starts(at->path() / "vendor", "0x10de") && starts(at->path() / "class", "0x03")) return true;
    }
    return false;
  }();
  return found;
}

std::string ModulePath() {
  if (const char* chosen = ChosenModule()) return chosen;
  Dl_info self = {};
  dladdr(reinterpret_cast<const void*>(&ChosenModule), &self);
  std::error_code ignored;
  return fs::canonical(self.dli_fname ? self.dli_fname : "", ignored).parent_path() / "libsluice_cuda.so";
}

std::vector<std::string> LoadedCudaLibraries() {
  std::vector<std::string> files;
  const auto note = [](dl_phdr_info* library, size_t, void* list) {
    const std::string name = fs::path(library->dlpi_name).filename();
    if (name.starts_with("libcudnn") || name.starts_with("libcublas")) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(note, &files);
  return files;
}

Error LoadFailure(const std::string& path, const std::string& why, const std::vector<std::string>& foreign) {
  if (access(path.c_str(), F_OK) != 0) {
    return FailedPrecondition("there is no ", path, ", so this sluice was built without GPU support. Install the CUDA ",
                              "toolkit and cuDNN 9, and build it again.");
  }
  const std::string library = why.substr(0, why.find(':'));
  if (why.find("cannot open shared object") != std::string::npos) {
    const char* name = "a library";
    if (library.starts_with("libcudnn")) name = "cuDNN";
    if (library.starts_with("libcublas")) name = "cuBLAS";
    return FailedPrecondition(name, " is missing: ", library, " was not found. Install that version, and if it is not ",
                              "in a system folder, put its folder in LD_LIBRARY_PATH.");
  }
  if (!foreign.empty()) {
    return FailedPrecondition("another framework in this process has already loaded ", foreign[0],
                              ", and sluice's GPU module doesn't fit with it (", why,
                              "). Build both for one version of CUDA, or run them in separate processes.");
  }
  return FailedPrecondition("the GPU module can't be loaded (", why, "). It must come from the same build as ",
                            "libsluice.so, and find the versions of cuBLAS and cuDNN that it was built for.");
}

struct Loaded {
  const GpuModule* module;
  std::vector<std::string> foreign;
};

// A module is never unloaded, since CUDA can't be.
const Loaded& Load() {
  static std::mutex mutex;
  static auto& modules = *new std::map<std::string, Loaded>;
  const std::string path = ModulePath();
  const std::lock_guard guard(mutex);
  if (const auto found = modules.find(path); found != modules.end()) return found->second;
  std::vector<std::string> foreign = LoadedCudaLibraries();
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw LoadFailure(path, dlerror(), foreign);
  const auto entry = reinterpret_cast<GpuModuleEntry>(dlsym(library, kGpuModuleEntry));
  const GpuModule* module = entry ? entry(SLUICE_VERSION) : nullptr;
  if (!module)
    throw FailedPrecondition(path, " is not from this release of sluice, " SLUICE_VERSION ". Install both together.");
  return modules[path] = {module, std::move(foreign)};
}

}  // namespace

bool SeemsToHaveGpu() { return !CardsAreHidden() && (ChosenModule() || HasDriver() || HasCard()); }

const GpuModule& LoadGpuModule() { return *Load().module; }

std::vector<Card> FindCards() {
  if (CardsAreHidden()) throw FailedPrecondition("CUDA_VISIBLE_DEVICES hides every GPU. Unset it to use one.");
  if (!SeemsToHaveGpu()) throw FailedPrecondition("this machine has no NVIDIA GPU.");
  if (!ChosenModule() && !HasDriver()) {
    throw FailedPrecondition("this machine has an NVIDIA card, but no /dev/nvidiactl. Install NVIDIA's driver and run ",
                             "nvidia-smi once or, in a container, start it with access to the GPU.");
  }
  const Loaded& loaded = Load();
  return loaded.module->Survey(loaded.foreign);
}

}  // namespace sluice::internal
