// Pooling over any grid of boxes: of volumes, of uneven cells, or where the place of each maximum is wanted.
#pragma once

#include "ops/nn/sliding.h"

namespace sluice::internal {

// Tensors here have their channels last and a working type. Results are made by the caller.
class PoolRegions {
 public:
  // For depth, height and width, the inputs that each output covers. None is empty.
  using Spans = std::array<std::vector<Range>, 3>;

  PoolRegions(KernelContext& k, const Shape& input, Spans spans);
  // The windows of an op that has the attribute "ksize".
  PoolRegions(KernelContext& k, const Shape& input);

  void Max(const Tensor& x, Tensor& y) const;
  void Mean(const Tensor& x, Tensor& y) const;
  void MeanGradient(const Tensor& dy, Tensor& dx) const;
  // Gives the gradient of each output to every input that is within 1e-5 of it. All four are float32.
  void MaxGradientToTies(const Tensor& x, const Tensor& y, const Tensor& dy, Tensor& dx) const;
  // For each output, the offset in `x` of the first element that is its maximum.
  std::vector<int64_t> Winners(const Tensor& x) const;

 private:
  // Passes the offset of each output pixel, and those of its input pixels. If `scatters`, no two calls that share an
  // input overlap.
  void ForEach(bool scatters, FunctionRef<void(int64_t output, std::span<const int64_t> inputs)> visit) const;
  void Reduce(std::string_view op, const Tensor& x, Tensor& y) const;
  void DivideByCounts(const Tensor& sums, Tensor& means) const;

  KernelContext& k_;
  Shape input_;  // Of rank 5.
  Spans spans_;
};

// Sets each element of `totals` to the sum of the `values` whose place it is.
void SumAt(const Tensor& values, std::span<const int64_t> places, Tensor& totals, ThreadPool& pool);

}  // namespace sluice::internal
