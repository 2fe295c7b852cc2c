// Fits a node to its op's schema: which inputs belong to which argument, the attributes that follow from them, and the
// types of its outputs.
#include <algorithm>

#include "core/limits.h"
#include "graph/ir/attr_visit.h"
#include "graph/schema/infer.h"

namespace sluice::internal {
namespace {

using Kind = AttrValue::Kind;

bool IsTypeList(const OpDef& op, const ArgDef& arg) {
  const AttrDef* attr = op.FindAttr(arg.type_attr);
  return attr && attr->is_list;
}

// How many tensors `arg` stands for, if the attributes say.
std::optional<int64_t> CountOf(const OpDef& op, const ArgDef& arg, const Attrs& attrs) {
  const bool counted = !arg.count_attr.empty();
  if (!counted && !IsTypeList(op, arg)) return 1;
  const AttrValue* value = attrs.Find(counted ? arg.count_attr : arg.type_attr);
  if (!value) return std::nullopt;
  const int64_t count = counted ? value->get<int64_t>() : static_cast<int64_t>(value->list_size());
  if (count < 0 || count > INT_MAX) throw InvalidArgument("'", arg.name, "' can't be a list of ", count, " tensors");
  return count;
}

// The type of the tensor at `position` in `arg`.
DType TypeOf(const ArgDef& arg, int64_t position, const Attrs& attrs) {
  if (arg.type_attr.empty()) return arg.type;
  const AttrValue* value = attrs.Find(arg.type_attr);
  if (value && value->is_list()) return value->get<std::vector<DType>>()[position];
  return attrs.Get<DType>(arg.type_attr);
}

DType TypeOf(Output input) { return input ? InfoOf(input).dtype : DType::kInvalid; }

void InferTypeAttrs(Node& node, const OpDef& op) {
  std::vector<const AttrDef*> defaults;
  for (size_t a = 0, i = 0; a < op.inputs.size(); ++a) {
    const ArgDef& arg = op.inputs[a];
    std::vector<DType> types;
    for (; i < node.inputs.size() && node.input_args[i] == a; ++i) types.push_back(TypeOf(node.inputs[i]));
    if (arg.type_attr.empty() || node.attrs.Find(arg.type_attr)) continue;
    if (IsTypeList(op, arg)) {
      node.attrs.Set(arg.type_attr, std::move(types));
    } else if (const auto known = std::ranges::find_if(types, SizeOf); known != types.end()) {
      node.attrs.Set(arg.type_attr, *known);
      // TensorFlow has widened many index types over the years, and its older versions reject the new attributes.
      const AttrDef* attr = op.FindAttr(arg.type_attr);
      if (attr && attr->name != "T" && IsInteger(*known) && attr->default_value == *known) defaults.push_back(attr);
    }
  }
  for (const AttrDef* attr : defaults) node.attrs.Erase(attr->name);
}

// TensorFlow gives each new attribute a default that keeps the old behaviour, and that is nearly always zero or empty.
bool LooksLikeADefault(const AttrValue& value) {
  if (value.is_list()) return value.list_size() == 0;
  if (value.is<PartialShape>()) return !value.get<PartialShape>().has_rank();
  return value == 0 || value == 0.0 || value == false || value == "" || value == DType::kInvalid;
}

template <typename T>
void CheckAllowed(const AttrDef& attr, const std::vector<T>& allowed, const AttrValue& value) {
  if (allowed.empty()) return;
  for (const T& item : value.is_list() ? value.get<std::vector<T>>() : std::vector{value.get<T>()}) {
    if (std::ranges::find(allowed, item) != allowed.end()) continue;
    throw InvalidArgument("the attribute '", attr.name, "' is ", AttrValue(item), ", but must be one of ",
                          AttrValue(allowed));
  }
}

void CheckAttr(const AttrDef& attr, Attrs& attrs) {
  AttrValue value = *attrs.Find(attr.name);
  if (attr.kind == Kind::kOpaque && value.kind() == Kind::kOpaque) return;  // One function, or a list of them.
  if (value.kind() != attr.kind || value.is_list() != attr.is_list) {
    // An empty list has no kind on the wire, and C++ callers write 1 for 1.0.
    if (attr.is_list && value.is_list() && value.list_size() == 0) {
      value = EmptyList(attr.kind);
    } else if (attr.kind == Kind::kFloat && !attr.is_list && value.is<int64_t>()) {
      value = static_cast<double>(value.get<int64_t>());
    } else {
      throw InvalidArgument("the attribute '", attr.name, "' holds the wrong kind of value: ", value);
    }
    attrs.Set(attr.name, value);
  }
  if (attr.minimum && (attr.is_list || attr.kind == Kind::kInt)) {
    const int64_t size = attr.is_list ? static_cast<int64_t>(value.list_size()) : value.get<int64_t>();
    if (size < *attr.minimum) {
      throw InvalidArgument("the attribute '", attr.name, "' is ", value, ", but ", attr.is_list ? "its length " : "",
                            "must be at least ", *attr.minimum);
    }
  }
  CheckAllowed(attr, attr.allowed_types, value);
  CheckAllowed(attr, attr.allowed_strings, value);
}

void CompleteAttrs(Node& node, const OpDef& op) {
  for (const Attrs::Entry& entry : node.attrs) {
    if (entry.name.starts_with('_') || op.FindAttr(entry.name) || LooksLikeADefault(entry.value)) continue;
    throw InvalidArgument("the attribute '", entry.name, "' = ", entry.value, " is not one that sluice knows for ",
                          op.name, "; it may come from a newer TensorFlow");
  }
  for (const AttrDef& attr : op.attrs) {
    if (node.attrs.Find(attr.name)) {
      CheckAttr(attr, node.attrs);
    } else if (attr.default_value) {
      node.attrs.Set(attr.name, *attr.default_value);
    } else {
      throw InvalidArgument("the attribute '", attr.name, "' is missing");
    }
  }
}

DType WantedType(const Node& node, const OpDef& op, int i) {
  const auto first = std::ranges::lower_bound(node.input_args, node.input_args[i]) - node.input_args.begin();
  return TypeOf(op.inputs[node.input_args[i]], i - first, node.attrs);
}

void CheckInputTypes(const Node& node, const OpDef& op) {
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const DType found = TypeOf(node.inputs[i]), wanted = WantedType(node, op, i);
    if (found == DType::kInvalid || found == wanted) continue;
    throw InvalidArgument("input '", op.inputs[node.input_args[i]].name, "' must be ", wanted, ", but '",
                          node.inputs[i].name(), "' is ", found);
  }
}

std::vector<TensorInfo> MakeOutputs(const Node& node, const OpDef& op) {
  // RefSwitch and its kin pass on whatever they get, which in a frozen graph is a constant.
  const bool given_plain = !op.inputs.empty() && op.inputs[0].is_ref && !op.writes_variables && node.inputs[0] &&
                           !InfoOf(node.inputs[0]).is_ref;
  std::vector<TensorInfo> outputs;
  for (const ArgDef& arg : op.outputs) {
    const int64_t count = CountOf(op, arg, node.attrs).value_or(0);
    if (count > kMaxOutputs) throw InvalidArgument(count, " outputs are over the limit of ", kMaxOutputs);
    for (int64_t i = 0; i < count; ++i) {
      outputs.push_back({.dtype = TypeOf(arg, i, node.attrs), .is_ref = arg.is_ref && !given_plain});
    }
  }
  return outputs;
}

}  // namespace

std::vector<uint8_t> MatchInputs(const OpDef& op, int count, Attrs& attrs) {
  // Lists whose length no attribute gives share the inputs that are left over.
  int64_t fixed = 0, open = 0;
  for (const ArgDef& arg : op.inputs) {
    const std::optional<int64_t> given = CountOf(op, arg, attrs);
    if (given) {
      fixed += *given;
    } else {
      ++open;
    }
  }
  if (open ? count < fixed || (count - fixed) % open != 0 : count != fixed) {
    throw InvalidArgument("wanted ", open ? "lists and " : "", fixed, " inputs, but found ", count);
  }
  std::vector<uint8_t> args;
  for (size_t a = 0; a < op.inputs.size(); ++a) {
    const ArgDef& arg = op.inputs[a];
    const int64_t size = CountOf(op, arg, attrs).value_or(open ? (count - fixed) / open : 0);
    if (!arg.count_attr.empty()) attrs.Set(arg.count_attr, size);
    args.insert(args.end(), size, static_cast<uint8_t>(a));
  }
  return args;
}

void Bind(Node& node, const OpDef& op) {
  node.def = nullptr;
  node.input_args = MatchInputs(op, static_cast<int>(node.inputs.size()), node.attrs);
  InferTypeAttrs(node, op);
  node.written_attrs = static_cast<int>(node.attrs.size());
  CompleteAttrs(node, op);
  CheckInputTypes(node, op);
  node.outputs = MakeOutputs(node, op);
  node.flow = FlowOf(op.name);
  node.def = &op;
}

std::pair<int, int> OutputsNamed(const Node& node, std::string_view name) {
  int first = 0;
  for (const ArgDef& arg : node.def->outputs) {
    const int count = static_cast<int>(CountOf(*node.def, arg, node.attrs).value_or(0));
    if (arg.name == name || node.def->outputs.size() == 1) return {first, count};
    first += count;
  }
  throw InvalidArgument(node.Describe(), " has no output named '", name, "'");
}

DType InputType(const Node& node, int i) { return WantedType(node, *node.def, i); }

}  // namespace sluice::internal
