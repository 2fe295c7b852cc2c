// The loops of pooling, over NHWC images of float32, float64 or int64.
#pragma once

#include "kernels/conv/window.h"
#include "sluice/tensor.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// Every window has a tap inside the image.
struct PoolShape {
  int64_t batch = 0;
  Window y, x;
  int64_t channels = 0;
};

enum class Pooling : uint8_t {
  kMax,          // The largest of `images` under each window.
  kMaxGrad,      // Each of `values` goes to the first largest of `images` under its window.
  kMaxGradGrad,  // The element of `values` at the first largest of `images` under each window.
  kMean,         // The mean of `images` under each window.
  kMeanGrad,     // Each of `values` is shared out among the inputs under its window.
};

// An operand that `pooling` doesn't mention is not read.
void Pool(Pooling pooling, const PoolShape& s, const Tensor& images, const Tensor& values, Tensor& result,
          ThreadPool& pool);

}  // namespace sluice::internal
