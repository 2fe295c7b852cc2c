// Stand-ins for cuDNN's handles and its graph API.
#include "tests/simulated_gpu/dnn.h"

#include <algorithm>

using namespace sluice::simulated;

struct cudnnContext {
  int card;
  cudaStream_t stream = nullptr;
};

namespace {

// What the heuristics offer, best first.
enum Engine : uint8_t { kWinograd, kNondeterministic, kTensorCores, kUnbuildable, kPlain, kEngines };

Descriptor::Pointer& PointerTo(cudnnBackendDescriptor_t descriptor) {
  return *static_cast<Descriptor::Pointer*>(descriptor);
}

size_t WidthOf(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return 1;
  const bool is_wide =
      type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return is_wide ? 8 : 4;
}

// A configuration keeps its graph under the name that the heuristics have for it.
Convolution ConvolutionOf(const Descriptor& plan) {
  return Convolution(plan.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).Child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
}

int64_t WorkspaceOf(const Descriptor& plan) {
  int64_t bytes = 512, count = 0;
  if (plan.twin)
    real::Get(plan.twin.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &bytes);
  return bytes;
}

cudnnStatus_t Verdict(const Descriptor& descriptor) {
  if (descriptor.twin) return real::Finalize(descriptor.twin.get(), descriptor.type);
  bool refuses = false;
  if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    const Convolution convolution(descriptor.Child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    refuses = controls().fault == Fault::kNoConvolution ||
              (controls().fault == Fault::kNoChannelsLast && convolution.has_channels_last());
  }
  if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    refuses = descriptor.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine == kUnbuildable;
  return refuses ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

// Fills the blank descriptors of `blanks` with the configurations of some heuristics, or the engine of a configuration.
cudnnStatus_t GetDescriptors(const Descriptor& from, cudnnBackendAttributeName_t name, int64_t room, int64_t* count,
                             cudnnBackendDescriptor_t* blanks) {
  const bool of_heuristics = name == CUDNN_ATTR_ENGINEHEUR_RESULTS;
  *count = std::min<int64_t>(room, of_heuristics ? kEngines : 1);
  if (from.twin) {
    std::vector<void*> twins(room);
    std::transform(blanks, blanks + room, twins.begin(), [](void* blank) { return PointerTo(blank)->twin.get(); });
    if (const cudnnStatus_t status =
            real::Get(from.twin.get(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, count, twins.data()))
      return status;
  }
  for (int i = 0; i < std::min(*count, room); ++i) {
    Descriptor& filled = *PointerTo(blanks[i]);
    filled.is_final = true;
    filled.children = from.children;
    filled.engine = of_heuristics ? i : from.engine;
  }
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace

size_t cudnnGetVersion() { return 91900; }
size_t cudnnGetCudartVersion() { return controls().fault == Fault::kDnnOfOtherCuda ? 12040 : CUDART_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_EXECUTION_FAILED ? "CUDNN_STATUS_EXECUTION_FAILED" : "CUDNN_STATUS_INTERNAL_ERROR";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const auto lock = Lock();
  if (controls().fault == Fault::kDnnDroppedCard) return CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
  // On a card that is nearly full, the real one fails just as vaguely.
  if (FreeBytes(CurrentCard()) < (4 << 20)) return CUDNN_STATUS_INTERNAL_ERROR;
  *handle = new cudnnContext{CurrentCard()};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  RequireRunning();
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  Require(handle->card == CardOf(stream), "a handle is given a stream of its own card");
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor) {
  *descriptor =
      new Descriptor::Pointer(new Descriptor{.type = type, .twin = real::IsPlanning() ? real::Create(type) : nullptr});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  RequireRunning();
  delete &PointerTo(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  Descriptor& to = *PointerTo(descriptor);
  Require(!to.is_final, "a finished descriptor isn't changed");
  std::vector<void*> twins;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (int64_t i = 0; i < count; ++i) {
      const Descriptor::Pointer& child =
          to.children[name].emplace_back(PointerTo(static_cast<void* const*>(values)[i]));
      Require(child->is_final, "a descriptor's parts are finished");
      twins.push_back(child->twin.get());
    }
  } else {
    to.values[name].assign(static_cast<const char*>(values), static_cast<const char*>(values) + count * WidthOf(type));
  }
  return to.twin ? real::Set(to.twin.get(), name, type, count, twins.empty() ? values : twins.data())
                 : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const auto lock = Lock();
  Descriptor& finished = *PointerTo(descriptor);
  controls().algorithm_searches += finished.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR;
  const cudnnStatus_t status = Verdict(finished);
  finished.is_final = status == CUDNN_STATUS_SUCCESS;
  if (finished.is_final && finished.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    ++controls().plans;
    controls().roomy_plans += WorkspaceOf(finished) >= ConvolutionOf(finished).input_bytes();
  }
  return status;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t* count, void* values) {
  const Descriptor& from = *PointerTo(descriptor);
  Require(from.is_final, "only a finished descriptor is read");
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
    return GetDescriptors(from, name, room, count, static_cast<void**>(values));
  if (from.twin) return real::Get(from.twin.get(), name, type, room, count, values);
  if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *static_cast<int64_t*>(values) = WorkspaceOf(from);
    *count = 1;
    return CUDNN_STATUS_SUCCESS;
  }
  Require(name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, "only the attributes that it knows are read");
  constexpr cudnnBackendNumericalNote_t kNotes[] = {
      CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
  *count = from.engine <= kTensorCores;
  if (*count > 0) *static_cast<cudnnBackendNumericalNote_t*>(values) = kNotes[from.engine];
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan_descriptor,
                                  cudnnBackendDescriptor_t pack_descriptor) {
  const auto lock = Lock();
  const Descriptor &plan = *PointerTo(plan_descriptor), &pack = *PointerTo(pack_descriptor);
  Require(plan.is_final && pack.is_final, "a plan and its addresses are finished before they are used");
  if (controls().fault == Fault::kConvolutionFails) return CUDNN_STATUS_EXECUTION_FAILED;
  const Convolution convolution = ConvolutionOf(plan);
  if (!plan.twin) {
    const int engine = plan.Child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
    Require(engine >= kTensorCores, "an engine keeps to its windows, and repeats its results");
    controls().tf32_calls += engine == kTensorCores && convolution.is_float32();
  }
  if (const int64_t bytes = WorkspaceOf(plan))
    RequireOnCard(handle->card, pack.One<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), bytes, 16);
  std::map<int64_t, void*> addresses;
  const std::vector<void*> pointers = pack.All<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  for (const int64_t id : pack.All<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS))
    addresses.emplace(id, pointers.at(addresses.size()));
  convolution.Launch(handle->stream, addresses);
  return CUDNN_STATUS_SUCCESS;
}
