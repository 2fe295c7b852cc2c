#include "io/checkpoint/reader.h"

#include "io/checkpoint/paths.h"
#include "io/data/npz.h"
#include "io/file.h"
#include "sluice/checkpoint.h"

namespace sluice {
namespace internal {
namespace {

class NpzCheckpoint : public CheckpointReader {
 public:
  explicit NpzCheckpoint(const std::string& path) : CheckpointReader(path), arrays_(ReadNpz(path)) {
    // TensorFlow's users often key their arrays by tensor names, such as "dense/kernel:0".
    for (const auto& [key, value] : std::exchange(arrays_, {})) {
      const std::string name = key.ends_with(":0") ? key.substr(0, key.size() - 2) : key;
      AddPiece(name, value.dtype(), TensorSlice::All(value.shape()));
      arrays_[name] = value;
    }
  }

  bool goes_by_variable_names() const override { return true; }

 private:
  Tensor ReadPiece(const std::string& name, const Entry& /*entry*/, size_t /*index*/) const override {
    return arrays_.at(name).Clone();
  }

  std::map<std::string, Tensor> arrays_;
};

}  // namespace

std::unique_ptr<CheckpointReader> CheckpointReader::Open(const std::string& prefix) {
  if (IsFile(prefix + ".index")) return OpenBundle(prefix);
  if (IsFile(prefix) && NpzFile::Recognizes(InputFile(prefix))) return std::make_unique<NpzCheckpoint>(prefix);
  const std::vector<std::string> files = V1CheckpointFiles(prefix);
  if (files.empty()) throw NotFound("there is no checkpoint '", prefix, "': no such file, and no '", prefix, ".index'");
  return OpenV1Checkpoint(prefix, files);
}

const CheckpointReader::Entry* CheckpointReader::Find(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second;
}

void CheckpointReader::AddPiece(const std::string& name, DType dtype, const TensorSlice& piece) {
  Entry& entry = entries_.try_emplace(name, Entry{dtype, piece.whole, {}}).first->second;
  bool agrees = entry.dtype == dtype && entry.shape == piece.whole;
  for (const TensorSlice& other : entry.pieces) agrees = agrees && OverlapSize(piece, other) == 0;
  if (!agrees) throw DataLoss("the checkpoint '", prefix_, "' holds conflicting slices of '", name, "'");
  entry.pieces.push_back(piece);
}

Tensor CheckpointReader::Read(const std::string& name, const std::optional<TensorSlice>& slice) const {
  const Entry* entry = Find(name);
  if (!entry) throw NotFound("the checkpoint '", prefix_, "' has no tensor '", name, "'");
  if (slice && slice->whole != entry->shape) {
    throw InvalidArgument("'", name, "' has shape ", entry->shape, " in the checkpoint '", prefix_,
                          "', but a slice of ", slice->whole, " was asked for");
  }
  const TensorSlice wanted = slice.value_or(TensorSlice::All(entry->shape));
  const Shape shape = wanted.shape();
  std::vector<std::pair<size_t, Tensor>> needed;
  int64_t covered = 0;
  for (size_t i = 0; i < entry->pieces.size(); ++i) {
    const int64_t overlap = OverlapSize(entry->pieces[i], wanted);
    if (overlap > 0) needed.emplace_back(i, ReadPiece(name, *entry, i));
    covered += overlap;
  }
  if (covered != shape.size()) throw NotFound("the checkpoint '", prefix_, "' has only a part of '", name, "'");
  if (needed.size() == 1 && needed[0].second.shape() == shape) return std::move(needed[0].second);
  Tensor result(entry->dtype, shape);
  for (const auto& [i, piece] : needed) CopyOverlap(piece, entry->pieces[i], result, wanted);
  return result;
}

}  // namespace internal

Checkpoint::Checkpoint(const std::string& path) {
  const std::optional<std::string> prefix = internal::FindCheckpoint(path);
  if (!prefix && internal::IsFolder(path)) throw NotFound("the folder '", path, "' holds no checkpoint");
  reader_ = internal::CheckpointReader::Open(prefix.value_or(path));
}

const std::string& Checkpoint::prefix() const { return reader_->prefix(); }

std::vector<Checkpoint::Entry> Checkpoint::entries() const {
  std::vector<Entry> entries;
  for (const auto& [name, entry] : reader_->entries()) entries.push_back({name, entry.dtype, entry.shape});
  return entries;
}

bool Checkpoint::Contains(const std::string& name) const { return reader_->Find(name) != nullptr; }

Tensor Checkpoint::Read(const std::string& name) const { return reader_->Read(name); }

void WriteCheckpoint(const std::string& prefix, const std::map<std::string, Tensor>& tensors) {
  std::vector<internal::SavedTensor> saved;
  saved.reserve(tensors.size());
  for (const auto& [name, value] : tensors) saved.push_back({name, value, std::nullopt});
  internal::WriteBundle(prefix, saved);
}

}  // namespace sluice
