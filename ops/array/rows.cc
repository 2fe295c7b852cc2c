// Ops that assemble a tensor a row at a time. TensorFlow's overwrite their input whoever else reads it; these do so
// only where that can't be seen.
#include "core/copy.h"
#include "ops/array/parts.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/math/loops.h"

namespace sluice::internal {
namespace {

void InplaceShape(ShapeContext& c) {
  const PartialShape x = c.WithRankAtLeast(c.input(0), 1), rows = x.WithDim(0, c.InputOfRank(1, 1).dim(0));
  if (!rows.CouldBe(c.input(2))) throw InvalidArgument("'v' must have shape ", rows, ", but has ", c.input(2));
  c.set_output(0, x);
}

// Row numbers wrap around.
void ChangeRows(KernelContext& k, const std::optional<ElementFunction>& combine) {
  const Indices rows(k, 1);
  Tensor& out = &k.input(0) == &k.input(2) ? k.output(0) : k.OutputReusing(0, {0});
  if (out.size() == 0) return;
  if (out.data() != k.input(0).data()) CopyElements(k.input(0), 0, out, 0, out.size());
  const int64_t count = out.dim(0), width = out.size() / count;
  for (int64_t i = 0; i < rows.size(); ++i) {
    const int64_t at = (rows[i] % count + count) % count * width;
    if (combine) {
      (*combine)(At(out, at), At(k.input(2), i * width), MutableAt(out, at), width);
    } else {
      CopyElements(k.input(2), i * width, out, at, width);
    }
  }
}

void ParallelConcatShape(ShapeContext& c) {
  const PartialShape shape = c.WithRankAtLeast(c.attr<PartialShape>("shape").ToShape(), 1);
  c.Merge(shape.dim(0), c.num_inputs());
  for (int i = 0; i < c.num_inputs(); ++i) c.Merge(c.input(i), shape.WithDim(0, 1));
  c.set_output(0, shape);
}

void ParallelConcatCpu(KernelContext& k) {
  const int64_t width = k.input(0).size();
  for (int i = 0; i < k.num_inputs(); ++i) CopyElements(k.input(i), 0, k.output(0), i * width, width);
}

}  // namespace

void RegisterRowOps(OpRegistry& registry) {
  Define(registry, "Empty", {"shape: int32"}, {"output: dtype"}, {"dtype: type", "init: bool = false"})
      .Shape([](ShapeContext& c) {
        c.InputOfRank(0, 1);
        c.set_output(0, c.InputAsShape(0));
      })
      .Cpu([](KernelContext& k) { FillWithZeros(k.output(0), k.pool()); });
  Define(registry, "InplaceUpdate", {"x: T", "i: int32", "v: T"}, {"y: T"}, {"T: type"})
      .Shape(InplaceShape)
      .Cpu([](KernelContext& k) { ChangeRows(k, std::nullopt); });
  registry.DefineLike("InplaceAdd", "InplaceUpdate").Attr("T: numbertype").Cpu([](KernelContext& k) {
    ChangeRows(k, ElementFunction::Of("Add", k.output_type(0)));
  });
  registry.DefineLike("InplaceSub", "InplaceAdd").Cpu([](KernelContext& k) {
    ChangeRows(k, ElementFunction::Of("Sub", k.output_type(0)));
  });
  Define(registry, "ParallelConcat", {"values: N * T"}, {"output: T"}, {"N: int >= 1", "T: type", "shape: shape"})
      .Shape(ParallelConcatShape)
      .Cpu(ParallelConcatCpu);
}

}  // namespace sluice::internal
