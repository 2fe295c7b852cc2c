#include "core/stack_rows.h"

#include <vector>

#include "core/copy.h"

namespace sluice::internal {

Tensor StackRows(Allocator& allocator, std::span<const Tensor> parts, ThreadPool& pool) {
  std::vector<int64_t> first_rows = {0};
  for (const Tensor& part : parts) first_rows.push_back(first_rows.back() + part.dim(0));
  const int64_t width = parts[0].dim(1);
  Tensor stacked = TensorAccess::Allocate(allocator, parts[0].dtype(), {first_rows.back(), width});
  if (allocator.device()) {
    CopyInTurn(parts, stacked);
    return stacked;
  }
  pool.ParallelFor(std::ssize(parts), stacked.size() / std::ssize(parts), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) CopyElements(parts[i], 0, stacked, first_rows[i] * width, parts[i].size());
  });
  return stacked;
}

}  // namespace sluice::internal
