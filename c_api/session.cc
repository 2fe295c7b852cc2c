// Sessions.
#include <algorithm>

#include "c_api/config.h"
#include "c_api/handles.h"
#include "session/session_impl.h"

namespace {

using sluice::internal::FromC;
using sluice::internal::Guarded;
using sluice::internal::NotNull;

template <typename T>
std::span<T> ArrayOf(T* items, int count, const char* name) {
  if (count < 0) throw sluice::InvalidArgument("'", name, "' can't have ", count, " entries");
  return count == 0 ? std::span<T>() : std::span(&NotNull(items, name), count);
}

// A run's arguments in C++ form. Each thread keeps its own, so that a warm run allocates only its results.
struct Arguments {
  std::vector<sluice::Output> feeds, fetches;
  std::vector<sluice::Operation> targets;
  std::vector<const sluice::Tensor*> values;
  std::vector<sluice::Tensor> results;
};

template <typename From, typename To>
void Convert(std::span<From> from, std::vector<To>& to) {
  to.clear();
  for (const From& item : from) to.push_back(FromC(item));
}

}  // namespace

TF_SessionOptions* TF_NewSessionOptions() { return new TF_SessionOptions; }
void TF_DeleteSessionOptions(TF_SessionOptions* options) { delete options; }

void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length, TF_Status* status) {
  Guarded(status, [&] {
    const TF_Buffer buffer = {config, length};
    NotNull(options, "options").options = sluice::internal::SessionOptionsFromProto(sluice::internal::BytesOf(&buffer));
  });
}

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status) {
  return Guarded(status, [&] {
    return new TF_Session(
        sluice::Session(NotNull(graph, "graph").graph, (options ? *options : TF_SessionOptions()).options));
  });
}

void TF_CloseSession(TF_Session* session, TF_Status* status) {
  Guarded(status, [&] { NotNull(session, "session").closed = true; });
}

void TF_DeleteSession(TF_Session* session, TF_Status* status) {
  Guarded(status, [&] { delete session; });
}

void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int ninputs, const TF_Output* outputs, TF_Tensor** output_values,
                   int noutputs, const TF_Operation* const* targets, int ntargets, TF_Buffer* run_metadata,
                   TF_Status* status) {
  Guarded(status, [&] {
    const std::span<TF_Tensor*> fetched = ArrayOf(output_values, noutputs, "output_values");
    std::ranges::fill(fetched, nullptr);
    if (NotNull(session, "session").closed) throw sluice::Cancelled("the session has been closed");

    // It is moved out while in use, in case a kernel runs another session.
    thread_local Arguments spare;
    Arguments arguments = std::move(spare);
    Convert(ArrayOf(inputs, ninputs, "inputs"), arguments.feeds);
    Convert(ArrayOf(outputs, noutputs, "outputs"), arguments.fetches);
    Convert(ArrayOf(targets, ntargets, "targets"), arguments.targets);
    arguments.values.clear();
    for (const TF_Tensor* value : ArrayOf(input_values, ninputs, "input_values")) {
      arguments.values.push_back(&NotNull(value, "a fed tensor").tensor);
    }
    arguments.results.resize(noutputs);

    const std::string_view option_bytes = sluice::internal::BytesOf(run_options);
    sluice::RunOptions options =
        option_bytes.empty() ? sluice::RunOptions() : sluice::internal::RunOptionsFromProto(option_bytes);
    std::optional<sluice::RunMetadata> metadata;
    if (run_metadata) options.metadata = &metadata.emplace();

    sluice::internal::SessionImpl& impl = session->session.impl();
    const auto plan = impl.PlanFor({arguments.feeds, arguments.fetches, arguments.targets});
    impl.Run(*plan, arguments.values, arguments.results, options);
    if (metadata) sluice::internal::FillBuffer(*run_metadata, sluice::internal::RunMetadataToProto(*metadata));
    for (int i = 0; i < noutputs; ++i) fetched[i] = new TF_Tensor{std::move(arguments.results[i])};
    spare = std::move(arguments);
  });
}
