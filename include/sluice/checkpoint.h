// Checkpoints: named tensors on disk, in TensorFlow's formats.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sluice/tensor.h"

namespace sluice {

class Session;
namespace internal {
class CheckpointReader;
}

// A V2 or V1 checkpoint, or an .npz, open for reading. It needs no graph. Any number of threads may share one.
class Checkpoint {
 public:
  struct Entry {
    std::string name;
    DType dtype;
    Shape shape;
  };

  // `path` is a checkpoint's prefix, any of its files, a SavedModel, or a folder, which stands for its latest one.
  // Throws kNotFound if there is none, and kDataLoss if it is damaged.
  explicit Checkpoint(const std::string& path);

  const std::string& prefix() const;
  std::vector<Entry> entries() const;  // By name.
  bool Contains(const std::string& name) const;
  // The whole tensor, even if it was saved in slices. Throws kNotFound, or kDataLoss if its checksum is wrong.
  Tensor Read(const std::string& name) const;

  const internal::CheckpointReader& impl() const { return *reader_; }

 private:
  std::shared_ptr<const internal::CheckpointReader> reader_;
};

// Writes a V2 checkpoint, making its folder if need be. However a write ends, even by a kill or a full disk, `prefix`
// names either the whole of the new checkpoint or the whole of the one that it named before.
void WriteCheckpoint(const std::string& prefix, const std::map<std::string, Tensor>& tensors);

// Writes every mutable table and every variable but the local ones, under the names that the graph's saver gives them
// or else their own, with a TensorFlow 2 model's graph of objects. It then records `prefix` as the latest in its
// folder's `checkpoint` file. Throws kFailedPrecondition if a variable has no value.
void SaveVariables(const Session& session, const std::string& prefix);

struct RestoreOptions {
  // Gives the name that the checkpoint has for a variable, or "" to leave that variable alone.
  std::function<std::string(const std::string& variable)> rename;
  // Passes over the variables that the checkpoint lacks or has with another type or shape.
  bool partial = false;
};

// Sets variables from a checkpoint, and returns their names. If any is missing (kNotFound) or doesn't fit
// (kInvalidArgument), the error lists them all. After any error, no variable has changed. The mutable tables that the
// checkpoint holds are set too.
std::vector<std::string> RestoreVariables(Session& session, const Checkpoint& checkpoint,
                                          const RestoreOptions& options = {});

}  // namespace sluice
