#include "io/data/csv_scanner.h"

#include <algorithm>

#include "sluice/error.h"

namespace sluice::internal {

std::string_view CsvRecord::cell(size_t i) const {
  if (i >= ends.size()) return {};
  const size_t begin = i == 0 ? 0 : ends[i - 1];
  return {text.data() + begin, ends[i] - begin};
}

size_t CsvRecord::used() const {
  size_t count = size();
  while (count > 0 && cell(count - 1).empty()) --count;
  return count;
}

CsvScanner::CsvScanner(const InputFile& file, char delimiter, TextPosition start)
    : file_(file), delimiter_(static_cast<unsigned char>(delimiter)), buffer_offset_(start.offset), line_(start.line) {}

void CsvScanner::Seek(TextPosition position) {
  buffer_.clear();
  at_ = 0;
  buffer_offset_ = position.offset;
  line_ = position.line;
}

// Reads little after a seek, and more as reading goes on.
bool CsvScanner::Refill() {
  buffer_offset_ += buffer_.size();
  buffer_ = file_.ReadUpTo(buffer_offset_, std::clamp<size_t>(2 * buffer_.size(), 4096, size_t{1} << 16));
  at_ = 0;
  return !buffer_.empty();
}

bool CsvScanner::ReadToClosingQuote(std::string& text) {
  for (++at_; Peek() != kEnd; ++at_) {
    if (Peek() == '"') {
      ++at_;
      if (Peek() != '"') return true;  // A doubled quote stands for one.
    }
    line_ += int{Peek() == '\n'};
    text += static_cast<char>(Peek());
  }
  return false;
}

bool CsvScanner::ReadQuotedCell(std::string& text) {
  const TextPosition opening = position();
  const size_t size_before = text.size();
  const bool is_closed = ReadToClosingQuote(text);
  while (!EndsCell(Peek()) && (Peek() == ' ' || Peek() == '\t')) ++at_;
  if (is_closed && EndsCell(Peek())) return true;
  if (delimiter_ == '\t') {
    Seek(opening);
    text.resize(size_before);
    return false;
  }
  const std::string fault =
      is_closed ? StrCat("closes it in the middle of a cell, on line ", line_) : "never closes it";
  throw InvalidArgument("line ", opening.line, " of '", file_.path(), "' opens a quote and ", fault,
                        "; put the whole cell in quotes, and double each quote that is part of its text");
}

void CsvScanner::ReadCell(CsvRecord& record) {
  std::string& text = record.text;
  while (Peek() == ' ') ++at_;
  if (Peek() != '"' || !ReadQuotedCell(text)) {
    const size_t size_before = text.size();
    for (int c = Peek(); !EndsCell(c); c = Peek()) {
      text += static_cast<char>(c);
      ++at_;
    }
    while (text.size() > size_before && (text.back() == ' ' || text.back() == '\t')) text.pop_back();
  }
  record.ends.push_back(text.size());
}

bool CsvScanner::Next(CsvRecord& record) {
  while (Peek() != kEnd) {
    record.start = position();
    record.text.clear();
    record.ends.clear();
    const bool quoted = Peek() == '"';
    for (ReadCell(record); Peek() == delimiter_; ReadCell(record)) ++at_;
    if (delimiter_ == ' ') record.ends.resize(record.used());
    if (Peek() == '\r') ++at_;
    if (Peek() == '\n') ++at_;
    ++line_;
    if (quoted && record.size() == 1) return true;  // "" is how a table of one column spells an empty cell.
    if (!record.text.empty() && record.text != "\x1a") return true;  // DOS ended files with that.
  }
  return false;
}

}  // namespace sluice::internal
