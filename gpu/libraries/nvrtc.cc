// The functions' names and signatures are NVIDIA's. Each returns 0 for success.
#include "gpu/libraries/nvrtc.h"

#include <dlfcn.h>

#include <algorithm>

#include "io/cache.h"

namespace sluice::internal::gpu {
namespace {

constexpr std::string_view kCacheFolder = "kernels";

// A function of the driver's, through the runtime, which has it loaded.
template <typename Function>
Function* OfDriver(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const cudaError_t status = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr);
#else
  const cudaError_t status = cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr);
#endif
  cudaGetLastError();
  return status == cudaSuccess ? reinterpret_cast<Function*>(function) : nullptr;
}

struct Driver {
  static const Driver& Get() {
    static const Driver driver;
    return driver;
  }

  using Load = int(void** module, const void* image);
  using Find = int(void** function, void* module, const char* name);
  using Launch = int(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned shared_bytes,
                     cudaStream_t stream, void** arguments, void** extra);

  Load* const load = OfDriver<Load>("cuModuleLoadData");
  Find* const find = OfDriver<Find>("cuModuleGetFunction");
  Launch* const launch = OfDriver<Launch>("cuLaunchKernel");
};

class Nvrtc {
 public:
  struct Images {
    std::string machine_code, ptx;
  };

  // Null if it is missing. Only that of the build's CUDA will do, since its mathematics must be the built-in kernels'.
  static const Nvrtc* Get() {
    static void* const library = dlopen(StrCat("libnvrtc.so.", CUDART_VERSION / 1000).c_str(), RTLD_NOW | RTLD_LOCAL);
    static const Nvrtc nvrtc(library);
    return library ? &nvrtc : nullptr;
  }

  std::string Version() const {
    int major = 0, minor = 0;
    Call("nvrtcVersion", &major, &minor);
    return StrCat(major, '.', minor);
  }

  // For a card that is newer than NVRTC, this asks for PTX alone, which the driver translates.
  std::string TargetFor(const Card& card) const {
    int count = 0;
    Call("nvrtcGetNumSupportedArchs", &count);
    std::vector<int> known(count);
    Call("nvrtcGetSupportedArchs", known.data());
    const int wanted = 10 * card.major + card.minor;
    int best = 0;
    for (const int architecture : known) best = architecture <= wanted ? std::max(best, architecture) : best;
    return StrCat("--gpu-architecture=", best == wanted ? "sm_" : "compute_", best);
  }

  Images Compile(const std::string& source, std::span<const NvrtcHeader> headers, const std::string& target) const {
    std::vector<const char*> names, texts;
    for (const auto [name, text] : headers) {
      names.push_back(name);
      texts.push_back(text);
    }
    void* program = nullptr;
    if (Call("nvrtcCreateProgram", &program, source.c_str(), "tasks.cu", static_cast<int>(headers.size()), texts.data(),
             names.data()))
      throw Internal("NVRTC failed to start");
    const auto read = [&](std::string_view what) {
      size_t size = 0;
      Call(StrCat("nvrtcGet", what, "Size"), program, &size);
      std::string bytes(size, '\0');
      if (size > 0) Call(StrCat("nvrtcGet", what), program, bytes.data());
      return bytes;
    };
    // The arithmetic is set as it is for the built-in kernels.
    const char* options[] = {target.c_str(), "--std=c++20", "--device-as-default-execution-space", "--ftz=true",
                             "--fmad=false"};
    const bool failed = Call("nvrtcCompileProgram", program, static_cast<int>(std::size(options)), +options) != 0;
    const std::string log = read("ProgramLog");
    const Images images = failed ? Images() : Images{read("CUBIN"), read("PTX")};
    Call("nvrtcDestroyProgram", &program);
    if (failed) throw Internal("NVRTC failed to compile a kernel: ", log.c_str());
    return images;
  }

 private:
  explicit Nvrtc(void* library) : library_(library) {}

  template <typename... Arguments>
  int Call(const std::string& name, Arguments... arguments) const {
    void* function = dlsym(library_, name.c_str());
    if (!function) throw Internal("the NVRTC library has no ", name);
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  void* library_;
};

// Null if the driver won't take the image.
void* Load(const std::string& image, const char* name) {
  void *module = nullptr, *function = nullptr;
  const Driver& driver = Driver::Get();
  const bool loaded =
      !image.empty() && driver.load(&module, image.c_str()) == 0 && driver.find(&function, module, name) == 0;
  return loaded ? function : nullptr;
}

}  // namespace

CompiledKernel CompiledKernel::Of(const Card& card, const std::string& source, std::span<const NvrtcHeader> headers,
                                  const char* name) {
  const Driver& driver = Driver::Get();
  const Nvrtc* nvrtc = driver.load && driver.find && driver.launch ? Nvrtc::Get() : nullptr;
  CompiledKernel kernel;
  if (!nvrtc) return kernel;
  const std::string target = nvrtc->TargetFor(card);
  std::string key = StrCat(nvrtc->Version(), ' ', target, '\n', source);
  for (const NvrtcHeader& header : headers) key += StrCat(std::hash<std::string_view>()(header.text), '\n');
  kernel.function_ = Load(ReadCached(kCacheFolder, key).value_or(""), name);
  if (kernel) return kernel;
  const Nvrtc::Images images = nvrtc->Compile(source, headers, target);
  for (const std::string* image : {&images.machine_code, &images.ptx}) {
    kernel.function_ = Load(*image, name);
    if (!kernel) continue;
    WriteCached(kCacheFolder, key, *image);
    return kernel;
  }
  throw Internal("the driver won't load what NVRTC ", nvrtc->Version(), " makes");
}

void CompiledKernel::Launch(cudaStream_t stream, unsigned blocks, unsigned threads, const void* argument) const {
  void* arguments[] = {const_cast<void*>(argument)};
  if (const int status = Driver::Get().launch(function_, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, nullptr))
    throw Internal("CUDA failed to launch a kernel that NVRTC made: the driver's error is ", status);
}

}  // namespace sluice::internal::gpu
