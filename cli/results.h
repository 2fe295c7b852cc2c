// Where `sluice run` puts what it fetched.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "io/file.h"

namespace sluice::cli {

// To `out`, which is an .npz, an .npy or a folder, or to stdout if that is empty.
void WriteResults(const Strings& names, const std::vector<Tensor>& values, const std::string& out, bool json);

// A row for each example: CSV or JSONL as it comes, or arrays at the end.
class RowWriter {
 public:
  // `key` heads the column that says which example a row is.
  RowWriter(std::string key, Strings names, std::string out, bool json);

  // Each value has a row for each key.
  void Add(const Strings& keys, const std::vector<Tensor>& values);
  void Finish();

 private:
  enum class Format : uint8_t { kCsv, kJsonLines, kArrays };

  std::string CsvHeader() const;
  void CheckShapes(const std::string& key, const std::vector<Tensor>& values);

  std::string key_, out_;
  Strings names_;
  Format format_;
  bool json_;
  int64_t rows_ = 0;
  std::unique_ptr<internal::OutputFile> file_;
  std::vector<Shape> shapes_;  // Of the first example's values.
  std::vector<std::vector<Tensor>> batches_;
  Strings keys_;
};

}  // namespace sluice::cli
