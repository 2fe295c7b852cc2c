#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/checkpoint/tensor_slice.h"

namespace sluice::internal {

// What the checkpoint formats have in common: named tensors, each stored whole or in slices.
class CheckpointReader {
 public:
  struct Entry {
    DType dtype = DType::kInvalid;
    Shape shape;
    std::vector<TensorSlice> pieces;  // They do not overlap.
  };

  // Opens a V2 prefix, a V1 file or pattern of files, or an .npz. Throws kNotFound if `prefix` names none.
  static std::unique_ptr<CheckpointReader> Open(const std::string& prefix);

  CheckpointReader(const CheckpointReader&) = delete;
  CheckpointReader& operator=(const CheckpointReader&) = delete;
  virtual ~CheckpointReader() = default;

  const std::string& prefix() const { return prefix_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Entry* Find(const std::string& name) const;  // Null if there is none.
  // Whether its keys are variables' names before they are a saver's, as an .npz's are.
  virtual bool goes_by_variable_names() const { return false; }
  // Reads any slice, however the tensor was cut up when it was saved.
  Tensor Read(const std::string& name, const std::optional<TensorSlice>& slice = std::nullopt) const;

 protected:
  explicit CheckpointReader(std::string prefix) : prefix_(std::move(prefix)) {}

  // Throws kDataLoss if it disagrees with the pieces added before.
  void AddPiece(const std::string& name, DType dtype, const TensorSlice& piece);
  // Reads the `index`th piece that was added under `name`.
  virtual Tensor ReadPiece(const std::string& name, const Entry& entry, size_t index) const = 0;

 private:
  std::string prefix_;
  std::map<std::string, Entry> entries_;
};

// A tensor to save, or one slice of one.
struct SavedTensor {
  std::string name;
  Tensor value;
  std::optional<TensorSlice> slice;
};

// V2: the table PREFIX.index, which points into the files PREFIX.data-00000-of-0000N.
std::unique_ptr<CheckpointReader> OpenBundle(const std::string& prefix);
void WriteBundle(const std::string& prefix, const std::vector<SavedTensor>& tensors);
// Moves the data files of `parts` under `prefix`, and gives them one index.
void MergeBundles(const std::vector<std::string>& parts, const std::string& prefix);

// V1: one table a shard, which holds the values too.
std::unique_ptr<CheckpointReader> OpenV1Checkpoint(const std::string& prefix, const std::vector<std::string>& files);
void WriteV1Checkpoint(const std::string& path, const std::vector<SavedTensor>& tensors);

}  // namespace sluice::internal
