#include "distributed/steps/agreement.h"

#include <algorithm>

#include "distributed/world/world.h"
#include "graph/ir/node.h"
#include "io/coding.h"
#include "io/text.h"

namespace sluice::internal {
namespace {

std::string Digest(std::string_view bytes) { return StrCat("#", Crc32c(bytes)); }

std::string Describe(const AttrValue& value) {
  if (value.is<Tensor>()) return Fingerprint(value.get<Tensor>());
  // Protocol Buffers may write one message's maps in any order, so these bytes prove nothing.
  return value.is<AttrValue::Opaque>() ? "a message" : ToString(value);
}

// Its device is left out, since each rank may name its own.
void AddFacts(const Node& node, std::vector<Fact>& facts) {
  std::vector<std::string> inputs;
  inputs.reserve(node.inputs.size() + node.control_inputs.size());
  for (const Output input : node.inputs) inputs.push_back(input.name());
  for (const Operation input : node.control_inputs) inputs.push_back("^" + input.name());
  facts.push_back(
      {StrCat("node ", node.id), StrCat("'", node.name, "' = ", node.op, "(", JoinNames(inputs, SIZE_MAX), ")")});
  const size_t first = facts.size();
  for (const Attrs::Entry& attr : node.attrs) {
    facts.push_back({StrCat("the attribute ", attr.name, " of ", node.Describe()), Describe(attr.value)});
  }
  std::ranges::sort(std::span(facts).subspan(first), {}, &Fact::subject);
}

std::string Joined(const std::vector<Fact>& facts) {
  std::string text;
  for (const Fact& fact : facts) {
    for (std::string part : {fact.subject, fact.value}) {
      std::ranges::replace(part, '\0', ' ');
      text += part + '\0';
    }
  }
  return text;
}

}  // namespace

std::string Fingerprint(const Tensor& tensor) {
  const std::string form = StrCat(tensor.dtype(), tensor.shape());
  std::string digest;
  if (IsPlain(tensor.dtype())) digest = Digest({static_cast<const char*>(tensor.data()), tensor.byte_size()});
  if (tensor.dtype() == DType::kString) {
    for (const String& text : tensor.values<String>()) digest = Digest(StrCat(digest, text.view()));
  }
  return tensor.size() == 1 ? StrCat(form, " ", FormatValues(tensor), " ", digest) : StrCat(form, " ", digest);
}

void CheckRanksAgree(const std::string& topic, const std::vector<Fact>& facts) {
  World& world = World::Get();
  const std::string what = "a comparison of " + topic, mine = Joined(facts);
  const Dims digests = world.Meet(what, static_cast<int64_t>(AttrName(mine).hash()));
  const auto odd =
      std::ranges::find_if(digests, [&](int64_t digest) { return digest != digests[0]; }) - digests.begin();
  if (odd == digests.size()) return;

  const bool speaks = world.place().rank == 0 || world.place().rank == odd;
  const std::vector<std::string> texts = world.GatherText(what, speaks ? mine : "");
  const std::vector<std::string> first = SplitAt(texts[0], '\0'), other = SplitAt(texts[odd], '\0');
  const size_t at = (std::ranges::mismatch(first, other).in1 - first.begin()) / 2 * 2;
  const auto claim = [&](const std::vector<std::string>& parts) {
    return at + 1 < parts.size() ? StrCat(parts[at], " is ", parts[at + 1]) : "there is no more";
  };
  const bool same_subject = at + 1 < std::min(first.size(), other.size()) && first[at] == other[at];
  throw InvalidArgument("the ranks have different ", topic, ": on rank 0 ", claim(first), ", but on rank ", odd, " ",
                        same_subject ? "it is " + other[at + 1] : claim(other));
}

void CheckRanksHaveSameGraph(const Graph& graph) {
  std::vector<Fact> facts;
  for (const Operation op : graph.operations()) AddFacts(NodeOf(op), facts);
  CheckRanksAgree("graphs", facts);
}

Portion PortionOf(int64_t examples, int rank, int ranks) {
  const auto start = [&](int64_t r) { return r * (examples / ranks) + std::min(r, examples % ranks); };
  return {start(rank), start(rank + 1)};
}

}  // namespace sluice::internal
