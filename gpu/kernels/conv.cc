// Convolutions and their gradients: from TensorFlow's tensors to cuDNN's, and back.
#include "gpu/kernels/depthwise.h"
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/libraries/conv_plan.h"
#include "gpu/runtime/run.h"
#include "gpu/tasks/task.h"
#include "ops/common/strided_copy.h"
#include "ops/nn/canonical.h"
#include "ops/nn/window_attrs.h"

namespace sluice::internal::gpu {
namespace {

// TensorFlow's filters are [row, column, input channel, output channel], and a depthwise one reads the same.
Shape FilterShape(const ConvShape& s) { return {s.y.taps, s.x.taps, s.group_in(), s.out_channels}; }

// Which of the axes of one of our tensors comes at each place in cuDNN's.
Dims OrderFor(Role role, bool ours_first, bool theirs_first) {
  if (role == Role::kFilter) return theirs_first ? Dims{3, 2, 0, 1} : Dims{3, 0, 1, 2};
  if (ours_first == theirs_first) return {0, 1, 2, 3};
  return theirs_first ? Dims{0, 3, 1, 2} : Dims{0, 2, 3, 1};
}

bool TryConvolve(KernelContext& k, ConvProblem problem, const std::array<Tensor, 3>& tensors,
                 const EpilogueLeft& epilogue) {
  problem.biases = static_cast<bool>(epilogue.bias);
  problem.adds = static_cast<bool>(epilogue.addend);
  problem.relu = epilogue.HasRelu();
  const std::shared_ptr<ConvPlan> plan = GpuOf(k).PlanFor<ConvPlan>(problem);
  if (!plan->exists()) return false;
  Workspace workspace(k, plan->workspace_bytes());
  const Tensor addend = problem.adds ? Aligned(k, epilogue.addend) : Tensor();
  const auto run = [&](const Tensor& bias) {
    return plan->Run(GpuOf(k), {{tensors[0].data(), tensors[1].data(), tensors[2].data()},
                                addend ? addend.data() : nullptr,
                                bias ? bias.data() : nullptr,
                                workspace.address()});
  };
  if (problem.relu && !ReluKeepsNan(k, plan->keeps_nan, epilogue.bias, tensors[2], run)) return false;
  return run(problem.biases ? Aligned(k, epilogue.bias) : Tensor());
}

// Inputs 0, 1 and 2 have the three roles in order, but for the one that is wanted.
class Convolution {
 public:
  Convolution(PrepareContext& p, Role wanted, bool depthwise)
      : wanted_(wanted),
        channels_first_(ChannelsFirst(p.attrs())),
        shape_(ResolveConvolution(p.attrs(), depthwise, wanted == Role::kInput ? p.output_shape(0) : p.input_shape(0),
                                  wanted == Role::kFilter ? p.output_shape(0) : p.input_shape(1))) {
    if (p.attrs().Find("addends")) form_.emplace(p.attrs());
    keeps_filter_ = wanted != Role::kFilter && p.has_value(1) && (!form_ || !form_->scales || p.has_value(2));
  }

  void Run(KernelContext& k) {
    EpilogueLeft epilogue = form_ ? EpilogueLeft(k, *form_) : EpilogueLeft();
    const Shape shape =
        form_ ? FromChannelsLast({shape_.batch, shape_.y.output, shape_.x.output, shape_.out_channels}, channels_first_)
                    .ToShape()
              : k.output_shape(0);
    Tensor result;
    if (shape_.input_size() == 0 || shape_.filter_size() == 0 || shape_.output_size() == 0) {
      FillZeros(result = k.Allocate(k.output_type(0), shape));
    } else if (wanted_ == Role::kOutput && shape_.depthwise() && k.output_type(0) == DType::kFloat) {
      const bool fuses = !epilogue.addend || epilogue.addend.shape() == shape;
      result = k.Allocate(DType::kFloat, shape);
      ConvolveDepthwise(k, shape_, channels_first_, fuses ? std::exchange(epilogue, {}) : EpilogueLeft(), result);
    } else {
      // cuDNN has more engines for channels first, so that is the layout to fall back on.
      result = ByDnn(k, shape, channels_first_, epilogue);
      if (!result && !channels_first_) result = ByDnn(k, shape, true, epilogue);
      if (!result)
        throw LeftToCpu{"cuDNN has no engine for this convolution that is exact and gives the same result each time"};
    }
    FinishEpilogue(k, std::move(result), epilogue, channels_first_ ? 1 : 3);
  }

 private:
  Tensor ScaledFilter(KernelContext& k, const Tensor& filter, const Tensor& scale) const {
    Tensor scaled = k.Allocate(DType::kFloat, filter.shape());
    Task task(filter.shape().dims());
    const Task::Value weight = task.Load(filter);
    task.Store(task.Apply(Task::Op::kMul, weight, task.Load(scale.Reshaped({shape_.out_channels}))), scaled);
    task.Run(GpuOf(k));
    return scaled;
  }

  // Weights are laid out once, with a batch norm's scale folded in. Those in training are laid out once in a step.
  Tensor FilterFor(KernelContext& k, bool first, const Tensor& scale) {
    Tensor& kept = filters_[first];
    if (kept) return kept;
    const Tensor filter = k.input(1).Reshaped(FilterShape(shape_));
    const Dims order = OrderFor(Role::kFilter, false, first);
    const auto lay_out = [&] {
      return Aligned(k, Transposed(k, scale ? ScaledFilter(k, filter, scale) : filter, order));
    };
    if (!keeps_filter_) return scale ? lay_out() : RunOf(k).Derived(filter, order, lay_out);
    const AllocatingFrom lasting(k, GpuOf(k));
    Tensor laid_out = lay_out();
    // Holding a view of a variable would make its next write copy it.
    if (TensorAccess::buffer(laid_out) != TensorAccess::buffer(filter)) kept = laid_out;
    return laid_out;
  }

  // cuDNN's three tensors, by role. The one that is wanted is new.
  std::array<Tensor, 3> TensorsFor(KernelContext& k, const Shape& ours, bool first, const Tensor& scale) {
    std::array<Tensor, 3> tensors;
    for (const Role role : {Role::kInput, Role::kFilter, Role::kOutput}) {
      const int i = static_cast<int>(role);
      const Dims order = OrderFor(role, channels_first_, first);
      if (role == wanted_) {
        Dims sizes = order;
        for (int64_t& axis : sizes) axis = ours.dims()[axis];
        tensors[i] = k.Allocate(k.output_type(0), sizes);
      } else {
        tensors[i] = role == Role::kFilter ? FilterFor(k, first, scale) : Aligned(k, Transposed(k, k.input(i), order));
      }
    }
    return tensors;
  }

  // Null if cuDNN won't. Takes from `epilogue` what it has done.
  Tensor ByDnn(KernelContext& k, const Shape& shape, bool first, EpilogueLeft& epilogue) {
    const ConvProblem problem = {shape_, k.output_type(0), wanted_, first};
    const std::array<Tensor, 3> tensors =
        TensorsFor(k, wanted_ == Role::kFilter ? FilterShape(shape_) : shape, first, epilogue.scale);
    EpilogueLeft left = epilogue;
    left.scale = {};
    const bool could_fuse = left.bias && left.SuitsLibraries(shape) && first == channels_first_;
    if (could_fuse && TryConvolve(k, problem, tensors, left)) {
      left = {};
    } else if (!TryConvolve(k, problem, tensors, {})) {
      return {};
    }
    epilogue = left;
    const Dims order = OrderFor(wanted_, channels_first_, first);
    Dims back(4);
    for (int axis = 0; axis < 4; ++axis) back[order[axis]] = axis;
    return Transposed(k, tensors[static_cast<int>(wanted_)], back).Reshaped(shape);
  }

  Role wanted_;
  bool channels_first_;
  ConvShape shape_;
  std::optional<EpilogueForm> form_;
  bool keeps_filter_;
  std::array<Tensor, 2> filters_;  // By whether the channels are first.
};

Kernel ConvGpu(Role wanted, bool depthwise) {
  return [=](PrepareContext& p) -> Kernel::Run {
    return [convolution = Convolution(p, wanted, depthwise)](KernelContext& k) mutable { convolution.Run(k); };
  };
}

}  // namespace

void AddConvKernels(KernelTable& table) {
  for (const auto& [op, depthwise] : {std::pair("Conv2D", false), std::pair("DepthwiseConv2dNative", true)}) {
    table.Add(op, FloatTypes(), ConvGpu(Role::kOutput, depthwise));
    table.Add(StrCat('_', op, "WithEpilogue"), Float(), ConvGpu(Role::kOutput, depthwise));
    table.Add(StrCat(op, "BackpropInput"), FloatTypes(), ConvGpu(Role::kInput, depthwise)).OnHost({"input_sizes"});
    table.Add(StrCat(op, "BackpropFilter"), FloatTypes(), ConvGpu(Role::kFilter, depthwise)).OnHost({"filter_sizes"});
  }
}

}  // namespace sluice::internal::gpu
