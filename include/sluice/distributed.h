// Training on many processes, over MPI. docs/distributed.md says how to launch them.
#pragma once

#include "sluice/data.h"
#include "sluice/session.h"
#include "sluice/train.h"

namespace sluice {

// This process's place among those that `mpirun` or `srun` started together. With no launcher it is the only rank.
// A process makes one, once, before its sessions: each of those then takes the GPU that goes with its local rank.
//
// Every rank must run the same collectives in the same order, from one thread at a time. Ranks that don't are all given
// kInvalidArgument, with what each had come to.
class Ranks {
 public:
  // Throws kFailedPrecondition, saying what to install, if there is no MPI.
  Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  // Waits for the others. If an exception is on its way out, it doesn't, and the job ends when this process does.
  // A program may start and finalise MPI itself, before or after this. Once it has, collectives throw.
  ~Ranks();

  // Ends every rank's process with this exit status.
  [[noreturn]] void Abort(int status) const;
  // How many processes the environment says that a launcher started, this one included.
  static int LaunchedProcesses();

  int rank() const;  // From 0.
  int size() const;
  // This rank's part of its machine's CPUs, for SessionOptions::threads.
  int threads() const;

  // Gives every rank the values of rank 0's variables. Every rank must call it. Throws kInvalidArgument, naming the
  // first node that differs, unless all have the same graph.
  void Synchronize(Session& session) const;

  // This rank's part of a batch that all ranks agree on. Its size is noted, as this rank's weight in the steps of
  // DataParallel that follow; until then the ranks weigh the same. In a batch with too few examples to go round, a rank
  // gets the first, with no weight.
  Dataset Share(const Dataset& batch) const;
  Tensor Share(const Tensor& batch) const;
};

// Collectives. In a process with no Ranks, there is one rank. Their gradients are those of the sum of all ranks'
// losses.
namespace ops {

// The sum over the ranks of `weight` times `x`, with the same bits on each. The weight is a scalar, which may differ
// from rank to rank and has no gradient. For integers it is 0 or 1.
Output AllReduce(const Scope& s, const Input& x, const Input& weight = 1.0);
// Every rank's `x`, in order, joined along the first axis, whose size may differ from rank to rank.
Output AllGather(const Scope& s, const Input& x);
// The `x` of rank `root`. Every rank gives one of the same shape.
Output Broadcast(const Scope& s, const Input& x, int root = 0);

}  // namespace ops

namespace train {

// Wraps an optimizer, which must outlive it. When every rank runs one of its steps, each on its share of a batch, all
// take the step that one process would take on the whole batch. Scalar feeds must be the same on every rank.
class DataParallel {
 public:
  DataParallel(const Ranks& ranks, Optimizer& optimizer);

  // Throws kInvalidArgument unless the graph shows that the loss is a mean or a sum over the examples.
  Operation Minimize(const Scope& s, Output loss, const MinimizeOptions& options = {});
  // The gradients are those of a mean. What the graph does to them first, such as clipping, is done to the batch's.
  Operation ApplyGradients(const Scope& s, const std::vector<VariableGradient>& gradients,
                           const Variable& global_step = {});

 private:
  Optimizer& optimizer_;
};

}  // namespace train
}  // namespace sluice
