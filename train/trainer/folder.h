// The state of a training run, on disk.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "io/file.h"
#include "model/export/export.h"
#include "train/trainer/snapshot.h"

namespace sluice::internal {

// The folder that a run saves to. It holds a lock on that, replaces no checkpoint, and deletes only the run's own.
//
// A checkpoint is named STEM-NUMBER, and records the number that its run started from. The first run in a folder has
// the stem "model.ckpt", and one whose numbers could meet another's takes "model-2.ckpt" and so on. So the stem and the
// first number tell a run's checkpoints from all others that the `checkpoint` file lists. Release 0.1.0 had one stem,
// but began the list anew for each run.
class TrainFolder {
 public:
  // Makes nothing yet. With `resume`, it looks for the run to go on from.
  TrainFolder(const Model& model, std::string path, int keep, bool resume);

  bool has_run() const { return !own_.empty(); }
  // Whether the model's graph is one that this run saved, and so has all that training adds.
  bool SavedTheGraph() const;

  // Sets the variables, tables and random streams. `order` stands for whatever decides which examples a step gets.
  Position Resume(const Dims& order);
  // Makes the folder and builds what each save writes of the graph, so that any obstacle is known before training.
  // Checkpoints are numbered by `global_step` or, if that is null, by the steps taken.
  void Prepare(Dims order, const Variable& global_step);
  void Save(const Position& position);

  // The number that the run started from.
  int64_t first_number() const { return first_number_; }
  // The prefix of the last checkpoint that was saved or resumed from. Empty if there is none.
  std::string latest() const { return own_.empty() ? "" : JoinPath(path_, own_.back()); }

 private:
  void Lock();
  void FindRun();
  std::string NameToResume() const;
  void BeginRun();
  std::string FreeStem(int64_t after) const;
  int64_t GlobalStep() const;

  const Model& model_;
  const std::string path_;
  const int keep_;
  Descriptor lock_;
  std::deque<std::string> own_;  // The names of this run's checkpoints, the oldest first.
  std::string stem_;
  int64_t first_number_ = 0;
  Dims order_;
  Variable global_step_;
  std::optional<SavedGraph> graph_;
};

}  // namespace sluice::internal
