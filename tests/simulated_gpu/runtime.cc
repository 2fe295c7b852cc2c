// Stand-ins for the CUDA runtime, and for the driver's management library.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/simulated_gpu/machine.h"

using namespace sluice::simulated;

struct CUgraph_st {
  struct Node {
    std::function<void()> work;
    int64_t Controls::* count;
  };

  std::vector<Node> nodes;
  bool is_spoilt = false;
  std::thread::id thread = std::this_thread::get_id();  // That captures it.
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

namespace {

struct Queue {
  // Does the work up to the place `goal`.
  void RunTo(uint64_t goal) {
    if (done >= goal) return;
    const Access access(card);
    while (done < goal) {
      const std::function<void()> next = std::move(work.front());
      work.pop_front();
      next();
      ++done;
    }
  }
  void WaitFor(uint64_t goal) {
    controls().waits += done < goal;
    RunTo(goal);
  }
  uint64_t end() const { return done + work.size(); }

  int card = 0;
  uint64_t done = 0;
  std::deque<std::function<void()>> work;
  std::unique_ptr<CUgraph_st> capture;
  int polls = 0;
};

std::set<Queue*>& Queues() {
  static auto* const queues = new std::set<Queue*>;
  return *queues;
}

std::map<const char*, size_t>& Pinned() {
  static auto* const pinned = new std::map<const char*, size_t>;
  return *pinned;
}

bool IsPinned(const void* memory, size_t bytes) {
  const char* start = static_cast<const char*>(memory);
  const auto after = Pinned().upper_bound(start);
  return after != Pinned().begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

// A call that a capture doesn't allow fails, and spoils it.
bool Spoils(Queue& queue) {
  if (!queue.capture) return false;
  ++controls().refused_in_capture;
  return queue.capture->is_spoilt = true;
}

// Allocating spoils the calling thread's capture, and waiting for the whole card spoils any thread's.
enum class Reach : uint8_t { kThisThread, kAllThreads };

bool SpoilsCaptures(Reach reach) {
  bool spoils = false;
  for (Queue* queue : Queues()) {
    if (queue->capture && (reach == Reach::kAllThreads || queue->capture->thread == std::this_thread::get_id()))
      spoils |= Spoils(*queue);
  }
  return spoils;
}

bool has_shut_down = false;
pid_t starter = 0;

thread_local int current_card = 0;

}  // namespace

struct CUstream_st {
  std::shared_ptr<Queue> queue;
};

struct CUevent_st {
  int card;
  std::shared_ptr<Queue> queue;  // Null until it is recorded.
  uint64_t place = 0;
};

namespace sluice::simulated {

std::unique_lock<std::recursive_mutex> Lock() {
  static auto* const mutex = new std::recursive_mutex;
  return std::unique_lock(*mutex);
}

Controls& controls() {
  const auto setting = [](const char* name, int otherwise) {
    const char* number = std::getenv(name);
    return number ? std::atoi(number) : otherwise;
  };
  static Controls controls{.cards = std::min(setting("SLUICE_SIMULATED_CARDS", 1), kMostCards),
                           .fault = static_cast<Fault>(setting("SLUICE_SIMULATED_FAULT", 0))};
  return controls;
}

void Require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "The simulated GPU requires that %s.\n", rule);
  std::abort();
}

void RequireRunning() {
  Require(!has_shut_down, "nothing calls CUDA once it has shut down");
  Require(starter == 0 || starter == getpid(), "nothing calls CUDA in a forked process");
}

int CurrentCard() { return current_card; }
int CardOf(cudaStream_t stream) { return stream->queue->card; }

void Enqueue(cudaStream_t stream, std::function<void()> work, int64_t Controls::* count) {
  constexpr size_t kDepth = 4096;  // A real queue holds the host back too.
  const auto lock = Lock();
  Queue& queue = *stream->queue;
  Require(queue.card == current_card, "a stream's card is current when it is given work");
  if (queue.capture) return queue.capture->nodes.push_back({std::move(work), count});
  ++controls().submissions;
  if (count) ++(controls().*count);
  queue.work.push_back(std::move(work));
  if (queue.work.size() > kDepth) queue.RunTo(queue.done + kDepth / 2);
}

cudaError_t Launch(cudaStream_t stream, std::function<void()> kernel) {
  const auto lock = Lock();
  if (controls().fault == Fault::kNoCodeForCard) return cudaErrorNoKernelImageForDevice;
  Enqueue(stream, controls().computes ? std::move(kernel) : [] {}, &Controls::launches);
  return cudaSuccess;
}

}  // namespace sluice::simulated

Controls* sluice_simulated_controls() { return &controls(); }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "a simulated error";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = controls().fault == Fault::kNoDriver ? 0 : controls().fault == Fault::kOldDriver ? 11040 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const auto lock = Lock();
  RequireRunning();
  if (std::exchange(starter, getpid()) == 0) std::atexit([] { has_shut_down = true; });
  ++controls().surveys;
  if (controls().fault == Fault::kNoDriver || controls().fault == Fault::kOldDriver) return cudaErrorInsufficientDriver;
  *count = controls().cards;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  const bool is_old = controls().fault == Fault::kNoCodeForCard || controls().fault == Fault::kDnnDroppedCard;
  const bool is_unsound = controls().fault == Fault::kConvolutionFails || controls().fault == Fault::kWrongProducts;
  *properties = {};
  std::strcpy(properties->name, is_unsound ? "simulated, and unsound" : "simulated, not a real GPU");
  properties->totalGlobalMem = controls().bytes_a_card;
  properties->major = is_old ? 6 : 9;
  properties->minor = is_old ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  std::snprintf(id, length, "%d, simulated", device);
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  constexpr size_t kContextBytes = 1 << 20;
  const auto lock = Lock();
  RequireRunning();
  if (device < 0 || device >= controls().cards) return cudaErrorInvalidDevice;
  if (controls().fault == Fault::kExclusiveMode) return cudaErrorDevicesUnavailable;
  if (controls().held_by_others[device] + kContextBytes > controls().bytes_a_card) return cudaErrorMemoryAllocation;
  current_card = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const auto lock = Lock();
  RequireRunning();
  if (SpoilsCaptures(Reach::kAllThreads)) return cudaErrorStreamCaptureUnsupported;
  for (Queue* queue : Queues()) queue->RunTo(queue->end());
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = Lock();
  *free = FreeBytes(current_card);
  *total = controls().bytes_a_card;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const auto lock = Lock();
  if (SpoilsCaptures(Reach::kThisThread)) return cudaErrorStreamCaptureUnsupported;
  const int64_t failing = controls().failing_allocation, number = controls().allocations++;
  *memory = failing >= 0 && (number == failing || number == failing + 1) ? nullptr : Allocate(current_card, bytes);
  return *memory ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* memory) {
  const auto lock = Lock();
  if (const cudaError_t status = cudaDeviceSynchronize()) return status;
  Free(memory);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  const auto lock = Lock();
  if (SpoilsCaptures(Reach::kThisThread)) return cudaErrorStreamCaptureUnsupported;
  controls().pinned += bytes;
  *memory = std::malloc(bytes);
  if (!*memory) return cudaErrorMemoryAllocation;
  Pinned()[static_cast<char*>(std::memset(*memory, -1, bytes))] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  const auto lock = Lock();
  if (const cudaError_t status = cudaDeviceSynchronize()) return status;
  const auto freed = Pinned().extract(static_cast<char*>(memory));
  Require(!freed.empty(), "cudaFreeHost is given what cudaHostAlloc gave");
  controls().pinned -= freed.mapped();
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const auto lock = Lock();
  const auto distance =
      static_cast<size_t>(std::abs(reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from)));
  Require(distance >= bytes, "the two ends of a copy don't overlap");
  const bool uploads = kind == cudaMemcpyHostToDevice, downloads = kind == cudaMemcpyDeviceToHost;
  const bool is_pageable = (uploads || downloads) && !IsPinned(uploads ? from : to, bytes);
  if (is_pageable && Spoils(*stream->queue)) return cudaErrorStreamCaptureUnsupported;
  // A replay may come after the memory has been freed.
  const auto copy = [=, card = CardOf(stream)] {
    if (!uploads) RequireOnCard(card, from, bytes);
    if (!downloads) RequireOnCard(card, to, bytes);
    if (uploads || downloads)
      Require(is_pageable || IsPinned(uploads ? from : to, bytes), "a copy's memory stays pinned");
    std::memcpy(to, from, bytes);
  };
  int64_t Controls::* count = nullptr;
  if (uploads) count = &Controls::uploads;
  if (downloads) count = &Controls::downloads;
  Enqueue(stream, copy, count);
  return is_pageable ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                                cudaStream_t stream) {
  const auto lock = Lock();
  RequireOnCard(to_device, to, bytes);
  RequireOnCard(from_device, from, bytes);
  if (Spoils(*stream->queue)) return cudaErrorStreamCaptureUnsupported;
  ++controls().peer_copies;
  Enqueue(stream, [=] {
    const Access source(from_device), target(to_device);
    std::memcpy(to, from, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  RequireOnCard(CardOf(stream), to, bytes);
  Enqueue(stream, [=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  const auto lock = Lock();
  *stream = new CUstream_st{std::make_shared<Queue>(Queue{.card = current_card})};
  Queues().insert((*stream)->queue.get());
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = Lock();
  RequireRunning();
  stream->queue->RunTo(stream->queue->end());
  Queues().erase(stream->queue.get());
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto lock = Lock();
  if (Spoils(*stream->queue)) return cudaErrorStreamCaptureUnsupported;
  stream->queue->WaitFor(stream->queue->end());
  return cudaSuccess;
}

// The work takes a few polls.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto lock = Lock();
  Queue& queue = *stream->queue;
  if (Spoils(queue)) return cudaErrorStreamCaptureUnsupported;
  if (controls().fault == Fault::kLostRank || ++queue.polls % 3 != 0) return cudaErrorNotReady;
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto lock = Lock();
  if (Spoils(*stream->queue)) return cudaErrorStreamCaptureUnsupported;  // The event is from outside the capture.
  if (event->queue) Enqueue(stream, [event = *event] { event.queue->RunTo(event.place); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st{current_card};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const auto lock = Lock();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = Lock();
  Require(event->card == CardOf(stream), "an event is recorded on a stream of its own card");
  event->queue = stream->queue;
  event->place = stream->queue->end();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const auto lock = Lock();
  if (Spoils(*stream->queue)) return cudaErrorStreamCaptureUnsupported;
  stream->queue->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = Lock();
  std::unique_ptr<CUgraph_st> capture = std::move(stream->queue->capture);
  Require(capture && capture->thread == std::this_thread::get_id(), "a capture ends on the thread that began it");
  *graph = capture->is_spoilt || controls().fault == Fault::kNoCapture ? nullptr : capture.release();
  return *graph ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  *executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto lock = Lock();
  if (Spoils(*stream->queue)) return cudaErrorStreamCaptureUnsupported;
  for (const CUgraph_st::Node& node : executable->graph->nodes) {
    if (node.count) ++(controls().*node.count);
  }
  const auto replay = [graph = executable->graph] {
    for (const CUgraph_st::Node& node : graph->nodes) node.work();
  };
  Enqueue(stream, replay, &Controls::replays);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  RequireRunning();
  delete executable;
  return cudaSuccess;
}

extern "C" {

int nvmlInit_v2() { return controls().fault == Fault::kNoManagementLibrary; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void** device) {
  *device = &controls().held[std::atoi(id)];
  return 0;
}

int nvmlDeviceGetMemoryInfo(void* device, unsigned long long* total_free_used) {
  const auto lock = Lock();
  total_free_used[0] = controls().bytes_a_card;
  total_free_used[1] = FreeBytes(static_cast<int>(static_cast<size_t*>(device) - controls().held));
  total_free_used[2] = total_free_used[0] - total_free_used[1];
  return 0;
}

}  // extern "C"
