#include <set>

#include "c_api/config.h"
#include "c_api/handles.h"
#include "graph/ir/graph_def.h"
#include "io/file.h"
#include "io/message.h"
#include "io/text.h"
#include "model/model_impl.h"
#include "sluice/proto/model.pb.h"

namespace sluice::internal {
namespace {

// Stricter than Model::Load, as TensorFlow is: the folder itself is the SavedModel, its tags match exactly, and nothing
// runs but its restore op and its init op.
std::unique_ptr<ModelImpl> LoadSavedModel(const std::string& folder, const LoadOptions& options) {
  if (!IsFile(JoinPath(folder, "saved_model.pb")) && !IsFile(JoinPath(folder, "saved_model.pbtxt"))) {
    throw NotFound("'", folder, "' is not a SavedModel: it has no saved_model.pb or saved_model.pbtxt");
  }
  std::unique_ptr<ModelImpl> model = ModelImpl::Open(folder, options);
  const std::vector<std::string>&tags = model->info.tags, &wanted = options.tags;
  if (std::set(tags.begin(), tags.end()) != std::set(wanted.begin(), wanted.end())) {
    throw NotFound("'", folder, "' has no graph with the tags {", JoinNames(wanted), "}; it has {", JoinNames(tags),
                   "}");
  }
  model->Restore();
  model->RunInitOp();
  return model;
}

}  // namespace
}  // namespace sluice::internal

TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* session_options, const TF_Buffer* run_options,
                                         const char* export_dir, const char* const* tags, int tags_len, TF_Graph* graph,
                                         TF_Buffer* meta_graph_def, TF_Status* status) {
  using namespace sluice;
  using namespace sluice::internal;
  return Guarded(status, [&] {
    const std::lock_guard lock(NotNull(graph, "graph").adding);
    if (graph->graph->num_operations() > 0)
      throw InvalidArgument("a SavedModel can only be loaded into an empty graph");
    RunOptionsFromProto(BytesOf(run_options));  // Restoring reads files and runs few nodes, so they are only checked.
    LoadOptions options{.session = LocalOptions(session_options), .trusted = true};
    for (int i = 0; i < tags_len; ++i) options.tags.emplace_back(&NotNull((&NotNull(tags, "tags"))[i], "tags[i]"));
    const std::unique_ptr<ModelImpl> model = LoadSavedModel(&NotNull(export_dir, "export_dir"), options);
    if (meta_graph_def) {
      proto::MetaGraphDef meta = *model->info.stored;
      ExportGraphDef(*model->graph, meta.mutable_graph_def());
      FillBuffer(meta_graph_def, ToBinary(meta));
    }
    graph->graph = model->graph;
    return new TF_Session(std::move(model->session));
  });
}
