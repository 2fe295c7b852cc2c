#pragma once

#include "core/variable.h"
#include "io/file_policy.h"
#include "session/runtime/card_check.h"
#include "session/runtime/plan.h"
#include "session/runtime/plan_cache.h"

namespace sluice::internal {

// A Session's contents. The C API calls it directly, with spans over its caller's arrays.
class SessionImpl {
 public:
  SessionImpl(std::shared_ptr<const Graph> graph, const SessionOptions& options, CardCheck check = CheckCard);

  const std::shared_ptr<const Graph>& graph() const { return graph_; }
  Devices& devices() { return placer_.devices(); }
  SessionState& state() { return state_; }
  // What SessionOptions::files allows. Null if that is everything.
  FilePolicy* files() { return options_.files ? &files_ : nullptr; }
  VariableState& StateOf(const Variable& variable);

  std::shared_ptr<const Plan> PlanFor(const Request& request);
  // For what runs only once: it is neither optimised nor kept.
  void RunOnce(std::span<const Operation> targets);
  void Run(const Plan& plan, std::span<const Tensor* const> feeds, std::span<Tensor> results,
           const RunOptions& options);
  // Finds or makes the plan, whatever order the request has.
  void Run(const Request& request, std::span<const Tensor* const> feeds, std::span<Tensor> results,
           const RunOptions& options);
  // Makes the runs in flight fail with kCancelled.
  void Close() { closed_ = true; }
  bool is_closed() const { return closed_; }

 private:
  using Arenas = std::vector<Arena::Pointer>;

  const std::shared_ptr<const Graph> graph_;
  SessionOptions options_;
  SessionState state_;
  FilePolicy files_;
  std::atomic<bool> closed_ = false;
  Placer placer_;
  SparePool<Arenas> arenas_;  // Shared by all plans, so that memory is held once.
  PlanCache plans_;
};

}  // namespace sluice::internal
