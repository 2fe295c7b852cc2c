#include "io/data/csv_layout.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "io/data/table.h"
#include "io/text.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

using Rows = std::span<const CsvRecord>;
using Names = std::vector<std::string>;

constexpr size_t kSampleRows = 200;

// Cells that stand for a number: spreadsheets' and programs' words for a missing one.
bool IsMissing(std::string_view cell) {
  constexpr std::string_view kWords[] = {"", "na", "n/a", "#n/a", "#div/0!", "#value!", "null", "none", "?", "-"};
  return std::ranges::count(kWords, Lower(std::string(cell))) > 0;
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

// Whether most of the cells that are not missing are numbers.
bool IsNumberColumn(Rows rows, size_t column) {
  int balance = 0;
  for (const CsvRecord& row : rows) {
    if (!IsMissing(row.cell(column))) balance += IsNumeric(row.cell(column)) ? 1 : -1;
  }
  return balance > 0;
}

bool HasNamedCell(const CsvRecord& row, const Names& named) {
  for (size_t i = 0; i < row.size(); ++i) {
    const std::string_view cell = Trim(row.cell(i));
    const auto names_it = [&](const std::string& name) { return EqualButForCase(name, cell); };
    if (std::ranges::any_of(named, names_it) && !IsNumeric(cell)) return true;
  }
  return false;
}

bool HasGapAfter(const CsvRecord& row, const CsvRecord& next) {
  return next.start.line > row.start.line + std::ranges::count(row.text, '\n') + 1;
}

// The first records of a file, under one delimiter.
class Sample {
 public:
  Sample(const InputFile& file, char delimiter, TextPosition start = {}) {
    CsvScanner scanner(file, delimiter, start);
    try {
      for (CsvRecord record; body().size() < kSampleRows && scanner.Next(record);) {
        if (body().empty() && (record.text == "#" || file.ReadUpTo(record.start.offset, 2) == "# ")) ++comments_;
        records_.push_back(record);
      }
    } catch (const Error&) {  // With the right delimiter, reading the file reports it.
    }
  }

  Rows comments() const { return Rows(records_).first(comments_); }
  Rows body() const { return Rows(records_).subspan(comments_); }

 private:
  std::vector<CsvRecord> records_;
  size_t comments_ = 0;
};

// The commonest number of cells, and how many records have it. Of two as common, the later wins, as titles come first.
std::pair<size_t, size_t> CommonSize(Rows rows) {
  std::map<size_t, size_t> counts;
  std::pair<size_t, size_t> best;
  for (const CsvRecord& record : rows) {
    if (const size_t count = ++counts[record.size()]; count >= best.second) best = {record.size(), count};
  }
  return best;
}

// The number of columns, which leaves out separators that trail every row.
size_t WidthOf(Rows rows) {
  const size_t cells = CommonSize(rows).first;
  size_t width = 0;
  for (const CsvRecord& row : rows) {
    if (row.size() == cells) width = std::max(width, row.used());
  }
  return width;
}

// The delimiter that splits the most rows evenly. Commas may be decimal marks, so they lose a tie.
char DetectDelimiter(const InputFile& file) {
  const bool is_tsv = DataExtension(file.path()) == ".tsv";
  char best = is_tsv ? '\t' : ',';
  size_t best_count = 0;
  for (const char candidate : {'\t', ';', ',', '|'}) {
    const Sample sample(file, candidate);
    const auto [cells, count] = CommonSize(sample.body());
    // The texts in a .tsv of one column may have commas, so there another delimiter must split every row.
    if (is_tsv && candidate != '\t' && (best_count > 0 || count < sample.body().size())) continue;
    if (cells > 1 && count > best_count) std::tie(best, best_count) = std::pair(candidate, count);
  }
  if (best_count > 0) return best;
  const Sample words(file, ' ');
  if (words.body().empty()) return best;
  const CsvRecord& last = words.body().back();
  return last.used() > 1 && CountCells(last, IsNumeric) == last.used() ? ' ' : best;
}

// The delimiter, and where the records begin.
CsvLayout DetectStart(const InputFile& file) {
  const std::string head = file.ReadUpTo(0, 5);
  const bool declared = head.size() == 5 && head.starts_with("sep=");  // Excel's way to name the delimiter.
  if (declared) return {.delimiter = head[4], .data = {.offset = head.size()}};
  return {.delimiter = DetectDelimiter(file)};
}

// "1,5" and "0,125" can only be decimals. "1,234" might be a thousand and more, but not where semicolons delimit.
bool DetectDecimalComma(Rows rows, char delimiter) {
  bool likely = false, point = false;
  for (const CsvRecord& record : rows) {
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

// How many rows at the top may be titles and notes: text that is not laid out as the table is.
size_t CountTitles(Rows rows, const Names& named) {
  const size_t cells = CommonSize(rows).first, width = WidthOf(rows);
  size_t count = 0;
  for (; count + 1 < rows.size(); ++count) {
    const CsvRecord& row = rows[count];
    if (IsNumeric(row.cell(0)) || row.used() == width || (row.size() == cells && row.used() != 1)) break;
  }
  // With one column, only a gap sets a title apart.
  for (size_t i = 0; width == 1 && i + 2 < rows.size(); ++i) {
    if (IsNumeric(rows[i].cell(0)) || HasNamedCell(rows[i], named)) break;
    const bool table_follows = IsNumberColumn(rows.subspan(i + 2), 0) || HasNamedCell(rows[i + 1], named);
    if (HasGapAfter(rows[i], rows[i + 1]) && table_follows) count = i + 1;
  }
  return count;
}

// Whether a lone cell above pairs such as "1,5" may be the header of one column, and not a title that is set apart.
bool MayBeOneColumn(Rows rows) {
  const auto gap = [&](size_t i) { return i < rows.size() ? rows[i].start.line - rows[i - 1].start.line : 1; };
  const auto is_one_number = [](const CsvRecord& row) {
    return ParseInteger(row.cell(0)) && ParseReal(StrCat(row.cell(0), ".", row.cell(1)));
  };
  return rows.size() > 1 && rows[0].size() == 1 && gap(1) <= gap(2) &&
         std::all_of(rows.begin() + 1, rows.end(), is_one_number);
}

// pandas and R number the rows, from 0 or from 1, in a first column with no name.
bool HasRowNumbers(Rows rows) {
  if (rows.size() < 2 || !rows[0].cell(0).empty()) return false;
  const size_t skipped = rows[1].cell(0) == "0" ? 1 : 0;
  for (size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].cell(0) != std::to_string(i - skipped)) return false;
  }
  return true;
}

// pandas names a table's columns 0, 1, 2 and so on if nothing else does.
bool CountsColumns(Rows rows, size_t width) {
  if (rows.size() < 2 || width < 2) return false;
  for (size_t i = 0; i < width; ++i) {
    if (rows[0].cell(i) != std::to_string(i) || ParseInteger(rows[1].cell(i))) return false;
  }
  return true;
}

bool IsLikeAName(std::string_view cell) {
  const bool begins_with_digit = !cell.empty() && cell[0] >= '0' && cell[0] <= '9';
  return !begins_with_digit && cell.find_first_of(" /@!?") == std::string_view::npos;
}

// Whether each column has words that are all capitalised alike, and none twice, as a vocabulary has. Any such row would
// pass for a header.
bool IsWordList(Rows rows, size_t width) {
  const auto has_capital = [](std::string_view cell) { return !cell.empty() && cell[0] >= 'A' && cell[0] <= 'Z'; };
  for (size_t i = 0; i < width; ++i) {
    std::set<std::string_view> seen;
    for (const CsvRecord& row : rows) {
      const std::string_view cell = Trim(row.cell(i));
      if (!IsLikeAName(cell) || has_capital(cell) != has_capital(Trim(rows[0].cell(i)))) return false;
      if (!seen.insert(cell).second) return false;
    }
  }
  return true;
}

// Whether a first row of text, with no numbers below to set it off, has a cell that is more like a value than a name.
bool MayBeExample(Rows rows, size_t width) {
  const Rows below = rows.subspan(1);
  for (size_t i = HasRowNumbers(rows) ? 1 : 0; i < width; ++i) {
    const std::string_view cell = Trim(rows[0].cell(i));
    if (IsMissing(cell) && IsNumberColumn(below, i)) return true;
    if (cell.empty()) continue;
    const bool recurs = std::ranges::any_of(below, [&](const CsvRecord& row) { return row.cell(i) == cell; });
    if (recurs || !IsLikeAName(cell)) return true;
  }
  return false;
}

enum class Header : uint8_t {
  kNone,
  kLikely,   // Its cells are words that could be names.
  kCertain,  // It has a name that is expected, or a word above a column of numbers.
};

Error HeaderOrExample(const InputFile& file, const CsvRecord& row) {
  return InvalidArgument("line ", row.start.line, " of '", file.path(), "' may be a header or an example. If it is a ",
                         "header, choose columns by name, as in FILE:NAME. If not, add one or, for one text a line, ",
                         "name the file .txt");
}

Header JudgeHeader(const InputFile& file, Rows rows, size_t width, const Names& named) {
  const CsvRecord& first = rows[0];
  const std::string line = StrCat("line ", first.start.line, " of '", file.path(), "'");
  if (HasNamedCell(first, named)) return Header::kCertain;
  if (CountCells(first, IsMissing) == first.size()) return Header::kNone;
  std::string_view word_over_numbers;
  for (size_t i = 0; i < width; ++i) {
    const std::string_view cell = first.cell(i);
    if (!IsNumeric(cell) && !IsMissing(cell) && IsNumberColumn(rows.subspan(1), i)) word_over_numbers = cell;
  }

  if (CountCells(first, IsNumeric) == 0) {
    if (!word_over_numbers.empty()) return Header::kCertain;
    if (width == 1 && DataExtension(file.path()) == ".txt") return Header::kNone;
    if (!MayBeExample(rows, width)) return Header::kLikely;
    throw HeaderOrExample(file, first);
  }
  if (!word_over_numbers.empty()) {
    throw InvalidArgument(line, " has numbers, but '", word_over_numbers, "' above a column of numbers; correct the ",
                          "cell or, if it is a header, choose columns by name");
  }
  if (!CountsColumns(rows, width)) return Header::kNone;
  constexpr size_t kLongestChanceCount = 3;  // Data often begin "0,1", as a table of cosines does.
  if (width > kLongestChanceCount) return Header::kCertain;
  throw InvalidArgument(line, " may number the columns, as pandas does, or be an example; give the file a header of ",
                        "names, in its place or above it");
}

// Throws if a comment or a title might be an example, which would be lost.
void CheckSkipped(const InputFile& file, Rows comments, Rows titles, Rows table, Header header) {
  if (header == Header::kCertain) return;
  const size_t width = WidthOf(table);
  const bool starts_with_numbers = header == Header::kNone && IsNumberColumn(table, 0);
  for (const CsvRecord& row : comments) {
    if (header == Header::kLikely || starts_with_numbers || width == 1 || row.used() != width) continue;
    throw InvalidArgument("line ", row.start.line, " of '", file.path(), "' may be a comment or an example; delete ",
                          "it, or put its first cell in quotes");
  }
  if (titles.empty() || HasGapAfter(titles.back(), table[0]) || (header == Header::kLikely && width > 1)) return;
  for (const CsvRecord& row : titles) {
    if (starts_with_numbers && CountCells(row, IsNumeric) == 0 && !IsMissing(row.cell(0))) continue;
    throw InvalidArgument("line ", row.start.line, " of '", file.path(), "' has ", Plural(row.used(), "cell"),
                          ", but the table has ", Plural(width, "column"),
                          ". Set a title apart with a blank line, and ",
                          "put a text that holds the delimiter in quotes");
  }
}

}  // namespace

CsvLayout CsvLayout::Detect(const InputFile& file, const Names& named) {
  CsvLayout layout = DetectStart(file);
  const Sample sample(file, layout.delimiter, layout.data);
  const Rows body = sample.body();
  if (body.empty()) return layout;

  layout.width = WidthOf(body);
  if (CommonSize(body).first == 2 && layout.delimiter == ',' && MayBeOneColumn(body)) {
    throw InvalidArgument("line ", body[1].start.line, " of '", file.path(), "' may be two numbers, or one with a ",
                          "decimal comma; name both columns, or use decimal points");
  }
  const Rows titles = body.first(CountTitles(body, named)), table = body.subspan(titles.size());
  const Header header = JudgeHeader(file, table, layout.width, named);
  CheckSkipped(file, sample.comments(), titles, table, header);
  if (header == Header::kLikely && table.size() > 1 && IsWordList(table, layout.width)) {
    throw HeaderOrExample(file, table[0]);
  }
  layout.decimal_comma = DetectDecimalComma(table, layout.delimiter);
  layout.data = table[0].start;
  if (header == Header::kNone) return layout;

  for (size_t i = 0; i < layout.width; ++i) layout.header.emplace_back(Trim(table[0].cell(i)));
  layout.has_row_numbers = layout.width > 1 && HasRowNumbers(table);
  CsvScanner scanner(file, layout.delimiter, layout.data);
  CsvRecord passed;
  scanner.Next(passed);
  layout.data = scanner.position();
  return layout;
}

bool CsvLayout::HasNamedHeader(const InputFile& file, const Names& named) {
  if (named.empty()) return false;
  const CsvLayout start = DetectStart(file);
  const Sample sample(file, start.delimiter, start.data);
  const Rows body = sample.body();
  if (body.empty() || (WidthOf(body) == 1 && DataExtension(file.path()) == ".txt")) return false;
  return HasNamedCell(body[CountTitles(body, named)], named);
}

bool CsvLayout::HoldsNumbers(const InputFile& file) {
  const CsvLayout start = DetectStart(file);
  const Sample sample(file, start.delimiter, start.data);
  const Rows body = sample.body();
  if (body.empty()) return false;
  const CsvRecord& last = body.back();
  const size_t numbers = CountCells(last, IsNumeric);
  return numbers > 0 && numbers + CountCells(last, IsMissing) == last.size();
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
