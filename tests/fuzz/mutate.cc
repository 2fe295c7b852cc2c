// Changes to messages that leave them well formed.
#include "graph/ir/graph_def.h"
#include "io/message.h"
#include "sluice/proto/graph.pb.h"
#include "tests/fuzz/targets.h"

namespace sluice::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// All that a message holds, however deep.
struct Contents {
  void Add(Message& message) {
    if (auto* value = dynamic_cast<proto::AttrValue*>(&message)) {
      attrs.push_back(value);
    } else if (auto* node = dynamic_cast<proto::NodeDef*>(&message)) {
      nodes.push_back(node);
    }
    messages.push_back(&message);
    const auto& reflection = *message.GetReflection();
    std::vector<const FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      if (field->type() == FieldDescriptor::TYPE_STRING) {
        names.push_back(field->is_repeated() ? reflection.GetRepeatedString(message, field, 0)
                                             : reflection.GetString(message, field));
      }
      if (field->type() != FieldDescriptor::TYPE_MESSAGE) continue;
      if (!field->is_repeated()) Add(*reflection.MutableMessage(&message, field));
      for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i) {
        Add(*reflection.MutableRepeatedMessage(&message, field, i));
      }
    }
  }

  std::vector<Message*> messages;
  std::vector<proto::AttrValue*> attrs;
  std::vector<proto::NodeDef*> nodes;
  std::vector<std::string> names = {""};
};

void ChangeField(Dice& dice, Message& message, const Contents& all) {
  const auto& r = *message.GetReflection();
  if (message.GetDescriptor()->field_count() == 0) return;
  const FieldDescriptor* field =
      message.GetDescriptor()->field(static_cast<int>(dice.Below(message.GetDescriptor()->field_count())));
  const bool repeated = field->is_repeated();
  if (const int size = repeated ? r.FieldSize(message, field) : 0; size > 0 && dice.OneIn(2)) {
    r.SwapElements(&message, field, static_cast<int>(dice.Below(size)), size - 1);
    r.RemoveLast(&message, field);
    if (dice.OneIn(2)) return;
  }
  const int64_t number = OddAttr(dice, 0).get<int64_t>();
  const auto small = static_cast<int32_t>(number);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return repeated ? r.AddInt32(&message, field, small) : r.SetInt32(&message, field, small);
    case FieldDescriptor::CPPTYPE_INT64:
      return repeated ? r.AddInt64(&message, field, number) : r.SetInt64(&message, field, number);
    case FieldDescriptor::CPPTYPE_BOOL:
      return repeated ? r.AddBool(&message, field, true) : r.SetBool(&message, field, dice.OneIn(2));
    case FieldDescriptor::CPPTYPE_ENUM: {
      const int value = static_cast<int>(dice.Below(26)) + (dice.OneIn(8) ? 100 : 0);
      return repeated ? r.AddEnumValue(&message, field, value) : r.SetEnumValue(&message, field, value);
    }
    case FieldDescriptor::CPPTYPE_STRING: {
      const std::string text = dice.OneIn(4) ? OddText(dice, dice.Among(all.names)) : dice.Among(all.names);
      return repeated ? r.AddString(&message, field, text) : r.SetString(&message, field, text);
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (!repeated && r.HasField(message, field)) return r.ClearField(&message, field);
      return void(repeated ? r.AddMessage(&message, field) : r.MutableMessage(&message, field));
    default: return r.ClearField(&message, field);
  }
}

void ChangeAttr(Dice& dice, proto::AttrValue& attr) {
  Succeeds([&] { internal::AttrToProto(OddAttr(dice, internal::AttrFromProto(std::exchange(attr, {}))), &attr); });
}

void ChangeOp(Dice& dice, proto::NodeDef& node) {
  static const std::vector<std::string> names = OpRegistry::Global().Names();
  const auto& registry = OpRegistry::Global();
  const internal::OpDef* op =
      registry.Find(dice.OneIn(4) ? dice.Among({"Switch", "Merge", "Enter", "Exit", "NextIteration", "Identity",
                                                "LoopCond", "RefSwitch", "RefMerge", "RefEnter"})
                                  : dice.Among(names));
  for (int tries = 0; tries < 20 && std::ssize(op->inputs) != node.input_size(); ++tries)
    op = registry.Find(dice.Among(names));
  node.set_op(op->name);
  auto old = std::move(*node.mutable_attr());
  node.clear_attr();
  for (const internal::AttrDef& attr : op->attrs) {
    if (old.contains(attr.name)) {
      (*node.mutable_attr())[attr.name] = old[attr.name];
    } else if (!attr.default_value && attr.name != "T" && attr.name != "N") {
      internal::AttrToProto(PlainAttr(dice, attr, 2), &(*node.mutable_attr())[attr.name]);
    }
  }
}

void ChangeNode(Dice& dice, proto::NodeDef& node, const proto::NodeDef& other) {
  const std::string source = other.name() + dice.Among({"", "", "", ":1", ":output:0"});
  const internal::OpDef* op = OpRegistry::Global().Find(node.op());
  switch (dice.Below(8)) {
    case 0: return node.add_input(dice.OneIn(4) ? source : "^" + other.name());
    case 1: return node.set_device(dice.Among({"/cpu:1", "/device:CPU:0", "/gpu:0"}));
    case 2:
    case 3: return ChangeOp(dice, node);
    case 4:
      if (op && !op->attrs.empty()) {
        const internal::AttrDef& attr = dice.Among(op->attrs);
        internal::AttrToProto(PlainAttr(dice, attr, 2), &((*node.mutable_attr())[attr.name] = {}));
      }
      return;
    default:
      if (node.input_size() > 0) node.set_input(static_cast<int>(dice.Below(node.input_size())), source);
  }
}

}  // namespace

void MutateMessage(Dice& dice, Message& message) {
  Contents all;
  all.Add(message);
  const int64_t what = dice.Below(8);
  if (what < 4 && !all.attrs.empty()) {
    // Constants hold a graph's shapes and indices, where most of the danger is.
    proto::AttrValue* attr = dice.Among(all.attrs);
    for (int tries = 0; what < 3 && tries < 8 && !attr->has_tensor(); ++tries) attr = dice.Among(all.attrs);
    ChangeAttr(dice, *attr);
  } else if (what < 6 && !all.nodes.empty()) {
    const proto::NodeDef other = *dice.Among(all.nodes);
    ChangeNode(dice, *dice.Among(all.nodes), other);
  } else {
    ChangeField(dice, *dice.Among(all.messages), all);
  }
}

std::string MutateGraph(Dice& dice, std::string_view input) {
  proto::GraphDef graph;
  if (!Succeeds([&] { internal::ParseMessage(input, graph, "it"); })) return "";
  MutateMessage(dice, graph);
  return dice.OneIn(50) ? internal::ToText(graph) : internal::ToBinary(graph);
}

std::string SpliceGraphs(Dice& dice, std::string_view first, std::string_view second) {
  proto::GraphDef a, b;
  if (!internal::TryParseBinary(first, a) || !internal::TryParseBinary(second, b) || a.node().empty()) return "";
  const std::string prefix = StrCat(dice.Below(1000), "/"), end = a.node().rbegin()->name();
  std::vector<std::string*> inputs;
  for (proto::NodeDef& node : *b.mutable_node()) {
    node.set_name(prefix + node.name());
    for (std::string& input : *node.mutable_input()) inputs.push_back(&input.insert(input.starts_with('^'), prefix));
  }
  if (!inputs.empty()) *dice.Among(inputs) = end;
  a.MergeFrom(b);
  return internal::ToBinary(a);
}

}  // namespace sluice::fuzz
