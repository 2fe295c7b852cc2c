#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "io/data/convert.h"
#include "io/data/csv_layout.h"
#include "io/data/table.h"
#include "io/text.h"

namespace sluice::internal {
namespace {

// Keeps one batch of records in memory, and the position of a few of the rest.
class CsvTable : public Table {
 public:
  CsvTable(std::shared_ptr<const InputFile> file, const std::vector<std::string>& named)
      : file_(std::move(file)), layout_(CsvLayout::Detect(*file_, named)), scanner_(*file_, layout_.delimiter) {
    for (size_t column = 0; column < layout_.header.size(); ++column) {
      if (layout_.header[column].empty()) spacers_.push_back(column);
      columns_alike_[FoldCase(layout_.header[column])].push_back(column);
    }
    scanner_.Seek(layout_.data);
    for (CsvRecord record; scanner_.Next(record); ++size_) {
      if (size_ % kRowsPerMark == 0) marks_.push_back(record.start);
      if (record.size() < layout_.width || record.used() > layout_.width) {
        const size_t cells = std::max(record.used(), std::min(record.size(), layout_.width));
        throw InvalidArgument(LineOf(record), " has ", Plural(cells, "cell"), ", but the table has ",
                              Plural(layout_.width, "column"));
      }
      if (scanner_.position().line > record.start.line + 1) RefuseSwallowedRows(record, scanner_.position().offset);
      std::erase_if(spacers_, [&](size_t column) { return HasValue(record, column); });
    }
    next_row_ = size_;
    RefuseTotals();
  }

  const std::vector<std::string>& fields() override { return layout_.header; }
  int64_t size() override { return size_; }
  std::shared_ptr<DataSource> Select(const std::vector<std::string>& fields, DType dtype) override;

  std::string PlaceOf(int64_t row) override { return LineOf(Load({&row, 1})[0]); }

  Tensor Cell(int64_t row, const std::string& field, DType dtype) override {
    const std::vector<size_t> columns = ColumnsNamed({field});
    if (Load({&row, 1})[0].cell(columns[0]).empty()) return {};
    return Read({&row, 1}, columns, dtype).Reshaped({});
  }

  // [rows, columns].
  Tensor Read(std::span<const int64_t> rows, const std::vector<size_t>& columns, DType dtype) {
    const std::vector<CsvRecord>& records = Load(rows);
    DType parsed = IsInteger(dtype) ? DType::kInt64 : DType::kDouble;
    if (dtype == DType::kString) parsed = dtype;
    Tensor cells(parsed, {std::ssize(rows), std::ssize(columns)});
    int64_t at = 0;
    for (const CsvRecord& record : records) {
      for (const size_t column : columns) {
        if (parsed == DType::kString) cells.mutable_values<String>()[at] = record.cell(column);
        if (parsed == DType::kInt64) cells.mutable_values<int64_t>()[at] = Integer(record, column);
        if (parsed == DType::kDouble) cells.mutable_values<double>()[at] = Number(record, column);
        ++at;
      }
    }
    return ConvertExactly(cells, dtype, [&](int64_t i) { return LineOf(records[i]); });
  }

 private:
  static constexpr int64_t kRowsPerMark = 8;

  bool HasValue(const CsvRecord& record, size_t column) const {
    if (column == 0 && layout_.has_row_numbers) return !ParseInteger(record.cell(0));
    return !record.cell(column).empty();
  }

  // Two stray quotes can pass for the ends of one cell of many lines. Each of those lines is then a whole row, which is
  // telling by itself between tabs. Texts do have commas, so there a column must hold a number on every line as well.
  void RefuseSwallowedRows(const CsvRecord& record, uint64_t end) const {
    if (layout_.width < 2) return;
    std::vector<bool> holds_numbers(record.size(), true);
    for (const std::string& line : SplitAt(file_->Read(record.start.offset, end - record.start.offset), '\n')) {
      if (Trim(line).empty()) continue;
      const std::vector<std::string> cells = SplitAt(line, layout_.delimiter);
      if (cells.size() != record.size()) return;
      for (size_t i = 0; i < cells.size(); ++i) holds_numbers[i] = holds_numbers[i] && layout_.Number(Trim(cells[i]));
    }
    if (layout_.delimiter != '\t' && std::ranges::count(holds_numbers, true) == 0) return;
    throw InvalidArgument(LineOf(record), " opens a quote that takes in the next lines, though they look like rows; ",
                          "put the whole cell in quotes, and double each quote that is part of its text");
  }

  // A spreadsheet's last row may be sums, which would pass for an example.
  void RefuseTotals() {
    if (size_ < 3 || layout_.width < 2) return;
    const int64_t row = size_ - 1;
    const CsvRecord& last = Load({&row, 1})[0];
    const std::string title = Lower(std::string(last.cell(0)));
    if (title != "total" && title != "totals" && title != "grand total") return;
    for (size_t i = 1; i < last.size(); ++i) {
      if (!last.cell(i).empty() && !layout_.Number(last.cell(i))) return;
    }
    throw InvalidArgument(LineOf(last), " looks like a row of totals; delete it or, if it is an example, move it up");
  }

  const std::vector<CsvRecord>& Load(std::span<const int64_t> rows) {
    if (std::ranges::equal(rows, loaded_rows_)) return loaded_;
    loaded_rows_.clear();
    loaded_.resize(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] != next_row_) {
        scanner_.Seek(marks_[rows[i] / kRowsPerMark]);
        next_row_ = rows[i] - rows[i] % kRowsPerMark;
      }
      for (; next_row_ <= rows[i]; ++next_row_) {
        if (!scanner_.Next(loaded_[i])) throw DataLoss("'", file_->path(), "' changed while it was being read");
      }
    }
    loaded_rows_.assign(rows.begin(), rows.end());
    return loaded_;
  }

  std::optional<size_t> ColumnCalled(const std::string& name) const {
    const auto alike = columns_alike_.find(FoldCase(name));
    if (alike == columns_alike_.end()) return std::nullopt;
    std::vector<std::string> spellings;
    for (const size_t column : alike->second) spellings.push_back(layout_.header[column]);
    const std::string* found = MatchField(spellings, name);
    if (std::ranges::count(spellings, *found) > 1) throw InvalidArgument("'", file_->path(), "' has two '", name, "'");
    return alike->second[found - spellings.data()];
  }

  // By name or, failing that, by number from 0, or by a range of numbers such as "1-4".
  std::vector<size_t> ColumnsNamed(const std::vector<std::string>& names) const {
    const std::vector<std::string>& header = layout_.header;
    std::vector<size_t> columns;
    for (size_t column = 0; names.empty() && column < layout_.width; ++column) {
      if (!std::ranges::binary_search(spacers_, column)) columns.push_back(column);
    }
    for (const std::string& name : names) {
      if (const std::optional<size_t> column = ColumnCalled(name)) {
        columns.push_back(*column);
        continue;
      }
      const std::vector<std::string> ends = SplitAt(name, '-');
      const int64_t first = ParseInteger(ends.front()).value_or(-1), last = ParseInteger(ends.back()).value_or(-1);
      if (ends.size() > 2 || first < 0 || last < first || std::cmp_greater_equal(last, layout_.width)) {
        throw NotFound("'", file_->path(), "' has no column '", name, "'; ",
                       header.empty() ? StrCat("it has no header, so number its ", layout_.width, " columns from 0")
                                      : "it has " + JoinNames(header, 50));
      }
      for (int64_t column = first; column <= last; ++column) columns.push_back(column);
    }
    return columns;
  }

  // The narrowest of int64, float32 and string that holds every cell. A column's first cell says if it is text.
  DType InferType(const std::vector<size_t>& columns) {
    if (size_ == 0) return DType::kInt64;
    if (first_row_.size() == 0) first_row_ = Load(std::array{int64_t{0}})[0];
    for (const size_t column : columns) {
      if (!first_row_.cell(column).empty() && !layout_.Number(first_row_.cell(column))) return DType::kString;
    }
    // The rows are looked at once for all the columns, and only as far as some question needs.
    holds_integers_.resize(layout_.width, true);
    const auto all_hold_integers = [&] {
      return std::ranges::all_of(columns, [&](size_t column) { return holds_integers_[column]; });
    };
    for (; rows_inferred_ < size_ && all_hold_integers(); ++rows_inferred_) {
      const CsvRecord& record = Load({&rows_inferred_, 1})[0];
      for (size_t column = 0; column < layout_.width; ++column)
        holds_integers_[column] = holds_integers_[column] && ParseInteger(record.cell(column));
    }
    return all_hold_integers() ? DType::kInt64 : DType::kFloat;
  }

  double Number(const CsvRecord& record, size_t column) const {
    const std::string_view cell = record.cell(column);
    if (const std::optional<double> number = layout_.Number(cell)) return *number;
    if (cell.empty()) throw InvalidArgument(CellAt(record, column), " is empty, where a number is needed");
    const bool marks = cell.find_first_of(".,") != std::string_view::npos && cell.back() >= '0' && cell.back() <= '9';
    throw InvalidArgument(CellAt(record, column), " holds '", cell.substr(0, 60), "', which is not a number",
                          marks ? "; use one decimal mark throughout, and no thousands separators" : "");
  }

  int64_t Integer(const CsvRecord& record, size_t column) const {
    if (const std::optional<int64_t> integer = ParseInteger(record.cell(column))) return *integer;
    const double number = Number(record, column);
    if (number == std::trunc(number) && std::abs(number) < kInexactIntegers) return static_cast<int64_t>(number);
    throw InvalidArgument(CellAt(record, column), " holds '", record.cell(column), "', where an integer is needed");
  }

  std::string LineOf(const CsvRecord& record) const {
    return StrCat("line ", record.start.line, " of '", file_->path(), "'");
  }
  std::string CellAt(const CsvRecord& record, size_t column) const {
    const std::string name = layout_.header.empty() ? StrCat(column) : StrCat("'", layout_.header[column], "'");
    return StrCat(LineOf(record), ", column ", name, ",");
  }

  std::shared_ptr<const InputFile> file_;
  CsvLayout layout_;
  CsvScanner scanner_;
  std::vector<size_t> spacers_;  // Columns with no name, and no values but row numbers.
  int64_t size_ = 0;
  int64_t next_row_ = 0;  // The one that the scanner is at.
  std::vector<TextPosition> marks_;
  std::vector<int64_t> loaded_rows_;
  std::vector<CsvRecord> loaded_;
  std::unordered_map<std::string, std::vector<size_t>> columns_alike_;  // By their names, with case folded.
  CsvRecord first_row_;
  int64_t rows_inferred_ = 0;
  std::vector<bool> holds_integers_;  // In those rows.
};

class CsvColumns : public DataSource {
 public:
  CsvColumns(std::shared_ptr<CsvTable> table, std::vector<size_t> columns, DType dtype, bool as_vector)
      : table_(std::move(table)), columns_(std::move(columns)), dtype_(dtype), as_vector_(as_vector) {}

  int64_t size() const override { return table_->size(); }
  Tensor Read(std::span<const int64_t> rows) override {
    const Tensor cells = table_->Read(rows, columns_, dtype_);
    return as_vector_ ? cells.Reshaped({cells.size()}) : cells;
  }

 private:
  std::shared_ptr<CsvTable> table_;
  std::vector<size_t> columns_;
  DType dtype_;
  bool as_vector_;
};

std::shared_ptr<DataSource> CsvTable::Select(const std::vector<std::string>& fields, DType dtype) {
  const std::vector<size_t> columns = ColumnsNamed(fields);
  return std::make_shared<CsvColumns>(std::static_pointer_cast<CsvTable>(shared_from_this()), columns,
                                      dtype == DType::kInvalid ? InferType(columns) : dtype,
                                      !fields.empty() && columns.size() == 1);
}

}  // namespace

std::shared_ptr<Table> OpenCsv(std::shared_ptr<const InputFile> file, const std::vector<std::string>& named) {
  return std::make_shared<CsvTable>(std::move(file), named);
}

}  // namespace sluice::internal
