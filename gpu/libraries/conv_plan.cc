#include "gpu/libraries/conv_plan.h"

#include <algorithm>

// Late releases of cuDNN 9 prefer a description of the card to a handle, but only a handle works with them all.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace sluice::internal::gpu {
namespace {

// An engine that wants more would crowd out the model on a small card.
constexpr size_t kLargestWorkspace = 1 << 30;
constexpr size_t kMostConfigurations = 128;

// The first three are the roles, each plus one.
enum Id : int64_t { kX = 1, kW, kY, kAddend, kBias, kFirstVirtual };

cudnnDataType_t TypeOf(DType dtype) {
  if (dtype == DType::kHalf) return CUDNN_DATA_HALF;
  if (dtype == DType::kBFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::kDouble ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

// The same as before if that gives the right size, since more engines take that.
int64_t PaddingAfter(const Window& w) {
  const int64_t least = std::max<int64_t>(0, w.Span(w.output) - w.input - w.padding);
  return w.padding >= least && w.input + 2 * w.padding < w.Span(w.output + 1) ? w.padding : least;
}

// Builds the graph of a problem's operations. Throws DnnRefusal.
class GraphBuilder {
 public:
  GraphBuilder(const ConvProblem& problem, std::vector<DnnDescriptor>& parts) : problem_(problem), parts_(parts) {}

  DnnDescriptor Build(cudnnHandle_t dnn) {
    steps_left_ = problem_.adds + problem_.biases + problem_.relu;
    DnnDescriptor value = NextValue();
    Convolve(value);
    const auto then = [&](cudnnPointwiseMode_t mode, const std::optional<DnnDescriptor>& other) {
      const DnnDescriptor result = NextValue();
      Pointwise(mode, std::exchange(value, result), other, result);
    };
    if (problem_.adds) then(CUDNN_POINTWISE_ADD, Output(kAddend));
    if (problem_.biases) then(CUDNN_POINTWISE_ADD, Images(kBias, 1, problem_.shape.out_channels, 1, 1));
    if (problem_.relu) then(CUDNN_POINTWISE_RELU_FWD, std::nullopt);
    return Keep(DnnDescriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                    .Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_)
                    .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, dnn));
  }

 private:
  DnnDescriptor Keep(DnnDescriptor& descriptor) { return parts_.emplace_back(descriptor.Finalize()); }
  cudnnDataType_t ComputeType() const {
    return problem_.dtype == DType::kDouble ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  }

  DnnDescriptor Images(int64_t id, int64_t n, int64_t c, int64_t h, int64_t w) {
    const bool is_virtual = id >= kFirstVirtual;
    const std::vector<int64_t> first = {c * h * w, h * w, w, 1}, last = {c * h * w, 1, w * c, c};
    return Keep(
        DnnDescriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
            .Set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id})
            .Set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, is_virtual ? ComputeType() : TypeOf(problem_.dtype))
            .Set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {16})
            .Set(CUDNN_ATTR_TENSOR_DIMENSIONS, {n, c, h, w})
            .Set(CUDNN_ATTR_TENSOR_STRIDES, problem_.channels_first ? first : last)
            .Set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual));
  }

  DnnDescriptor Output(int64_t id) {
    const ConvShape& s = problem_.shape;
    return Images(id, s.batch, s.out_channels, s.y.output, s.x.output);
  }
  // Only the last is in memory.
  DnnDescriptor NextValue() {
    const int left = steps_left_--;
    return Output(left == 0 ? kY : kFirstVirtual + left);
  }

  void Convolve(const DnnDescriptor& y) {
    const ConvShape& s = problem_.shape;
    const DnnDescriptor window =
        Keep(DnnDescriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                 .Set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, ComputeType())
                 .Set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
                 .Set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {2})
                 .Set(CUDNN_ATTR_CONVOLUTION_DILATIONS, {s.y.dilation, s.x.dilation})
                 .Set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, {s.y.stride, s.x.stride})
                 .Set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, {s.y.padding, s.x.padding})
                 .Set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, {PaddingAfter(s.y), PaddingAfter(s.x)}));
    struct Names {
      cudnnBackendDescriptorType_t operation;
      cudnnBackendAttributeName_t x, w, y, window, alpha, beta;
    };
    constexpr Names kByRole[] = {
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA}};
    const Names& names = kByRole[static_cast<int>(problem_.wanted)];
    DnnDescriptor operation(names.operation);
    operation.Set(names.x, Images(kX, s.batch, s.in_channels, s.y.input, s.x.input))
        .Set(names.w, Images(kW, s.out_channels, s.group_in(), s.y.taps, s.x.taps))
        .Set(names.y, y)
        .Set(names.window, window);
    if (problem_.dtype == DType::kDouble) {
      operation.Set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).Set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
    } else {
      operation.Set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).Set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
    }
    operations_.push_back(Keep(operation).get());
  }

  void Pointwise(cudnnPointwiseMode_t mode, const DnnDescriptor& x, const std::optional<DnnDescriptor>& other,
                 const DnnDescriptor& y) {
    DnnDescriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR), operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    function.Set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .Set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, ComputeType());
    if (!other) function.Set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, CUDNN_PROPAGATE_NAN);
    operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, Keep(function))
        .Set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x)
        .Set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y)
        .Set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.0F)
        .Set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, 1.0F);
    if (other) operation.Set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *other);
    operations_.push_back(Keep(operation).get());
  }

  const ConvProblem& problem_;
  std::vector<DnnDescriptor>& parts_;
  std::vector<cudnnBackendDescriptor_t> operations_;
  int steps_left_ = 0;
};

// Winograd's and Fourier's methods mix the pixels of a whole tile, so a NaN or an outlier would spread beyond its
// windows, and exact zeros would turn into noise.
bool IsExactEnough(const DnnDescriptor& configuration, bool may_use_tensor_cores) {
  const std::vector<DnnDescriptor> engine =
      configuration.GetDescriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  const auto is_harmless = [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && may_use_tensor_cores);
  };
  return std::ranges::all_of(
      engine.at(0).Get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                                    CUDNN_NUMERICAL_NOTE_TYPE_COUNT),
      is_harmless);
}

}  // namespace

ConvPlan::ConvPlan(Gpu& gpu, const ConvProblem& problem) {
  try {
    const DnnDescriptor graph = GraphBuilder(problem, parts_).Build(gpu.dnn());
    if (!Choose(gpu, graph, CUDNN_HEUR_MODE_A, problem.dtype))
      Choose(gpu, graph, CUDNN_HEUR_MODE_FALLBACK, problem.dtype);
  } catch (const DnnRefusal&) {
    parts_.clear();
  }
}

bool ConvPlan::Choose(Gpu& gpu, const DnnDescriptor& graph, cudnnBackendHeurMode_t mode, DType dtype) {
  DnnDescriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristics.TryFinalize()) return false;
  for (const DnnDescriptor& configuration : heuristics.GetDescriptors(
           CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, kMostConfigurations)) {
    if (!IsExactEnough(configuration, dtype != DType::kFloat || gpu.uses_tf32())) continue;
    DnnDescriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
        .Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, gpu.dnn());
    // An engine that is compiled on demand may fail in other ways than a refusal, and the next may still serve.
    if (cudnnBackendFinalize(plan.get()) != CUDNN_STATUS_SUCCESS) continue;
    workspace_bytes_ = plan.Get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1).at(0);
    if (workspace_bytes_ > kLargestWorkspace) continue;
    parts_.insert(parts_.end(), {heuristics, configuration});
    plan_ = plan;
    return true;
  }
  return false;
}

cudnnStatus_t ConvPlan::Execute(cudnnHandle_t dnn, const Addresses& at) const {
  std::vector<int64_t> ids = {kX, kW, kY};
  std::vector<const void*> pointers(at.tensors.begin(), at.tensors.end());
  for (const auto& [id, pointer] : {std::pair(kAddend, at.addend), std::pair(kBias, at.bias)}) {
    if (!pointer) continue;
    ids.push_back(id);
    pointers.push_back(pointer);
  }
  DnnDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  try {
    pack.Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
        .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, at.workspace)
        .Finalize();
  } catch (const DnnRefusal&) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  return cudnnBackendExecute(dnn, plan_->get(), pack.get());
}

bool ConvPlan::Run(Gpu& gpu, const Addresses& addresses) {
  if (has_run_) {
    gpu.stream().Launch(Signature(this, addresses), [this, dnn = gpu.dnn(), addresses](cudaStream_t) {
      Check(Execute(dnn, addresses), "run a convolution");
    });
    return true;
  }
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
  gpu.stream().LaunchNow([&](cudaStream_t) { status = Execute(gpu.dnn(), addresses); });
  if (static std::atomic<bool> noted = false; !noted.exchange(true)) NoteCudaStarted();  // It has loaded its engines.
  refused_ = IsRefusal(status);
  if (!refused_) Check(status, "run a convolution");
  return has_run_ = !refused_;
}

}  // namespace sluice::internal::gpu
