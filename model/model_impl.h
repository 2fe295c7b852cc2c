#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/analysis/state.h"
#include "model/weights.h"
#include "sluice/model.h"

namespace sluice::proto {
class MetaGraphDef;
}

namespace sluice::internal {

// What a model's files say beside its graph and weights. A graph that was built in C++ has none of it.
struct ModelInfo {
  struct Asset {
    Output tensor;  // Takes the path when the model is restored and initialised.
    std::string path;
  };

  std::vector<std::string> tags;
  std::map<std::string, SignatureDef> signatures;
  std::vector<Asset> assets;
  Operation init_op;
  // Its saver, if it names one.
  Output saver_path;
  Operation save_op, restore_op;
  // The weights of Keras's frozen layers. The graph has them as not trainable.
  std::vector<Variable> frozen;
  // The MetaGraphDef without its graph, for an export to pass on what sluice doesn't read. May be null.
  std::shared_ptr<const proto::MetaGraphDef> stored;
  // The signatures as the files have them. TensorFlow 2's objects compute these, whatever `signatures` has become.
  std::map<std::string, SignatureDef> stored_signatures;
  // What Keras 2 rebuilds its layers from. Empty if there is none.
  std::string keras_metadata;
  // The absolute paths of the files that it came from, which no export of it replaces.
  std::vector<std::string> inputs;
};

// A model in the steps of Model::Load, for callers that need only some of them. No step lets the graph write a file.
struct ModelImpl {
  // Reads the graph, and looks for the checkpoint. Weights that are lost fail only Restore.
  static std::unique_ptr<ModelImpl> Open(const std::string& path, const LoadOptions& options);

  // Sets the variables and mutable tables from `checkpoint`. Does nothing if the model never had one.
  void Restore();
  // The same from any checkpoint. With `every_variable`, it needs those too that were added to the graph since Open.
  void RestoreFrom(const CheckpointReader& reader, bool every_variable);
  // Runs the initializers of the variables that have no value. One that can't run is noted, and matters only to a run
  // that reads its variable.
  void InitializeVariables();
  // Runs the init op, if the model names one.
  void RunInitOp();
  // The same, or else fills the graph's tables, but for those that wait for a feed or need an op that sluice lacks.
  void InitializeTables();

  std::shared_ptr<Graph> graph;
  Session session;
  ModelInfo info;
  std::string format;  // "SavedModel", for one.
  std::string graph_file;
  size_t graph_bytes = 0;
  std::string checkpoint;
  bool checkpoint_is_neighbour = false;  // It is its folder's latest, and doesn't have the graph's name.
  std::optional<Error> lost_weights;     // Why there is no `checkpoint`, where there should be one.
  std::vector<std::string> unfrozen;     // The variables that LoadOptions::unfreeze made.
  // Restored tables that the graph's saver leaves out, and that the init op may therefore fill with older contents.
  std::vector<TableContents> tables_to_keep;
  std::vector<Output> restored_tables;
  int initialized = 0;             // How many weights have only their initial values.
  std::vector<std::string> notes;  // Things that a user may want to know, since the library prints nothing.
  std::unique_ptr<AnalysisState> analysis = std::make_unique<AnalysisState>();
};

}  // namespace sluice::internal
