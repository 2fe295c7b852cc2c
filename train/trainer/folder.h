// All that a training run has to remember to go on with the same bits: in memory, and on disk.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/open_model.h"
#include "model/export/export.h"

namespace sluice::cli {

// Where the next step begins.
struct Position {
  int64_t step = 0;     // Steps taken.
  int64_t epoch = 0;    // Epochs finished.
  int64_t example = 0;  // In this epoch's order.
};

// A copy of a session's state.
class Snapshot {
 public:
  Snapshot(const Session& session, Position position);

  void Restore(Session& session) const;
  const Position& position() const { return position_; }

 private:
  Position position_;
  std::vector<Variable> variables_;
  std::vector<Tensor> values_;
  std::map<std::string, uint64_t> random_positions_;
};

// The folder of --save.
class TrainFolder {
 public:
  // The checkpoint that --resume goes on from, if there is one.
  static std::optional<std::string> Latest(const TrainFlags& flags);

  // `order` stands for whatever decides which examples a step gets.
  TrainFolder(OpenModel& model, const TrainFlags& flags, Dims order);

  // Sets every variable, and the random streams.
  Position Resume(const std::string& prefix);
  // Builds what each save writes of the graph, so that one that can't be saved is known before training.
  void Prepare();
  void Save(const Position& position);
  const std::string& latest() const { return latest_; }

 private:
  OpenModel& model_;
  const TrainFlags& flags_;
  Dims order_;
  std::optional<internal::SavedGraph> graph_;
  int64_t first_number_ = 0;  // Added to the step, in a checkpoint's name.
  bool continues_ = false;    // Whether the checkpoints that the folder lists are this run's.
  std::string latest_;
};

// Streams that `positions` lacks go back to their start.
void RewindRandom(Session& session, std::map<std::string, uint64_t> positions);
// The names of the variables that hold a NaN or an infinity.
Strings NotFinite(const Session& session);

bool InSameFolder(const std::string& file, const std::string& folder);

}  // namespace sluice::cli
