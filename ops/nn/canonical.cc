#include "ops/nn/canonical.h"

#include <algorithm>

#include "kernels/gemm/gemm_kernels.h"
#include "kernels/gemm/matrix_view.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

// Transposes each [rows, cols] matrix of `from`, whose elements have 4 or 8 bytes.
void TransposeImages(const Tensor& from, int64_t rows, int64_t cols, Tensor& to, ThreadPool& pool) {
  constexpr int64_t kBand = 64;
  if (from.size() == 0) return;
  const int64_t bands = CeilDiv(rows, kBand);
  pool.ParallelFor(from.dim(0) * bands, kBand * cols, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t image = task / bands * rows * cols, first = task % bands * kBand;
      const int64_t count = std::min(kBand, rows - first);
      int64_t offsets[kBand];
      Axis(rows, cols).Offsets({first, first + count}, offsets);
      if (from.dtype() == DType::kFloat) {
        BestGemmKernels().transpose(from.values<float>().data() + image, offsets, count, cols,
                                    to.mutable_values<float>().data() + image + first, rows);
        continue;
      }
      const uint64_t* in = static_cast<const uint64_t*>(from.data()) + image;
      uint64_t* out = static_cast<uint64_t*>(to.mutable_data()) + image + first;
      for (int64_t j = 0; j < cols; ++j) {
        for (int64_t i = 0; i < count; ++i) out[j * rows + i] = in[offsets[i] + j];
      }
    }
  });
}

}  // namespace

bool ChannelsFirst(const Attrs& attrs) {
  const AttrValue* format = attrs.Find("data_format");
  return format && format->get<std::string>().starts_with("NC");
}

const char* FormatName(ops::DataFormat format) { return format == ops::DataFormat::kNCHW ? "NCHW" : "NHWC"; }

PartialShape ToChannelsLast(const PartialShape& shape, bool channels_first) {
  return channels_first ? shape.WithoutDim(1).WithNewDim(-1, shape.dim(1)) : shape;
}

PartialShape FromChannelsLast(const PartialShape& shape, bool channels_first) {
  return channels_first ? shape.WithoutDim(-1).WithNewDim(1, shape.dim(-1)) : shape;
}

DType WorkingType(DType dtype) {
  if (dtype == DType::kHalf || dtype == DType::kBFloat16) return DType::kFloat;
  return IsInteger(dtype) ? DType::kInt64 : dtype;
}

Tensor CanonicalInput(KernelContext& k, int i, bool channels_first) {
  Tensor input = Converted(k, k.input(i), WorkingType(k.input(i).dtype()));
  if (!channels_first) return input;
  Tensor moved = k.Allocate(input.dtype(), ToChannelsLast(input.shape(), true).ToShape());
  TransposeImages(input, input.dim(1), input.shape().size(2, input.rank()), moved, k.pool());
  return moved;
}

void ComputeCanonical(KernelContext& k, int i, bool channels_first, FunctionRef<void(Tensor& output)> compute,
                      int reusable) {
  const DType type = k.output_type(i), working = WorkingType(type);
  const Shape& shape = k.output_shape(i);
  if (shape.size() == 0) return void(k.output(i));
  if (type == working && !channels_first) return compute(reusable < 0 ? k.output(i) : k.OutputReusing(i, {reusable}));
  Tensor result = k.Allocate(working, ToChannelsLast(shape, channels_first).ToShape());
  compute(result);
  if (channels_first) {
    Tensor moved = k.Allocate(working, shape);
    TransposeImages(result, shape.size(2, shape.rank()), shape.dim(1), moved, k.pool());
    result = std::move(moved);
  }
  k.set_output(i, Converted(k, result, type));
}

}  // namespace sluice::internal
