#include "io/checkpoint/sorted_table.h"

#include <snappy.h>

#include <algorithm>
#include <utility>

#include "io/coding.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

constexpr uint64_t kMagic = 0xdb4775248b80fb57;
constexpr size_t kFooterBytes = 48;  // Two block handles, padding, and the magic number.
constexpr size_t kTrailerBytes = 5;  // After each block: how it is compressed, and its checksum.
constexpr size_t kBlockBytes = size_t{1} << 18;
constexpr char kUncompressed = 0;
constexpr char kSnappy = 1;

}  // namespace

bool SortedTableReader::Recognizes(const InputFile& file) {
  return file.size() >= kFooterBytes && LoadFixed<uint64_t>(file.Read(file.size() - 8, 8)) == kMagic;
}

SortedTableReader::SortedTableReader(const std::string& path) : file_(path) {
  if (!Recognizes(file_)) throw DataLoss("'", path, "' is not a checkpoint, or is truncated");
  const std::string footer = file_.Read(file_.size() - kFooterBytes, kFooterBytes);
  std::string_view handles = footer;
  if (!TakeVarint(handles) || !TakeVarint(handles)) Damaged("its footer is malformed");  // The unused meta-index.
  VisitBlock(handles,
             [&](const std::string& key, std::string_view handle) { blocks_.push_back({key, std::string(handle)}); });
}

std::optional<std::string> SortedTableReader::Find(const std::string& key) const {
  const auto block = std::ranges::lower_bound(blocks_, key, {}, &Block::limit);
  std::optional<std::string> found;
  if (block == blocks_.end()) return found;
  VisitBlock(block->handle, [&](const std::string& candidate, std::string_view value) {
    if (candidate == key) found = value;
  });
  return found;
}

void SortedTableReader::ForEach(const Visitor& visit) const {
  for (const Block& block : blocks_) VisitBlock(block.handle, visit);
}

void SortedTableReader::VisitBlock(std::string_view handle, const Visitor& visit) const {
  const std::string block = ReadBlock(handle);
  if (block.size() < 4) Damaged("a block is too short");
  const uint64_t tail = 4 * (uint64_t{LoadFixed<uint32_t>(block, block.size() - 4)} + 1);  // Restart offsets.
  if (tail > block.size()) Damaged("a block is too short");
  std::string key;
  for (std::string_view rest(block.data(), block.size() - tail); !rest.empty();) {
    const std::optional<uint64_t> shared = TakeVarint(rest), fresh = TakeVarint(rest), size = TakeVarint(rest);
    if (!shared || !fresh || !size || *shared > key.size() || *fresh > rest.size() || *size > rest.size() - *fresh) {
      Damaged("an entry is malformed");
    }
    key.resize(*shared);
    key += rest.substr(0, *fresh);
    visit(key, rest.substr(*fresh, *size));
    rest.remove_prefix(*fresh + *size);
  }
}

std::string SortedTableReader::ReadBlock(std::string_view handle) const {
  const std::optional<uint64_t> offset = TakeVarint(handle), size = TakeVarint(handle);
  if (!offset || !size || *size > file_.size()) Damaged("a block's position is malformed");
  std::string block = file_.Read(*offset, *size + kTrailerBytes);
  if (MaskCrc(Crc32c({block.data(), *size + 1})) != LoadFixed<uint32_t>(block, *size + 1)) {
    Damaged("a block does not match its checksum");
  }
  const char compression = block[*size];
  block.resize(*size);
  if (compression == kUncompressed) return block;
  std::string plain;
  if (compression != kSnappy || !snappy::IsValidCompressedBuffer(block.data(), block.size()) ||
      !snappy::Uncompress(block.data(), block.size(), &plain)) {
    Damaged("a block cannot be decompressed");
  }
  return plain;
}

void SortedTableReader::Damaged(std::string_view problem) const {
  throw DataLoss("the checkpoint file '", path(), "' is damaged: ", problem);
}

// Keys share no prefixes, so every entry is a restart point.
void SortedTableWriter::Block::Add(std::string_view key, std::string_view value) {
  starts.push_back(entries.size());
  AppendVarint(entries, 0);
  AppendVarint(entries, key.size());
  AppendVarint(entries, value.size());
  entries.append(key).append(value);
}

void SortedTableWriter::Add(std::string_view key, std::string_view value) {
  if (data_.entries.size() + value.size() > kBlockBytes) EndDataBlock();
  data_.Add(key, value);
  last_key_ = key;
}

void SortedTableWriter::EndDataBlock() {
  if (!data_.starts.empty()) index_.Add(last_key_, Write(std::exchange(data_, {})));
}

std::string SortedTableWriter::Write(Block block) {
  std::string& bytes = block.entries;
  if (block.starts.empty()) block.starts.push_back(0);
  for (const uint32_t start : block.starts) AppendFixed(bytes, start);
  AppendFixed<uint32_t>(bytes, block.starts.size());
  std::string handle;
  AppendVarint(handle, file_.size());
  AppendVarint(handle, bytes.size());
  bytes.push_back(kUncompressed);
  AppendFixed(bytes, MaskCrc(Crc32c(bytes)));
  file_.Write(bytes);
  return handle;
}

void SortedTableWriter::Finish() {
  EndDataBlock();
  std::string footer = Write({});
  footer += Write(std::move(index_));
  footer.resize(kFooterBytes - sizeof(kMagic));
  AppendFixed(footer, kMagic);
  file_.Write(footer);
}

}  // namespace sluice::internal
