// The diagonals and bands of matrices.
#include <algorithm>

#include "ops/array/parts.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"

namespace sluice::internal {
namespace {

// Neighbouring diagonals, where 0 is the main one and those above it are positive. Packed, each is a row of a matrix,
// highest first, and padded to the length of the longest.
struct Band {
  static Band Of(const Tensor& k) {
    if (k.rank() > 1 || k.size() < 1 || k.size() > 2) {
      throw InvalidArgument("'k' must be one diagonal or a pair of them, but has shape ", k.shape());
    }
    const Dims ends = k.ToInts();
    if (ends[0] > ends.back()) throw InvalidArgument("'k' must name the lower diagonal first, but is ", ends);
    return {ends[0], ends.back()};
  }

  int64_t count() const { return high - low + 1; }
  int64_t Longest(int64_t rows, int64_t cols) const {
    return std::min(rows + std::min<int64_t>(high, 0), cols - std::max<int64_t>(low, 0));
  }
  // The packed shape of this band of `matrices`.
  PartialShape PackedShape(const PartialShape& matrices) const {
    const Dim rows = matrices.dim(-2), cols = matrices.dim(-1);
    for (const int64_t d : {low, high}) {
      const Dim limit = d < 0 ? rows : cols;
      if (d != 0 && limit.known() && std::abs(d) >= limit.value()) {
        throw InvalidArgument("matrices of shape ", matrices, " have no diagonal ", d);
      }
    }
    const Dim longest = rows.known() && cols.known() ? Longest(rows.value(), cols.value()) : -1;
    return matrices.Slice(0, -2).Concat(count() > 1 ? PartialShape{count(), longest} : PartialShape{longest});
  }

  int64_t low = 0, high = 0;
};

// The first version of each op lacks input `i`, and works on the main diagonal.
std::optional<Band> BandOf(ShapeContext& c, int i) {
  if (i >= c.num_inputs()) return Band();
  const Tensor* k = c.value(i);
  return k ? std::optional(Band::Of(*k)) : std::nullopt;
}

// Copies the band that input `i` names from matrices to its packed form, or back.
void CopyBand(KernelContext& k, int i, const Tensor& from, Tensor& to, bool to_packed) {
  if (from.size() == 0 || to.size() == 0) return;
  const Band band = i < k.num_inputs() ? Band::Of(k.input(i)) : Band();
  const Shape& matrices = to_packed ? from.shape() : to.shape();
  const int64_t rows = matrices.dim(-2), cols = matrices.dim(-1), longest = to_packed ? to.dim(-1) : from.dim(-1);
  const std::string align = k.attrs().GetOr<std::string>("align", "LEFT_LEFT");
  for (int64_t d = band.low; d <= band.high; ++d) {
    const int64_t length = std::min(longest, Band{d, d}.Longest(rows, cols));
    if (length <= 0) continue;
    const bool left = (d >= 0 && align.starts_with("LEFT")) || (d <= 0 && align.ends_with("LEFT"));
    const Layout packed{{band.count() * longest, 1}, (band.high - d) * longest + (left ? 0 : longest - length)};
    const Layout spread{{rows * cols, cols + 1}, d >= 0 ? d : -d * cols};
    StridedCopy({matrices.size() / (rows * cols), length}, to_packed ? spread : packed, to_packed ? packed : spread)
        .Run(from, to, k.pool());
  }
}

// Output 0, full of input `i` if the op has it, and otherwise of zeros.
Tensor& PaddedOutput(KernelContext& k, int i) {
  Tensor& out = k.output(0);
  if (i < k.num_inputs()) {
    FillWith(k.input(i), out, k.pool());
  } else {
    FillWithZeros(out, k.pool());
  }
  return out;
}

void MatrixDiagShape(ShapeContext& c) {
  const bool sized = c.num_inputs() > 1;
  for (int i = 2; i < c.num_inputs(); ++i) c.InputOfRank(i, 0);
  const std::optional<Band> band = BandOf(c, 1);
  const int packed_rank = band && band->count() > 1 ? 2 : 1;
  const PartialShape packed = c.WithRankAtLeast(c.input(0), packed_rank);
  if (!band) return;
  if (packed_rank == 2 && !packed.dim(-2).CouldBe(band->count())) {
    throw InvalidArgument("'k' names ", band->count(), " diagonals, but they have shape ", packed);
  }
  const PartialShape batch = packed.Slice(0, -packed_rank);
  const std::optional<int64_t> given_rows = sized ? c.int_scalar(2) : -1, given_cols = sized ? c.int_scalar(3) : -1;
  if (!given_rows || !given_cols || !packed.dim(-1).known()) return c.set_output(0, batch.Concat({-1, -1}));

  const int64_t fewest_rows = packed.dim(-1).value() - std::min<int64_t>(band->high, 0);
  const int64_t fewest_cols = packed.dim(-1).value() + std::max<int64_t>(band->low, 0);
  int64_t rows = *given_rows == -1 ? fewest_rows : *given_rows, cols = *given_cols == -1 ? fewest_cols : *given_cols;
  if (*given_rows == -1 && *given_cols == -1) rows = cols = std::max(rows, cols);
  if (std::min(rows - fewest_rows, cols - fewest_cols) != 0) {
    throw InvalidArgument("diagonals of shape ", packed, " don't fit matrices of ", rows, " by ", cols);
  }
  c.set_output(0, batch.Concat({rows, cols}));
}

void MatrixDiagPartShape(ShapeContext& c) {
  const PartialShape matrices = c.WithRankAtLeast(c.input(0), 2);
  if (c.num_inputs() > 2) c.InputOfRank(2, 0);
  if (const std::optional<Band> band = BandOf(c, 1)) c.set_output(0, band->PackedShape(matrices));
}

void MatrixSetDiagShape(ShapeContext& c) {
  PartialShape matrices = c.WithRankAtLeast(c.input(0), 2);
  const PartialShape packed = c.WithRankAtLeast(c.input(1), 1);
  if (const std::optional<Band> band = BandOf(c, 2)) {
    const PartialShape wanted = band->PackedShape(matrices);
    if (!wanted.CouldBe(packed)) throw InvalidArgument("the diagonals must have shape ", wanted, ", but have ", packed);
  }
  c.set_output(0, matrices);
}

void BandPartShape(ShapeContext& c) {
  const PartialShape matrices = c.WithRankAtLeast(c.input(0), 2);
  for (const int i : {1, 2}) {
    c.InputOfRank(i, 0);
    const Dim limit = matrices.dim(i - 3);
    if (const int64_t count = c.int_scalar(i).value_or(-1); limit.known() && count > limit.value()) {
      throw InvalidArgument("matrices of shape ", matrices, " don't have ", count, " diagonals ",
                            i == 1 ? "below" : "above", " the main one");
    }
  }
  c.set_output(0, matrices);
}

void BandPartCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  FillWithZeros(out, k.pool());
  const int64_t rows = x.dim(-2), cols = x.dim(-1), below = k.input(1).ToInt(), above = k.input(2).ToInt();
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t begin = below < 0 ? 0 : std::max<int64_t>(0, row - below);
    const int64_t end = above < 0 || above >= cols ? cols : std::min(cols, row + above + 1), at = row * cols + begin;
    if (begin >= end) continue;
    CopyMatrix(x.dtype(), At(x, at), rows * cols, MutableAt(out, at), rows * cols, x.size() / (rows * cols),
               end - begin);
  }
}

// Diag and DiagPart take a tensor of any rank as one diagonal, and so repeat its shape.
void DiagShape(ShapeContext& c) { c.set_output(0, c.WithRankAtLeast(c.input(0), 1).Concat(c.input(0))); }

void DiagCpu(KernelContext& k) {
  const int64_t size = k.input(0).size();
  StridedCopy({size}, {{1}}, {{size + 1}}).Run(k.input(0), PaddedOutput(k, 1), k.pool());
}

void DiagPartShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);
  if (!x.has_rank()) return;
  if (x.rank() == 0 || x.rank() % 2 != 0) throw InvalidArgument("wanted an even rank above 0, but found shape ", x);
  c.set_output(0, c.Merge(x.Slice(0, x.rank() / 2), x.Slice(x.rank() / 2)));
}

void DiagPartCpu(KernelContext& k) {
  Tensor& out = k.output(0);
  StridedCopy::Gathering({out.size()}, {{out.size() + 1}}).Run(k.input(0), out, k.pool());
}

// The second version of an op takes `more` inputs, and the third can pad diagonals on either side.
void DefineLaterVersions(OpRegistry& registry, std::string_view op, Specs more) {
  OpBuilder second = registry.DefineLike(StrCat(op, "V2"), op);
  for (const std::string_view input : more) second.Input(input);
  registry.DefineLike(StrCat(op, "V3"), StrCat(op, "V2"))
      .Attr("align: {'LEFT_RIGHT', 'RIGHT_LEFT', 'LEFT_LEFT', 'RIGHT_RIGHT'} = 'RIGHT_LEFT'");
}

}  // namespace

void RegisterDiagonalOps(OpRegistry& registry) {
  Define(registry, "Diag", {"diagonal: T"}, {"output: T"}, {"T: numbertype"}).Shape(DiagShape).Cpu(DiagCpu);
  Define(registry, "DiagPart", {"input: T"}, {"diagonal: T"}, {"T: numbertype"}).Shape(DiagPartShape).Cpu(DiagPartCpu);
  Define(registry, "MatrixDiag", {"diagonal: T"}, {"output: T"}, {"T: type"})
      .Shape(MatrixDiagShape)
      .Cpu([](KernelContext& k) { CopyBand(k, 1, k.input(0), PaddedOutput(k, 4), false); });
  Define(registry, "MatrixDiagPart", {"input: T"}, {"diagonal: T"}, {"T: type"})
      .Shape(MatrixDiagPartShape)
      .Cpu([](KernelContext& k) { CopyBand(k, 1, k.input(0), PaddedOutput(k, 2), true); });
  Define(registry, "MatrixSetDiag", {"input: T", "diagonal: T"}, {"output: T"}, {"T: type"})
      .Shape(MatrixSetDiagShape)
      .Cpu([](KernelContext& k) { CopyBand(k, 2, k.input(1), OutputCopying(k, 0), false); });
  DefineLaterVersions(registry, "MatrixDiag", {"k: int32", "num_rows: int32", "num_cols: int32", "padding_value: T"});
  DefineLaterVersions(registry, "MatrixDiagPart", {"k: int32", "padding_value: T"});
  DefineLaterVersions(registry, "MatrixSetDiag", {"k: int32"});
  Define(registry, "MatrixBandPart", {"input: T", "num_lower: Tindex", "num_upper: Tindex"}, {"band: T"},
         {"T: type", "Tindex: {int32, int64} = int64"})
      .Shape(BandPartShape)
      .Cpu(BandPartCpu);
}

}  // namespace sluice::internal
