// A stand-in for NCCL. The ranks are processes of one machine, and pass their parts through the files of one folder.
// Like all work on a stream, a collective happens only when something waits for it.
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "gpu/libraries/nccl_api.h"
#include "tests/simulated_gpu/machine.h"

using namespace sluice::simulated;
namespace fs = std::filesystem;

struct ncclComm {
  // Returns what each rank gave. They must all be making the same `call`.
  std::vector<std::string> Swap(const std::string& call, std::string_view mine) {
    const auto file = [&](int64_t turn, int of) { return folder / (std::to_string(turn) + "." + std::to_string(of)); };
    const fs::path draft = file(-1, rank);
    std::ofstream(draft, std::ios::binary) << call << '\n' << mine;
    fs::rename(draft, file(turns, rank));

    std::vector<std::string> all(ranks);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    for (int other = 0; other < ranks; ++other) {
      while (!fs::exists(file(turns, other))) {
        Require(std::chrono::steady_clock::now() < deadline, "every rank takes part in a collective");
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
      std::ifstream in(file(turns, other), std::ios::binary);
      std::string theirs;
      Require(std::getline(in, theirs) && theirs == call, "the ranks make the same calls to NCCL, in one order");
      all[other].assign(std::istreambuf_iterator<char>(in), {});
    }
    fs::remove(file(turns++ - 1, rank));  // All have read that one, or they wouldn't have written this.
    return all;
  }

  fs::path folder;
  int ranks, rank, card;
  int64_t turns = 0;
  cudaStream_t stream = nullptr;
  bool is_aborted = false;
};

namespace {

int open_groups = 0;

size_t WidthOf(ncclDataType_t type) { return type == ncclUint8 ? 1 : type == ncclFloat32 ? 4 : 8; }

void RequireUsable(ncclComm_t comm, cudaStream_t stream, const void* from, const void* to, size_t bytes) {
  Require(CardOf(stream) == comm->card, "a communicator is used on the card that it was made on");
  Require(!comm->stream || comm->stream == stream, "one stream orders a communicator's collectives");
  comm->stream = stream;
  RequireOnCard(comm->card, from, bytes);
  RequireOnCard(comm->card, to, bytes);
}

template <typename T>
void Sum(const std::vector<std::string>& terms, void* to, size_t count) {
  std::vector<T> sum(count), term(count);
  for (const std::string& bytes : terms) {
    std::memcpy(term.data(), bytes.data(), count * sizeof(T));
    for (size_t i = 0; i < count; ++i) sum[i] += term[i];
  }
  std::memcpy(to, sum.data(), count * sizeof(T));
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError) return "remote process exited or there was a network error";
  return result == ncclInvalidUsage ? "invalid usage" : "a simulated error";
}

// The folder is left for whoever set TMPDIR to remove.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string pattern = fs::temp_directory_path() / "sluice-nccl-XXXXXX";
  Require(pattern.size() < sizeof id->internal, "TMPDIR is short enough for an NCCL id");
  *id = {};
  pattern.copy(id->internal, pattern.size());
  Require(mkdtemp(id->internal) != nullptr, "TMPDIR can be written");
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  ncclComm fresh{.folder = id.internal, .ranks = ranks, .rank = rank, .card = CurrentCard()};
  const std::vector<std::string> cards = fresh.Swap("start", std::to_string(fresh.card));
  if (std::set(cards.begin(), cards.end()).size() < cards.size()) return ncclInvalidUsage;
  *comm = new ncclComm(std::move(fresh));
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  Require(!comm->is_aborted, "a communicator isn't used once it is aborted");
  *error = controls().fault == Fault::kLostRank && comm->stream ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->is_aborted = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() { return ++open_groups, ncclSuccess; }

ncclResult_t ncclGroupEnd() { return open_groups-- > 0 ? ncclSuccess : ncclInvalidUsage; }

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = count * WidthOf(type);
  Require(op == ncclSum && type != ncclUint8, "an all-reduce is a sum of floats");
  RequireUsable(comm, stream, from, to, bytes);
  if (controls().fault == Fault::kLostRank) return ncclSuccess;
  Enqueue(stream, [=] {
    const std::string call = "sum " + std::to_string(count) + " of type " + std::to_string(type);
    const std::vector<std::string> terms = comm->Swap(call, {static_cast<const char*>(from), bytes});
    if (type == ncclFloat32) {
      Sum<float>(terms, to, count);
    } else {
      Sum<double>(terms, to, count);
    }
  });
  return ncclSuccess;
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = count * WidthOf(type);
  Require(root >= 0 && root < comm->ranks, "the root is a rank");
  RequireUsable(comm, stream, from, to, bytes);
  if (controls().fault == Fault::kLostRank) return ncclSuccess;
  Enqueue(stream, [=] {
    const std::string call = "broadcast " + std::to_string(bytes) + " from " + std::to_string(root);
    const std::string_view mine(static_cast<const char*>(from), comm->rank == root ? bytes : 0);
    std::memcpy(to, comm->Swap(call, mine)[root].data(), bytes);
  });
  return ncclSuccess;
}
