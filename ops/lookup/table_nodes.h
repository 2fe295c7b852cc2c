// What loading and saving a model have to know of the nodes of lookup tables, in both their generations.
#pragma once

#include <string_view>

#include "graph/ir/node.h"
#include "graph/schema/run_context.h"
#include "ops/lookup/table.h"

namespace sluice::internal {

// Whether its output is a table's handle.
bool IsTable(const Node& node);
// Whether that table may change once it is filled, so that its contents belong in a checkpoint.
bool IsMutableTable(const Node& node);
// Whether it gives the table at input 0 its whole contents, from a file or from the keys and values at inputs 1 and 2.
bool FillsTable(const Node& node);

// The ops that set and get the whole contents of a table whose handle has this type.
std::string_view TableImportOp(DType handle);
std::string_view TableExportOp(DType handle);

// `handle` is the value of a node for which IsTable holds. The table lasts as long as the session.
LookupTable& TableBehind(SessionState& session, const Tensor& handle);

}  // namespace sluice::internal
