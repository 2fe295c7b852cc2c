// Pooling that shrinks images by any ratio, over a random grid of uneven cells (Graham, "Fractional max-pooling").
#include <cmath>
#include <numeric>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"
#include "ops/nn/regions.h"
#include "ops/random/draws.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

void FractionalShape(ShapeContext& c) {
  PartialShape shape = c.InputOfRank(0, 4);
  const auto& ratios = c.attr<std::vector<float>>("pooling_ratio");
  if (ratios.size() != 4) throw InvalidArgument("'pooling_ratio' must have 4 values, but has ", ratios.size());
  if (ratios[0] != 1 || ratios[3] != 1) throw Unimplemented("'pooling_ratio' must be 1 for the batch and the channels");
  for (const int axis : {1, 2}) {
    const Dim size = shape.dim(axis);
    if (!(ratios[axis] >= 1) || (size.known() && ratios[axis] > static_cast<float>(size.value()))) {
      throw InvalidArgument("a pooling ratio must be in [1, ", size, "], but is ", ratios[axis]);
    }
    if (size.known()) {
      shape = shape.WithDim(
          axis, std::min(size.value(), static_cast<int64_t>(static_cast<float>(size.value()) / ratios[axis])));
    }
    c.set_output(axis, {shape.dim(axis) + 1});
  }
  c.set_output(0, shape);
}

// The seeds give the same grid in every run. Without them it is drawn once if "deterministic", and otherwise each time.
Philox StreamOf(KernelContext& k) {
  const bool repeats = k.attr<int64_t>("seed") != 0 || k.attr<int64_t>("seed2") != 0 || k.attr<bool>("deterministic");
  return Reserve(k, repeats ? 0 : uint64_t{1} << 32);
}

// The edges of `cells` cells that cover `size` pixels. Their widths differ by at most 1.
Dims DrawEdges(int64_t size, int64_t cells, bool pseudo_random, Philox& stream) {
  Draws draws(stream);
  stream = stream.Skipped(pseudo_random ? 1 : (cells + 3) / 4);
  const int64_t narrow = size / cells;
  Dims edges(cells + 1);
  if (pseudo_random) {
    const double mean = static_cast<double>(size) / static_cast<double>(cells);
    const double most = std::min((narrow + 2) / mean - 1, (size + 1 - narrow) / mean - (cells - 1));
    const double shift = draws.Double() * most;
    for (int64_t i = 1; i < cells; ++i) edges[i] = static_cast<int64_t>(std::ceil(mean * (i + shift))) - 1;
    edges[cells] = size;
    return edges;
  }
  for (int64_t i = 0; i < cells; ++i) edges[i + 1] = narrow + (i < size % cells);
  for (int64_t i = 1; i < cells; ++i) std::swap(edges[i], edges[i + draws.Below(static_cast<uint32_t>(cells + 1 - i))]);
  std::partial_sum(edges.begin(), edges.end(), edges.begin());
  return edges;
}

PoolRegions CellsOf(KernelContext& k, const Shape& input, const std::array<Dims, 2>& edges) {
  PoolRegions::Spans spans = {{{{0, 1}}}};
  for (const int axis : {1, 2}) {
    const Dims& at = edges[axis - 1];
    for (int i = 1; i < at.size(); ++i) {
      const int64_t size = input.dim(axis);
      const Range cell{at[i - 1], std::min(std::min(at[i], size) + k.attr<bool>("overlapping"), size)};
      if (cell.begin < 0 || cell.begin >= cell.end)
        throw InvalidArgument("the edges ", at, " don't rise within ", input);
      spans[axis].push_back(cell);
    }
  }
  return {k, input, std::move(spans)};
}

template <auto kPool>
void FractionalCpu(KernelContext& k) {
  const Tensor x = CanonicalInput(k, 0);
  Philox stream = StreamOf(k);
  std::array<Dims, 2> edges;
  for (const int axis : {1, 2}) {
    edges[axis - 1] = DrawEdges(x.dim(axis), k.output_shape(0).dim(axis), k.attr<bool>("pseudo_random"), stream);
    SetIntOutput(k, axis, edges[axis - 1]);
  }
  ComputeCanonical(k, 0, false, [&](Tensor& y) { (CellsOf(k, x.shape(), edges).*kPool)(x, y); });
}

// The last three inputs are the gradient and the two lists of edges. The first is the input, or its shape.
void GradientShape(ShapeContext& c) {
  const int gradient = c.num_inputs() - 3;
  const PartialShape input = c.WithRank(gradient == 1 ? c.InputAsShape(0) : c.input(0), 4);
  const auto cells = [&](int i) { return c.InputOfRank(gradient + i, 1).dim(0) - 1; };
  CheckGradientShape(c, gradient, {input.dim(0), cells(1), cells(2), input.dim(3)});
  c.set_output(0, input);
}

void GradientCpu(KernelContext& k) {
  const int gradient = k.num_inputs() - 3;
  ComputeCanonical(k, 0, false, [&](Tensor& dx) {
    const PoolRegions cells = CellsOf(k, dx.shape(), {k.input(gradient + 1).ToInts(), k.input(gradient + 2).ToInts()});
    const Tensor dy = CanonicalInput(k, gradient);
    if (gradient == 1) {
      cells.MeanGradient(dy, dx);
    } else {
      SumAt(dy, cells.Winners(CanonicalInput(k, 0)), dx, k.pool());
    }
  });
}

}  // namespace

void RegisterFractionalPoolOps(OpRegistry& registry) {
  const Specs shared = {"T: {float, double, int32, int64}", "overlapping: bool = false"};
  constexpr std::string_view kRows = "row_pooling_sequence: int64", kColumns = "col_pooling_sequence: int64";
  Define(registry, "FractionalMaxPool", {"value: T"}, {"output: T", kRows, kColumns}, shared)
      .Attr("pooling_ratio: list(float)")
      .Attr("pseudo_random: bool = false")
      .Attr("deterministic: bool = false")
      .Attr("seed: int = 0")
      .Attr("seed2: int = 0")
      .Shape(FractionalShape)
      .Cpu(FractionalCpu<&PoolRegions::Max>)
      .Effects({Effect::kReadsState})
      .Is(Trait::kRandom);
  registry.DefineLike("FractionalAvgPool", "FractionalMaxPool").Cpu(FractionalCpu<&PoolRegions::Mean>);
  Define(registry, "FractionalMaxPoolGrad", {"orig_input: T", "orig_output: T", "out_backprop: T", kRows, kColumns},
         {"output: T"}, shared)
      .Is(Trait::kGradient)
      .Shape(GradientShape)
      .Cpu(GradientCpu);
  Define(registry, "FractionalAvgPoolGrad", {"orig_input_tensor_shape: int64", "out_backprop: T", kRows, kColumns},
         {"output: T"}, shared)
      .Is(Trait::kGradient)
      .Shape(GradientShape)
      .Cpu(GradientCpu);
}

}  // namespace sluice::internal
