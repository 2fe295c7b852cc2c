// The processes that work together, and the transfers between their hosts' memories.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "distributed/world/mpi_module.h"
#include "sluice/tensor.h"

namespace sluice::internal {

// How many processes the environment says that a launcher started along with this one, itself included.
int LaunchedProcesses();

// Until it has joined others, a process is a world of one.
//
// Transfers happen in the order that they are asked for, which must be the same on every rank. Each begins with a
// meeting, where the ranks say what they are about to do. If they differ, all throw kInvalidArgument and nothing moves.
class World {
 public:
  class Transfer;
  // Called now and then during a wait. If it throws, the ranks are out of step for good.
  using Poll = std::function<void()>;

  static World& Get();

  void Join();
  // Meets the others a last time. After a failure it only lets go, and the launcher ends the job when this rank exits.
  void Leave(bool failed);
  [[noreturn]] void Abort(int status);
  const Place& place() const { return place_; }

  // Starts the sum over the ranks of `weight` times `values`, which it overwrites. A thread carries it on meanwhile.
  std::shared_ptr<Transfer> StartSum(const std::string& what, Tensor values, double weight);
  Tensor Wait(Transfer& transfer, const Poll& poll = {});

  // Returns each rank's `count`.
  Dims Meet(const std::string& what, int64_t count = 0, const Poll& poll = {});
  // These follow a meeting. `all` has counts[r] elements for each rank r, of which this rank's are filled in.
  Tensor Gather(Tensor all, const Dims& counts, const Poll& poll = {});
  Tensor Broadcast(Tensor values, int root, const Poll& poll = {});

  // These hold their own meeting.
  std::vector<std::string> GatherText(const std::string& what, std::string_view mine);
  // Takes any plain or string tensor, or none. What the other ranks give is ignored.
  Tensor FromFirstRank(const std::string& what, const Tensor& value);

  // The fraction of the batch that this rank holds. 0 if it repeats another's example, only to have something to run.
  std::atomic<double> share = 1;

 private:
  World();

  void Disconnect(bool failed);
  void OnFinalize();
  std::shared_ptr<Transfer> NewTransfer(Tensor values) const;
  void AddMeeting(Transfer& transfer, const std::string& what, int64_t count, double weight);
  void AddSum(Transfer& transfer, int64_t begin, int64_t end);
  Tensor Run(const std::shared_ptr<Transfer>& transfer, const Poll& poll);
  void Enqueue(const std::shared_ptr<Transfer>& transfer);
  // Does what can be done without waiting, and returns whether that was anything. It needs the mutex.
  bool Advance();
  void KeepAdvancing(const std::stop_token& stop);

  MpiModule* mpi_;
  Place place_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<Transfer>> queue_;
  Tensor received_;           // The other ranks' terms of a sum.
  bool out_of_step_ = false;  // A wait was given up, or MPI failed.
  bool finalized_ = false;    // The program has ended MPI. This process keeps its place, but can reach no other.
  int waiters_ = 0;
  // MPI may yet write to the memory of a transfer that was under way.
  std::vector<std::pair<std::shared_ptr<Transfer>, Tensor>> abandoned_;
  std::condition_variable_any has_work_;
  std::jthread helper_;
};

}  // namespace sluice::internal
