#include "io/data/csv_scanner.h"

#include <algorithm>
#include <map>

#include "io/text.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

using Sample = std::vector<CsvRecord>;

constexpr size_t kSampleRows = 200;

// Cells that stand for a number: spreadsheets' and programs' words for a missing one.
bool IsMissing(std::string_view cell) {
  const std::string word = Lower(std::string(cell));
  return word.empty() || word == "na" || word == "n/a" || word == "#n/a" || word == "null" || word == "?";
}

// Under either decimal mark.
bool IsNumeric(std::string_view cell) {
  return CsvLayout().Number(cell) || CsvLayout{.decimal_comma = true}.Number(cell);
}

size_t CountCells(const CsvRecord& record, bool (*test)(std::string_view)) {
  size_t count = 0;
  for (size_t i = 0; i < record.size(); ++i) count += static_cast<size_t>(test(record.cell(i)));
  return count;
}

Sample TakeSample(const InputFile& file, char delimiter, TextPosition start) {
  CsvScanner scanner(file, delimiter, start);
  Sample sample;
  try {
    for (CsvRecord record; sample.size() < kSampleRows && scanner.Next(record);) {
      const bool comment = sample.empty() && (record.text == "#" || file.ReadUpTo(record.start.offset, 2) == "# ");
      if (!comment) sample.push_back(record);
    }
  } catch (const Error&) {  // With the right delimiter, reading the file reports it.
  }
  return sample;
}

// The commonest number of cells, and how many records have it. Of two as common, the later wins, as titles come first.
std::pair<size_t, size_t> CommonWidth(const Sample& sample) {
  std::map<size_t, size_t> counts;
  std::pair<size_t, size_t> best;
  for (const CsvRecord& record : sample) {
    if (const size_t count = ++counts[record.size()]; count >= best.second) best = {record.size(), count};
  }
  return best;
}

// The delimiter that splits the most rows evenly. Commas may be decimal marks, so they lose a tie.
char DetectDelimiter(const InputFile& file) {
  char best = ',';
  size_t best_count = 0;
  for (const char candidate : {'\t', ';', ',', '|'}) {
    const auto [width, count] = CommonWidth(TakeSample(file, candidate, {}));
    if (width > 1 && count > best_count) std::tie(best, best_count) = std::pair(candidate, count);
  }
  if (best_count > 0) return best;
  const Sample words = TakeSample(file, ' ', {});
  const bool numbers = !words.empty() && CountCells(words.back(), IsNumeric) == words.back().used();
  return numbers && words.back().used() > 1 ? ' ' : ',';
}

// "1,5" and "0,125" can only be decimals. "1,234" might be a thousand and more, but not where semicolons delimit.
bool DetectDecimalComma(const Sample& sample, char delimiter) {
  bool likely = false, point = false;
  for (const CsvRecord& record : sample) {
    for (size_t i = 0; i < record.size(); ++i) {
      const std::string_view cell = record.cell(i);
      if (!IsNumeric(cell)) continue;
      point = point || cell.find('.') != std::string_view::npos;
      const size_t comma = cell.find(',');
      if (comma == std::string_view::npos) continue;
      if (cell.size() - comma != 4 || cell.starts_with("0,") || cell.starts_with("-0,")) return true;
      likely = delimiter == ';';
    }
  }
  return likely && !point;
}

// Drops titles and notes from the top: rows of text that are not laid out as the table is.
void DropTitles(Sample& sample, size_t cells, size_t width) {
  size_t first = 0;
  for (; first + 1 < sample.size(); ++first) {
    const CsvRecord& row = sample[first];
    const bool lone = CountCells(row, [](std::string_view cell) { return !cell.empty(); }) == 1;
    if (IsNumeric(row.cell(0)) || row.used() == width || (row.size() == cells && !(lone && row.used() == 1))) break;
  }
  // With one column, only a gap sets a title apart.
  for (size_t i = 0; width == 1 && i + 2 < sample.size() && !IsNumeric(sample[i].cell(0)); ++i) {
    if (sample[i + 1].start.line > sample[i].start.line + 1 && IsNumeric(sample[i + 2].cell(0))) first = i + 1;
  }
  sample.erase(sample.begin(), sample.begin() + static_cast<ptrdiff_t>(first));
}

// Whether a lone cell above pairs such as "1,5" may be the header of one column, and not a title that is set apart.
bool MayBeOneColumn(const Sample& sample) {
  const auto gap = [&](size_t i) { return i < sample.size() ? sample[i].start.line - sample[i - 1].start.line : 1; };
  const auto is_one_number = [](const CsvRecord& row) {
    return ParseInteger(row.cell(0)) && ParseReal(StrCat(row.cell(0), ".", row.cell(1)));
  };
  return sample.size() > 1 && sample[0].size() == 1 && gap(1) <= gap(2) &&
         std::all_of(sample.begin() + 1, sample.end(), is_one_number);
}

// pandas and R number the rows, from 0 or from 1, in a first column with no name.
bool HasRowNumbers(const Sample& sample) {
  if (sample.size() < 2 || !sample[0].cell(0).empty()) return false;
  const size_t skipped = sample[1].cell(0) == "0" ? 1 : 0;
  for (size_t i = 1; i < sample.size(); ++i) {
    if (sample[i].cell(0) != std::to_string(i - skipped)) return false;
  }
  return true;
}

// pandas names a table's columns 0, 1, 2 and so on if nothing else does.
bool IsCountingHeader(const Sample& sample, size_t width) {
  for (size_t i = 0; i < width; ++i) {
    if (sample[0].cell(i) != std::to_string(i) || ParseInteger(sample[1].cell(i))) return false;
  }
  return width > 1;
}

bool HasHeader(const InputFile& file, const Sample& sample, size_t width, const std::vector<std::string>& named) {
  const CsvRecord& first = sample[0];
  std::string_view word_over_numbers;
  for (size_t i = 0; i < width; ++i) {
    const std::string_view cell = first.cell(i);
    if (IsNumeric(cell)) continue;
    if (std::ranges::count(named, cell)) return true;
    if (IsMissing(cell)) continue;
    if (sample.size() > 1 && IsNumeric(sample[1].cell(i))) word_over_numbers = cell;
  }
  if (CountCells(first, IsMissing) == first.size()) return false;
  if (CountCells(first, IsNumeric) == 0) {
    return !word_over_numbers.empty() || width > 1 || LowerExtension(file.path()) != ".txt";
  }
  if (word_over_numbers.empty()) return sample.size() > 1 && IsCountingHeader(sample, width);
  throw InvalidArgument("line ", first.start.line, " of '", file.path(), "' has numbers, but '", word_over_numbers,
                        "' above a column of numbers; correct the cell or, if it is a header, choose columns by name");
}

}  // namespace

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

void CsvScanner::SkipSpaces() {
  while (Peek() == ' ') ++at_;
}

void CsvScanner::ReadCell(CsvRecord& record) {
  std::string& text = record.text;
  SkipSpaces();
  for (bool quoted = Peek() == '"'; quoted;) {
    for (++at_; Peek() != '"'; ++at_) {
      if (Peek() == kEnd) {
        throw InvalidArgument("line ", record.start.line, " of '", file_.path(), "' opens a quote and never closes it");
      }
      line_ += int{Peek() == '\n'};
      text += static_cast<char>(Peek());
    }
    ++at_;
    quoted = Peek() == '"';  // A doubled quote stands for one.
    if (quoted) text += '"';
  }
  const size_t kept = text.size();
  for (int c = 0; (c = Peek()) != kEnd && c != delimiter_ && c != '\n' && c != '\r'; ++at_)
    text += static_cast<char>(c);
  while (text.size() > kept && (text.back() == ' ' || text.back() == '\t')) text.pop_back();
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

CsvLayout CsvLayout::Detect(const InputFile& file, const std::vector<std::string>& named) {
  CsvLayout layout;
  const std::string head = file.ReadUpTo(0, 5);
  const bool declared = head.size() == 5 && head.starts_with("sep=");  // Excel's way to name the delimiter.
  layout.delimiter = declared ? head[4] : DetectDelimiter(file);
  layout.data.offset = declared ? head.size() : 0;
  Sample sample = TakeSample(file, layout.delimiter, layout.data);
  if (sample.empty()) return layout;

  const size_t cells = CommonWidth(sample).first;
  for (const CsvRecord& row : sample) {
    if (row.size() == cells) layout.width = std::max(layout.width, row.used());
  }
  if (cells == 2 && layout.delimiter == ',' && MayBeOneColumn(sample)) {
    throw InvalidArgument("line ", sample[1].start.line, " of '", file.path(), "' may be two numbers, or one with a ",
                          "decimal comma; name both columns, or use decimal points");
  }
  DropTitles(sample, cells, layout.width);
  layout.decimal_comma = DetectDecimalComma(sample, layout.delimiter);
  layout.data = sample[0].start;
  if (HasHeader(file, sample, layout.width, named)) {
    for (size_t i = 0; i < layout.width; ++i) layout.header.emplace_back(Trim(sample[0].cell(i)));
    if (layout.width > 1 && HasRowNumbers(sample)) layout.spacers.push_back(0);
    for (size_t i = 0; i < layout.width; ++i) {
      if (std::ranges::all_of(sample, [&](const CsvRecord& row) { return row.cell(i).empty(); }))
        layout.spacers.push_back(i);
    }
    CsvScanner scanner(file, layout.delimiter, layout.data);
    scanner.Next(sample[0]);
    layout.data = scanner.position();
  }
  return layout;
}

std::optional<double> CsvLayout::Number(std::string_view cell) const {
  if (!decimal_comma) {
    if (const std::optional<double> plain = ParseReal(cell)) return plain;
  }
  std::string text = Lower(std::string(cell));
  if (text == "true" || text == "false") return text == "true";
  if (decimal_comma && text.find('.') != std::string::npos) return std::nullopt;
  if (decimal_comma) std::ranges::replace(text, ',', '.');
  // Spreadsheets' minus sign and no-break space.
  for (const auto& [typeset, plain] : {std::pair<std::string_view, char>{"\u2212", '-'}, {"\u00a0", ' '}}) {
    for (size_t at = 0; (at = text.find(typeset)) != std::string::npos;) text.replace(at, typeset.size(), 1, plain);
  }
  return ParseReal(Trim(text));
}

}  // namespace sluice::internal
