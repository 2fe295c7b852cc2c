#pragma once

#include "sluice/thread_pool.h"

namespace sluice::internal {

// For as long as it lives, the jobs that the calling thread gives to any pool of several threads go to `run`, which
// must call each task. It shows how kernels would divide their work on a larger machine.
class TaskWatch {
 public:
  using Runner = FunctionRef<void(int tasks, FunctionRef<void(int)> task)>;

  explicit TaskWatch(Runner run);
  TaskWatch(const TaskWatch&) = delete;
  TaskWatch& operator=(const TaskWatch&) = delete;
  ~TaskWatch();

 private:
  Runner run_;
  const Runner* outer_;
};

}  // namespace sluice::internal
