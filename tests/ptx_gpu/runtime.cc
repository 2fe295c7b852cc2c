// The calls by which kernels reach the interpreter.
#include <cuda_runtime_api.h>

#include <cstring>

#include "tests/ptx_gpu/program.h"
#include "tests/simulated_gpu/machine.h"

using namespace sluice::simulated::ptx;

namespace {

// What nvcc embeds for one source file. Its PTX is plain text, since the module is built without compression.
struct FatBinary {
  Module& module() {
    if (indexed) return *indexed;
    // A wrapper has the address of a header, which has the size of what follows it.
    const char* header = *reinterpret_cast<const char* const*>(wrapper + 8);
    const std::string_view bytes(header + 16, *reinterpret_cast<const u64*>(header + 8));
    const size_t start = bytes.find(".version ");
    if (start == bytes.npos) Die("the module has no PTX that can be read");
    return *(indexed = Index(string(bytes.data() + start) + '\n'));
  }

  const char* wrapper;
  Module* indexed = nullptr;
};

// The kernel that each host stub launches.
std::map<const void*, std::pair<FatBinary*, string>>& Stubs() {
  static auto* m = new std::map<const void*, std::pair<FatBinary*, string>>;
  return *m;
}

Function& KernelOf(Module& module, const string& name) {
  if (!module.functions.contains(name)) Die("the host launches a kernel that the device code lacks: " + name);
  Parse(*module.functions.at(name));
  return *module.functions.at(name);
}

cudaError_t Start(Function* f, dim3 grid, dim3 block, void** args, size_t dynamic, cudaStream_t stream) {
  if (grid.y * grid.z * block.y * block.z != 1) Die("only launches of one dimension are implemented: " + f->name);
  if (!grid.x || !block.x || (int)block.x > f->most_threads || f->params > 4096) return cudaErrorInvalidConfiguration;
  vector<char> params(f->params);
  for (size_t i = 0; i < f->in.size(); ++i) memcpy(&params[f->in[i].offset], args[i], f->in[i].size);
  return sluice::simulated::Launch(stream, [=] { Execute(f, grid.x, block.x, params, dynamic); });
}

// The driver's functions, for what NVRTC makes. Like a card that is newer than NVRTC, this one takes only PTX.
int LoadModule(void** module, const void* image) {
  constexpr int kNoBinaryForGpu = 209;
  if (*static_cast<const char*>(image) == '\x7f') return kNoBinaryForGpu;
  const auto lock = sluice::simulated::Lock();
  *module = Index(static_cast<const char*>(image));
  return 0;
}

int FindFunction(void** function, void* module, const char* name) {
  *function = &KernelOf(*static_cast<Module*>(module), name);
  return 0;
}

int LaunchFunction(void* function, u32 grid_x, u32 grid_y, u32 grid_z, u32 x, u32 y, u32 z, u32 dynamic,
                   cudaStream_t stream, void** args, void**) {
  const auto lock = sluice::simulated::Lock();
  ++sluice::simulated::controls().generated_launches;
  if (sluice::simulated::controls().fault == sluice::simulated::Fault::kWrongGenerated) return 0;
  return Start(static_cast<Function*>(function), {grid_x, grid_y, grid_z}, {x, y, z}, args, dynamic, stream);
}

thread_local struct {
  dim3 grid, block;
  size_t shared;
  void* stream;
} pushed;
thread_local cudaError_t last_error;

cudaError_t Remember(cudaError_t status, void** memory, size_t bytes) {
  const auto lock = sluice::simulated::Lock();
  if (status == cudaSuccess) Reachable()[static_cast<char*>(*memory)] = bytes;
  return status;
}

// Freeing first finishes the queued kernels, which may still use the memory.
cudaError_t FreeAndForget(cudaError_t (*release)(void*), void* memory) {
  const auto lock = sluice::simulated::Lock();
  const cudaError_t status = release(memory);
  Reachable().erase(static_cast<char*>(memory));
  return status;
}

}  // namespace

extern "C" {

// The linker's --wrap sends the module's allocations through these, on their way to the simulated GPU.
cudaError_t __real_cudaMalloc(void**, size_t);
cudaError_t __real_cudaHostAlloc(void**, size_t, unsigned);
cudaError_t __real_cudaFree(void*);
cudaError_t __real_cudaFreeHost(void*);
cudaError_t __wrap_cudaMalloc(void** memory, size_t bytes) {
  return Remember(__real_cudaMalloc(memory, bytes), memory, bytes);
}
cudaError_t __wrap_cudaHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return Remember(__real_cudaHostAlloc(memory, bytes, flags), memory, bytes);
}
cudaError_t __wrap_cudaFree(void* memory) { return FreeAndForget(__real_cudaFree, memory); }
cudaError_t __wrap_cudaFreeHost(void* memory) { return FreeAndForget(__real_cudaFreeHost, memory); }

// What nvcc's host code calls.
void** __cudaRegisterFatBinary(void* wrapper) {
  return reinterpret_cast<void**>(new FatBinary{static_cast<char*>(wrapper)});
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
void __cudaRegisterFunction(void** binary, const char* stub, char*, const char* name, int, void*, void*, void*, void*,
                            int*) {
  Stubs()[stub] = {reinterpret_cast<FatBinary*>(binary), name};
}
unsigned __cudaPushCallConfiguration(dim3 g, dim3 b, size_t s, void* stream) {
  pushed = {g, b, s, stream};
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* g, dim3* b, size_t* s, void* stream) {
  *g = pushed.grid, *b = pushed.block, *s = pushed.shared, *(void**)stream = pushed.stream;
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(cudaKernel_t* k, const void* stub) {
  *k = (cudaKernel_t)stub;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 g, dim3 b, void** args, size_t dynamic, cudaStream_t stream) {
  const auto lock = sluice::simulated::Lock();
  const auto& [binary, name] = Stubs().at(stub);
  return last_error = Start(&KernelOf(binary->module(), name), g, b, args, dynamic, stream);
}

cudaError_t __cudaLaunchKernel(cudaKernel_t k, dim3 g, dim3 b, void** args, size_t dynamic, cudaStream_t stream) {
  return cudaLaunchKernel(k, g, b, args, dynamic, stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void* f, void** args) {
  return cudaLaunchKernel(f, c->gridDim, c->blockDim, args, c->dynamicSmemBytes, c->stream);
}
cudaError_t __wrap_cudaGetLastError() {
  cudaError_t e = last_error;
  last_error = cudaSuccess;
  return e;
}
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  const std::map<string, void*> functions = {{"cuModuleLoadData", (void*)LoadModule},
                                             {"cuModuleGetFunction", (void*)FindFunction},
                                             {"cuLaunchKernel", (void*)LaunchFunction}};
  *function = functions.at(name);
  return cudaSuccess;
}

// What CUB asks of the card.
cudaError_t cudaGetDevice(int* d) {
  *d = sluice::simulated::CurrentCard();
  return cudaSuccess;
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* a, const void* stub) {
  const auto lock = sluice::simulated::Lock();
  const string& text = Stubs().at(stub).first->module().text;
  *a = {};
  a->ptxVersion = a->binaryVersion = atoi(text.c_str() + text.find(".target sm_") + strlen(".target sm_"));
  a->maxThreadsPerBlock = 1024;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* v, cudaDeviceAttr a, int) {
  switch (a) {
    case cudaDevAttrMultiProcessorCount: *v = 2; break;
    case cudaDevAttrComputeCapabilityMajor: *v = 9; break;
    case cudaDevAttrComputeCapabilityMinor: *v = 0; break;
    case cudaDevAttrMaxGridDimX: *v = INT32_MAX; break;
    default: *v = 1024;
  }
  return cudaSuccess;
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* n, const void*, int, size_t, unsigned) {
  *n = 2;
  return cudaSuccess;
}

}  // extern "C"
