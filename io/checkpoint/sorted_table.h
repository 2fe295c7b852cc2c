#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"

// LevelDB's table file: a sorted map of strings, which holds a V2 checkpoint's index and the whole of a V1 checkpoint.
namespace sluice::internal {

// Verifies each block's checksum as it reads it, and throws kDataLoss. Any number of threads may share one.
class SortedTableReader {
 public:
  using Visitor = std::function<void(const std::string& key, std::string_view value)>;

  static bool Recognizes(const InputFile& file);
  explicit SortedTableReader(const std::string& path);

  const std::string& path() const { return file_.path(); }
  std::optional<std::string> Find(const std::string& key) const;
  void ForEach(const Visitor& visit) const;

 private:
  void VisitBlock(std::string_view handle, const Visitor& visit) const;
  std::string ReadBlock(std::string_view handle) const;
  [[noreturn]] void Damaged(std::string_view problem) const;

  struct Block {
    std::string limit;  // No key in the block is greater.
    std::string handle;
  };

  InputFile file_;
  std::vector<Block> blocks_;
};

class SortedTableWriter {
 public:
  explicit SortedTableWriter(OutputFile& file) : file_(file) {}

  // Keys must come in increasing order.
  void Add(std::string_view key, std::string_view value);
  // Completes the table. The caller commits the file.
  void Finish();

 private:
  struct Block {
    void Add(std::string_view key, std::string_view value);
    std::string entries;
    std::vector<uint32_t> starts;
  };

  std::string Write(Block block);  // Returns the block's handle.
  void EndDataBlock();

  OutputFile& file_;
  Block data_;
  Block index_;
  std::string last_key_;
};

}  // namespace sluice::internal
