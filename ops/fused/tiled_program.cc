#include "ops/fused/tiled_program.h"

#include <algorithm>
#include <cstring>

#include "core/copy.h"
#include "kernels/gemm/matrix_view.h"
#include "kernels/scratch.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

// A few tiles fit the first-level cache.
constexpr int64_t kTileBytes = 8192;
// A band of rows has a partial result for each column. Bands keep those few, and their rounding errors small.
constexpr int64_t kBandRows = 64, kBandElements = 8192;

char* AddressOf(const Tensor& tensor) { return static_cast<char*>(const_cast<void*>(tensor.data())); }

}  // namespace

TiledProgram::TiledProgram(std::vector<ProgramStep> steps, const std::vector<PartialShape>& shapes,
                           const std::vector<InputPart>& parts, const Dims& results, bool checks_numbers)
    : steps_(std::move(steps)),
      inputs_(static_cast<int>(shapes.size() - steps_.size())),
      checks_numbers_(checks_numbers),
      layout_(steps_, shapes, !parts.empty()),
      places_(shapes.size()) {
  if (checks_numbers) std::ranges::fill(layout_.roles, Role::kWhole);
  for (int i = 0; i < results.size(); ++i) places_[results[i]].output = i;
  for (int i = 0; i < std::ssize(steps_); ++i) {
    places_[inputs_ + i].element_size = SizeOf(steps_[i].result_type());
    for (int n = 0; n < std::ssize(steps_[i].operands()); ++n) {
      Place& operand = places_[steps_[i].operands()[n]];
      operand.last_use = i;
      operand.element_size = SizeOf(steps_[i].function.operand_type(n));
    }
  }
  for (const InputPart& part : parts)
    (layout_.ReadInPlace(steps_, part) ? parts_in_place_ : parts_to_copy_).push_back(part);
  CutTiles();
  tiled_.reserve(steps_.size());
  loops_.reserve(steps_.size());
  for (int i = 0; i < std::ssize(steps_); ++i) {
    if (layout_.roles[i] == Role::kWhole) {
      AddWholeStep(i);
    } else {
      AddTiledStep(i);
    }
  }
  ShareFetching();
}

void TiledProgram::CutTiles() {
  const int64_t rows = std::max<int64_t>(layout_.rows, 1), cols = std::max<int64_t>(layout_.cols, 1);
  const int64_t width =
      std::max<int64_t>(sizeof(float), std::ranges::max(places_, {}, &Place::element_size).element_size);
  tile_cols_ = layout_.Has(Role::kReducesRows) ? cols : std::min(cols, kTileBytes / width);
  tile_rows_ = std::clamp<int64_t>(kTileBytes / width / tile_cols_, 1, rows);
  tile_size_ = RoundUp(tile_rows_ * tile_cols_, ElementFunction::kBlock);
  tile_bytes_ = tile_size_ * width;
  band_rows_ =
      layout_.Has(Role::kReducesColumns) ? RoundUp(std::max(kBandRows, kBandElements / cols), tile_rows_) : tile_rows_;
  band_rows_ = std::min(band_rows_, RoundUp(rows, tile_rows_));
  bands_ = CeilDiv(rows, band_rows_);
  strips_ = CeilDiv(cols, tile_cols_);
}

void TiledProgram::AddWholeStep(int i) {
  const ProgramStep& step = steps_[i];
  WholeStep& whole = whole_.emplace_back(WholeStep{i});
  std::array<Shape, kMaxOperands> operands;
  std::ranges::transform(step.operands(), operands.begin(), [&](int value) { return ShapeOf(value); });
  if (!step.reducing) return void(whole.loop.emplace(step.function, operands, ShapeOf(inputs_ + i)));
  whole.reducer.emplace(step.reducing->reduction, step.reducing->is_mean, step.result_type(), operands[0],
                        step.reducing->axes, ShapeOf(inputs_ + i));
}

// A result takes the tile of a value that is no longer needed, to stay in the cache.
void TiledProgram::AddTiledStep(int i) {
  const ProgramStep& step = steps_[i];
  const int value = inputs_ + i;
  const Role role = layout_.roles[i];
  tiled_.push_back(i);
  loops_.push_back(step.reducing ? VectorReduceLoops(step.reducing->reduction, step.result_type()) : ReduceLoops());
  if (role != Role::kEachRow) tile_cycles_ += step.function.block_cycles() * tile_size_ / ElementFunction::kBlock;
  if (role == Role::kReducesColumns) {
    column_totals_.emplace_back(
        i, Reducer(step.reducing->reduction, false, step.result_type(), {bands_, layout_.cols}, {0}, ShapeOf(value)));
  } else if (places_[value].output >= 0) {
    return;
  }
  auto free = std::ranges::find_if(tile_holders_, [&](int holder) { return CanOverwrite(i, holder); });
  if (free == tile_holders_.end()) free = tile_holders_.emplace(free);
  *free = value;
  places_[value].tile = static_cast<int>(free - tile_holders_.begin());
}

// Memory would be idle while the steps work in the cache, and then keep the first steps of the next tile waiting. So
// each element-wise step fetches the next tile of one large tensor, starting with those that have least to wait for.
void TiledProgram::ShareFetching() {
  fetches_.assign(tiled_.size(), -1);
  const int64_t size = layout_.rows * layout_.cols;
  if (strips_ > 1 && band_rows_ > 1) return;
  size_t left = tiled_.size();
  for (int value = 0; value < std::ssize(places_); ++value) {
    const bool is_in_memory =
        value < inputs_ || (places_[value].output >= 0 && layout_.roles[value - inputs_] == Role::kEachElement);
    const ProgramLayout::Value& v = layout_.values[value];
    if (!is_in_memory || v.shape.size() != size || places_[value].element_size < int64_t{sizeof(float)} ||
        v.row_step > layout_.cols)
      continue;
    while (left > 0 && layout_.roles[tiled_[left - 1]] != Role::kEachElement) --left;
    if (left > 0) fetches_[--left] = value;
  }
}

// Whether step `i` may write its result where `value` is.
bool TiledProgram::CanOverwrite(int i, int value) const {
  const Place& place = places_[value];
  const bool in_step = !steps_[i].reducing && ShapeOf(value).size() == ShapeOf(inputs_ + i).size() &&
                       place.element_size == places_[inputs_ + i].element_size;
  return place.last_use < i || (place.last_use == i && in_step);
}

TiledProgram::Addresses TiledProgram::InputsOf(const KernelContext& k) {
  Addresses data;
  for (int i = 0; i < k.num_inputs(); ++i) data[i] = AddressOf(k.input(i));
  return data;
}

void TiledProgram::Run(KernelContext& k, Addresses& data, void* destination) {
  destination_ = static_cast<char*>(destination);
  const bool needs_none = whole_.empty() && column_totals_.empty() && parts_to_copy_.empty();
  std::vector<Tensor> temporaries(needs_none ? 0 : places_.size());
  for (const InputPart& part : parts_in_place_) data[part.input] += part.first * places_[part.input].element_size;
  for (const InputPart& part : parts_to_copy_) CopyPart(k, part, data, temporaries[part.input]);
  for (WholeStep& step : whole_) RunWhole(k, step, data, temporaries);
  if (!tiled_.empty()) RunTiles(k, data, temporaries);
}

// An input is overwritten only by a step that has read the same tile of it, and so never if it stands for a part.
char* TiledProgram::Output(KernelContext& k, int i) const {
  if (destination_) return destination_;
  const int output = places_[inputs_ + i].output;
  const bool comes_last = layout_.roles[i] == Role::kEachElement || tiled_.empty();
  for (int input = 0; comes_last && input < inputs_; ++input) {
    const bool fits = k.input(input).dtype() == steps_[i].result_type() &&
                      k.input(input).size() == ShapeOf(inputs_ + i).size() &&
                      k.input(input).size() == ShapeOf(input).size();
    if (fits && CanOverwrite(i, input) && k.OwnsInput(input)) return AddressOf(k.OutputReusing(output, {input}));
  }
  return AddressOf(k.output(output));
}

void TiledProgram::CopyPart(KernelContext& k, const InputPart& part, Addresses& data, Tensor& copy) const {
  const Tensor& whole = k.input(part.input);
  copy = k.Allocate(whole.dtype(), ShapeOf(part.input));
  for (int64_t row = 0; row < copy.size() / part.count; ++row)
    std::memcpy(MutableAt(copy, row * part.count), At(whole, row * part.length + part.first),
                part.count * SizeOf(whole.dtype()));
  data[part.input] = AddressOf(copy);
}

void TiledProgram::RunWhole(KernelContext& k, WholeStep& whole, Addresses& data,
                            std::vector<Tensor>& temporaries) const {
  const ProgramStep& step = steps_[whole.index];
  const int value = inputs_ + whole.index, output = places_[value].output;
  const auto tensor_of = [&](int operand) -> const Tensor& {
    if (temporaries[operand]) return temporaries[operand];
    return operand < inputs_ ? k.input(operand) : k.output(places_[operand].output);
  };
  const bool writes_variable = output >= 0 && destination_;
  const auto is_finite = [&](int operand) { return AllFinite(tensor_of(operand)); };
  const bool checked = checks_numbers_ && !writes_variable && std::ranges::all_of(step.operands(), is_finite);
  const auto [x, y, z] = step.operand_values;
  if (whole.reducer && output >= 0) {
    k.set_output(output, (*whole.reducer)(k, tensor_of(x)));
  } else if (output < 0) {
    temporaries[value] =
        whole.reducer ? (*whole.reducer)(k, tensor_of(x)) : k.Allocate(step.result_type(), ShapeOf(value));
  }
  data[value] = output >= 0 ? Output(k, whole.index) : AddressOf(temporaries[value]);
  if (whole.loop && whole.loop->size() > 0) whole.loop->Run({data[x], data[y], data[z]}, data[value], k.pool());
  if (checked && !is_finite(value))
    throw InvalidArgument(DescribeStep(k.attrs(), whole.index), ": output 0 holds a NaN or an infinity");
  for (const int operand : step.operands()) {
    if (tiled_.empty() && places_[operand].last_use == whole.index) temporaries[operand].Reset();
  }
}

void TiledProgram::RunTiles(KernelContext& k, Addresses& data, std::vector<Tensor>& temporaries) const {
  for (const int i : tiled_) {
    const int value = inputs_ + i;
    if (layout_.roles[i] == Role::kReducesColumns) {
      temporaries[value] = k.Allocate(steps_[i].result_type(), {bands_, layout_.cols});
      data[value] = AddressOf(temporaries[value]);
    } else if (places_[value].output >= 0) {
      data[value] = Output(k, i);
    }
  }
  k.pool().ParallelFor(bands_ * strips_, tile_cycles_ * (band_rows_ / tile_rows_), [&](int64_t begin, int64_t end) {
    const Scratch scratch(std::ssize(tile_holders_) * tile_bytes_ / int64_t{sizeof(float)});
    for (int64_t unit = begin; unit < end; ++unit) RunBand(unit, data, reinterpret_cast<char*>(scratch.data()));
  });
  for (const auto& [i, total] : column_totals_) {
    Tensor result = total(k, temporaries[inputs_ + i]);
    if (steps_[i].reducing->is_mean) Divide(result.dtype(), result.mutable_data(), result.size(), layout_.rows);
    if (places_[inputs_ + i].output >= 0) k.set_output(places_[inputs_ + i].output, std::move(result));
  }
}

void TiledProgram::RunBand(int64_t unit, const Addresses& data, char* scratch) const {
  const int64_t band = strips_ == 1 ? unit : unit / strips_, col = (unit - band * strips_) * tile_cols_;
  const int64_t end = std::min(layout_.rows, (band + 1) * band_rows_);
  for (int64_t row = band * band_rows_; row < end; row += tile_rows_) {
    const Tile tile{row, col, std::min(tile_rows_, end - row), std::min(tile_cols_, layout_.cols - col), band};
    for (size_t n = 0; n < tiled_.size(); ++n) RunStep(n, tile, data, scratch);
  }
}

LoopArgs::Source TiledProgram::Locate(int value, const Tile& tile, const Addresses& data, char* scratch) const {
  const ProgramLayout::Value& v = layout_.values[value];
  const Place& place = places_[value];
  if (place.tile >= 0) return {scratch + place.tile * tile_bytes_, v.step, v.step == 0 ? 1 : tile.cols};
  return {data[value] + (tile.row * v.row_step + tile.col * v.step) * place.element_size, v.step, v.row_step};
}

void TiledProgram::RunStep(size_t n, const Tile& tile, const Addresses& data, char* scratch) const {
  const int i = tiled_[n];
  const ProgramStep& step = steps_[i];
  LoopArgs args{
      .out = const_cast<void*>(Locate(inputs_ + i, tile, data, scratch).data), .count = tile.cols, .rows = tile.rows};
  const int arity = static_cast<int>(step.operands().size());
  for (int j = 0; j < arity; ++j) args.in[j] = Locate(step.operand_values[j], tile, data, scratch);
  const Role role = layout_.roles[i];
  if (role == Role::kReducesRows) {
    loops_[n].each_row(args.in[0].data, tile.rows, tile.cols, tile.cols, args.out);
    if (step.reducing->is_mean) Divide(step.result_type(), args.out, tile.rows, tile.cols);
    return;
  }
  if (role == Role::kReducesColumns) {
    char* partial = data[inputs_ + i] + (tile.band * layout_.cols + tile.col) * places_[inputs_ + i].element_size;
    return ReduceColumns(n, tile, args.in[0].data, args.out, partial);
  }
  if (fetches_[n] >= 0)
    args.ahead = static_cast<const char*>(Locate(fetches_[n], tile, data, scratch).data) +
                 tile.rows * tile.cols * places_[fetches_[n]].element_size;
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
void TiledProgram::ReduceColumns(size_t n, const Tile& tile, const void* values, void* spare, void* partial) const {
  const bool is_first = tile.row == tile.band * band_rows_;
  void* const reduced = is_first ? partial : spare;
  if (tile.cols == 1) {
    loops_[n].each_row(values, 1, tile.rows, tile.rows, reduced);
  } else {
    loops_[n].each_column(values, tile.rows, tile.cols, tile.cols, reduced);
  }
  if (!is_first) steps_[tiled_[n]].function(partial, reduced, partial, tile.cols);
}

void TiledProgram::Divide(DType dtype, void* sums, int64_t count, int64_t terms) const {
  Dispatch<TypeList<float, double>>(dtype, [&]<typename T>() {
    static const ElementFunction divide = ElementFunction::Of("Div", kDTypeOf<T>);
    const auto divisor = static_cast<T>(terms);
    LoopArgs args{.in = {{{sums}, {&divisor, 0}}}, .out = sums, .count = count};
    divide(args);
  });
}

}  // namespace sluice::internal
