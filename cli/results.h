// What `sluice run` does with what it fetched: it prints that, or writes it to -o and says so.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "sluice/results.h"

namespace sluice::cli {

// Throws UsageError if -o names a format that the run can't give, whichever model it is of.
void CheckOutputFlag(const RunFlags& flags);

// To `out`, or to stdout if that is empty.
void WriteResults(const Strings& names, const std::vector<Tensor>& values, const std::string& out, bool json);

// The same for a row for each example. Stdout and other streams get CSV, or else JSONL.
RowWriter OpenRows(const Strings& names, const std::string& out, bool json);
void FinishRows(RowWriter& rows, const std::string& out, bool json);

}  // namespace sluice::cli
