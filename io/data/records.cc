#include "io/data/records.h"

#include "io/coding.h"

namespace sluice {
namespace internal {
namespace {

constexpr size_t kHeaderBytes = 12;
constexpr size_t kCrcBytes = 4;

// Whether `bytes` ends with the checksum of the rest.
bool ChecksOut(std::string_view bytes) {
  const size_t size = bytes.size() - kCrcBytes;
  return MaskCrc(Crc32c(bytes.substr(0, size))) == LoadFixed<uint32_t>(bytes, size);
}

class RecordSource : public DataSource {
 public:
  explicit RecordSource(InputFile file) : file_(std::move(file)) {
    while (starts_.back() < file_.size()) {
      const uint64_t left = file_.size() - starts_.back();
      const std::string header = file_.ReadUpTo(starts_.back(), kHeaderBytes);
      if (left < kHeaderBytes + kCrcBytes || !ChecksOut(header) ||
          LoadFixed<uint64_t>(header) > left - kHeaderBytes - kCrcBytes) {
        throw DataLoss("'", file_.path(), "' is truncated or damaged at record ", starts_.size());
      }
      starts_.push_back(starts_.back() + kHeaderBytes + LoadFixed<uint64_t>(header) + kCrcBytes);
    }
  }

  int64_t size() const override { return std::ssize(starts_) - 1; }

  Tensor Read(std::span<const int64_t> rows) override {
    Tensor records(DType::kString, {std::ssize(rows)});
    for (size_t i = 0; i < rows.size(); ++i) {
      const uint64_t begin = starts_[rows[i]] + kHeaderBytes;
      const std::string bytes = file_.Read(begin, starts_[rows[i] + 1] - begin);
      if (!ChecksOut(bytes)) throw DataLoss("record ", rows[i] + 1, " of '", file_.path(), "' fails its checksum");
      records.mutable_values<String>()[i] = std::string_view(bytes).substr(0, bytes.size() - kCrcBytes);
    }
    return records;
  }

 private:
  InputFile file_;
  std::vector<uint64_t> starts_ = {0};  // And the end of the last.
};

}  // namespace

bool IsRecordFile(const InputFile& file) {
  return file.size() >= kHeaderBytes && ChecksOut(file.Read(0, kHeaderBytes));
}

std::shared_ptr<DataSource> OpenRecords(InputFile file) { return std::make_shared<RecordSource>(std::move(file)); }

void AppendRecord(OutputFile& file, std::string_view record) {
  std::string bytes;
  AppendFixed<uint64_t>(bytes, record.size());
  AppendFixed(bytes, MaskCrc(Crc32c(bytes)));
  bytes += record;
  AppendFixed(bytes, MaskCrc(Crc32c(record)));
  file.Write(bytes);
}

}  // namespace internal

void WriteRecords(const std::string& path, const std::vector<std::string>& records) {
  internal::OutputFile file(path);
  for (const std::string& record : records) internal::AppendRecord(file, record);
  file.Commit();
}

}  // namespace sluice
