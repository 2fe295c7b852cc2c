#include "ops/array/gather.h"

#include "core/variable.h"
#include "ops/array/coordinates.h"
#include "ops/array/parts.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

struct GatherAxes {
  int batch_dims, axis;
};

GatherAxes ResolveAxes(const Attrs& attrs, int64_t axis, int params_rank, int indices_rank) {
  const int64_t given = attrs.GetOr<int64_t>("batch_dims", 0);
  if (given < -indices_rank || given > indices_rank) {
    throw InvalidArgument("batch_dims is ", given, ", but the indices have rank ", indices_rank);
  }
  const int batch_dims = static_cast<int>(given < 0 ? given + indices_rank : given);
  const int resolved = ShapeContext::Axis(axis, params_rank);
  if (batch_dims > resolved)
    throw InvalidArgument("batch_dims is ", batch_dims, ", but can't exceed the axis, ", resolved);
  return {batch_dims, resolved};
}

PartialShape GatheredShape(const PartialShape& params, const PartialShape& indices, std::optional<int64_t> given,
                           const Attrs& attrs) {
  ShapeContext::WithRankAtLeast(params, 1);
  if (!params.has_rank() || !indices.has_rank() || !given) return PartialShape::Unknown();
  const auto [batch_dims, axis] = ResolveAxes(attrs, *given, params.rank(), indices.rank());
  const PartialShape batch = ShapeContext::Merge(params.Slice(0, batch_dims), indices.Slice(0, batch_dims));
  return batch.Concat(params.Slice(batch_dims, axis)).Concat(indices.Slice(batch_dims)).Concat(params.Slice(axis + 1));
}

void GatherShape(ShapeContext& c) {
  if (c.num_inputs() > 2) c.InputOfRank(2, 0);
  c.set_output(0, GatheredShape(c.input(0), c.input(1), c.num_inputs() > 2 ? c.int_scalar(2) : 0, c.attrs()));
}

void GatherCpu(KernelContext& k) {
  const Tensor params = GatherSource(k);
  const GatherLayout layout = PrepareGather(k, params.shape());
  const int64_t length = layout.length, width = layout.width, picks = layout.picks;
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const Indices indices(k, 1);
  indices.CheckBelow(length);
  k.pool().ParallelFor(out.size() / width, 4 + width / 2, [&](int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end;) {
      const int64_t table = at / picks, pick = at % picks, count = std::min(picks - pick, end - at);
      const std::span<const int64_t> rows(indices.begin() + table / layout.tables_a_batch * picks + pick, count);
      GatherRows(out.dtype(), At(params, table * length * width), rows, width, MutableAt(out, at * width));
      at += count;
    }
  });
}

// A variable is gathered along the first axis after the batch.
int64_t ResourceAxis(const Attrs& attrs, int indices_rank) {
  const int64_t batch_dims = attrs.Get<int64_t>("batch_dims");
  return batch_dims < 0 ? batch_dims + indices_rank : batch_dims;
}

void ResourceGatherShape(ShapeContext& c) {
  c.set_output(0, GatheredShape(c.held_shape(0), c.input(1), ResourceAxis(c.attrs(), c.input(1).rank()), c.attrs()));
}

void GatherNdShape(ShapeContext& c) { c.set_output(0, ShapeOfSlices(c.WithRankAtLeast(c.input(0), 1), c.input(1))); }

void GatherNdCpu(KernelContext& k) {
  const Tensor params = GatherSource(k);
  Tensor& out = k.output(0, ShapeOfSlices(params.shape(), k.input(1).shape()).ToShape());
  const SliceRows slices(k, 1, params.shape());
  const int64_t width = slices.width;
  if (out.size() == 0) return;
  if (slices.any_ignored) FillWithZeros(out, k.pool());
  k.pool().ParallelFor(out.size() / width, 4 + width / 2, [&](int64_t begin, int64_t end) {
    const int64_t count = slices.any_ignored ? 1 : end - begin;
    for (int64_t at = begin; at < end; at += count) {
      const std::span<const int64_t> rows = slices.rows().subspan(at, count);
      if (rows[0] >= 0) GatherRows(out.dtype(), params.data(), rows, width, MutableAt(out, at * width));
    }
  });
}

void ResourceGatherNdShape(ShapeContext& c) { c.set_output(0, ShapeOfSlices(c.held_shape(0), c.input(1))); }

}  // namespace

Tensor GatherSource(KernelContext& k) {
  if (k.input(0).dtype() == k.output_type(0)) return k.input(0);
  const VariableState& variable = k.resource<VariableState>(0);
  if (variable.dtype() != k.output_type(0)) {
    throw InvalidArgument(variable.Describe(), " holds ", variable.dtype(), ", not ", k.output_type(0));
  }
  return variable.Read();
}

GatherLayout PrepareGather(KernelContext& k, const Shape& params) {
  const Shape& indices = k.input(1).shape();
  int64_t given = k.num_inputs() > 2 ? k.input(2).ToInt() : 0;
  if (k.input(0).dtype() != k.output_type(0)) {
    given = ResourceAxis(k.attrs(), indices.rank());
    k.output(0, GatheredShape(params, indices, given, k.attrs()).ToShape());
  }
  const auto [batch_dims, axis] = ResolveAxes(k.attrs(), given, params.rank(), indices.rank());
  return {params.dim(axis), params.size(axis + 1, params.rank()), params.size(batch_dims, axis),
          indices.size(batch_dims, indices.rank())};
}

void RegisterGatherOps(OpRegistry& registry) {
  const auto of_tensor = [&](std::string_view op, ShapeFn shape, KernelFn kernel) {
    return registry.Define(op)
        .Input("params: Tparams")
        .Input("indices: Tindices")
        .Output("output: Tparams")
        .Attr("Tparams: type")
        .Attr("Tindices: {int16, int32, int64}")
        .Shape(shape)
        .Cpu(kernel)
        .MovesValues();
  };
  of_tensor("Gather", GatherShape, GatherCpu).Attr("validate_indices: bool = true");
  of_tensor("GatherV2", GatherShape, GatherCpu)
      .Input("axis: Taxis")
      .Attr("Taxis: {int32, int64}")
      .Attr("batch_dims: int = 0");
  of_tensor("GatherNd", GatherNdShape, GatherNdCpu).Attr(kBadIndicesPolicy);

  registry.Define("ResourceGatherNd")
      .Input("resource: resource")
      .Input("indices: Tindices")
      .Output("output: dtype")
      .Attr("dtype: type")
      .Attr("Tindices: {int32, int64}")
      .Shape(ResourceGatherNdShape)
      .Cpu(GatherNdCpu)
      .Effects({Effect::kReadsState});
  registry.DefineLike("ResourceGather", "ResourceGatherNd")
      .Attr("batch_dims: int = 0")
      .Attr("validate_indices: bool = true")
      .Shape(ResourceGatherShape)
      .Cpu(GatherCpu);
}

}  // namespace sluice::internal
