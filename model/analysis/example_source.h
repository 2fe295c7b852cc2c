#pragma once

#include <memory>
#include <string>

#include "sluice/analysis.h"

namespace sluice::internal {

// Each row of a table, as a serialized tf.Example. Null unless `input` parses those and `source` is a table.
std::shared_ptr<DataSource> ExamplesFrom(const Model& model, Output input, const std::string& source);

}  // namespace sluice::internal
