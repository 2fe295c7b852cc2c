// Chooses among cuDNN's algorithms for a convolution, and runs one.
#include "gpu/libraries/conv_plan.h"

#include <algorithm>

namespace sluice::internal::gpu {
namespace {

// An algorithm that wants more would crowd out the model on a small card.
constexpr size_t kLargestWorkspace = 1 << 30;
// Bounds the table of choices, for a server that sees ever new shapes.
constexpr size_t kMostRemembered = 4096;

// Winograd's and Fourier's methods mix the pixels of a whole tile, so a NaN or an outlier would spread beyond its
// windows, and exact zeros would turn into noise.
bool KeepsToItsWindow(cudnnConvolutionFwdAlgo_t algorithm) { return algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT; }
bool KeepsToItsWindow(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}
bool KeepsToItsWindow(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 || algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

class Call {
 public:
  Call(DnnConvolution& convolution, Role wanted, bool uses_tf32) : wanted_(wanted) {
    auto& [input, filter, output] = convolution.tensors;
    const ConvShape& s = convolution.shape;
    x_ = input.mutable_data();
    w_ = filter.mutable_data();
    y_ = output.mutable_data();
    input_ = DescribeImages(input.shape(), convolution.channels_first);
    output_ = DescribeImages(output.shape(), convolution.channels_first);
    key_ = {static_cast<int>(wanted), convolution.channels_first};
    for (const int64_t size : {s.batch, s.in_channels, s.out_channels, s.groups, s.filter_size()})
      key_.push_back(Narrow(size));
    for (const Window& w : {s.y, s.x}) {
      for (const int64_t size : {w.input, w.taps, w.stride, w.dilation, w.padding}) key_.push_back(Narrow(size));
    }

    cudnnFilterDescriptor_t w = nullptr;
    Check(cudnnCreateFilterDescriptor(&w), "describe a filter");
    filter_.reset(w);
    CheckOrLeave(
        cudnnSetFilter4dDescriptor(w, CUDNN_DATA_FLOAT, FormatOf(convolution.channels_first), Narrow(s.out_channels),
                                   Narrow(s.group_in()), Narrow(s.y.taps), Narrow(s.x.taps)),
        "describe a filter");
    cudnnConvolutionDescriptor_t c = nullptr;
    Check(cudnnCreateConvolutionDescriptor(&c), "describe a convolution");
    window_.reset(c);
    CheckOrLeave(cudnnSetConvolution2dDescriptor(c, Narrow(s.y.padding), Narrow(s.x.padding), Narrow(s.y.stride),
                                                 Narrow(s.x.stride), Narrow(s.y.dilation), Narrow(s.x.dilation),
                                                 CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
                 "describe a convolution");
    Check(cudnnSetConvolutionGroupCount(c, Narrow(s.groups)), "describe a convolution");
    // cuDNN's default is to use TF32 where the card has it.
    Check(cudnnSetConvolutionMathType(c, uses_tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH), "describe a convolution");
  }

  const std::vector<int>& key() const { return key_; }

  std::vector<Gpu::Algorithm> Algorithms(cudnnHandle_t dnn) const {
    switch (wanted_) {
      case Role::kOutput:
        return Rank<cudnnConvolutionFwdAlgoPerf_t>(cudnnGetConvolutionForwardAlgorithm_v7,
                                                   cudnnGetConvolutionForwardWorkspaceSize, dnn, input_.get(),
                                                   filter_.get(), window_.get(), output_.get());
      case Role::kInput:
        return Rank<cudnnConvolutionBwdDataAlgoPerf_t>(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                       cudnnGetConvolutionBackwardDataWorkspaceSize, dnn, filter_.get(),
                                                       output_.get(), window_.get(), input_.get());
      default:
        return Rank<cudnnConvolutionBwdFilterAlgoPerf_t>(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                         cudnnGetConvolutionBackwardFilterWorkspaceSize, dnn,
                                                         input_.get(), output_.get(), window_.get(), filter_.get());
    }
  }

  cudnnStatus_t Run(cudnnHandle_t dnn, int algorithm, Tensor& workspace) const {
    const size_t bytes = workspace.byte_size();
    void* scratch = bytes > 0 ? workspace.mutable_data() : nullptr;
    switch (wanted_) {
      case Role::kOutput:
        return cudnnConvolutionForward(dnn, &kOne, input_.get(), x_, filter_.get(), w_, window_.get(),
                                       static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), scratch, bytes, &kZero,
                                       output_.get(), y_);
      case Role::kInput:
        return cudnnConvolutionBackwardData(dnn, &kOne, filter_.get(), w_, output_.get(), y_, window_.get(),
                                            static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm), scratch, bytes,
                                            &kZero, input_.get(), x_);
      default:
        return cudnnConvolutionBackwardFilter(dnn, &kOne, input_.get(), x_, output_.get(), y_, window_.get(),
                                              static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm), scratch, bytes,
                                              &kZero, filter_.get(), w_);
    }
  }

 private:
  // In the order of cuDNN's heuristics, which need no trial runs, but those whose results repeat come first.
  template <typename Result, typename Suggest, typename Measure, typename... Arguments>
  static std::vector<Gpu::Algorithm> Rank(Suggest suggest, Measure measure, Arguments... arguments) {
    std::vector<Result> results(16);
    int count = 0;
    const cudnnStatus_t status = suggest(arguments..., static_cast<int>(results.size()), &count, results.data());
    if (IsRefusal(status)) return {};
    Check(status, "choose an algorithm for a convolution");
    results.resize(count);
    std::ranges::stable_partition(results,
                                  [](const Result& result) { return result.determinism == CUDNN_DETERMINISTIC; });
    std::vector<Gpu::Algorithm> algorithms;
    for (const Result& result : results) {
      if (!KeepsToItsWindow(result.algo)) continue;
      // The size in the result may be for another math type than ours.
      size_t bytes = 0;
      if (result.status != CUDNN_STATUS_SUCCESS || measure(arguments..., result.algo, &bytes) != CUDNN_STATUS_SUCCESS)
        continue;
      if (bytes <= kLargestWorkspace) algorithms.push_back({result.algo, bytes});
    }
    return algorithms;
  }

  Role wanted_;
  void *x_, *w_, *y_;
  TensorDescriptor input_, output_;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> filter_;
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> window_;
  std::vector<int> key_;
};

// Where there is no room for an algorithm's workspace, a later one may need less.
bool RunFirstThatWorks(KernelContext& k, const Call& call, cudnnHandle_t dnn, std::vector<Gpu::Algorithm>& algorithms) {
  std::exception_ptr no_room;
  for (auto algorithm = algorithms.begin(); algorithm != algorithms.end();) {
    Tensor workspace;
    try {
      workspace = k.Allocate(DType::kUInt8, {static_cast<int64_t>(algorithm->workspace_bytes)});
    } catch (const Error& error) {
      if (error.code() != Code::kResourceExhausted) throw;
      no_room = std::current_exception();
      ++algorithm;
      continue;
    }
    const cudnnStatus_t status = call.Run(dnn, algorithm->number, workspace);
    if (!IsRefusal(status)) {
      Check(status, "run a convolution");
      return true;
    }
    algorithm = algorithms.erase(algorithm);
  }
  if (no_room) std::rethrow_exception(no_room);
  return false;
}

}  // namespace

bool Convolve(KernelContext& k, DnnConvolution& convolution, Role wanted) {
  Gpu& gpu = GpuOf(k);
  const Call call(convolution, wanted, gpu.uses_tf32());
  bool ran = false;
  gpu.WithLibraries([&](Gpu::Libraries& libraries) {
    auto known = libraries.algorithms.find(call.key());
    if (known == libraries.algorithms.end()) {
      if (libraries.algorithms.size() >= kMostRemembered) libraries.algorithms.clear();
      known = libraries.algorithms.emplace(call.key(), call.Algorithms(libraries.dnn.get())).first;
    }
    ran = RunFirstThatWorks(k, call, libraries.dnn.get(), known->second);
  });
  return ran;
}

}  // namespace sluice::internal::gpu
