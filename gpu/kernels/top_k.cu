// TopK, by one sort of all the rows, and InTopK.
#include "gpu/kernels/kernel_table.h"
#include "gpu/launch/walk.h"
#include "gpu/tasks/pieces.h"

namespace sluice::internal::gpu {
namespace {

// An integer that sorts the other way from `value`, with NaN as the largest value, and -0 as 0.
SLUICE_DEVICE uint32_t DescendingKey(float value) {
  constexpr uint32_t kSign = 1U << 31;
  const uint32_t bits = value == 0 ? 0 : task::BitsOf(value);
  if (value != value) return 0;
  return bits & kSign ? bits : ~(bits | kSign);
}

void TopKGpu(KernelContext& k) {
  const Tensor& input = k.input(0);
  Tensor &values = k.output(0), &indices = k.output(1);
  if (values.size() == 0) return;
  const int64_t size = input.size();
  const Divider width(input.dim(-1)), count(values.dim(-1));
  if (size / width > INT32_MAX) throw LeftToCpu{"it has 2^31 rows or more"};
  Tensor room = k.Allocate(DType::kInt64, {4, size});
  int64_t *keys = Out<int64_t>(room), *columns = keys + size, *sorted_keys = columns + size,
          *sorted = sorted_keys + size;
  const float* x = In<float>(input);
  ForEach(
      GpuOf(k), size, SLUICE_KERNEL(int64_t i) {
        keys[i] = i / width << 32 | DescendingKey(x[i]);
        columns[i] = i % width;
      });
  SortPairs(k, keys, columns, size, 32 + static_cast<int>(std::bit_width<uint64_t>(size / width - 1)), sorted_keys,
            sorted);
  float* best = Out<float>(values);
  void* places = indices.mutable_data();
  const bool is_wide = indices.dtype() == DType::kInt64;
  ForEach(
      GpuOf(k), values.size(), SLUICE_KERNEL(int64_t i) {
        const int64_t row = i / count * width.value(), column = sorted[row + i % count];
        best[i] = x[row + column];
        if (is_wide) {
          static_cast<int64_t*>(places)[i] = column;
        } else {
          static_cast<int32_t*>(places)[i] = static_cast<int32_t>(column);
        }
      });
}

// With a target that is no class, or a prediction that is no number, there is no saying that it is in.
void InTopKGpu(KernelContext& k) {
  const int64_t count = k.num_inputs() > 2 ? k.input(2).ToInt() : k.attr<int64_t>("k"), classes = k.input(0).dim(1);
  const float* x = In<float>(k.input(0));
  const IndexReader targets(k.input(1));
  bool* within = Out<bool>(k.output(0));
  ReduceRows<formula::Add>(
      GpuOf(k), k.input(0).dim(0), classes, int64_t{0},
      SLUICE_KERNEL(int64_t row, int64_t i)->int64_t {
        const int64_t target = targets[row];
        if (target < 0 || target >= classes || !std::isfinite(x[row * classes + i])) return classes + 1;
        return x[row * classes + i] > x[row * classes + target];
      },
      SLUICE_KERNEL(int64_t row, int64_t ahead) { within[row] = ahead < count && ahead < classes; });
}

}  // namespace

void AddTopKKernels(KernelTable& table) {
  for (const char* op : {"TopK", "TopKV2"}) table.Add(op, Float(), TopKGpu).OnHost({"k"});
  for (const char* op : {"InTopK", "InTopKV2"}) table.Add(op, TypeList<int32_t, int64_t>(), InTopKGpu).OnHost({"k"});
}

}  // namespace sluice::internal::gpu
