// Works out how a delimited file was laid out.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/csv_scanner.h"

namespace sluice::internal {

// Each of these judges by the first rows. `named` are columns that the caller expects a header to have.
struct CsvLayout {
  // A row at the top is passed over only if it can't be an example. Where it might, this throws kInvalidArgument.
  static CsvLayout Detect(const InputFile& file, const std::vector<std::string>& named);
  // For text that may be no table at all.
  static bool HasNamedHeader(const InputFile& file, const std::vector<std::string>& named);
  static bool HoldsNumbers(const InputFile& file);

  std::optional<double> Number(std::string_view cell) const;

  char delimiter = ',';
  bool decimal_comma = false;
  size_t width = 0;
  std::vector<std::string> header;  // Empty if there is none.
  bool has_row_numbers = false;     // In a first column with no name.
  TextPosition data;                // Past any title and header.
};

}  // namespace sluice::internal
