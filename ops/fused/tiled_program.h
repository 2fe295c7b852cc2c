// Runs the steps of an _ElementProgram for one set of shapes. See program_layout.h for what is tiled.
#pragma once

#include "ops/fused/program_layout.h"
#include "ops/math/broadcast.h"
#include "ops/math/reducer.h"

namespace sluice::internal {

// One thread at a time may run it.
class TiledProgram {
 public:
  using Addresses = std::array<char*, kMostProgramValues>;

  // `shapes` are those of all the values, and `results` the values that are outputs. With `checks_numbers`, each step
  // runs whole, and fails if it makes a NaN or an infinity from finite operands.
  TiledProgram(std::vector<ProgramStep> steps, const std::vector<PartialShape>& shapes,
               const std::vector<InputPart>& parts, const Dims& results, bool checks_numbers);

  static Addresses InputsOf(const KernelContext& k);
  // `data` starts with the inputs. If there is a `destination`, the one result goes there, and not to an output.
  void Run(KernelContext& k, Addresses& data, void* destination = nullptr);

 private:
  using Role = ProgramLayout::Role;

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
  void CutTiles();
  void AddWholeStep(int i);
  void AddTiledStep(int i);
  void ShareFetching();
  bool CanOverwrite(int i, int value) const;

  char* Output(KernelContext& k, int i) const;
  void CopyPart(KernelContext& k, const InputPart& part, Addresses& data, Tensor& copy) const;
  void RunWhole(KernelContext& k, WholeStep& whole, Addresses& data, std::vector<Tensor>& temporaries) const;
  void RunTiles(KernelContext& k, Addresses& data, std::vector<Tensor>& temporaries) const;
  void RunBand(int64_t unit, const Addresses& data, char* scratch) const;
  LoopArgs::Source Locate(int value, const Tile& tile, const Addresses& data, char* scratch) const;
  void RunStep(size_t n, const Tile& tile, const Addresses& data, char* scratch) const;
  void ReduceColumns(size_t n, const Tile& tile, const void* values, void* spare, void* partial) const;
  void Divide(DType dtype, void* sums, int64_t count, int64_t terms) const;

  std::vector<ProgramStep> steps_;
  int inputs_;
  bool checks_numbers_;
  ProgramLayout layout_;
  std::vector<Place> places_;  // By value.
  std::vector<InputPart> parts_in_place_, parts_to_copy_;
  std::vector<WholeStep> whole_;
  std::vector<int> tiled_;
  std::vector<ReduceLoops> loops_;  // For each of those.
  std::vector<int> fetches_;        // For each of those, the value whose next tile it fetches, or -1.
  std::vector<std::pair<int, Reducer>> column_totals_;
  std::vector<int> tile_holders_;  // The last value in each tile of the scratch.
  int64_t tile_rows_ = 1, tile_cols_ = 1, tile_size_ = 0, tile_bytes_ = 0, tile_cycles_ = 0;
  int64_t band_rows_ = 1, bands_ = 0, strips_ = 1;
  char* destination_ = nullptr;  // Of the run under way.
};

}  // namespace sluice::internal
