// Sessions.
#include <algorithm>

#include "c_api/config.h"
#include "c_api/handles.h"
#include "session/runtime/session_impl.h"

using namespace sluice;
using namespace sluice::internal;

namespace {

// A run's arguments in C++ form. Each thread keeps its own, so that a warm run allocates only its results.
struct Arguments {
  std::vector<Output> feeds, fetches;
  std::vector<Operation> targets;
  std::vector<const Tensor*> values;
  std::vector<Tensor> results;
};

template <typename From, typename To>
void FromC(std::span<From> from, std::vector<To>& to) {
  to.clear();
  for (const From& item : from) to.push_back(internal::FromC(item));
}

// libtensorflow doesn't check a feed against its placeholder's shape, and clients rely on that, as when they give a
// convolutional net a larger image. So such a run is tried, and the misfit is named only if it fails.
void Run(SessionImpl& session, Arguments& arguments, const RunOptions& options) {
  Request request = {arguments.feeds, arguments.fetches, arguments.targets};
  for (size_t i = 0; i < arguments.feeds.size(); ++i) {
    const Output input = arguments.feeds[i];
    const Shape& shape = arguments.values[i]->shape();
    const bool exists = input && input.index() >= 0 && input.index() < input.op().num_outputs();
    if (!exists || FeedFits(input.shape(), shape)) continue;
    try {
      request.any_shapes = true;
      return session.Run(request, arguments.values, arguments.results, options);
    } catch (const Error& error) {
      throw error.WithContext(
          StrCat("'", input.op().name(), "' takes shape ", input.shape(), ", but was fed shape ", shape));
    }
  }
  session.Run(request, arguments.values, arguments.results, options);
}

}  // namespace

const SessionOptions& internal::LocalOptions(const TF_SessionOptions* options) {
  static const TF_SessionOptions defaults;
  if (options && !options->target.empty()) {
    throw Unimplemented("sluice has no servers, so it can't reach '", options->target, "'; leave the target empty");
  }
  return (options ? *options : defaults).options;
}

TF_SessionOptions* TF_NewSessionOptions() { return new (std::nothrow) TF_SessionOptions; }
void TF_DeleteSessionOptions(TF_SessionOptions* options) { delete options; }

void TF_SetTarget(TF_SessionOptions* options, const char* target) {
  Guarded(nullptr, [&] { NotNull(options, "options").target = TextOf(target, "target"); });
}

void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length, TF_Status* status) {
  Guarded(status, [&] { NotNull(options, "options").options = SessionOptionsFromProto(BytesOf(config, length)); });
}

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status) {
  return Guarded(status, [&] { return new TF_Session(Session(NotNull(graph, "graph").graph, LocalOptions(options))); });
}

void TF_ExtendSession(TF_Session* session, TF_Status* status) {
  Guarded(status, [&] { NotNull(session, "session"); });
}

void TF_CloseSession(TF_Session* session, TF_Status* status) {
  Guarded(status, [&] { NotNull(session, "session").session.impl().Close(); });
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
    SessionImpl& impl = NotNull(session, "session").session.impl();
    if (impl.is_closed()) throw Cancelled("the session has been closed");

    // It is moved out while in use, in case a kernel runs another session.
    thread_local Arguments spare;
    Arguments arguments = std::move(spare);
    FromC(ArrayOf(inputs, ninputs, "inputs"), arguments.feeds);
    FromC(ArrayOf(outputs, noutputs, "outputs"), arguments.fetches);
    FromC(ArrayOf(targets, ntargets, "targets"), arguments.targets);
    arguments.values.clear();
    for (const TF_Tensor* value : ArrayOf(input_values, ninputs, "input_values")) {
      arguments.values.push_back(&NotNull(value, "a fed tensor").tensor);
    }
    arguments.results.resize(noutputs);

    const std::string_view option_bytes = BytesOf(run_options);
    RunOptions options = option_bytes.empty() ? RunOptions() : RunOptionsFromProto(option_bytes);
    std::optional<RunMetadata> metadata;
    if (run_metadata) options.metadata = &metadata.emplace();
    const auto start = metadata ? std::chrono::system_clock::now() : std::chrono::system_clock::time_point();

    Run(impl, arguments, options);
    if (metadata) FillBuffer(run_metadata, RunMetadataToProto(*metadata, start));
    for (int i = 0; i < noutputs; ++i) fetched[i] = new TF_Tensor{std::move(arguments.results[i])};
    spare = std::move(arguments);
  });
}
