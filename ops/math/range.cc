// Evenly spaced numbers.
#include <cmath>

#include "ops/common/in_groups.h"
#include "ops/common/operands.h"
#include "ops/math/loops.h"
#include "ops/math/parts.h"

namespace sluice::internal {
namespace {

using RangeTypes = TypeList<int32_t, int64_t, float, double>;

template <typename T>
int64_t RangeSize(T start, T limit, T delta) {
  if (delta == 0) throw InvalidArgument("delta can't be 0");
  if (!(delta > 0 ? start <= limit : start >= limit)) {
    throw InvalidArgument("steps of ", delta, " don't lead from ", start, " to ", limit);
  }
  if constexpr (std::is_integral_v<T>) {
    const uint64_t from = start, to = limit, step = delta > 0 ? delta : -static_cast<uint64_t>(delta);
    const uint64_t distance = delta > 0 ? to - from : from - to, size = distance / step + (distance % step != 0);
    if (size <= INT64_MAX) return static_cast<int64_t>(size);
  } else {
    const T size = std::ceil(std::abs((limit - start) / delta));
    if (size < T(0x1p63)) return static_cast<int64_t>(size);
  }
  throw InvalidArgument("there are too many steps of ", delta, " from ", start, " to ", limit);
}

void RangeShape(ShapeContext& c) {
  for (int i = 0; i < 3; ++i) {
    // Old graphs pass vectors of one element.
    if (c.input(i).rank() > 1 || !c.input(i).size().CouldBe(1)) c.InputOfRank(i, 0);
  }
  const Tensor *start = c.value(0), *limit = c.value(1), *delta = c.value(2);
  if (!start || !limit || !delta) return c.set_output(0, {-1});
  Dispatch<RangeTypes>(WideType(start->dtype()), [&]<typename T>() {
    const auto number = [](const Tensor* x) { return x->Cast(kDTypeOf<T>).template scalar<T>(); };
    c.set_output(0, {RangeSize(number(start), number(limit), number(delta))});
  });
}

void RangeCpu(KernelContext& k) {
  const DType wide = WideType(k.output_type(0));
  Tensor out = k.Allocate(wide, k.output_shape(0));
  Dispatch<RangeTypes>(wide, [&]<typename T>() {
    const ComputeType<T> start = Converted(k, k.input(0), wide).scalar<T>(),
                         delta = Converted(k, k.input(2), wide).scalar<T>();
    T* values = out.mutable_values<T>().data();
    k.pool().ParallelFor(out.size(), 1, [=](int64_t begin, int64_t end) {
      ForEachInGroups(end - begin, [=](int64_t i) {
        values[begin + i] = T(start + static_cast<ComputeType<T>>(begin + i) * delta);
      });
    });
  });
  k.set_output(0, Converted(k, out, k.output_type(0)));
}

void LinSpaceShape(ShapeContext& c) {
  for (int i = 0; i < 3; ++i) c.InputOfRank(i, 0);
  const std::optional<int64_t> count = c.int_scalar(2);
  if (count && *count <= 0) throw InvalidArgument("'num' must be positive, but is ", *count);
  c.set_output(0, {count.value_or(-1)});
}

void LinSpaceCpu(KernelContext& k) {
  const double start = k.input(0).Cast(DType::kDouble).scalar<double>(),
               stop = k.input(1).Cast(DType::kDouble).scalar<double>();
  Tensor out = k.Allocate(DType::kDouble, k.output_shape(0));
  const std::span<double> values = out.mutable_values<double>();
  values.back() = stop;
  values.front() = start;
  for (int64_t i = 1; i + 1 < out.size(); ++i)
    values[i] = start + (stop - start) / static_cast<double>(out.size() - 1) * i;
  k.set_output(0, Converted(k, out, k.output_type(0)));
}

}  // namespace

void RegisterRangeOps(OpRegistry& registry) {
  registry.Define("Range")
      .Input("start: Tidx")
      .Input("limit: Tidx")
      .Input("delta: Tidx")
      .Output("output: Tidx")
      .Attr("Tidx: {floattype, int8, int16, int32, int64, uint16, uint32} = int32")
      .Shape(RangeShape)
      .Cpu(RangeCpu);
  registry.Define("LinSpace")
      .Input("start: T")
      .Input("stop: T")
      .Input("num: Tidx")
      .Output("output: T")
      .Attr("T: floattype")
      .Attr("Tidx: {int32, int64} = int32")
      .Shape(LinSpaceShape)
      .Cpu(LinSpaceCpu);
}

}  // namespace sluice::internal
