#include <algorithm>

#include "cli/inputs.h"
#include "cli/results.h"
#include "cli/terminal.h"
#include "graph/ir/node.h"
#include "io/data/convert.h"
#include "io/text.h"
#include "session/runtime/session_impl.h"

namespace sluice::cli {
namespace {

// Which nodes can run, by id, given `fed`.
std::vector<bool> Runnable(const Graph& graph, const std::vector<Output>& fed) {
  const std::vector<Operation> operations = graph.operations();
  std::vector<bool> runnable(operations.size(), true);
  const auto is_fed = [&](Output tensor) { return std::ranges::count(fed, tensor) > 0; };
  for (std::vector<bool> before; before != runnable;) {  // Each sweep follows one more loop round.
    before = runnable;
    for (const Operation op : operations) {
      bool can = op.is_supported() && (!IsPlaceholder(op) || HasDefault(op)) && !op.type().starts_with("Restore");
      for (const Output input : op.inputs()) can = can && (runnable[input.op().id()] || is_fed(input));
      for (const Operation input : op.control_inputs()) can = can && runnable[input.id()];
      runnable[op.id()] = can || (op.num_outputs() == 1 && is_fed(op.output()));
    }
  }
  return runnable;
}

// Adds the outputs of the matching nodes that have a value in this run, and whose running changes nothing.
void AddDumps(OpenModel& model, const Strings& patterns, const std::vector<Output>& fed, std::vector<Named>& fetches) {
  const std::vector<bool> runnable = Runnable(model.graph(), fed);
  for (const std::string& pattern : patterns) {
    int matched = 0, usable = 0;
    for (const Operation op : model.graph().operations()) {
      if (!internal::GlobMatch(pattern, op.name())) continue;
      ++matched;
      if (!runnable[op.id()] || model.anatomy().HasSideEffects(op)) continue;
      for (const Output tensor : op.outputs()) {
        if (!IsFetchable(tensor) || (internal::InfoOf(tensor).is_ref && !internal::IsVariable(internal::NodeOf(op))))
          continue;
        ++usable;
        if (!std::ranges::count(fetches, ShortName(tensor), &Named::name))
          fetches.push_back({ShortName(tensor), tensor});
      }
    }
    if (matched == 0) throw NotFound("--dump '", pattern, "' matches no node");
    if (usable == 0) {
      throw InvalidArgument("--dump '", pattern,
                            "' matches only nodes that are in loops or branches, change state, or ",
                            "need inputs that are not fed");
    }
  }
}

// What one run asks for.
struct Request {
  Request(OpenModel& model, const RunFlags& flags, const std::optional<std::vector<Output>>& fed) {
    for (const std::string& name : flags.fetches) {
      if (!std::ranges::count(fetches, name, &Named::name)) fetches.push_back(model.Result(name));
    }
    for (const std::string& name : flags.targets) targets.push_back(model.Result(name).tensor.op());
    try {
      if (fetches.empty() && targets.empty()) fetches = model.DefaultOutputs(fed);
    } catch (const Error&) {
      if (flags.dumps.empty()) throw;
    }
    std::erase_if(fetches, [&](const Named& fetch) {
      if (fetch.tensor.index() < 0) targets.push_back(fetch.tensor.op());
      return fetch.tensor.index() < 0;
    });
  }

  Strings names() const {
    Strings names;
    for (const Named& fetch : fetches) names.push_back(fetch.name);
    return names;
  }

  std::vector<Named> fetches;
  std::vector<Operation> targets;
};

// One row for each example of the batch. A lone example owns the whole of a result that has no batch axis.
Tensor RowsOf(const Tensor& result, const Named& fetch, const Batch& batch, const Data& data) {
  const bool by_example = result.rank() > 0 && result.dim(0) == batch.padded_size;
  if (data.takes_batches() && by_example) return result.Rows(0, batch.size);
  if (batch.padded_size == 1) return internal::AsOneRow(result);
  throw InvalidArgument("'", fetch.name, "' has shape ", result.shape(), " for a batch of ", batch.padded_size,
                        ", so it has no row for each example; pass --batch 1, or average it with `sluice eval`");
}

void Stream(OpenModel& model, const CommonFlags& common, const RunFlags& flags, const Feeds& feeds) {
  const std::vector<Output> named = Joined(feeds.inputs, NamedDataInputs(model, flags.inputs));
  const bool all_named = named.size() == feeds.inputs.size() + ParseAssignments(flags.inputs.data).size();
  Request request(model, flags, all_named ? std::optional(named) : std::nullopt);
  const Data data(model, flags.inputs,
                  model.anatomy().InputsOf(Joined(NodesOf(request.fetches), request.targets), feeds.inputs));
  const std::vector<Output> inputs = Joined(feeds.inputs, data.inputs());
  if (!flags.dumps.empty()) AddDumps(model, flags.dumps, inputs, request.fetches);
  const Callable step = model.Prepare(inputs, TensorsOf(request.fetches), request.targets);
  model.LoadWeights();

  const Dataset& examples = data.all();
  const bool files = !data.FileOf(0).empty();
  RowWriter writer = OpenRows(request.names(), flags.out, common.json);
  Progress progress(examples.size());
  for (int64_t done = 0; done < examples.size();) {
    const Batch batch = data.Read(examples, done);
    Strings keys;
    for (int64_t i = done; i < done + batch.size; ++i) keys.push_back(files ? data.FileOf(i) : std::to_string(i));
    std::vector<Tensor> results;
    try {
      results = step(Joined(feeds.values, batch.values), model.run_options());
    } catch (const Error& error) {
      throw error.WithContext(StrCat(files ? "file " : "row ", keys[0], batch.size > 1 ? " to " + keys.back() : ""));
    }
    for (size_t i = 0; i < results.size(); ++i) results[i] = RowsOf(results[i], request.fetches[i], batch, data);
    writer.Add(results, files ? keys : Strings());
    progress.Advance(done += batch.size, batch.size);
    if (progress.IsDue()) progress.Show(StrCat(done, "/", examples.size()));
  }
  FinishRows(writer, flags.out, common.json);
}

}  // namespace

void Run(const CommonFlags& common, const RunFlags& flags) {
  CheckInputFlags(flags.inputs);
  if (flags.inputs.data.empty() && flags.inputs.batch > 0) throw UsageError("--batch needs --data");
  CheckOutputFlag(flags);
  OpenModel model(common);
  const Feeds feeds(model, flags.inputs);
  if (!flags.targets.empty()) AllowWritingToFedPaths(model, flags.inputs);
  if (!flags.inputs.data.empty()) return Stream(model, common, flags, feeds);

  model.session().impl().state().runs_once = true;
  Request request(model, flags, feeds.inputs);
  if (!flags.dumps.empty()) AddDumps(model, flags.dumps, feeds.inputs, request.fetches);
  const Callable step = model.Prepare(feeds.inputs, TensorsOf(request.fetches), request.targets);
  model.LoadWeights();
  WriteResults(request.names(), step(feeds.values, model.run_options()), flags.out, common.json);
}

}  // namespace sluice::cli
