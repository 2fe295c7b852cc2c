// Splits delimited text into records.
#pragma once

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

// It is our own since a data set is read in any order, and errors name lines: it starts again at any position.
class CsvScanner {
 public:
  // A space as the delimiter stands for any run of spaces.
  CsvScanner(const InputFile& file, char delimiter, TextPosition start = {});

  // Reads the next record that is not blank. A quote that opens a cell must close at its end, or else this throws
  // kInvalidArgument. Between tabs it is then plain text, since many programs write those files with no quoting.
  bool Next(CsvRecord& record);
  void Seek(TextPosition position);
  TextPosition position() const { return {buffer_offset_ + at_, line_}; }

 private:
  static constexpr int kEnd = -1;

  int Peek() { return at_ < buffer_.size() || Refill() ? static_cast<unsigned char>(buffer_[at_]) : kEnd; }
  bool EndsCell(int c) const { return c == kEnd || c == delimiter_ || c == '\n' || c == '\r'; }
  bool Refill();
  // Reads up to the closing quote, and returns whether there is one.
  bool ReadToClosingQuote(std::string& text);
  // Returns false, having read nothing, if the quote turns out to be plain text.
  bool ReadQuotedCell(std::string& text);
  void ReadCell(CsvRecord& record);

  const InputFile& file_;
  int delimiter_;  // As Peek gives it, so that no byte is taken for the end.
  std::string buffer_;
  uint64_t buffer_offset_;
  size_t at_ = 0;
  int64_t line_;
};

}  // namespace sluice::internal
