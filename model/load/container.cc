#include "model/load/container.h"

#include <algorithm>
#include <set>

#include "io/file.h"
#include "io/message.h"
#include "io/text.h"
#include "model/load/locate.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

using Kind = Container::Kind;

// The wire format has no types, so one message may parse as another. But it won't have the name of an op in that place.
bool IsPlausible(const proto::GraphDef& graph) {
  return graph.node_size() > 0 && !graph.node(0).op().empty() && graph.node(0).op()[0] > ' ';
}

bool TryBinary(const InputFile& file, Container& container, proto::SavedModel& saved) {
  proto::MetaGraphDef& meta = container.meta;
  container.kind = Kind::kGraphDef;
  if (file.ReadUpTo(0, 1) != "\x08") {  // A SavedModel's version number.
    if (TryParseBinary(file, *meta.mutable_graph_def()) && IsPlausible(meta.graph_def())) return true;
    container.kind = Kind::kMetaGraph;
    if (TryParseBinary(file, meta) && IsPlausible(meta.graph_def())) return true;
  }
  container.kind = Kind::kSavedModel;
  return TryParseBinary(file, saved) && saved.meta_graphs_size() > 0 && IsPlausible(saved.meta_graphs(0).graph_def());
}

// By the first field that the text names.
Kind KindOfText(std::string_view text) {
  for (text = Trim(text); text.starts_with('#');) text = Trim(text.substr(std::min(text.find('\n'), text.size())));
  const std::string field(text.substr(0, std::min<size_t>(64, text.find_first_of(" \t\r\n:{<"))));
  if (proto::SavedModel::descriptor()->FindFieldByName(field)) return Kind::kSavedModel;
  return proto::MetaGraphDef::descriptor()->FindFieldByName(field) ? Kind::kMetaGraph : Kind::kGraphDef;
}

void ParseText(std::string_view bytes, const std::string& what, Container& container, proto::SavedModel& saved) {
  const std::string converted = HasByteOrderMark(bytes) ? ToUtf8(bytes, what) : "";
  const std::string_view text = HasByteOrderMark(bytes) ? converted : bytes;
  container.kind = KindOfText(text);
  container.meta.Clear();
  switch (container.kind) {
    case Kind::kGraphDef: return ParseMessage(text, *container.meta.mutable_graph_def(), what);
    case Kind::kMetaGraph: return ParseMessage(text, container.meta, what);
    case Kind::kSavedModel: return ParseMessage(text, saved, what);
  }
}

// The graph with just these tags, or else the only one that has them all. With no tags, "serve" settles a choice.
proto::MetaGraphDef& Choose(proto::SavedModel& saved, const std::vector<std::string>& tags, const std::string& what) {
  if (tags.empty() && saved.meta_graphs_size() == 1) return *saved.mutable_meta_graphs(0);
  const auto wanted = tags.empty() ? std::set<std::string>{"serve"} : std::set<std::string>(tags.begin(), tags.end());
  std::vector<proto::MetaGraphDef*> wider;
  std::vector<std::string> offered;
  for (proto::MetaGraphDef& meta : *saved.mutable_meta_graphs()) {
    const std::set<std::string> has(meta.meta_info_def().tags().begin(), meta.meta_info_def().tags().end());
    if (has == wanted) return meta;
    if (std::ranges::includes(has, wanted)) wider.push_back(&meta);
    offered.push_back(StrCat("{", JoinNames({has.begin(), has.end()}), "}"));
  }
  if (wider.size() == 1) return *wider[0];
  throw NotFound(what, " has no graph with the tags {", JoinNames({wanted.begin(), wanted.end()}), "}; it has ",
                 offered.empty() ? "none" : JoinNames(offered));
}

}  // namespace

Container Container::Read(const std::string& path, const std::vector<std::string>& tags) {
  const InputFile file(path);
  const std::string what = StrCat("'", path, "'");
  Container container;
  container.file_bytes = file.size();
  proto::SavedModel saved;
  if (!TryBinary(file, container, saved)) {
    const MappedFile mapped(file);
    const std::string_view bytes = mapped.bytes();
    const std::string foreign = DescribeForeignFile(bytes);
    if (!foreign.empty()) throw InvalidArgument(what, " is not a TensorFlow model: it is ", foreign);
    if (bytes.size() > INT32_MAX) throw InvalidArgument(what, " is over protobuf's limit of 2 GiB for one message");
    if (!LooksLikeText(bytes)) {
      throw InvalidArgument(what, " is not a GraphDef, MetaGraphDef or SavedModel, or else is truncated or damaged");
    }
    ParseText(bytes, what, container, saved);
  }
  if (container.kind == Kind::kSavedModel) container.meta = std::move(Choose(saved, tags, what));
  if (container.meta.graph_def().node_size() == 0) throw InvalidArgument(what, " holds a graph with no nodes");
  return container;
}

}  // namespace sluice::internal
