// _ElementwiseProgram: several element-wise float32 ops in one pass over memory, a cache-sized tile at a time.
//
// Values are numbered: the inputs first, then the result of each step. Step i applies `ops[i]` to the next few of
// `operands`, and the last step gives the output.
#include <algorithm>
#include <vector>

#include "graph/schema/op_def.h"
#include "kernels/gemm/matrix_view.h"
#include "kernels/scratch.h"
#include "ops/fused/fused.h"
#include "ops/math/broadcast.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

constexpr int kMostValues = 64;
constexpr int64_t kTileFloats = 1024;

using Strings = std::vector<std::string>;

struct Step {
  ElementFunction function;
  std::array<int, kMaxOperands> operands = {};
};

std::vector<Step> ReadSteps(const Attrs& attrs, int inputs) {
  const Strings& ops = attrs.Get<Strings>("ops");
  const Dims& operands = attrs.Get<Dims>("operands");
  const auto& alphas = attrs.Get<std::vector<float>>("alphas");
  if (ops.empty() || inputs + ops.size() > kMostValues || alphas.size() != ops.size() ||
      attrs.Get<Strings>("names").size() != ops.size()) {
    throw InvalidArgument("the program must have from 1 to ", kMostValues,
                          " values, and a name and alpha for each step");
  }
  std::vector<Step> steps;
  for (int i = 0, next = 0; i < std::ssize(ops); ++i) {
    Step& step = steps.emplace_back(
        Step{ElementFunction::Of(ops[i] == "AddN" ? "Add" : ops[i], DType::kFloat, {{"alpha", alphas[i]}})});
    for (int n = 0; n < step.function.arity(); ++n, ++next) {
      if (next == operands.size() || operands[next] < 0 || operands[next] >= inputs + i ||
          step.function.operand_type(n) != DType::kFloat || step.function.result_type() != DType::kFloat) {
        throw InvalidArgument("step ", i, " must make float32 from earlier values");
      }
      step.operands[n] = static_cast<int>(operands[next]);
    }
  }
  return steps;
}

// Extends the shapes of the inputs to those of all the values. An error names the node that the step stands for.
void InferSteps(const Attrs& attrs, const std::vector<Step>& steps, std::vector<PartialShape>& shapes) {
  for (size_t i = 0; i < steps.size(); ++i) {
    const std::string& op = attrs.Get<Strings>("ops")[i];
    const OpDef* def = OpRegistry::Global().Find(op);
    const bool broadcasts = def && def->shape == BroadcastShape;
    PartialShape shape = shapes[steps[i].operands[0]];
    try {
      for (int n = 1; n < steps[i].function.arity(); ++n) {
        const PartialShape& other = shapes[steps[i].operands[n]];
        shape = broadcasts ? ShapeContext::Broadcast(shape, other) : ShapeContext::Merge(shape, other);
      }
    } catch (const Error& error) {
      throw error.WithContext(StrCat("node '", attrs.Get<Strings>("names")[i], "' (", op, ")"));
    }
    shapes.push_back(shape);
  }
}

void ProgramShape(ShapeContext& c) {
  std::vector<PartialShape> shapes;
  for (int i = 0; i < c.num_inputs(); ++i) shapes.push_back(c.input(i));
  InferSteps(c.attrs(), ReadSteps(c.attrs(), c.num_inputs()), shapes);
  c.set_output(0, shapes.back());
}

// A program laid out for one set of shapes. The output counts as a matrix, over which every operand is a matrix, a row,
// a column or a scalar. Steps with fewer results than the output run first and whole, as all do if there is no such
// matrix.
class Program {
 public:
  explicit Program(PrepareContext& p) : inputs_(p.num_inputs()), steps_(ReadSteps(p.attrs(), inputs_)) {
    std::vector<PartialShape> shapes;
    for (int i = 0; i < inputs_; ++i) shapes.emplace_back(p.input_shape(i));
    InferSteps(p.attrs(), steps_, shapes);
    for (const PartialShape& shape : shapes) values_.push_back({shape.ToShape()});
    const Shape& full = values_.back().shape;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (values_[inputs_ + i].shape.size() == full.size()) tiled_.push_back(i);
    }
    int split = 0;
    while (split <= full.rank() && !TryMatrix(split)) ++split;
    if (split > full.rank()) tiled_.clear();
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (std::ranges::count(tiled_, i)) continue;
      std::array<Shape, kMaxOperands> operands;
      for (int n = 0; n < steps_[i].function.arity(); ++n) operands[n] = values_[steps_[i].operands[n]].shape;
      whole_.emplace_back(i, BroadcastLoop(steps_[i].function, operands, values_[inputs_ + i].shape));
    }
    AssignTiles();
  }

  void Run(KernelContext& k) {
    const float* data[kMostValues];
    for (int i = 0; i < inputs_; ++i) data[i] = static_cast<const float*>(k.input(i).data());
    auto* output = static_cast<float*>(Output(k).mutable_data());
    Tensor temporaries = whole_floats_ > 0 ? k.Allocate(DType::kFloat, {whole_floats_}) : Tensor();
    for (auto& [i, loop] : whole_) {
      const auto [x, y, z] = steps_[i].operands;
      float* result = IsLast(i) ? output : static_cast<float*>(temporaries.mutable_data()) + values_[inputs_ + i].place;
      loop.Run({data[x], data[y], data[z]}, result, k.pool());
      data[inputs_ + i] = result;
    }
    if (tiled_.empty()) return;
    k.pool().ParallelFor(tiles_, tile_cycles_, [&](int64_t begin, int64_t end) {
      const Scratch scratch(tile_floats_);
      for (int64_t tile = begin; tile < end; ++tile) RunTile(tile, data, scratch.data(), output);
    });
  }

 private:
  struct Value {
    Shape shape;
    int64_t step = 1, row_step = 0;
    bool in_tile = false;
    int64_t place = 0;  // Of a step's result, in the scratch or among the temporaries.
  };

  bool IsLast(int step) const { return step + 1 == std::ssize(steps_); }

  // Only the last step writes the output, and by then the others have read that tile of every input.
  Tensor& Output(KernelContext& k) const {
    for (int i = 0; i < inputs_; ++i) {
      if (k.input(i).size() == values_.back().shape.size() && k.OwnsInput(i)) return k.OutputReusing(0, {i});
    }
    return k.output(0);
  }

  // Makes the output's axes before `split` the rows, if every operand of a tiled step then fits.
  bool TryMatrix(int split) {
    const Shape& full = values_.back().shape;
    rows_ = full.size(0, split);
    cols_ = full.size(split, full.rank());
    for (const int i : tiled_) {
      for (int n = 0; n < steps_[i].function.arity(); ++n) {
        Value& value = values_[steps_[i].operands[n]];
        const int own_split = std::max(0, split - (full.rank() - value.shape.rank()));
        const int64_t rows = value.shape.size(0, own_split), cols = value.shape.size(own_split, value.shape.rank());
        if ((rows != 1 && rows != rows_) || (cols != 1 && cols != cols_)) return false;
        value.step = cols == cols_ ? 1 : 0;
        value.row_step = rows == 1 ? 0 : cols;
      }
    }
    return true;
  }

  // Gives each result a place. One in a tile takes that of a value which is no longer needed, to stay in the cache.
  void AssignTiles() {
    for (const auto& [i, loop] : whole_) {
      values_[inputs_ + i].place = whole_floats_;
      if (!IsLast(i)) whole_floats_ += RoundUp(values_[inputs_ + i].shape.size(), 16);
    }
    tile_cols_ = std::min(cols_, kTileFloats);
    tile_rows_ = std::min(rows_, kTileFloats / tile_cols_);
    tiles_across_ = CeilDiv(cols_, tile_cols_);
    tiles_ = CeilDiv(rows_, tile_rows_) * tiles_across_;
    std::vector<int> last_use(values_.size());
    for (const int i : tiled_) {
      for (int n = 0; n < steps_[i].function.arity(); ++n) last_use[steps_[i].operands[n]] = i;
      tile_cycles_ += steps_[i].function.block_cycles() * CeilDiv(tile_rows_ * tile_cols_, ElementFunction::kBlock);
    }
    std::vector<int> holders;
    for (const int i : tiled_) {
      auto free = std::ranges::find_if(holders, [&](int value) { return last_use[value] <= i; });
      if (free == holders.end()) free = holders.emplace(free);
      *free = inputs_ + i;
      values_[*free].in_tile = true;
      values_[*free].place = (free - holders.begin()) * kTileFloats;
    }
    tile_floats_ = std::ssize(holders) * kTileFloats;
  }

  void RunTile(int64_t tile, const float* const* data, float* scratch, float* output) const {
    const int64_t row = tiles_across_ == 1 ? tile * tile_rows_ : tile / tiles_across_;
    const int64_t col = tiles_across_ == 1 ? 0 : tile % tiles_across_ * tile_cols_;
    const int64_t rows = std::min(tile_rows_, rows_ - row), cols = std::min(tile_cols_, cols_ - col);
    for (const int i : tiled_) {
      const Step& step = steps_[i];
      LoopArgs args{.count = cols, .rows = rows};
      bool flat = true;  // Whether the rows may as well be one long one.
      for (int n = 0; n < step.function.arity(); ++n) {
        const Value& v = values_[step.operands[n]];
        args.in[n] =
            v.in_tile ? LoopArgs::Source{scratch + v.place, 1, cols}
                      : LoopArgs::Source{data[step.operands[n]] + row * v.row_step + col * v.step, v.step, v.row_step};
        flat &= args.in[n].row_step == args.in[n].step * cols;
      }
      if (flat) {
        args.count *= rows;
        args.rows = 1;
      }
      args.out = IsLast(i) ? output + row * cols_ + col : scratch + values_[inputs_ + i].place;
      step.function(args);
    }
  }

  int inputs_;
  std::vector<Step> steps_;
  std::vector<Value> values_;
  std::vector<std::pair<int, BroadcastLoop>> whole_;
  std::vector<int> tiled_;
  int64_t rows_ = 1, cols_ = 1, tile_rows_ = 1, tile_cols_ = 1, tiles_across_ = 1, tiles_ = 0;
  int64_t tile_cycles_ = 0, tile_floats_ = 0, whole_floats_ = 0;
};

Kernel::Run PrepareProgram(PrepareContext& p) {
  if (p.output_shape(0).size() == 0) return [](KernelContext& k) { k.output(0); };
  return Prepared<Program>(p);
}

}  // namespace

void RegisterElementwiseProgram(OpRegistry& registry) {
  registry.Define("_ElementwiseProgram")
      .Is(Trait::kPlanOnly)
      .Is(Trait::kElementwise)
      .Input("inputs: N * T")
      .Output("output: T")
      .Attr("N: int >= 1")
      .Attr("T: {float}")
      .Attr("ops: list(string)")
      .Attr("names: list(string)")
      .Attr("operands: list(int)")
      .Attr("alphas: list(float)")
      .Shape(ProgramShape)
      .Cpu(PrepareProgram);
}

}  // namespace sluice::internal
