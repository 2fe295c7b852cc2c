// libsluice_mpi.so: the only code that calls MPI.
#include <mpi.h>

#include <utility>

#include "distributed/world/mpi_module.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

void Check(int status, const char* what) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(status, text, &length);
  throw Error(Code::kUnavailable, StrCat("MPI failed to ", what, ": ", text));
}

class Module final : public MpiModule {
 public:
  Place Join(std::function<void()> on_finalize) override {
    int started = 0, ended = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    if (ended) throw FailedPrecondition("MPI has been shut down in this process, and can't start again");
    owns_mpi_ = owns_mpi_ || !started;
    Check(
        started ? MPI_Query_thread(&threading_) : MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading_),
        "start");
    // A communicator of its own keeps the engine's messages apart from the program's.
    Check(MPI_Comm_dup(MPI_COMM_WORLD, &all_), "reach the other ranks");
    MPI_Comm_set_errhandler(all_, MPI_ERRORS_RETURN);
    // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, which is the standard's hook for libraries.
    on_finalize_ = std::move(on_finalize);
    Check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, OnHookDeleted, &hook_, this), "make a key");
    Check(MPI_Comm_set_attr(MPI_COMM_SELF, hook_, nullptr), "set an attribute");

    Place place;
    MPI_Comm machine = MPI_COMM_NULL;
    Check(MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine), "find this machine's ranks");
    MPI_Comm_rank(all_, &place.rank);
    MPI_Comm_size(all_, &place.size);
    MPI_Comm_rank(machine, &place.local_rank);
    MPI_Comm_size(machine, &place.local_size);
    MPI_Comm_free(&machine);
    return place;
  }

  void Leave() override {
    MPI_Comm_free(&all_);
    if (is_finalizing_) return;
    on_finalize_ = nullptr;
    MPI_Comm_delete_attr(MPI_COMM_SELF, hook_);
    MPI_Comm_free_keyval(&hook_);
    if (owns_mpi_) MPI_Finalize();
  }

  void Abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }
  bool AllowsThreads() const override { return threading_ >= MPI_THREAD_SERIALIZED; }

  void StartAllGather(void* all, Parts parts) override {
    Check(MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, all, parts.sizes.data(), parts.offsets.data(), MPI_BYTE, all_,
                          &request_),
          "start an all-gather");
  }

  void StartAllToAll(const void* from, Parts sent, void* to, Parts received) override {
    Check(MPI_Ialltoallv(from, sent.sizes.data(), sent.offsets.data(), MPI_BYTE, to, received.sizes.data(),
                         received.offsets.data(), MPI_BYTE, all_, &request_),
          "start an all-to-all");
  }

  void StartBroadcast(void* data, int bytes, int root) override {
    Check(MPI_Ibcast(data, bytes, MPI_BYTE, root, all_, &request_), "start a broadcast");
  }

  bool IsDone() override {
    int done = 0;
    Check(MPI_Test(&request_, &done, MPI_STATUS_IGNORE), "exchange data with the other ranks");
    return done != 0;
  }

 private:
  static int OnHookDeleted(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* state) {
    Module& module = *static_cast<Module*>(state);
    if (!module.on_finalize_) return MPI_SUCCESS;
    module.is_finalizing_ = true;
    std::exchange(module.on_finalize_, nullptr)();
    return MPI_SUCCESS;
  }

  std::function<void()> on_finalize_;
  int hook_ = MPI_KEYVAL_INVALID;
  bool is_finalizing_ = false;
  MPI_Comm all_ = MPI_COMM_NULL;
  MPI_Request request_ = MPI_REQUEST_NULL;
  int threading_ = MPI_THREAD_SINGLE;
  bool owns_mpi_ = false;  // Otherwise the program started it, and will end it.
};

}  // namespace

extern "C" MpiModule* sluice_mpi_module_2(const char* engine_version) {
  static Module* const module = new Module;  // Never destroyed, since a program may finalise MPI as it exits.
  return std::string_view(engine_version) == SLUICE_VERSION ? module : nullptr;
}

}  // namespace sluice::internal
