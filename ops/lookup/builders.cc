#include "sluice/ops/containers.h"

namespace sluice::ops {
namespace {

Output NewTable(const Scope& s, std::string_view op, DType key_type, DType value_type) {
  return s.OutsideControlFlow().Apply(
      op, {}, {{"key_dtype", key_type}, {"value_dtype", value_type}, {"use_node_name_sharing", true}});
}

}  // namespace

LookupTable::LookupTable(const Scope& s, DType key_type, DType value_type)
    : handle_(NewTable(s, "MutableHashTableV2", key_type, value_type)) {}

LookupTable LookupTable::Fixed(const Scope& s, const Input& keys, const Input& values) {
  LookupTable table(NewTable(s, "HashTableV2", keys.dtype(), values.dtype()));
  table.initializer_ = s.Unnamed().OutsideControlFlow().Add("LookupTableImportV2", {table.handle_, keys, values});
  return table;
}

Output LookupTable::Typed(const Scope& s, const Input& input, AttrName type) const {
  return s.Unnamed().Resolve(input, handle_.op().attrs().Get<DType>(type));
}

Output LookupTable::Find(const Scope& s, const Input& keys, const Input& otherwise) const {
  return s.Apply("LookupTableFindV2", {handle_, Typed(s, keys, "key_dtype"), Typed(s, otherwise, "value_dtype")});
}
Output LookupTable::Size(const Scope& s) const { return s.Apply("LookupTableSizeV2", {handle_}); }
Operation LookupTable::Insert(const Scope& s, const Input& keys, const Input& values) const {
  return s.Add("LookupTableInsertV2", {handle_, Typed(s, keys, "key_dtype"), Typed(s, values, "value_dtype")});
}
Operation LookupTable::Remove(const Scope& s, const Input& keys) const {
  return s.Add("LookupTableRemoveV2", {handle_, Typed(s, keys, "key_dtype")});
}
std::pair<Output, Output> LookupTable::Export(const Scope& s) const {
  const Attrs& attrs = handle_.op().attrs();
  const Operation op = s.Add("LookupTableExportV2", {handle_},
                             {{"Tkeys", attrs.Get<DType>("key_dtype")}, {"Tvalues", attrs.Get<DType>("value_dtype")}});
  return {op.output(0), op.output(1)};
}

}  // namespace sluice::ops
