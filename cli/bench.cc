#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <random>

#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/open_model.h"
#include "cli/terminal.h"
#include "io/file.h"

namespace sluice::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

double Since(Clock::time_point start) { return Milliseconds(Clock::now() - start).count(); }

// Floats are random, and all else is zero, which is a valid index. An open size is `batch` if it is the first, or
// else 1.
Tensor MadeUp(Output input, int64_t batch) {
  if (!input.shape().has_rank() || !IsPlain(input.dtype())) {
    throw InvalidArgument("can't make up a value for '", ShortName(input), "', ", TypeAndShape(input),
                          "; give one with --feed");
  }
  Dims sizes = input.shape().dims();
  if (!sizes.empty() && sizes[0] < 0) sizes[0] = std::max<int64_t>(batch, 1);
  std::ranges::replace(sizes, -1, 1);
  Tensor value = Tensor::Zeros(DType::kFloat, sizes);
  std::minstd_rand random;
  for (float& x : value.mutable_values<float>())
    x = IsFloating(input.dtype()) ? std::generate_canonical<float, 24>(random) : 0;
  return value.Cast(input.dtype());
}

struct Cost {
  std::string name, op;
  double calls = 0, ms = 0;  // In one run.
};

// The costliest first.
std::vector<Cost> Costs(const std::vector<RunMetadata>& runs, bool by_op) {
  std::map<std::pair<std::string, std::string>, Cost> totals;
  for (const RunMetadata& run : runs) {
    for (const RunMetadata::NodeTime& node : run.node_times) {
      const std::string name = by_op ? "" : node.name;
      Cost& cost = totals.try_emplace({name, node.op}, Cost{name, node.op}).first->second;
      cost.calls += static_cast<double>(node.calls) / static_cast<double>(runs.size());
      cost.ms += Milliseconds(node.time).count() / static_cast<double>(runs.size());
    }
  }
  std::vector<Cost> costs;
  for (const auto& [key, cost] : totals) costs.push_back(cost);
  std::ranges::stable_sort(costs, std::greater(), &Cost::ms);
  return costs;
}

void ReportCosts(const std::vector<Cost>& costs, bool by_op, std::string& text, Json& json) {
  constexpr size_t kMostShown = 15;
  double total = 0;
  for (const Cost& cost : costs) total += cost.ms;
  std::vector<Strings> rows = {{"ms", "share", "calls", "op", by_op ? "" : "node"}};
  Json all = Json::Array();
  for (const Cost& cost : costs) {
    if (rows.size() <= kMostShown) {
      rows.push_back({fmt::format("{:.4f}", cost.ms), fmt::format("{:.1f}%", 100 * cost.ms / total),
                      fmt::format("{:.0f}", cost.calls), cost.op, cost.name});
    }
    Json entry = Json::Object().Set("op", cost.op).Set("calls", cost.calls).Set("ms", cost.ms);
    all.Add(by_op ? entry : entry.Set("node", cost.name));
  }
  text += StrCat("\nTime by ", by_op ? "op" : "node", "\n", Columns(rows));
  json.Set(by_op ? "ops" : "nodes", all);
}

// In Chrome's trace format, with a track for each device.
std::string Trace(const RunMetadata& run) {
  Json events = Json::Array();
  std::map<std::string, size_t> tracks;
  for (const RunMetadata::Span& span : run.timeline) {
    const RunMetadata::NodeTime& node = run.node_times[span.node];
    const auto [track, is_new] = tracks.emplace(node.device, tracks.size() + 1);
    const Json on_track = Json::Object().Set("pid", 1).Set("tid", track->second);
    if (is_new)
      events.Add(Json(on_track)
                     .Set("ph", "M")
                     .Set("name", "thread_name")
                     .Set("args", Json::Object().Set("name", node.device)));
    events.Add(Json(on_track)
                   .Set("ph", "X")
                   .Set("name", node.op)
                   .Set("ts", Milliseconds(span.start).count() * 1000)
                   .Set("dur", Milliseconds(span.time).count() * 1000)
                   .Set("args", Json::Object().Set("node", node.name)));
  }
  return Json::Object().Set("traceEvents", events).Line();
}

}  // namespace

void Bench(const CommonFlags& common, const BenchFlags& flags) {
  CheckInputFlags(flags.inputs);
  const Clock::time_point start = Clock::now();
  OpenModel model(common);
  std::vector<Output> inputs;
  std::vector<Tensor> values;
  for (const auto& [input, value] : model.model().Fit(ToModelInputs(flags.inputs))) {
    inputs.push_back(input);
    values.push_back(value);
  }
  std::vector<Named> results;
  for (const std::string& name : flags.fetches) results.push_back(model.Result(name));
  for (const std::string& name : flags.targets) results.push_back({name, {model.Result(name).tensor.op(), -1}});
  if (results.empty()) results = model.model().DefaultOutputs();
  for (const Output input : model.anatomy().Unfed(NodesOf(results), inputs)) {
    inputs.push_back(input);
    values.push_back(MadeUp(input, flags.inputs.batch));
    Note(StrCat("made up a value for '", ShortName(input), "', of shape ", values.back().shape()));
  }
  model.LoadWeights();
  const double load_ms = Since(start);

  const Clock::time_point planned = Clock::now();
  const auto [fetches, targets] = FetchesAndTargets(results);
  const Callable step = model.model().Prepare(inputs, fetches, targets);
  step(values, model.run_options());
  const double first_ms = Since(planned);

  std::vector<double> times;
  for (double total = 0; flags.runs ? std::ssize(times) < flags.runs : total < 1000 || times.size() < 5;
       total += times.back()) {
    const Clock::time_point before = Clock::now();
    step(values, model.run_options());
    times.push_back(Since(before));
  }
  std::ranges::sort(times);

  RunOptions watched = model.run_options();
  watched.profile = flags.profile || !flags.trace.empty();
  std::vector<RunMetadata> runs(watched.profile ? std::min<size_t>(times.size(), 10) : 1);
  for (RunMetadata& run : runs) watched.metadata = &run, step(values, watched);
  if (!flags.trace.empty()) internal::WriteFile(flags.trace, Trace(runs.back()));

  Json latency = Json::Object(), peaks = Json::Object();
  std::vector<Strings> rows = {{"load", fmt::format("{:.4g} ms", load_ms)},
                               {"first run", fmt::format("{:.4g} ms, with its planning", first_ms)}};
  for (const auto& [name, share] : {std::pair("min", 0.0), {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1.0}}) {
    const double ms = times[static_cast<size_t>(std::lround(share * static_cast<double>(times.size() - 1)))];
    rows.push_back({name, fmt::format("{:.4g} ms", ms)});
    latency.Set(name, ms);
  }
  for (const auto& [device, bytes] : runs.back().peak_bytes) {
    rows.push_back(
        {"peak on " + device.substr(device.rfind("device:") + 7), FormatBytes(bytes) + " of a run's own tensors"});
    peaks.Set(device, bytes);
  }
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  rows.push_back({"peak of the process", FormatBytes(usage.ru_maxrss * 1024)});
  std::string text = StrCat(Plural(std::ssize(times), "run"), "\n", Columns(rows));
  Json json = Json::Object().Set("runs", times.size()).Set("load_ms", load_ms).Set("first_run_ms", first_ms);
  json.Set("latency_ms", latency).Set("peak_bytes", peaks).Set("process_peak_bytes", usage.ru_maxrss * 1024);
  for (const bool by_op : {true, false}) {
    if (flags.profile) ReportCosts(Costs(runs, by_op), by_op, text, json);
  }
  common.json ? PrintRaw(json.Line()) : Print(text);
}

}  // namespace sluice::cli
