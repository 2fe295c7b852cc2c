// Reads a cuDNN graph as a convolution, and computes it as products of patches.
#include <algorithm>

#include "tests/simulated_gpu/arithmetic.h"
#include "tests/simulated_gpu/dnn.h"

namespace sluice::simulated {
namespace {

// A filter's sizes are output channels, input channels of a group, rows and columns.
struct Images {
  Images() = default;
  explicit Images(const Descriptor& tensor)
      : id(tensor.One<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        is_virtual(tensor.One<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
        sizes(tensor.All<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(tensor.All<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)) {
    const int type = tensor.One<int>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    if (type == CUDNN_DATA_DOUBLE) dtype = DType::kDouble;
    if (type == CUDNN_DATA_HALF) dtype = DType::kHalf;
    if (type == CUDNN_DATA_BFLOAT16) dtype = DType::kBFloat16;
    Require(sizes.size() == 4 && size() > 0 && At(sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1) == size() - 1,
            "a tensor is dense, of rank 4, and not empty");
  }

  int64_t size() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  int64_t At(int64_t n, int64_t c, int64_t y, int64_t x) const {
    return n * strides[0] + c * strides[1] + y * strides[2] + x * strides[3];
  }

  int64_t id = 0;
  bool is_virtual = false;
  std::vector<int64_t> sizes, strides;
  DType dtype = DType::kFloat;
};

enum Role : uint8_t { kInput, kFilter, kOutput };

}  // namespace

struct Convolution::Problem {
  void ReadConvolution(const Descriptor& operation) {
    using Name = cudnnBackendAttributeName_t;
    std::array<Name, 4> names = {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC};
    if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
      wanted = kInput;
      names = {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC};
    }
    if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR) {
      wanted = kFilter;
      names = {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
               CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC};
    }
    for (const Role role : {kInput, kFilter, kOutput}) tensors[role] = Images(operation.Child(names[role]));
    const Descriptor& window = operation.Child(names[3]);
    before = window.All<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    steps = window.All<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    dilations = window.All<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const auto& [x, w, y] = tensors;
    for (const int axis : {0, 1}) {
      const int64_t padded =
          x.sizes[2 + axis] + before[axis] + window.All<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)[axis];
      const int64_t spare = padded - (w.sizes[2 + axis] - 1) * dilations[axis] - 1;
      Require(spare >= 0 && y.sizes[2 + axis] == spare / steps[axis] + 1, "the output's size follows from the padding");
    }
    Require(x.sizes[0] == y.sizes[0] && w.sizes[0] == y.sizes[1] && x.sizes[1] % w.sizes[1] == 0 &&
                y.sizes[1] % groups() == 0,
            "a convolution's channels fit together");
  }

  void ReadPointwise(const Descriptor& operation) {
    Require(wanted == kOutput && tensors[kOutput].is_virtual && !has_relu &&
                Images(operation.Child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).id == tensors[kOutput].id,
            "each step of an epilogue reads the one before");
    has_relu = operation.Child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR).One<int>(CUDNN_ATTR_POINTWISE_MODE) ==
               CUDNN_POINTWISE_RELU_FWD;
    if (!has_relu) terms.emplace_back(operation.Child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
    tensors[kOutput] = Images(operation.Child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  }

  int64_t groups() const { return tensors[kInput].sizes[1] / tensors[kFilter].sizes[1]; }

  // Calls `visit(place among the patches, place in the input)`. A patch is in the filter's own order.
  template <typename Visit>
  void ForEachTap(int64_t image, int64_t group, Visit visit) const {
    const auto& [x, w, y] = tensors;
    const int64_t depth = w.size() / w.sizes[0];
    for (int64_t pixel = 0; pixel < y.sizes[2] * y.sizes[3]; ++pixel) {
      for (int64_t tap = 0; tap < w.sizes[2] * w.sizes[3]; ++tap) {
        const int64_t r = tap / w.sizes[3], s = tap % w.sizes[3];
        const int64_t row = pixel / y.sizes[3] * steps[0] + r * dilations[0] - before[0],
                      column = pixel % y.sizes[3] * steps[1] + s * dilations[1] - before[1];
        if (row < 0 || row >= x.sizes[2] || column < 0 || column >= x.sizes[3]) continue;
        const int64_t in_patch = pixel * depth + w.At(0, 0, r, s),
                      in_input = x.At(image, group * w.sizes[1], row, column);
        for (int64_t c = 0; c < w.sizes[1]; ++c) visit(in_patch + c * w.strides[1], in_input + c * x.strides[1]);
      }
    }
  }

  template <typename T>
  void RunPart(int64_t image, int64_t group, std::array<std::vector<T>, 3>& values) const {
    const Images &w = tensors[kFilter], &y = tensors[kOutput];
    const int64_t pixels = y.sizes[2] * y.sizes[3], depth = w.size() / w.sizes[0], channels = y.sizes[1] / groups();
    std::vector<T> patches(depth * pixels), results(channels * pixels);
    T *input = values[kInput].data(), *weights = &values[kFilter][group * channels * depth];
    const auto result = [&](int64_t i) -> T& {
      return values[kOutput][y.At(image, group * channels + i % channels, 0, i / channels)];
    };
    if (wanted != kInput) ForEachTap(image, group, [&](int64_t i, int64_t at) { patches[i] = input[at]; });
    for (int64_t i = 0; wanted != kOutput && i < channels * pixels; ++i) results[i] = result(i);
    if (wanted == kOutput) {
      AddProduct(channels, pixels, depth, weights, true, patches.data(), false, results.data());
      for (int64_t i = 0; i < channels * pixels; ++i) result(i) = results[i];
    } else if (wanted == kInput) {
      AddProduct(depth, pixels, channels, weights, false, results.data(), false, patches.data());
      ForEachTap(image, group, [&](int64_t i, int64_t at) { input[at] += patches[i]; });
    } else {
      AddProduct(depth, channels, pixels, patches.data(), false, results.data(), true, weights);
    }
  }

  template <typename T>
  void Run(const std::map<int64_t, void*>& addresses) const {
    const auto elements = [&](const Images& x) { return Elements{x.dtype, addresses.at(x.id)}; };
    std::array<std::vector<T>, 3> values;
    for (const Role role : {kInput, kFilter, kOutput}) {
      const int64_t size = tensors[role].size();
      values[role] = role == wanted ? std::vector<T>(size) : elements(tensors[role]).template Read<T>(0, size);
    }
    for (int64_t part = 0; part < tensors[kInput].sizes[0] * groups(); ++part)
      RunPart(part / groups(), part % groups(), values);
    std::vector<T>& result = values[wanted];
    const Images& y = tensors[kOutput];
    for (const Images& term : terms) {
      const std::vector<T> added = elements(term).template Read<T>(0, term.size());
      for (int64_t i = 0; i < y.size(); ++i)
        result[i] += added[term.sizes == y.sizes ? i : i / y.strides[1] % y.sizes[1]];
    }
    if (has_relu) std::ranges::transform(result, result.begin(), Relu);
    elements(tensors[wanted]).Write(0, result.data(), std::ssize(result));
  }

  Role wanted = kOutput;
  std::array<Images, 3> tensors;
  std::vector<int64_t> before, steps, dilations;
  std::vector<Images> terms;  // Each is like the output, or has a value for each channel.
  bool has_relu = false;
};

Convolution::Convolution(const Descriptor& graph) {
  const auto problem = std::make_shared<Problem>();
  const std::vector<Descriptor::Pointer>& operations = graph.children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  problem->ReadConvolution(*operations.at(0));
  for (size_t i = 1; i < operations.size(); ++i) problem->ReadPointwise(*operations[i]);
  Require(!problem->tensors[kOutput].is_virtual, "a graph's result is in memory");
  problem_ = problem;
}

bool Convolution::has_channels_last() const {
  const Images& x = problem_->tensors[kInput];
  return x.strides[3] != 1;
}

bool Convolution::is_float32() const { return problem_->tensors[kInput].dtype == DType::kFloat; }
size_t Convolution::input_bytes() const {
  return problem_->tensors[kInput].size() * SizeOf(problem_->tensors[kInput].dtype);
}

void Convolution::Launch(cudaStream_t stream, const std::map<int64_t, void*>& addresses) const {
  std::vector<Images> all = problem_->terms;
  all.insert(all.end(), problem_->tensors.begin(), problem_->tensors.end());
  Require(addresses.size() == all.size(), "each tensor of a graph has an address, and nothing else does");
  for (const Images& x : all) RequireOnCard(CardOf(stream), addresses.at(x.id), x.size() * SizeOf(x.dtype), 16);
  simulated::Launch(stream, [problem = problem_, addresses] {
    problem->tensors[kInput].dtype == DType::kDouble ? problem->Run<double>(addresses) : problem->Run<float>(addresses);
  });
}

}  // namespace sluice::simulated
