#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "tests/simulated_gpu/dnn.h"

namespace sluice::simulated::real {
namespace {

constexpr std::string_view kH100 = R"({
  "deviceName": "H100", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0,
  "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
  "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxBlockSize": [1024, 1024, 64],
  "maxGridSize": [2147483647, 65535, 65535], "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448,
  "reservedSharedMemoryPerBlock": 1024, "totalGlobalMem": 85899345920, "l2CacheSize": 52428800,
  "smClockRateKHz": 1980000, "memClockRateKHz": 2619000, "supportCoopLaunch": 1})";

template <typename Function>
Function* Find(const char* name) {
  static void* const library = dlopen(std::getenv("SLUICE_SIMULATED_CUDNN"), RTLD_NOW | RTLD_LOCAL);
  void* function = library ? dlsym(library, name) : nullptr;
  Require(function != nullptr, "SLUICE_SIMULATED_CUDNN names a cuDNN that can be loaded");
  return reinterpret_cast<Function*>(function);
}
#define SLUICE_REAL(name) Find<decltype(name)>(#name)

void* Card() {
  static auto& card = *new std::shared_ptr<void>([] {
    const std::shared_ptr<void> described = Create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    Set(described.get(), CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, kH100.size(), kH100.data());
    Require(Finalize(described.get(), CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR) == CUDNN_STATUS_SUCCESS,
            "cuDNN takes a card's description");
    return described;
  }());
  return card.get();
}

}  // namespace

bool IsPlanning() { return std::getenv("SLUICE_SIMULATED_CUDNN") != nullptr; }

std::shared_ptr<void> Create(cudnnBackendDescriptorType_t type) {
  void* twin = nullptr;
  Require(SLUICE_REAL(cudnnBackendCreateDescriptor)(type, &twin) == CUDNN_STATUS_SUCCESS,
          "cuDNN knows a descriptor's type");
  return {twin, SLUICE_REAL(cudnnBackendDestroyDescriptor)};
}

cudnnStatus_t Set(void* twin, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                  const void* values) {
  return type == CUDNN_TYPE_HANDLE ? CUDNN_STATUS_SUCCESS
                                   : SLUICE_REAL(cudnnBackendSetAttribute)(twin, name, type, count, values);
}

cudnnStatus_t Finalize(void* twin, cudnnBackendDescriptorType_t type) {
  if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR || type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    void* const card = Card();
    const bool is_plan = type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
    Set(twin, is_plan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &card);
  }
  return SLUICE_REAL(cudnnBackendFinalize)(twin);
}

cudnnStatus_t Get(void* twin, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
                  int64_t* count, void* values) {
  return SLUICE_REAL(cudnnBackendGetAttribute)(twin, name, type, room, count, values);
}

}  // namespace sluice::simulated::real
