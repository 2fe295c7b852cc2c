// Putting an export's files in place. Each of these changes all its files at one stroke or none of them, and replaces
// only those of the model that `path` names. None replaces one of `inputs`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/export/exporter.h"

namespace sluice::internal {

// Throws kInvalidArgument if `path` is one of `inputs`.
void CheckIsNoInput(const std::string& path, const std::vector<std::string>& inputs);

// Whether `path` is a file with just these bytes.
bool HoldsBytes(const std::string& path, std::string_view bytes);

// `path` is a folder, or its saved_model.pb or saved_model.pbtxt.
void WriteSavedModel(ExportedModel&& model, const std::vector<SavedTensor>& weights, const std::string& path,
                     const std::vector<std::string>& inputs);

// A graph's file, such as x.pb or x.meta, with the checkpoint x and the folder x.assets that go with it by name.
class GraphDestination {
 public:
  // If `path` is a link, all these go beside the file that it leads to.
  GraphDestination(const std::string& path, std::vector<std::string> inputs);

  std::string assets_folder() const { return prefix_ + ".assets"; }

  struct Contents {
    std::string graph;  // Serialized.
    bool has_variables = false;
    std::vector<SavedTensor> weights;
    std::map<std::string, std::string> assets;
    bool lists_checkpoint = false;  // In the folder's `checkpoint` file, unless that is another run's.
  };
  void Write(const Contents& contents) const;

 private:
  // Why the files that go with the graph by name are not this export's to replace. Nothing if they are.
  std::optional<std::string> OtherOwner() const;

  std::string graph_, prefix_;
  std::vector<std::string> inputs_;
};

}  // namespace sluice::internal
