#include "gpu/runtime/diagnosis.h"

#include <dlfcn.h>

#include <algorithm>
#include <fstream>

#include "gpu/runtime/gpu.h"
#include "io/cache.h"

namespace sluice::internal::gpu {
namespace {

constexpr int kCudaMajor = CUDART_VERSION / 1000;
// Under this, a library that fails to start most likely found no room, whatever status it gives.
constexpr size_t kRoomToStart = 512 << 20;

std::string CudaVersion(size_t version) { return StrCat(version / 1000, '.', version % 1000 / 10); }

std::string DnnVersion() {
  const size_t version = cudnnGetVersion(), unit = version < 90000 ? 1000 : 10000;
  return StrCat(version / unit, '.', version % unit / 100);
}

int DriverVersion() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

// The first drivers for CUDA 12 and 13.
const char* OldestDriver() { return kCudaMajor == 12 ? "525" : "580"; }

void CheckDriver(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  if (status == cudaErrorInsufficientDriver && DriverVersion() > 0) {
    throw FailedPrecondition("the NVIDIA driver is too old: it runs CUDA ", CudaVersion(DriverVersion()),
                             ", and sluice was built for CUDA ", kCudaMajor, ". Update the driver to version ",
                             OldestDriver(), " or newer, or build sluice with an older CUDA toolkit.");
  }
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    throw FailedPrecondition("the NVIDIA driver's library, libcuda.so.1, is missing. Install driver ", OldestDriver(),
                             " or newer. In a container, start it with access to the GPU.");
  }
  if (status == cudaErrorSystemDriverMismatch) {
    throw FailedPrecondition(
        "the NVIDIA driver's library and its kernel module are of different versions, as they are "
        "after an update. Restart the machine.");
  }
  if (status == cudaErrorNoDevice) {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    throw FailedPrecondition("the NVIDIA driver finds no GPU",
                             visible ? StrCat(" among CUDA_VISIBLE_DEVICES=", visible, ". Correct or unset that.")
                                     : ". See what nvidia-smi says.");
  }
  throw FailedPrecondition("CUDA failed to start: ", cudaGetErrorString(status),
                           ". See what nvidia-smi says. A process that was forked after using CUDA can't use it.");
}

void CheckDnnVersion(const std::vector<std::string>& foreign) {
  if (cudnnGetVersion() / 10000 == CUDNN_MAJOR && cudnnGetCudartVersion() / 1000 == kCudaMajor) return;
  const std::string mismatch = StrCat("cuDNN ", DnnVersion(), " for CUDA ", cudnnGetCudartVersion() / 1000,
                                      ", but sluice needs cuDNN ", CUDNN_MAJOR, " for CUDA ", kCudaMajor);
  const auto theirs =
      std::ranges::find_if(foreign, [](const std::string& file) { return file.find("libcudnn") != file.npos; });
  if (theirs != foreign.end()) {
    throw FailedPrecondition("another framework in this process has already loaded ", *theirs, ", which is ", mismatch,
                             ". Build both for one version of CUDA, or run them in separate processes.");
  }
  throw FailedPrecondition("the wrong cuDNN is installed: it is ", mismatch,
                           ". Install that, and put its folder first in LD_LIBRARY_PATH.");
}

// Asks the driver's management library. CUDA could tell too, but only after taking memory on the card itself.
bool AskManagementLibrary(Card& card) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto start = reinterpret_cast<int (*)()>(dlsym(library, "nvmlInit_v2"));
  const auto stop = reinterpret_cast<int (*)()>(dlsym(library, "nvmlShutdown"));
  const auto find = reinterpret_cast<int (*)(const char*, void**)>(dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2"));
  const auto ask = reinterpret_cast<int (*)(void*, unsigned long long*)>(dlsym(library, "nvmlDeviceGetMemoryInfo"));
  char bus[32] = {};
  if (!start || !stop || !find || !ask || cudaDeviceGetPCIBusId(bus, sizeof bus, card.number) != cudaSuccess)
    return false;
  if (start() != 0) return false;
  void* device = nullptr;
  unsigned long long total_free_used[3] = {};
  const bool answered = find(bus, &device) == 0 && ask(device, total_free_used) == 0;
  stop();
  if (answered) card.free_bytes = std::min<size_t>(total_free_used[1], card.total_bytes);
  return answered;
}

void MeasureFreeMemory(Card& card) {
  size_t total = 0;
  if (AskManagementLibrary(card)) return;
  if (cudaSetDevice(card.number) == cudaSuccess && cudaMemGetInfo(&card.free_bytes, &total) == cudaSuccess) return;
  cudaGetLastError();
  card.free_bytes = 0;
}

void CheckCode(cudaError_t status, const Card& card) {
  if (status == cudaErrorUnsupportedPtxVersion) {
    throw FailedPrecondition("the NVIDIA driver is too old to compile sluice's kernels for ", Describe(card),
                             ". Update it, or build with -DCMAKE_CUDA_ARCHITECTURES=", card.major, card.minor, ".");
  }
  if (status == cudaErrorNoKernelImageForDevice) {
    throw FailedPrecondition("this build of sluice has no code for ", Describe(card), ", of compute capability ",
                             card.major, '.', card.minor, ", only for ", SLUICE_CUDA_ARCHITECTURES,
                             ". Build it with -DCMAKE_CUDA_ARCHITECTURES=", card.major, card.minor,
                             card.major * 10 + card.minor < 75 ? " and CUDA 12, the last to support that card." : ".");
  }
  Check(status, "run a kernel");
}

}  // namespace

std::string Describe(const Card& card) { return StrCat("GPU ", card.number, " (", card.name, ")"); }

std::vector<std::pair<std::string, std::string>> Versions() {
  int major = 0, minor = 0;
  cublasLtGetProperty(MAJOR_VERSION, &major);
  cublasLtGetProperty(MINOR_VERSION, &minor);
  return {{"driver", DriverVersion() ? StrCat("for CUDA ", CudaVersion(DriverVersion())) : "none"},
          {"CUDA", CudaVersion(CUDART_VERSION)},
          {"cuBLAS", StrCat(major, '.', minor)},
          {"cuDNN", DnnVersion()},
          {"architectures", SLUICE_CUDA_ARCHITECTURES}};
}

std::string Identity(const Card& card) {
  std::string driver;
  std::getline(std::ifstream("/proc/driver/nvidia/version"), driver);
  return StrCat(card.name, ' ', card.major, '.', card.minor, ' ', card.total_bytes, '\n', driver, ' ', DriverVersion(),
                '\n', cublasLtGetVersion(), ' ', cudnnGetVersion(), '\n',
                LibraryStamp(reinterpret_cast<const void*>(&Identity)));
}

std::vector<Card> Survey(const std::vector<std::string>& foreign) {
  CheckCudaIsUsable();
  int count = 0;
  CheckDriver(cudaGetDeviceCount(&count));
  if (static std::atomic<bool> noted = false; !noted.exchange(true)) NoteCudaStarted();
  CheckDnnVersion(foreign);
  std::vector<Card> cards;
  for (int number = 0; number < count; ++number) {
    cudaDeviceProp card = {};
    Check(cudaGetDeviceProperties(&card, number), "describe a card");
    MeasureFreeMemory(cards.emplace_back(Card{number, card.name, card.major, card.minor, card.totalGlobalMem}));
  }
  return cards;
}

void CheckDnnStart(cudnnStatus_t status, const Card& card) {
  if (status == CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH) {
    throw FailedPrecondition("cuDNN ", DnnVersion(), " has no code for ", Describe(card), ", of compute capability ",
                             card.major, '.', card.minor,
                             ". Install a release that has: before 7.5, that is 9.10 or older.");
  }
  Check(status, "start");
}

std::shared_ptr<Device> Open(const Card& card, const GpuOptions& options) {
  CheckCudaIsUsable();
  try {
    const cudaError_t status = cudaSetDevice(card.number);
    if (status == cudaErrorDevicesUnavailable) {
      cudaGetLastError();
      throw FailedPrecondition("another process has ", Describe(card),
                               " to itself, since the card is in exclusive mode. ",
                               "Wait for it, choose another card, or run `nvidia-smi -c DEFAULT`.");
    }
    Check(status, "start");
    auto gpu = std::make_shared<Gpu>(card, options);
    gpu->stream().Now([&](cudaStream_t stream) { CheckCode(TryKernel(stream), card); });
    if (static std::atomic<bool> noted = false; !noted.exchange(true)) NoteCudaStarted();
    return gpu;
  } catch (const Error& error) {
    Card now = card;
    MeasureFreeMemory(now);
    const bool is_full = error.code() == Code::kInternal && now.free_bytes < kRoomToStart;
    if (error.code() != Code::kResourceExhausted && !is_full) throw;
    throw ResourceExhausted("other processes hold ", FormatBytes(now.total_bytes - now.free_bytes), " of the ",
                            FormatBytes(now.total_bytes), " of ", Describe(card), ", which leaves too little (",
                            error.message(), "). nvidia-smi lists them: end one, or choose another card. TensorFlow ",
                            "takes a whole card unless TF_FORCE_GPU_ALLOW_GROWTH=true is set.");
  }
}

}  // namespace sluice::internal::gpu
