// Splits delimited text into records, and works out how a file was delimited.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"

namespace sluice::internal {

struct TextPosition {
  uint64_t offset = 0;
  int64_t line = 1;
};

struct CsvRecord {
  size_t size() const { return ends.size(); }
  // Without its quotes, or else without the spaces around it. Empty past the last cell.
  std::string_view cell(size_t i) const;
  // The number of cells up to the last that holds something.
  size_t used() const;

  TextPosition start;
  std::string text;
  std::vector<size_t> ends;
};

class CsvScanner {
 public:
  // A space as the delimiter stands for any run of spaces.
  CsvScanner(const InputFile& file, char delimiter, TextPosition start = {});

  // Reads the next record that is not blank. Throws kInvalidArgument for a quote that is never closed.
  bool Next(CsvRecord& record);
  void Seek(TextPosition position);
  TextPosition position() const { return {buffer_offset_ + at_, line_}; }

 private:
  static constexpr int kEnd = -1;

  int Peek() { return at_ < buffer_.size() || Refill() ? static_cast<unsigned char>(buffer_[at_]) : kEnd; }
  bool Refill();
  void SkipSpaces();
  void ReadCell(CsvRecord& record);

  const InputFile& file_;
  int delimiter_;  // As Peek gives it, so that no byte is taken for the end.
  std::string buffer_;
  uint64_t buffer_offset_;
  size_t at_ = 0;
  int64_t line_;
};

struct CsvLayout {
  // Judges by the first rows. `named` are columns that the caller expects a header to have.
  static CsvLayout Detect(const InputFile& file, const std::vector<std::string>& named);

  std::optional<double> Number(std::string_view cell) const;

  char delimiter = ',';
  bool decimal_comma = false;
  size_t width = 0;
  std::vector<std::string> header;  // Empty if there is none.
  std::vector<size_t> spacers;      // Columns with no name, and no values but row numbers.
  TextPosition data;                // Past any title and header.
};

}  // namespace sluice::internal
