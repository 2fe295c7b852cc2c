// Stand-ins for cuDNN's handles and tensors, pooling and batch normalisation.
#include "tests/simulated_gpu/dnn.h"

#include <algorithm>
#include <cmath>

using namespace sluice::simulated;

struct cudnnPoolingStruct {
  // Calls `visit(output, inputs)` for each window, with the offsets of the inputs that it covers.
  template <typename Visit>
  void ForEachWindow(const Images& x, const Images& y, Visit visit) const {
    std::vector<int64_t> inputs;
    for (int64_t i = 0; i < y.size(); ++i) {
      const int64_t column = i % y.w, row = i / y.w % y.h, c = i / y.w / y.h % y.c, n = i / y.w / y.h / y.c;
      const int64_t top = row * stride_h - pad_h, left = column * stride_w - pad_w;
      inputs.clear();
      for (int64_t r = std::max<int64_t>(top, 0); r < std::min(top + height, x.h); ++r) {
        for (int64_t q = std::max<int64_t>(left, 0); q < std::min(left + width, x.w); ++q)
          inputs.push_back(x.At(n, c, r, q));
      }
      Require(!inputs.empty(), "each window covers an input");
      visit(y.At(n, c, row, column), inputs);
    }
  }

  cudnnPoolingMode_t mode;
  int64_t height, width, pad_h, pad_w, stride_h, stride_w;
};

namespace {

// Calls `visit(channel, offsets)` for each channel, with the offsets of its values.
template <typename Visit>
void ForEachChannel(const Images& x, Visit visit) {
  std::vector<int64_t> offsets(x.size() / x.c);
  for (int64_t c = 0; c < x.c; ++c) {
    for (int64_t i = 0; i < std::ssize(offsets); ++i) offsets[i] = x.At(i / (x.h * x.w), c, i / x.w % x.h, i % x.w);
    visit(c, offsets);
  }
}

cudnnStatus_t CheckNormalization(const Images& x, const Images& y, const Images& vectors, double epsilon) {
  if (x != y || vectors.c != x.c || vectors.size() != x.c || epsilon < 0) return CUDNN_STATUS_BAD_PARAM;
  return x.n > 65535 ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

}  // namespace

size_t cudnnGetVersion() { return 91900; }
size_t cudnnGetCudartVersion() { return controls().fault == Fault::kDnnOfOtherCuda ? 12040 : CUDART_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_INTERNAL_ERROR";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  const auto lock = Lock();
  if (controls().fault == Fault::kDnnDroppedCard) return CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
  // On a card that is nearly full, the real one fails just as vaguely.
  if (FreeBytes(CurrentCard()) < (4 << 20)) return CUDNN_STATUS_INTERNAL_ERROR;
  *handle = new cudnnContext{CurrentCard()};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return Destroy(handle); }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  Require(handle->card == CardOf(stream), "a handle is given a stream of its own card");
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) { return Create(tensor); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) { return Destroy(tensor); }

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format, cudnnDataType_t,
                                         int n, int c, int h, int w) {
  if (std::min({n, c, h, w}) < 1) return CUDNN_STATUS_BAD_PARAM;
  *tensor = {format, n, c, h, w};
  return tensor->size() > INT32_MAX ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreatePoolingDescriptor(cudnnPoolingDescriptor_t* pooling) { return Create(pooling); }
cudnnStatus_t cudnnDestroyPoolingDescriptor(cudnnPoolingDescriptor_t pooling) { return Destroy(pooling); }

cudnnStatus_t cudnnSetPooling2dDescriptor(cudnnPoolingDescriptor_t pooling, cudnnPoolingMode_t mode,
                                          cudnnNanPropagation_t, int height, int width, int pad_h, int pad_w,
                                          int stride_h, int stride_w) {
  if (std::min({height, width, stride_h, stride_w}) < 1 || std::min(pad_h, pad_w) < 0) return CUDNN_STATUS_BAD_PARAM;
  *pooling = {mode, height, width, pad_h, pad_w, stride_h, stride_w};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t handle, cudnnPoolingDescriptor_t pooling, const void* alpha,
                                  cudnnTensorDescriptor_t x_shape, const void* x, const void* beta,
                                  cudnnTensorDescriptor_t y_shape, void* y) {
  if (x_shape->n != y_shape->n || x_shape->c != y_shape->c) return CUDNN_STATUS_BAD_PARAM;
  RequireNoBlend(alpha, beta);
  return Launch(handle, [p = *pooling, from = *x_shape, to = *y_shape, in = Floats(handle, *x_shape, x),
                         out = Floats(handle, *y_shape, y)] {
    p.ForEachWindow(from, to, [&](int64_t output, const std::vector<int64_t>& inputs) {
      float largest = in[inputs[0]], total = 0;
      for (const int64_t i : inputs) {
        if (in[i] > largest || std::isnan(in[i])) largest = in[i];
        total += in[i];
      }
      out[output] = p.mode == CUDNN_POOLING_MAX ? largest : total / static_cast<float>(inputs.size());
    });
  });
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t handle, cudnnPoolingDescriptor_t pooling, const void* alpha,
                                   cudnnTensorDescriptor_t y_shape, const void*, cudnnTensorDescriptor_t dy_shape,
                                   const void* dy, cudnnTensorDescriptor_t x_shape, const void*, const void* beta,
                                   cudnnTensorDescriptor_t dx_shape, void* dx) {
  if (*y_shape != *dy_shape || *x_shape != *dx_shape) return CUDNN_STATUS_BAD_PARAM;
  Require(pooling->mode != CUDNN_POOLING_MAX, "only a mean is differentiated");
  RequireNoBlend(alpha, beta);
  return Launch(handle, [p = *pooling, large = *x_shape, small = *y_shape, in = Floats(handle, *dy_shape, dy),
                         out = Floats(handle, *dx_shape, dx)] {
    std::fill_n(out, large.size(), 0.0f);
    p.ForEachWindow(large, small, [&](int64_t output, const std::vector<int64_t>& inputs) {
      for (const int64_t i : inputs) out[i] += in[output] / static_cast<float>(inputs.size());
    });
  });
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(cudnnHandle_t handle, cudnnBatchNormMode_t, const void* alpha,
                                                      const void* beta, cudnnTensorDescriptor_t x_shape, const void* x,
                                                      cudnnTensorDescriptor_t y_shape, void* y,
                                                      cudnnTensorDescriptor_t vectors, const void* scale,
                                                      const void* bias, const void* mean, const void* variance,
                                                      double epsilon) {
  if (const cudnnStatus_t status = CheckNormalization(*x_shape, *y_shape, *vectors, epsilon)) return status;
  RequireNoBlend(alpha, beta);
  const float *in = Floats(handle, *x_shape, x), *gain = Floats(handle, *vectors, scale),
              *shift = Floats(handle, *vectors, bias);
  const float *center = Floats(handle, *vectors, mean), *spread = Floats(handle, *vectors, variance);
  return Launch(handle, [=, shape = *x_shape, out = Floats(handle, *y_shape, y)] {
    ForEachChannel(shape, [&](int64_t c, const std::vector<int64_t>& offsets) {
      const double factor = gain[c] / std::sqrt(epsilon + spread[c]);
      for (const int64_t i : offsets) out[i] = static_cast<float>(shift[c] + factor * (in[i] - center[c]));
    });
  });
}

cudnnStatus_t cudnnBatchNormalizationForwardTraining(cudnnHandle_t handle, cudnnBatchNormMode_t, const void* alpha,
                                                     const void* beta, cudnnTensorDescriptor_t x_shape, const void* x,
                                                     cudnnTensorDescriptor_t y_shape, void* y,
                                                     cudnnTensorDescriptor_t vectors, const void* scale,
                                                     const void* bias, double factor, void* running_mean,
                                                     void* running_variance, double epsilon, void* saved_mean,
                                                     void* saved_inverse) {
  if (const cudnnStatus_t status = CheckNormalization(*x_shape, *y_shape, *vectors, epsilon)) return status;
  RequireNoBlend(alpha, beta);
  Require(!saved_mean && !saved_inverse, "the batch's statistics come from the running ones");
  const float *in = Floats(handle, *x_shape, x), *gain = Floats(handle, *vectors, scale),
              *shift = Floats(handle, *vectors, bias);
  float *means = Floats(handle, *vectors, running_mean), *variances = Floats(handle, *vectors, running_variance);
  return Launch(handle, [=, shape = *x_shape, out = Floats(handle, *y_shape, y)] {
    ForEachChannel(shape, [&](int64_t c, const std::vector<int64_t>& offsets) {
      const auto count = static_cast<double>(offsets.size());
      double mean = 0, squares = 0;
      for (const int64_t i : offsets) mean += in[i] / count;
      for (const int64_t i : offsets) squares += (in[i] - mean) * (in[i] - mean);
      const double slope = gain[c] / std::sqrt(epsilon + squares / count);
      for (const int64_t i : offsets) out[i] = static_cast<float>(shift[c] + slope * (in[i] - mean));
      means[c] = static_cast<float>(means[c] * (1 - factor) + mean * factor);
      variances[c] = static_cast<float>(variances[c] * (1 - factor) + squares / (count - 1) * factor);  // Unbiased.
    });
  });
}

cudnnStatus_t cudnnBatchNormalizationBackward(
    cudnnHandle_t handle, cudnnBatchNormMode_t, const void* data_alpha, const void* data_beta, const void* vector_alpha,
    const void* vector_beta, cudnnTensorDescriptor_t x_shape, const void* x, cudnnTensorDescriptor_t dy_shape,
    const void* dy, cudnnTensorDescriptor_t dx_shape, void* dx, cudnnTensorDescriptor_t vectors, const void* scale,
    void* dscale, void* dbias, double epsilon, const void* saved_mean, const void* saved_inverse) {
  if (*dx_shape != *x_shape) return CUDNN_STATUS_BAD_PARAM;
  if (const cudnnStatus_t status = CheckNormalization(*x_shape, *dy_shape, *vectors, epsilon)) return status;
  RequireNoBlend(data_alpha, data_beta);
  RequireNoBlend(vector_alpha, vector_beta);
  const float *in = Floats(handle, *x_shape, x), *gradient = Floats(handle, *dy_shape, dy),
              *gain = Floats(handle, *vectors, scale);
  const float *mean = Floats(handle, *vectors, saved_mean), *inverse = Floats(handle, *vectors, saved_inverse);
  float *of_gain = Floats(handle, *vectors, dscale), *of_shift = Floats(handle, *vectors, dbias);
  return Launch(handle, [=, shape = *x_shape, out = Floats(handle, *dx_shape, dx)] {
    ForEachChannel(shape, [&](int64_t c, const std::vector<int64_t>& offsets) {
      const auto normal = [&](int64_t i) { return (double{in[i]} - mean[c]) * inverse[c]; };
      const auto count = static_cast<double>(offsets.size());
      double sum = 0, product = 0;
      for (const int64_t i : offsets) sum += gradient[i], product += gradient[i] * normal(i);
      for (const int64_t i : offsets) {
        out[i] = static_cast<float>(gain[c] * inverse[c] * (gradient[i] - (sum + normal(i) * product) / count));
      }
      of_gain[c] = static_cast<float>(product);
      of_shift[c] = static_cast<float>(sum);
    });
  });
}
