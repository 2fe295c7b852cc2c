// Text with one example a line.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/file.h"
#include "sluice/data.h"

namespace sluice::internal {

// A file's lines, as strings without their LF, CRLF or CR. Blank ones count, but for those that end the file.
class TextLines : public DataSource {
 public:
  explicit TextLines(std::shared_ptr<const InputFile> file);

  int64_t size() const override { return std::ssize(starts_) - 1; }
  Tensor Read(std::span<const int64_t> rows) override;

  std::string Line(int64_t row) const;
  // "line 7 of 't.txt'".
  std::string PlaceOf(int64_t row) const;
  // The rows that hold more than spaces and tabs.
  std::vector<int64_t> FilledRows() const;

 private:
  std::shared_ptr<const InputFile> file_;
  std::vector<uint64_t> starts_ = {0};  // And the end of the last.
  std::vector<bool> filled_;
};

}  // namespace sluice::internal
