// Writing what a model gave, as arrays or as a table. Every file appears whole or not at all.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/tensor.h"

namespace sluice {

// Each element, with the digits needed to read it back exactly.
std::vector<std::string> ElementTexts(const Tensor& tensor);
// Nested lists. NaN, the infinities and complex numbers are strings, and a string that is not UTF-8 is {"b64": "…"}.
std::string ToJson(const Tensor& tensor);
// A name or a message as a JSON string, which a terminal can show. Bytes that are not UTF-8 become U+FFFD.
std::string JsonString(std::string_view text);

enum class ResultFormat : uint8_t {
  kCsv,        // .csv or .txt
  kTsv,        // .tsv
  kJsonLines,  // .jsonl, .ndjson or .json
  kNpy,        // .npy: one tensor.
  kNpz,        // .npz
  kRecords,    // .tfrecord or .tfrecords: the strings of one tensor.
  kFolder,     // An .npy for each tensor.
};

// By its extension. Throws kInvalidArgument for that of a format which sluice doesn't write, such as ".xlsx".
ResultFormat FormatOfResults(const std::string& path);
// Whether it has a row for each example, and is written as they come.
bool IsTable(ResultFormat format);

struct WrittenTensor {
  std::string name;
  DType dtype;
  Shape shape;
  std::string file;
};

// `path` is of any format but a table's. Throws kInvalidArgument, and writes nothing, if that can't hold the values.
std::vector<WrittenTensor> WriteTensors(const std::string& path, const std::vector<std::string>& names,
                                        const std::vector<Tensor>& values);

// Results that come a batch of examples at a time. A table's first column says which example a row is: `file`, or else
// `row`, from 0. The other formats hold all the results in memory until Finish.
class RowWriter {
 public:
  RowWriter(const std::string& path, ResultFormat format, std::vector<std::string> names);
  RowWriter(const std::string& path, std::vector<std::string> names)
      : RowWriter(path, FormatOfResults(path), std::move(names)) {}
  // Hands a table's text to `sink`, a batch at a time.
  RowWriter(std::function<void(std::string_view)> sink, ResultFormat format, std::vector<std::string> names);
  RowWriter(RowWriter&&) noexcept;
  RowWriter& operator=(RowWriter&&) noexcept;
  ~RowWriter();

  // One value for each name, with a row for each example. `files` are the examples' own, if they are files. Throws
  // kInvalidArgument if the shape of a row changes, which only JSON allows.
  void Add(const std::vector<Tensor>& values, const std::vector<std::string>& files = {});
  // Nothing appears at the path before this. Returns what WriteTensors does, or nothing for a table.
  std::vector<WrittenTensor> Finish();

  int64_t rows() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sluice
