#include "io/checkpoint/reader.h"
#include "io/checkpoint/sorted_table.h"
#include "io/message.h"
#include "io/tensor_proto.h"
#include "sluice/proto/checkpoint.pb.h"

namespace sluice::internal {
namespace {

proto::SavedTensorSlices ReadValue(const SortedTableReader& table, const std::string& key) {
  const std::optional<std::string> bytes = table.Find(key);
  proto::SavedTensorSlices value;
  if (!bytes || !TryParseBinary(*bytes, value)) {
    throw DataLoss("'", table.path(), "' is damaged, or is not a V1 checkpoint");
  }
  return value;
}

class V1Reader : public CheckpointReader {
 public:
  V1Reader(const std::string& prefix, const std::vector<std::string>& files) : CheckpointReader(prefix) {
    for (const std::string& file : files) {
      const proto::SavedTensorSlices contents = ReadValue(shards_.emplace_back(file), "");
      for (const proto::SavedSliceMeta& tensor : contents.meta().tensor()) {
        const Shape shape = ShapeFromProto(tensor.shape()).ToShape();
        for (const auto& slice : tensor.slice()) {
          AddPiece(tensor.name(), DTypeFromProto(tensor.type()), TensorSlice::FromProto(slice, shape));
          shard_of_piece_[tensor.name()].push_back(shards_.size() - 1);
        }
      }
    }
  }

 private:
  Tensor ReadPiece(const std::string& name, const Entry& entry, size_t index) const override {
    const TensorSlice& piece = entry.pieces[index];
    const SortedTableReader& shard = shards_[shard_of_piece_.at(name)[index]];
    const proto::SavedTensorSlices value = ReadValue(shard, piece.Key(name));
    try {
      return TensorFromTypedList(value.data().data(), entry.dtype, piece.shape());
    } catch (const Error& error) {
      throw error.WithContext(StrCat("'", name, "' in '", shard.path(), "'"));
    }
  }

  std::vector<SortedTableReader> shards_;
  std::map<std::string, std::vector<size_t>> shard_of_piece_;
};

}  // namespace

std::unique_ptr<CheckpointReader> OpenV1Checkpoint(const std::string& prefix, const std::vector<std::string>& files) {
  return std::make_unique<V1Reader>(prefix, files);
}

void WriteV1Checkpoint(const std::string& path, const std::vector<SavedTensor>& tensors) {
  proto::SavedTensorSlices contents;
  contents.mutable_meta()->mutable_versions()->set_producer(1);
  std::map<std::string, proto::SavedSliceMeta*> listed;
  std::map<std::string, std::string> values;
  for (const auto& [name, value, given_slice] : tensors) {
    const TensorSlice slice = given_slice.value_or(TensorSlice::All(value.shape()));
    proto::SavedSliceMeta*& meta = listed[name];
    if (!meta) {
      meta = contents.mutable_meta()->add_tensor();
      meta->set_name(name);
      meta->set_type(static_cast<proto::DataType>(value.dtype()));
      ShapeToProto(slice.whole, meta->mutable_shape());
    }
    slice.ToProto(meta->add_slice());

    proto::SavedTensorSlices record;
    record.mutable_data()->set_name(name);
    slice.ToProto(record.mutable_data()->mutable_slice());
    TensorToTypedList(value, record.mutable_data()->mutable_data());
    if (DTypeFromProto(meta->type()) != value.dtype() || ShapeFromProto(meta->shape()) != slice.whole ||
        !values.emplace(slice.Key(name), ToBinary(record)).second) {
      throw InvalidArgument("a checkpoint cannot hold two tensors named '", name, "'");
    }
  }
  OutputFile file(path);
  SortedTableWriter table(file);
  table.Add("", ToBinary(contents));
  for (const auto& [key, bytes] : values) table.Add(key, bytes);
  table.Finish();
  file.Commit();
}

}  // namespace sluice::internal
