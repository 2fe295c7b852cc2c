#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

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
  // The MetaGraphDef without its graph, for an export to pass on what sluice doesn't read. May be null.
  std::shared_ptr<const proto::MetaGraphDef> stored;
};

// A model in the steps of Model::Load, for callers that need only some of them.
struct ModelImpl {
  // Reads the graph, and finds the checkpoint. Float constants for which `unfreeze` holds become variables.
  static std::unique_ptr<ModelImpl> Open(const std::string& path, const LoadOptions& options,
                                         const std::function<bool(const std::string& name, int rank)>& unfreeze = {});

  // Does nothing if there is no checkpoint.
  void Restore();
  // Runs the initializers of the variables that have no value. One that can't run is noted, and matters only to a run
  // that reads its variable.
  void InitializeVariables();
  // Runs the init op, if the model names one.
  void RunInitOp();
  // The same, or else fills the graph's tables as far as that can be done.
  void InitializeTables();

  std::shared_ptr<Graph> graph;
  Session session;
  ModelInfo info;
  std::string format;  // "SavedModel", for one.
  std::string graph_file;
  size_t graph_bytes = 0;
  std::string checkpoint;
  int initialized = 0;             // How many weights have only their initial values.
  std::vector<std::string> notes;  // Things that a user may want to know, since the library prints nothing.
};

// The nodes that fill lookup tables from constants and files.
std::vector<Operation> TableInitializers(const Graph& graph);
// The node that makes the table which `op` works on.
Operation TableOf(Operation op);

}  // namespace sluice::internal
