// The kernels of the collective ops, which serve any memory that has a Link.
#pragma once

#include <memory>

#include "sluice/op_registry.h"

namespace sluice::internal {

// A sum over the ranks that is under way.
class PendingSum {
 public:
  virtual ~PendingSum() = default;
  virtual Tensor Finish(KernelContext& k) = 0;
};

// How tensors in one kind of memory reach the other ranks. Each call may overwrite the tensor that it is given.
class Link {
 public:
  // For messages: "MPI".
  virtual const char* name() const = 0;
  // `what` is for the meeting that must come first; see World.
  virtual std::unique_ptr<PendingSum> StartSum(KernelContext& k, const std::string& what, Tensor values,
                                               double weight) const = 0;
  // These are as World's are.
  virtual Tensor Gather(KernelContext& k, Tensor all, const Dims& counts) const = 0;
  virtual Tensor Broadcast(KernelContext& k, Tensor values, int root) const = 0;

 protected:
  ~Link() = default;
};

void RegisterCollectiveOps(OpRegistry& registry);

void AllReduceKernel(KernelContext& k, const Link& link);
void StartAllReduceKernel(KernelContext& k, const Link& link);
void AllGatherKernel(KernelContext& k, const Link& link);
void BroadcastKernel(KernelContext& k, const Link& link);

}  // namespace sluice::internal
