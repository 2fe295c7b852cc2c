// The older kind of session, which goes by names.
#include "c_api/import.h"

using namespace sluice;
using namespace sluice::internal;

struct TF_DeprecatedSession {
  explicit TF_DeprecatedSession(const SessionOptions& options) : session(Session(graph.graph, options)) {}

  TF_Graph graph;
  TF_Session session;
};

TF_DeprecatedSession* TF_NewDeprecatedSession(const TF_SessionOptions* options, TF_Status* status) {
  return Guarded(status, [&] { return new TF_DeprecatedSession(LocalOptions(options)); });
}

void TF_CloseDeprecatedSession(TF_DeprecatedSession* session, TF_Status* status) {
  TF_CloseSession(session ? &session->session : nullptr, status);
}

void TF_DeleteDeprecatedSession(TF_DeprecatedSession* session, TF_Status* status) {
  Guarded(status, [&] { delete session; });
}

TF_DeviceList* TF_DeprecatedSessionListDevices(TF_DeprecatedSession* session, TF_Status* status) {
  return TF_SessionListDevices(session ? &session->session : nullptr, status);
}

void TF_ExtendGraph(TF_DeprecatedSession* session, const void* graph_def, size_t length, TF_Status* status) {
  Guarded(status, [&] {
    const std::lock_guard guard(NotNull(session, "session").graph.adding);
    Extend(session->graph.graph, Parse<proto::GraphDef>(BytesOf(graph_def, length)));
  });
}

void TF_Run(TF_DeprecatedSession* session, const TF_Buffer* run_options, const char** input_names, TF_Tensor** inputs,
            int ninputs, const char** output_names, TF_Tensor** outputs, int noutputs, const char** target_names,
            int ntargets, TF_Buffer* run_metadata, TF_Status* status) {
  Guarded(status, [&] {
    std::ranges::fill(ArrayOf(outputs, noutputs, "outputs"), nullptr);
    const Graph& graph = *NotNull(session, "session").graph.graph;
    std::vector<TF_Output> feeds, fetches;
    std::vector<const TF_Operation*> targets;
    for (const char* name : ArrayOf(input_names, ninputs, "input_names"))
      feeds.push_back(ToC(graph.output(TextOf(name, "a name"))));
    for (const char* name : ArrayOf(output_names, noutputs, "output_names"))
      fetches.push_back(ToC(graph.output(TextOf(name, "a name"))));
    for (const char* name : ArrayOf(target_names, ntargets, "target_names"))
      targets.push_back(ToC(graph.operation(TextOf(name, "a name"))));
    TF_SessionRun(&session->session, run_options, feeds.data(), inputs, ninputs, fetches.data(), outputs, noutputs,
                  targets.data(), ntargets, run_metadata, status);
  });
}
