// Collectives between the ranks' GPUs, through NCCL. They run on a stream of their own, beside the session's kernels.
#include <dlfcn.h>

#include "distributed/world/world.h"
#include "gpu/kernels/kernel_table.h"
#include "gpu/launch/launch.h"
#include "gpu/libraries/nccl_api.h"
#include "graph/schema/run_context.h"
#include "ops/collective/collectives.h"

namespace sluice::internal::gpu {
namespace {

// One that the process has loaded already comes first, since two versions of NCCL don't mix.
void* OpenNccl() {
  const char* chosen = std::getenv("SLUICE_NCCL_LIBRARY");
  if (!chosen && dlsym(RTLD_DEFAULT, "ncclGetUniqueId")) return RTLD_DEFAULT;
  if (void* library = dlopen(chosen ? chosen : "libnccl.so.2", RTLD_NOW | RTLD_LOCAL)) return library;
  throw FailedPrecondition("training on several GPUs needs NCCL, which can't be loaded (", dlerror(), "). Install ",
                           "NVIDIA's package libnccl2, or set SLUICE_NCCL_LIBRARY to its file, or use the CPU.");
}

class Nccl {
 private:
  template <typename Function>
  Function* Find(const char* name) const {
    if (void* function = dlsym(library_, name)) return reinterpret_cast<Function*>(function);
    throw FailedPrecondition("the NCCL library has no ", name, ". Install NCCL 2.4 or newer.");
  }

  void* const library_ = OpenNccl();

 public:
#define SLUICE_NCCL(name) decltype(&nccl##name) const name = Find<decltype(nccl##name)>("nccl" #name)
  SLUICE_NCCL(GetErrorString);
  SLUICE_NCCL(GetUniqueId);
  SLUICE_NCCL(CommInitRank);
  SLUICE_NCCL(CommGetAsyncError);
  SLUICE_NCCL(CommAbort);
  SLUICE_NCCL(GroupStart);
  SLUICE_NCCL(GroupEnd);
  SLUICE_NCCL(AllReduce);
  SLUICE_NCCL(Broadcast);
#undef SLUICE_NCCL

  void Check(ncclResult_t status, const char* what) const {
    if (status == ncclSuccess) return;
    throw Error(Code::kUnavailable, StrCat("NCCL failed to ", what, ": ", GetErrorString(status), ". ",
                                           status == ncclInvalidUsage ? "Each rank needs a GPU of its own. " : "",
                                           "NCCL_DEBUG=WARN in the environment shows more."));
  }
};

// This process's end of NCCL, on the one card that it uses.
class Channel {
 public:
  // The first call is one that all ranks make together.
  static Channel& Of(Gpu& gpu) {
    static Channel* const channel = new Channel(gpu);  // Never destroyed, since CUDA may have shut down first.
    if (channel->card_ == gpu.card().number) return *channel;
    throw InvalidArgument("a rank has one GPU for its collectives, number ", channel->card_, ", and can't use number ",
                          gpu.card().number, " too");
  }

  // Queues `work` behind what the session's stream holds so far, and returns an event for its end.
  Event Start(Gpu& gpu, FunctionRef<void(const Nccl&, ncclComm_t, cudaStream_t)> work) {
    Event event;
    const Stream::Lock lock = gpu.stream().Hold();
    gpu.stream().Now([&](cudaStream_t stream) {
      Poll();
      event = NewEvent();
      Check(cudaEventRecord(event.get(), stream), "record an event");
      Check(cudaStreamWaitEvent(stream_, event.get(), 0), "order a collective");
      work(nccl_, comm_, stream_);
      Check(cudaEventRecord(event.get(), stream_), "record an event");
    });
    return event;
  }

  // Holds the session's stream back until the work that `Start` gave this event for is done.
  void Await(Gpu& gpu, const Event& done) {
    const Stream::Lock lock = gpu.stream().Hold();
    gpu.stream().Now(
        [&](cudaStream_t stream) { Check(cudaStreamWaitEvent(stream, done.get(), 0), "order a collective"); });
    gpu.stream().PollWhileWaiting([this] { Poll(); });
  }

 private:
  // When a rank or a link dies, NCCL's kernels wait for it until they are aborted.
  void Poll() {
    const std::lock_guard guard(mutex_);
    if (failure_ == ncclSuccess) {
      nccl_.Check(nccl_.CommGetAsyncError(comm_, &failure_), "report on its work");
      if (failure_ != ncclSuccess) nccl_.CommAbort(comm_);
    }
    nccl_.Check(failure_, "reach another rank");
  }

  explicit Channel(Gpu& gpu) : card_(gpu.card().number) {
    World& world = World::Get();
    ncclUniqueId id = {};
    if (world.place().rank == 0) nccl_.Check(nccl_.GetUniqueId(&id), "start");
    const std::string first = world.GatherText("the start of NCCL", {id.internal, sizeof id.internal})[0];
    first.copy(id.internal, sizeof id.internal);
    gpu.stream().MakeCurrent();
    nccl_.Check(nccl_.CommInitRank(&comm_, world.place().size, id, world.place().rank), "connect the ranks");
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream");
  }

  const Nccl nccl_;
  const int card_;
  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::mutex mutex_;
  ncclResult_t failure_ = ncclSuccess;
};

// A tensor that NCCL is working on. The session's stream waits for that before its memory is read or used again.
class InFlight final : public PendingSum {
 public:
  InFlight(Gpu& gpu, Tensor values, FunctionRef<void(const Nccl&, ncclComm_t, cudaStream_t, char*)> work)
      : gpu_(gpu), values_(std::move(values)) {
    if (values_.size() == 0 || World::Get().place().size == 1) return;
    done_ = Channel::Of(gpu).Start(gpu, [&](const Nccl& nccl, ncclComm_t comm, cudaStream_t stream) {
      work(nccl, comm, stream, Out<char>(values_));
    });
  }
  InFlight(const InFlight&) = delete;
  InFlight& operator=(const InFlight&) = delete;
  ~InFlight() override {
    try {
      if (done_) Channel::Of(gpu_).Await(gpu_, done_);
    } catch (const Error&) {
      // The stream has failed for good, so nothing will use the memory again.
    }
  }

  Tensor Finish(KernelContext&) override {
    if (done_) Channel::Of(gpu_).Await(gpu_, done_);
    done_.reset();
    return std::move(values_);
  }

 private:
  Gpu& gpu_;
  Tensor values_;
  Event done_;
};

template <typename T>
void Scale(Gpu& gpu, Tensor& values, T weight) {
  T* x = Out<T>(values);
  if (weight != 1) ForEach(gpu, values.size(), SLUICE_KERNEL(int64_t i) { x[i] = weight == 0 ? 0 : x[i] * weight; });
}

class NcclLink final : public Link {
 public:
  const char* name() const override { return "NCCL"; }

  std::unique_ptr<PendingSum> StartSum(KernelContext& k, const std::string& what, Tensor values,
                                       double weight) const override {
    World::Get().Meet(what, 0, k.run().poll);  // NCCL would hang on ranks that differ.
    const bool is_float = values.dtype() == DType::kFloat;
    if (is_float) {
      Scale(GpuOf(k), values, static_cast<float>(weight));
    } else {
      Scale(GpuOf(k), values, weight);
    }
    const size_t count = values.size();
    const auto sum = [&](const Nccl& nccl, ncclComm_t comm, cudaStream_t stream, char* data) {
      nccl.Check(nccl.AllReduce(data, data, count, is_float ? ncclFloat32 : ncclFloat64, ncclSum, comm, stream), "sum");
    };
    return std::make_unique<InFlight>(GpuOf(k), std::move(values), sum);
  }

  // NCCL's own all-gather takes only parts of one size.
  Tensor Gather(KernelContext& k, Tensor all, const Dims& counts) const override {
    const size_t width = SizeOf(all.dtype());
    const auto gather = [&](const Nccl& nccl, ncclComm_t comm, cudaStream_t stream, char* part) {
      nccl.Check(nccl.GroupStart(), "gather");
      for (int rank = 0; rank < counts.size(); part += counts[rank++] * width) {
        if (counts[rank] == 0) continue;
        nccl.Check(nccl.Broadcast(part, part, counts[rank] * width, ncclUint8, rank, comm, stream), "gather");
      }
      nccl.Check(nccl.GroupEnd(), "gather");
    };
    return InFlight(GpuOf(k), std::move(all), gather).Finish(k);
  }

  Tensor Broadcast(KernelContext& k, Tensor values, int root) const override {
    const size_t bytes = values.byte_size();
    const auto send = [&](const Nccl& nccl, ncclComm_t comm, cudaStream_t stream, char* data) {
      nccl.Check(nccl.Broadcast(data, data, bytes, ncclUint8, root, comm, stream), "broadcast");
    };
    return InFlight(GpuOf(k), std::move(values), send).Finish(k);
  }
};

template <void (*kKernel)(KernelContext&, const Link&)>
void ByNccl(KernelContext& k) {
  kKernel(k, NcclLink());
}

}  // namespace

void AddCollectiveKernels(KernelTable& table) {
  table.Add("AllReduce", Floats(), ByNccl<AllReduceKernel>).OnHost({"weight"});
  table.Add("_StartAllReduce", Floats(), ByNccl<StartAllReduceKernel>).OnHost({"weight"});
  table.ShareCpuKernel("_FinishAllReduce", Floats());
  table.Add("AllGather", ByNccl<AllGatherKernel>).OnHost({"first_row"});
  table.Add("Broadcast", ByNccl<BroadcastKernel>).OnHost({"is_root"});
}

}  // namespace sluice::internal::gpu
