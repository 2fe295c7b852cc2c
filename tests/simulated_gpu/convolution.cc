// Stand-ins for cuDNN's convolutions. Of five algorithms, the first offered is one that would mix whole tiles, and
// fails. Then one is refused at once, one only when it is run, one needs a workspace, and one needs none.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "tests/simulated_gpu/blas.h"
#include "tests/simulated_gpu/dnn.h"

using namespace sluice::simulated;

struct cudnnConvolutionStruct {
  int64_t pad_h = 0, pad_w = 0, stride_h = 1, stride_w = 1, dilation_h = 1, dilation_w = 1, groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

// In cuDNN's numbering, 0 and 1 are direct methods for each of the three tensors, and 5 is one for none.
enum Algorithm : uint8_t { kPlain = 0, kWithWorkspace = 1, kRefused = 2, kRefusedLate = 3, kByTiles = 5 };
constexpr std::array kAlgorithms = {kByTiles, kRefused, kRefusedLate, kWithWorkspace, kPlain};
enum class Wanted : uint8_t { kOutput, kInput, kFilter };

struct Problem {
  cudnnStatus_t Check() const {
    const auto outputs = [](int64_t input, int64_t pad, int64_t taps, int64_t dilation, int64_t stride) {
      const int64_t room = input + 2 * pad - ((taps - 1) * dilation + 1);
      return room < 0 ? 0 : 1 + room / stride;
    };
    if (x.n != y.n || x.c != w.c * conv.groups || y.c != w.n || y.c % conv.groups != 0 ||
        y.h != outputs(x.h, conv.pad_h, w.h, conv.dilation_h, conv.stride_h) ||
        y.w != outputs(x.w, conv.pad_w, w.w, conv.dilation_w, conv.stride_w)) {
      return CUDNN_STATUS_BAD_PARAM;
    }
    const bool lacks_layout = controls().fault == Fault::kNoChannelsLast && x.format == CUDNN_TENSOR_NHWC;
    const bool refuses =
        x.format != w.format || x.format != y.format || lacks_layout || controls().fault == Fault::kNoConvolution;
    return refuses ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
  }

  // Calls `visit(i, offset)` for element i of a matrix with a column for each output pixel, holding the inputs under it
  // in the filter's order. Padding is passed over.
  template <typename Visit>
  void ForEachTap(int64_t image, int64_t group, Visit visit) const {
    for (int64_t pixel = 0; pixel < y.h * y.w; ++pixel) {
      for (int64_t tap = 0; tap < w.h * w.w; ++tap) {
        const int64_t row = pixel / y.w * conv.stride_h - conv.pad_h + tap / w.w * conv.dilation_h;
        const int64_t column = pixel % y.w * conv.stride_w - conv.pad_w + tap % w.w * conv.dilation_w;
        if (row < 0 || row >= x.h || column < 0 || column >= x.w) continue;
        const int64_t first = w.At(pixel, 0, tap / w.w, tap % w.w), step = w.At(0, 1, 0, 0);
        for (int64_t c = 0; c < w.c; ++c) visit(first + c * step, x.At(image, group * w.c + c, row, column));
      }
    }
  }

  void Run(Wanted wanted, float* input, float* filter, float* output) const {
    const int64_t pixels = y.h * y.w, depth = w.c * w.h * w.w, channels = y.c / conv.groups;
    std::vector<float> patches(depth * pixels), results(channels * pixels);
    if (wanted != Wanted::kOutput)
      std::fill_n(wanted == Wanted::kInput ? input : filter, (wanted == Wanted::kInput ? x : w).size(), 0.0f);
    for (int64_t part = 0; part < x.n * conv.groups; ++part) {
      const int64_t image = part / conv.groups, group = part % conv.groups;
      float* weights = filter + group * channels * depth;
      const auto result = [&](int64_t i) -> float& {
        return output[y.At(image, group * channels + i % channels, 0, i / channels)];
      };
      if (wanted != Wanted::kInput) ForEachTap(image, group, [&](int64_t i, int64_t at) { patches[i] = input[at]; });
      for (int64_t i = 0; wanted != Wanted::kOutput && i < channels * pixels; ++i) results[i] = result(i);
      if (wanted == Wanted::kOutput) {
        Multiply<float>(channels, pixels, depth, {weights, depth, true}, {patches.data(), depth}, results.data(),
                        channels);
        for (int64_t i = 0; i < channels * pixels; ++i) result(i) = results[i];
      } else if (wanted == Wanted::kInput) {
        Multiply<float>(depth, pixels, channels, {weights, depth}, {results.data(), channels}, patches.data(), depth);
        ForEachTap(image, group, [&](int64_t i, int64_t at) { input[at] += patches[i]; });
      } else {
        Multiply<float>(depth, channels, pixels, {patches.data(), depth}, {results.data(), channels, true}, weights,
                        depth, true);
      }
    }
  }

  Images x, w, y;
  cudnnConvolutionStruct conv;
};

template <typename Result>
cudnnStatus_t Suggest(const Problem& problem, int room, int* count, Result* results) {
  const auto lock = Lock();
  ++controls().algorithm_searches;
  const cudnnStatus_t status = problem.Check();
  if (status == CUDNN_STATUS_BAD_PARAM) return status;
  *count = std::min<int>(room, kAlgorithms.size());
  for (int i = 0; i < *count; ++i) {
    results[i] = {static_cast<decltype(Result::algo)>(kAlgorithms[i]),
                  kAlgorithms[i] == kRefused ? CUDNN_STATUS_NOT_SUPPORTED : status, CUDNN_DETERMINISTIC};
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t Measure(const Images& x, int algorithm, size_t* bytes) {
  *bytes = algorithm == kWithWorkspace ? x.size() * sizeof(float) : 0;
  return algorithm == kRefused ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t Run(cudnnHandle_t handle, const Problem& problem, Wanted wanted, int algorithm, void* workspace,
                  size_t bytes, const void* x, const void* w, const void* y) {
  const auto lock = Lock();
  if (const cudnnStatus_t status = problem.Check()) return status;
  if (algorithm == kByTiles) return CUDNN_STATUS_BAD_PARAM;
  if (algorithm == kRefused || algorithm == kRefusedLate) return CUDNN_STATUS_NOT_SUPPORTED;
  size_t needed = 0;
  Measure(problem.x, algorithm, &needed);
  if (bytes < needed) return CUDNN_STATUS_BAD_PARAM;
  if (needed > 0) RequireOnCard(handle->card, workspace, needed, 16);
  controls().tf32_calls += problem.conv.math != CUDNN_FMA_MATH;
  return Launch(handle, [=, input = Floats(handle, problem.x, x), filter = Floats(handle, problem.w, w),
                         output = Floats(handle, problem.y, y)] {
    if (needed > 0) std::memset(workspace, -1, needed);
    problem.Run(wanted, input, filter, output);
  });
}

}  // namespace

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) { return Create(filter); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) { return Destroy(filter); }
cudnnStatus_t cudnnSetFilter4dDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return cudnnSetTensor4dDescriptor(filter, format, type, k, c, h, w);
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* conv) { return Create(conv); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t conv) { return Destroy(conv); }

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t conv, int pad_h, int pad_w, int stride_h,
                                              int stride_w, int dilation_h, int dilation_w, cudnnConvolutionMode_t,
                                              cudnnDataType_t) {
  if (std::min(pad_h, pad_w) < 0 || std::min({stride_h, stride_w, dilation_h, dilation_w}) < 1)
    return CUDNN_STATUS_BAD_PARAM;
  *conv = {pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t conv, int groups) {
  conv->groups = groups;
  return groups > 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t conv, cudnnMathType_t math) {
  conv->math = math;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                     cudnnFilterDescriptor_t w, cudnnConvolutionDescriptor_t conv,
                                                     cudnnTensorDescriptor_t y, int room, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* results) {
  return Suggest({*x, *w, *y, *conv}, room, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, cudnnFilterDescriptor_t w,
                                                          cudnnTensorDescriptor_t dy, cudnnConvolutionDescriptor_t conv,
                                                          cudnnTensorDescriptor_t dx, int room, int* count,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return Suggest({*dx, *w, *dy, *conv}, room, count, results);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                            cudnnTensorDescriptor_t dy,
                                                            cudnnConvolutionDescriptor_t conv,
                                                            cudnnFilterDescriptor_t dw, int room, int* count,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return Suggest({*x, *dw, *dy, *conv}, room, count, results);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t,
                                                      cudnnConvolutionDescriptor_t, cudnnTensorDescriptor_t,
                                                      cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return Measure(*x, algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, cudnnFilterDescriptor_t,
                                                           cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
                                                           cudnnTensorDescriptor_t dx,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return Measure(*dx, algorithm, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t x,
                                                             cudnnTensorDescriptor_t, cudnnConvolutionDescriptor_t,
                                                             cudnnFilterDescriptor_t,
                                                             cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return Measure(*x, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_shape,
                                      const void* x, cudnnFilterDescriptor_t w_shape, const void* w,
                                      cudnnConvolutionDescriptor_t conv, cudnnConvolutionFwdAlgo_t algorithm,
                                      void* workspace, size_t bytes, const void* beta, cudnnTensorDescriptor_t y_shape,
                                      void* y) {
  RequireNoBlend(alpha, beta);
  return Run(handle, {*x_shape, *w_shape, *y_shape, *conv}, Wanted::kOutput, algorithm, workspace, bytes, x, w, y);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, cudnnFilterDescriptor_t w_shape,
                                           const void* w, cudnnTensorDescriptor_t dy_shape, const void* dy,
                                           cudnnConvolutionDescriptor_t conv, cudnnConvolutionBwdDataAlgo_t algorithm,
                                           void* workspace, size_t bytes, const void* beta,
                                           cudnnTensorDescriptor_t dx_shape, void* dx) {
  RequireNoBlend(alpha, beta);
  return Run(handle, {*dx_shape, *w_shape, *dy_shape, *conv}, Wanted::kInput, algorithm, workspace, bytes, dx, w, dy);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x_shape,
                                             const void* x, cudnnTensorDescriptor_t dy_shape, const void* dy,
                                             cudnnConvolutionDescriptor_t conv,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, size_t bytes,
                                             const void* beta, cudnnFilterDescriptor_t dw_shape, void* dw) {
  RequireNoBlend(alpha, beta);
  return Run(handle, {*x_shape, *dw_shape, *dy_shape, *conv}, Wanted::kFilter, algorithm, workspace, bytes, x, dw, dy);
}
