// Sums in place, for variables, TensorArrays and accumulate-N.
#pragma once

#include "sluice/tensor.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// `total` and `term` are numbers of one type and size.
void AddTo(Tensor& total, const Tensor& term, ThreadPool& pool);
void SubtractFrom(Tensor& total, const Tensor& term, ThreadPool& pool);

}  // namespace sluice::internal
