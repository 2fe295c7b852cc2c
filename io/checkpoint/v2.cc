#include <algorithm>
#include <filesystem>

#include "io/checkpoint/paths.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/sorted_table.h"
#include "io/coding.h"
#include "io/input_files.h"
#include "io/message.h"
#include "io/tensor_proto.h"
#include "sluice/proto/checkpoint.pb.h"

namespace sluice::internal {
namespace {

using proto::BundleEntryProto;

constexpr int kBundleVersion = 1;

// A clone made without Git LFS has a few lines of text in place of each large file.
void RefuseLfsPointer(const InputFile& file) {
  constexpr std::string_view kStart = "version https://git-lfs";
  if (file.ReadUpTo(0, kStart.size()) != kStart) return;
  throw DataLoss("'", file.path(), "' is a Git LFS pointer; run `git lfs pull` to get the file itself");
}

// The whole of a PREFIX.index file.
struct Index {
  static Index Read(const std::string& prefix) {
    if (const InputFile file(prefix + ".index"); !SortedTableReader::Recognizes(file)) RefuseLfsPointer(file);
    const SortedTableReader table(prefix + ".index");
    Index index;
    proto::BundleHeaderProto header;
    table.ForEach([&](const std::string& key, std::string_view value) {
      if (!(key.empty() ? TryParseBinary(value, header) : TryParseBinary(value, index.entries[key]))) {
        throw DataLoss("the checkpoint file '", table.path(), "' is damaged: an entry does not parse");
      }
    });
    if (header.endianness() != proto::BundleHeaderProto::LITTLE) {
      throw Unimplemented("the checkpoint '", prefix, "' was written on a big-endian machine");
    }
    if (header.version().min_consumer() > kBundleVersion) {
      throw Unimplemented("the checkpoint '", prefix, "' is of a newer format, ", header.version().min_consumer());
    }
    index.shards = header.num_shards();
    for (const auto& [key, entry] : index.entries) {
      if (entry.shard_id() < 0 || entry.shard_id() >= index.shards) {
        throw DataLoss("the checkpoint file '", table.path(), "' is damaged: an entry names no shard");
      }
    }
    return index;
  }

  void Write(OutputFile& file) const {
    proto::BundleHeaderProto header;
    header.set_num_shards(shards);
    header.mutable_version()->set_producer(kBundleVersion);
    SortedTableWriter table(file);
    table.Add("", ToBinary(header));
    for (const auto& [key, entry] : entries) table.Add(key, ToBinary(entry));
    table.Finish();
    file.Sync();
  }

  // The slices of one tensor may arrive separately.
  void Add(const std::string& key, const BundleEntryProto& entry) {
    const auto [at, added] = entries.emplace(key, entry);
    if (added) return;
    BundleEntryProto& known = at->second;
    if (known.slices().empty() || entry.slices().empty() || known.dtype() != entry.dtype() ||
        ShapeFromProto(known.shape()) != ShapeFromProto(entry.shape())) {
      throw InvalidArgument("a checkpoint cannot hold two tensors named '", key, "'");
    }
    known.mutable_slices()->MergeFrom(entry.slices());
  }

  int shards = 1;
  std::map<std::string, BundleEntryProto> entries;
};

std::string DataPath(const std::string& prefix, int shard, int shards) {
  return ShardName(prefix + ".data", shard, shards);
}

std::string_view BytesOf(const Tensor& tensor) { return {static_cast<const char*>(tensor.data()), tensor.byte_size()}; }

// Strings are stored as their lengths in varints, a checksum of those, and their bytes. Both that checksum and the
// entry's take each length as a fixed-size integer.
uint32_t ExtendWithLength(uint32_t crc, uint64_t length) {
  return Crc32c({reinterpret_cast<const char*>(&length), length <= UINT32_MAX ? size_t{4} : size_t{8}}, crc);
}

// Returns no tensor if the bytes do not fit the shape.
Tensor DecodeStrings(std::string_view bytes, const Shape& shape, uint32_t& crc) {
  std::vector<uint64_t> lengths;
  for (int64_t i = 0; i < shape.size(); ++i) {
    const std::optional<uint64_t> length = TakeVarint(bytes);
    if (!length) return {};
    lengths.push_back(*length);
    crc = ExtendWithLength(crc, *length);
  }
  if (bytes.size() < sizeof(crc)) return {};
  crc = Crc32c(bytes, crc);
  bytes.remove_prefix(sizeof(crc));
  Tensor tensor(DType::kString, shape);
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] > bytes.size()) return {};
    tensor.mutable_values<String>()[i] = bytes.substr(0, lengths[i]);
    bytes.remove_prefix(lengths[i]);
  }
  return tensor;
}

// Returns the checksum of what it wrote.
uint32_t WriteValues(const Tensor& tensor, OutputFile& file) {
  if (tensor.dtype() != DType::kString) {
    file.Write(BytesOf(tensor));
    return Crc32c(BytesOf(tensor));
  }
  std::string lengths;
  uint32_t crc = 0;
  for (const String& text : tensor.values<String>()) {
    AppendVarint(lengths, text.size());
    crc = ExtendWithLength(crc, text.size());
  }
  AppendFixed(lengths, MaskCrc(crc));
  crc = Crc32c(std::string_view(lengths).substr(lengths.size() - sizeof(crc)), crc);
  file.Write(lengths);
  for (const String& text : tensor.values<String>()) {
    file.Write(text);
    crc = Crc32c(text, crc);
  }
  return crc;
}

BundleEntryProto NewEntry(DType dtype, const Shape& shape) {
  BundleEntryProto entry;
  entry.set_dtype(static_cast<proto::DataType>(dtype));
  ShapeToProto(shape, entry.mutable_shape());
  return entry;
}

class BundleReader : public CheckpointReader {
 public:
  explicit BundleReader(const std::string& prefix) : CheckpointReader(prefix), index_(Index::Read(prefix)) {
    for (const auto& [key, entry] : index_.entries) {
      if (key[0] == '\0') continue;  // A slice, which its tensor's entry lists.
      const DType dtype = DTypeFromProto(entry.dtype());
      const Shape shape = ShapeFromProto(entry.shape()).ToShape();
      if (entry.slices().empty()) AddPiece(key, dtype, TensorSlice::All(shape));
      for (const auto& slice : entry.slices()) AddPiece(key, dtype, TensorSlice::FromProto(slice, shape));
    }
  }

 private:
  Tensor ReadPiece(const std::string& name, const Entry& entry, size_t index) const override {
    const TensorSlice& piece = entry.pieces[index];
    const auto found = index_.entries.find(index_.entries.at(name).slices().empty() ? name : piece.Key(name));
    if (found == index_.entries.end()) throw NotFound("the checkpoint '", prefix(), "' lacks a slice of '", name, "'");
    if (SizeOf(entry.dtype) == 0 || StorageType(entry.dtype) == DType::kResource) {
      throw Unimplemented("'", name, "' in the checkpoint '", prefix(), "' has a type that cannot be restored");
    }
    const BundleEntryProto& stored = found->second;
    const InputFile file(DataPath(prefix(), stored.shard_id(), index_.shards));
    const uint64_t size = stored.size();
    if (stored.offset() + size > file.size()) RefuseLfsPointer(file);
    file.CheckRange(stored.offset(), size);
    const Shape shape = piece.shape();
    Tensor tensor;
    uint32_t crc = 0;
    if (entry.dtype == DType::kString) {
      tensor = DecodeStrings(file.Read(stored.offset(), size), shape, crc);
    } else if (size / SizeOf(entry.dtype) == static_cast<uint64_t>(shape.size())) {
      tensor = Tensor(entry.dtype, shape);
      file.ReadInto(stored.offset(), tensor.byte_size(), tensor.mutable_data());
      crc = Crc32c(BytesOf(tensor));
    }
    if (!tensor || MaskCrc(crc) != stored.crc32c()) {
      RefuseLfsPointer(file);
      throw DataLoss("the checkpoint file '", file.path(), "' is damaged: '", name, "' does not match its checksum");
    }
    return tensor;
  }

  Index index_;
};

// Puts data files and their index in place, so that at every instant `prefix` names one whole checkpoint.
// `place` moves one shard's data to the path that it is given.
void Publish(const std::string& prefix, Index index, const std::function<void(int, const std::string&)>& place) {
  const int shards = index.shards;
  const auto remove_data = [&](int count) {
    for (int i = 0; i < count && IsFile(DataPath(prefix, i, count)); ++i) RemoveIfPresent(DataPath(prefix, i, count));
  };
  int old_shards = 0;
  try {
    const NotAnInput only_looking;
    old_shards = Index::Read(prefix).shards;
  } catch (const Error&) {  // Then there is no checkpoint to protect.
  }
  // The new files would take the names of the old. So they go first by the names that one shard more would give them,
  // and take the usual ones when the index no longer needs those.
  const bool detour = old_shards == shards;
  index.shards = shards + int{detour};
  OutputFile index_file(prefix + ".index", OutputFile::Mode::kAtomicPart);
  index.Write(index_file);  // First, so that a full disk strands no data.
  for (int i = 0; i < shards; ++i) {
    place(i, DataPath(prefix, i, index.shards));
    if (old_shards > 0) CopyPermissions(DataPath(prefix, 0, old_shards), DataPath(prefix, i, index.shards));
  }
  index_file.Commit();
  remove_data(old_shards);
  if (!detour) return;
  for (int i = 0; i < shards; ++i) {
    std::error_code error;
    std::filesystem::create_hard_link(DataPath(prefix, i, index.shards), DataPath(prefix, i, shards), error);
    if (error) return remove_data(shards);  // The checkpoint is as valid under its longer count.
  }
  index.shards = shards;
  OutputFile usual_index(prefix + ".index", OutputFile::Mode::kAtomicPart);
  index.Write(usual_index);
  usual_index.Commit();
  remove_data(shards + 1);
}

}  // namespace

std::unique_ptr<CheckpointReader> OpenBundle(const std::string& prefix) {
  return std::make_unique<BundleReader>(prefix);
}

void WriteBundle(const std::string& prefix, const std::vector<SavedTensor>& tensors) {
  Index index;
  OutputFile data(DataPath(prefix, 0, 1), OutputFile::Mode::kAtomicPart);
  for (const auto& [name, value, slice] : tensors) {
    if (name.empty() || name[0] == '\0') throw InvalidArgument("a tensor in a checkpoint needs a name");
    if (!value || StorageType(value.dtype()) == DType::kResource) {
      throw InvalidArgument("'", name, "' has type ", value.dtype(), ", which a checkpoint cannot hold");
    }
    BundleEntryProto entry = NewEntry(value.dtype(), value.shape());
    entry.set_offset(static_cast<int64_t>(data.size()));
    entry.set_crc32c(MaskCrc(WriteValues(value, data)));
    entry.set_size(static_cast<int64_t>(data.size()) - entry.offset());
    if (!slice || slice->IsAll()) {
      index.Add(name, entry);
      continue;
    }
    BundleEntryProto whole = NewEntry(value.dtype(), slice->whole);
    slice->ToProto(whole.add_slices());
    index.Add(name, whole);
    index.Add(slice->Key(name), entry);
  }
  Publish(prefix, std::move(index), [&](int /*shard*/, const std::string& path) { data.CommitAs(path); });
}

void MergeBundles(const std::vector<std::string>& parts, const std::string& prefix) {
  Index merged;
  std::vector<std::string> files;
  for (const std::string& part : parts) {
    Index index = Index::Read(part);
    std::map<int, int> renumbered;  // Only shards that hold something are sure to exist.
    for (auto& [key, entry] : index.entries) {
      const auto [shard, added] = renumbered.emplace(entry.shard_id(), files.size());
      if (added) files.push_back(DataPath(part, entry.shard_id(), index.shards));
      entry.set_shard_id(shard->second);
      merged.Add(key, entry);
    }
  }
  merged.shards = static_cast<int>(files.size());
  Publish(prefix, std::move(merged), [&](int shard, const std::string& path) { RenameFile(files[shard], path); });
  for (const std::string& part : parts) {
    if (part != prefix) RemoveCheckpoint(part);
  }
}

}  // namespace sluice::internal
