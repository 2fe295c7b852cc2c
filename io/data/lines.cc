#include "io/data/lines.h"

namespace sluice::internal {

TextLines::TextLines(std::shared_ptr<const InputFile> file) : file_(std::move(file)) {
  constexpr uint64_t kChunkBytes = 1 << 16;
  constexpr char kDosEndOfFile = '\x1a';
  bool filled = false;
  char previous = 0;
  for (uint64_t offset = 0; offset < file_->size();) {
    for (const char c : file_->ReadUpTo(offset, kChunkBytes)) {
      ++offset;
      if (c == '\n' && previous == '\r') {
        starts_.back() = offset;
      } else if (c == '\n' || c == '\r') {
        starts_.push_back(offset);
        filled_.push_back(std::exchange(filled, false));
      } else if (c != ' ' && c != '\t' && c != kDosEndOfFile) {
        filled = true;
      }
      previous = c;
    }
  }
  starts_.push_back(file_->size());
  filled_.push_back(filled);
  while (!filled_.empty() && !filled_.back()) {
    filled_.pop_back();
    starts_.pop_back();
  }
}

Tensor TextLines::Read(std::span<const int64_t> rows) {
  Tensor lines(DType::kString, {std::ssize(rows)});
  for (size_t i = 0; i < rows.size(); ++i) lines.mutable_values<String>()[i] = Line(rows[i]);
  return lines;
}

std::string TextLines::Line(int64_t row) const {
  std::string line = file_->Read(starts_[row], starts_[row + 1] - starts_[row]);
  line.erase(line.find_last_not_of("\r\n") + 1);
  return line;
}

std::string TextLines::PlaceOf(int64_t row) const { return StrCat("line ", row + 1, " of '", file_->path(), "'"); }

std::vector<int64_t> TextLines::FilledRows() const {
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < size(); ++row) {
    if (filled_[row]) rows.push_back(row);
  }
  return rows;
}

}  // namespace sluice::internal
