#include "kernels/gemm/grid.h"

#include <algorithm>
#include <limits>

#include "kernels/gemm/gemm.h"

namespace sluice::internal {
namespace {

// In multiply-adds, a share that is worth balancing.
constexpr double kLongShare = 30e6;
// The last quarter of such a share is cut in two, for whichever thread finishes first. These keep each eighth a whole
// unit or half a panel, and tall enough to repay fetching its columns.
constexpr int64_t kLeastUnitsToCut = 8, kLeastPanelsToCut = 4, kLeastRowsToCut = 96;

}  // namespace

int UsefulThreads(double multiply_adds, int threads) {
  return static_cast<int>(std::clamp<double>(multiply_adds / kLeastShare, 1, threads));
}

Grid::Grid(int64_t units, int64_t unit_rows, int64_t depth, int64_t cols, int threads) : units_(units), cols_(cols) {
  const double work =
      static_cast<double>(units * unit_rows + kFetch) * static_cast<double>(cols + kFetch) * static_cast<double>(depth);
  if (work < 2 * kLeastShare || threads == 1) return;
  threads = UsefulThreads(work, threads);
  const int64_t width = PanelWidth(), panels = CeilDiv(cols, width);
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t row_parts = 1; row_parts <= std::min<int64_t>(threads, units); ++row_parts) {
    const int64_t col_parts = std::min(threads / row_parts, panels);
    const int64_t cost = (CeilDiv(units, row_parts) * unit_rows + kFetch) *
                         (std::min(cols, CeilDiv(panels, col_parts) * width) + kFetch);
    if (cost < least) {
      least = cost;
      row_parts_ = row_parts;
      col_parts_ = col_parts;
    }
  }
  if (work < kLongShare * threads || tasks() == 1) return;
  const int64_t share_units = units / row_parts_, share_rows = share_units * unit_rows, share_cols = cols / col_parts_;
  const bool by_rows = share_units >= kLeastUnitsToCut && share_rows >= kLeastRowsToCut;
  const bool by_cols = share_cols >= kLeastPanelsToCut * width && units * unit_rows >= kLeastRowsToCut;
  if (by_rows || by_cols) tail_ = by_rows && (!by_cols || share_rows > share_cols) ? Tail::kRows : Tail::kCols;
}

Grid Grid::OfRows(int64_t units, int64_t least_units, int threads) {
  Grid grid;
  grid.units_ = units;
  grid.row_parts_ = std::clamp<int64_t>(units / least_units, 1, threads);
  return grid;
}

Grid::Block Grid::block(int task) const {
  const int64_t shares = row_parts_ * col_parts_, share = task % shares, piece = task / shares, width = PanelWidth();
  Block b{Range{0, units_}.Part(share / col_parts_, row_parts_),
          Range{0, cols_}.Part(share % col_parts_, col_parts_, width)};
  if (tail_ == Tail::kNone) return b;
  Range& cut = tail_ == Tail::kRows ? b.units : b.cols;
  const int64_t grain = tail_ == Tail::kRows ? 1 : width, last_quarter = cut.Part(3, 4, grain).begin;
  if (piece == 0) {
    cut.end = last_quarter;
  } else {
    cut.begin = last_quarter;
    if (cut.size() > grain) {
      cut = cut.Part(piece - 1, 2, grain);
    } else {
      b.units = b.units.Part(piece - 1, 2);
    }
  }
  return b;
}

void Grid::Run(ThreadPool& pool, FunctionRef<void(Range units, Range cols)> compute) const {
  if (tasks() == 1) return compute({0, units_}, {0, cols_});
  pool.Run(tasks(), [&](int task) {
    const Block b = block(task);
    if (b.units.size() > 0 && b.cols.size() > 0) compute(b.units, b.cols);
  });
}

}  // namespace sluice::internal
