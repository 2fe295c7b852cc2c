// --feed, --data and --image.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/fit.h"
#include "cli/open_model.h"
#include "sluice/data.h"

namespace sluice::cli {

// "NAME=VALUE". The name is empty where there was none.
struct Assignment {
  std::string name, value;
};

// Splits each flag at the commas that begin another NAME=, and not at those inside a value.
std::vector<Assignment> ParseAssignments(const Strings& flags);

// Throws UsageError for whatever is wrong with the flags whichever model they are for.
void CheckInputFlags(const InputFlags& flags);

// Values that stay the same for every run.
struct Feeds {
  // A later flag replaces an earlier one for the same input only if it is among `overrides`.
  Feeds(OpenModel& model, const InputFlags& flags, const Strings& overrides = {});

  std::vector<Output> inputs;
  std::vector<Tensor> values;
};

struct Batch {
  int64_t size = 0;            // Examples.
  int64_t padded_size = 0;     // The same, with the copies that fill a batch whose size the graph fixes.
  std::vector<Tensor> values;  // One for each of Data::inputs.
};

// Examples for some of a model's inputs.
class Data {
 public:
  // A table with no name in `flags.data` supplies those of `wanted` that it has a column for.
  Data(OpenModel& model, const InputFlags& flags, const std::vector<Output>& wanted);

  const std::vector<Output>& inputs() const { return inputs_; }
  const Dataset& all() const { return *all_; }
  int64_t batch_size() const { return batch_size_; }
  bool is_fixed() const { return fixed_; }  // Whether the graph takes no other batch size.
  bool takes_batches() const { return takes_batches_; }
  std::string FileOf(int64_t row) const;  // Empty unless the examples are files.

  // The batch at `begin` of `examples`, which is all() or a part of it. A change of shape ends it early.
  Batch Read(const Dataset& examples, int64_t begin) const;

 private:
  void Add(OpenModel& model, const InputFlags& flags, Output input, const std::string& source,
           std::shared_ptr<DataSource> opened = nullptr);
  void AddTable(OpenModel& model, const InputFlags& flags, const std::string& source, std::vector<Output> wanted);
  void ChooseBatchSize(int64_t asked, int ranks);

  std::vector<Output> inputs_;
  Strings names_;
  std::vector<std::shared_ptr<DataSource>> sources_;
  std::vector<Fitter> fitters_;
  std::optional<Dataset> all_;
  int64_t batch_size_ = 0;
  bool fixed_ = false, takes_batches_ = true;
};

// Lets the graph write to the paths that literal feeds spell, such as a saver's prefix, but for folders.
void AllowWritingToFedPaths(const OpenModel& model, const InputFlags& flags);

// The inputs that `flags.data` names.
std::vector<Output> NamedDataInputs(const OpenModel& model, const InputFlags& flags);

template <typename T>
std::vector<T> Joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace sluice::cli
