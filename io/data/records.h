// TFRecord files: each record is its length, a checksum of that, its bytes, and a checksum of those.
#pragma once

#include <memory>
#include <string_view>

#include "io/file.h"
#include "sluice/data.h"

namespace sluice::internal {

bool IsRecordFile(const InputFile& file);
// Its records, as strings. Throws kDataLoss, with the record's number.
std::shared_ptr<DataSource> OpenRecords(InputFile file);
void AppendRecord(OutputFile& file, std::string_view record);

}  // namespace sluice::internal
