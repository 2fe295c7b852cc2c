// _Rows: some rows of a matrix of weights, as a view even if they are a reference variable's.
#include "ops/fused/fused.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

void RowsShape(ShapeContext& c) {
  const PartialShape matrix = c.InputOfRank(0, 2);
  const int64_t begin = c.attr<int64_t>("begin"), end = c.attr<int64_t>("end"), rows = c.attr<int64_t>("rows");
  if (begin > end || end > rows) throw InvalidArgument("[", begin, ", ", end, ") is not within ", rows, " rows");
  if (!matrix.dim(0).CouldBe(rows)) {
    throw InvalidArgument("the weights must have ", rows, " rows, but have shape ", matrix);
  }
  c.set_output(0, matrix.WithDim(0, end - begin));
}

}  // namespace

void RegisterRows(OpRegistry& registry) {
  registry.Define("_Rows")
      .Is(Trait::kPlanOnly)
      .Input("matrix: T")
      .Output("part: T")
      .Attr("T: {float, double}")
      .Attr("begin: int >= 0")
      .Attr("end: int >= 0")
      .Attr("rows: int >= 0")
      .Shape(RowsShape)
      .Cpu([](KernelContext& k) { k.set_output(0, k.input(0).Rows(k.attr<int64_t>("begin"), k.attr<int64_t>("end"))); })
      .View();
}

}  // namespace sluice::internal
