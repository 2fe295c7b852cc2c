// _ElementProgram: element-wise ops and reductions in one pass over memory, a cache-sized tile at a time. See
// program_steps.h for its attributes, and program_layout.h for what is tiled.
#include <algorithm>
#include <vector>

#include "kernels/gemm/matrix_view.h"
#include "kernels/scratch.h"
#include "ops/fused/fused.h"
#include "ops/fused/program_layout.h"
#include "ops/math/broadcast.h"
#include "ops/math/reducer.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

using Role = ProgramLayout::Role;

// A few tiles fit the first-level cache.
constexpr int64_t kTileElements = 1024;
// A band of rows has a partial result for each column. Bands keep those few, and their rounding errors small.
constexpr int64_t kBandRows = 64, kBandElements = 8192;

void ProgramShape(ShapeContext& c) {
  std::vector<PartialShape> shapes;
  for (int i = 0; i < c.num_inputs(); ++i) shapes.push_back(c.input(i));
  InferSteps(c.attrs(), ReadSteps(c.attrs()), shapes);
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, shapes[c.attr<Dims>("results")[i]]);
}

std::vector<PartialShape> AllShapes(PrepareContext& p, const std::vector<ProgramStep>& steps) {
  std::vector<PartialShape> shapes;
  for (int i = 0; i < p.num_inputs(); ++i) shapes.emplace_back(p.input_shape(i));
  InferSteps(p.attrs(), steps, shapes);
  return shapes;
}

class Program {
 public:
  explicit Program(PrepareContext& p)
      : inputs_(p.num_inputs()),
        steps_(ReadSteps(p.attrs())),
        layout_(steps_, AllShapes(p, steps_)),
        places_(layout_.values.size()) {
    for (int i = 0; i < inputs_; ++i) places_[i].element_size = SizeOf(p.input_type(i));
    for (int i = 0; i < p.num_outputs(); ++i) places_[p.attr<Dims>("results")[i]].output = i;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      places_[inputs_ + i].element_size = SizeOf(steps_[i].result_type());
      for (const int operand : steps_[i].operands()) places_[operand].last_use = i;
    }
    CutTiles();
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (layout_.roles[i] == Role::kWhole) {
        AddWholeStep(i);
      } else {
        AddTiledStep(i);
      }
    }
  }

  void Run(KernelContext& k) {
    Addresses data;
    for (int i = 0; i < inputs_; ++i) data[i] = static_cast<char*>(const_cast<void*>(k.input(i).data()));
    std::vector<Tensor> temporaries(whole_.empty() && column_totals_.empty() ? 0 : places_.size());
    for (WholeStep& step : whole_) RunWhole(k, step, data, temporaries);
    if (tiled_.empty()) return;
    for (const int i : tiled_) {
      const int value = inputs_ + i;
      if (layout_.roles[i] == Role::kReducesColumns) {
        temporaries[value] = k.Allocate(DType::kFloat, {bands_, layout_.cols});
        data[value] = static_cast<char*>(temporaries[value].mutable_data());
      } else if (places_[value].output >= 0) {
        data[value] = static_cast<char*>(Output(k, i).mutable_data());
      }
    }
    k.pool().ParallelFor(bands_ * strips_, tile_cycles_ * (band_rows_ / tile_rows_), [&](int64_t begin, int64_t end) {
      const Scratch scratch(std::ssize(tile_holders_) * tile_floats_);
      for (int64_t unit = begin; unit < end; ++unit) RunBand(unit, data, scratch.data());
    });
    for (const auto& [i, total] : column_totals_) {
      Tensor result = total(k, temporaries[inputs_ + i]);
      if (steps_[i].reducing->is_mean) Divide(result.mutable_data(), result.size(), layout_.rows);
      if (places_[inputs_ + i].output >= 0) k.set_output(places_[inputs_ + i].output, std::move(result));
    }
  }

 private:
  using Addresses = std::array<char*, kMostProgramValues>;

  struct Place {
    int64_t element_size = 0;
    int output = -1;
    int last_use = -1;
    int tile = -1;  // If it is only ever in the scratch.
  };

  struct WholeStep {
    int index;
    std::optional<BroadcastLoop> loop;
    std::optional<Reducer> reducer;
  };

  struct Tile {
    int64_t row, col, rows, cols, band;
  };

  const Shape& ShapeOf(int value) const { return layout_.values[value].shape; }

  void CutTiles() {
    const int64_t rows = std::max<int64_t>(layout_.rows, 1), cols = std::max<int64_t>(layout_.cols, 1);
    // The steps on each row's results need a few rows to repay their calls.
    const int64_t elements =
        layout_.Has(Role::kReducesRows) || layout_.Has(Role::kReducesColumns) ? 2 * kTileElements : kTileElements;
    tile_cols_ = layout_.Has(Role::kReducesRows) ? cols : std::min(cols, elements);
    tile_rows_ = std::clamp<int64_t>(elements / tile_cols_, 1, rows);
    tile_floats_ = RoundUp(tile_rows_ * tile_cols_, ElementFunction::kBlock);
    band_rows_ = layout_.Has(Role::kReducesColumns) ? RoundUp(std::max(kBandRows, kBandElements / cols), tile_rows_)
                                                    : tile_rows_;
    band_rows_ = std::min(band_rows_, RoundUp(rows, tile_rows_));
    bands_ = CeilDiv(rows, band_rows_);
    strips_ = CeilDiv(cols, tile_cols_);
  }

  void AddWholeStep(int i) {
    const ProgramStep& step = steps_[i];
    WholeStep& whole = whole_.emplace_back(WholeStep{i});
    std::array<Shape, kMaxOperands> operands;
    std::ranges::transform(step.operands(), operands.begin(), [&](int value) { return ShapeOf(value); });
    if (!step.reducing) return void(whole.loop.emplace(step.function, operands, ShapeOf(inputs_ + i)));
    whole.reducer.emplace(step.reducing->reduction, step.reducing->is_mean, DType::kFloat, operands[0],
                          step.reducing->axes, ShapeOf(inputs_ + i));
  }

  // A result takes the tile of a value that is no longer needed, to stay in the cache.
  void AddTiledStep(int i) {
    const ProgramStep& step = steps_[i];
    const int value = inputs_ + i;
    const Role role = layout_.roles[i];
    tiled_.push_back(i);
    loops_.push_back(step.reducing ? VectorReduceLoops(step.reducing->reduction) : ReduceLoops());
    if (role != Role::kEachRow) tile_cycles_ += step.function.block_cycles() * tile_floats_ / ElementFunction::kBlock;
    if (role == Role::kReducesColumns) {
      column_totals_.emplace_back(
          i, Reducer(step.reducing->reduction, false, DType::kFloat, {bands_, layout_.cols}, {0}, ShapeOf(value)));
    } else if (places_[value].output >= 0) {
      return;
    }
    auto free = std::ranges::find_if(tile_holders_, [&](int holder) { return CanOverwrite(i, holder); });
    if (free == tile_holders_.end()) free = tile_holders_.emplace(free);
    *free = value;
    places_[value].tile = static_cast<int>(free - tile_holders_.begin());
  }

  // Whether step `i` may write its result where `value` is.
  bool CanOverwrite(int i, int value) const {
    const Place& place = places_[value];
    const bool in_step = !steps_[i].reducing && ShapeOf(value).size() == ShapeOf(inputs_ + i).size() &&
                         place.element_size == places_[inputs_ + i].element_size;
    return place.last_use < i || (place.last_use == i && in_step);
  }

  // An input is overwritten only by a step that has read the same tile of it.
  Tensor& Output(KernelContext& k, int i) const {
    const int output = places_[inputs_ + i].output;
    const bool is_last_part = layout_.roles[i] == Role::kEachElement || tiled_.empty();
    for (int input = 0; is_last_part && input < inputs_; ++input) {
      const bool fits =
          k.input(input).dtype() == steps_[i].result_type() && ShapeOf(input).size() == ShapeOf(inputs_ + i).size();
      if (fits && CanOverwrite(i, input) && k.OwnsInput(input)) return k.OutputReusing(output, {input});
    }
    return k.output(output);
  }

  void RunWhole(KernelContext& k, WholeStep& whole, Addresses& data, std::vector<Tensor>& temporaries) const {
    const ProgramStep& step = steps_[whole.index];
    const int value = inputs_ + whole.index, output = places_[value].output;
    Tensor& result = temporaries[value];
    const auto [x, y, z] = step.operand_values;
    if (whole.reducer) {
      const auto tensor_of = [&](int operand) {
        return places_[operand].output >= 0 ? k.output(places_[operand].output) : temporaries[operand];
      };
      result = (*whole.reducer)(k, x < inputs_ ? k.input(x) : tensor_of(x));
      if (output >= 0) k.set_output(output, result);
    } else if (output < 0) {
      result = k.Allocate(step.result_type(), ShapeOf(value));
    }
    const Tensor& made = output >= 0 ? Output(k, whole.index) : result;
    data[value] = static_cast<char*>(const_cast<void*>(made.data()));
    if (whole.loop && made.size() > 0) whole.loop->Run({data[x], data[y], data[z]}, data[value], k.pool());
    for (const int operand : step.operands()) {
      if (tiled_.empty() && places_[operand].last_use == whole.index) temporaries[operand].Reset();
    }
  }

  void RunBand(int64_t unit, const Addresses& data, float* scratch) const {
    const int64_t band = strips_ == 1 ? unit : unit / strips_, col = (unit - band * strips_) * tile_cols_;
    const int64_t end = std::min(layout_.rows, (band + 1) * band_rows_);
    for (int64_t row = band * band_rows_; row < end; row += tile_rows_) {
      const Tile tile{row, col, std::min(tile_rows_, end - row), std::min(tile_cols_, layout_.cols - col), band};
      for (size_t n = 0; n < tiled_.size(); ++n) RunStep(n, tile, data, scratch);
    }
  }

  LoopArgs::Source Locate(int value, const Tile& tile, const Addresses& data, float* scratch) const {
    const ProgramLayout::Value& v = layout_.values[value];
    const Place& place = places_[value];
    if (place.tile >= 0) return {scratch + place.tile * tile_floats_, v.step, v.step == 0 ? 1 : tile.cols};
    return {data[value] + (tile.row * v.row_step + tile.col * v.step) * place.element_size, v.step, v.row_step};
  }

  void RunStep(size_t n, const Tile& tile, const Addresses& data, float* scratch) const {
    const int i = tiled_[n];
    const ProgramStep& step = steps_[i];
    LoopArgs args{
        .out = const_cast<void*>(Locate(inputs_ + i, tile, data, scratch).data), .count = tile.cols, .rows = tile.rows};
    const int arity = static_cast<int>(step.operands().size());
    for (int j = 0; j < arity; ++j) args.in[j] = Locate(step.operand_values[j], tile, data, scratch);
    const Role role = layout_.roles[i];
    if (role == Role::kReducesRows) {
      loops_[n].each_row(args.in[0].data, tile.rows, tile.cols, tile.cols, args.out);
      if (step.reducing->is_mean) Divide(args.out, tile.rows, tile.cols);
      return;
    }
    if (role == Role::kReducesColumns) {
      float* partial = reinterpret_cast<float*>(data[inputs_ + i]) + tile.band * layout_.cols + tile.col;
      return ReduceColumns(n, tile, args.in[0].data, args.out, partial);
    }
    const std::span sources = std::span(args.in).first(arity);
    if (role == Role::kEachRow || layout_.cols == 1) {
      for (LoopArgs::Source& source : sources) source.step = source.row_step;
      args.count = std::exchange(args.rows, 1);
    } else if (std::ranges::all_of(sources, [&](const auto& in) { return in.row_step == in.step * tile.cols; })) {
      args.count *= std::exchange(args.rows, 1);  // The rows may as well be one long one.
    }
    step.function(args);
  }

  // Combines a tile with its band's `partial` results.
  void ReduceColumns(size_t n, const Tile& tile, const void* values, void* spare, float* partial) const {
    const bool is_first = tile.row == tile.band * band_rows_;
    void* const reduced = is_first ? partial : spare;
    if (tile.cols == 1) {
      loops_[n].each_row(values, 1, tile.rows, tile.rows, reduced);
    } else {
      loops_[n].each_column(values, tile.rows, tile.cols, tile.cols, reduced);
    }
    if (!is_first) steps_[tiled_[n]].function(partial, reduced, partial, tile.cols);
  }

  void Divide(void* sums, int64_t count, int64_t terms) const {
    const auto divisor = static_cast<float>(terms);
    LoopArgs args{.in = {{{sums}, {&divisor, 0}}}, .out = sums, .count = count};
    divide_(args);
  }

  int inputs_;
  std::vector<ProgramStep> steps_;
  ProgramLayout layout_;
  std::vector<Place> places_;  // By value.
  std::vector<WholeStep> whole_;
  std::vector<int> tiled_;
  std::vector<ReduceLoops> loops_;  // For each of those.
  std::vector<std::pair<int, Reducer>> column_totals_;
  std::vector<int> tile_holders_;  // The last value in each tile of the scratch.
  ElementFunction divide_ = ElementFunction::Of("Div", DType::kFloat);
  int64_t tile_rows_ = 1, tile_cols_ = 1, tile_floats_ = 0, tile_cycles_ = 0;
  int64_t band_rows_ = 1, bands_ = 0, strips_ = 1;
};

}  // namespace

void RegisterElementProgram(OpRegistry& registry) {
  registry.Define("_ElementProgram")
      .Is(Trait::kPlanOnly)
      .Input("inputs: Tin")
      .Output("outputs: Tout")
      .Attr("Tin: list({float, bool, uint8, int32}) >= 1")
      .Attr("Tout: list({float, bool}) >= 1")
      .Attr("ops: list(string)")
      .Attr("names: list(string)")
      .Attr("operands: list(int)")
      .Attr("alphas: list(float)")
      .Attr("reductions: list(int)")
      .Attr("results: list(int)")
      .Shape(ProgramShape)
      .Cpu(Prepared<Program>);
}

}  // namespace sluice::internal
