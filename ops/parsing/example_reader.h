// Reads tf.Example records in place. Building their messages costs an allocation for every feature and string: for 30
// features of one value, protobuf's own parser measured three times as slow, and for 100 values a quarter slower.
// Malformed bytes throw kInvalidArgument.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "sluice/dtype.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// One list of values, in the record's own bytes.
struct Feature {
  DType dtype = DType::kInvalid;  // kFloat, kInt64 or kString; kInvalid for a feature that has no list.
  std::string_view list;

  // Returns how many values there are, and unless `out` is null, writes them to it.
  int64_t Read(void* out) const;
};

// Where a name appears twice, the later one counts.
void ForEachFeature(std::string_view example, FunctionRef<void(std::string_view name, Feature)> visit);
// The steps of one list of a tf.SequenceExample, if it has that list.
std::optional<std::vector<Feature>> FindFeatureList(std::string_view example, std::string_view name);

}  // namespace sluice::internal
