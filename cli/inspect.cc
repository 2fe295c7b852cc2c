#include <algorithm>
#include <set>

#include "cli/drawing.h"
#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/parts.h"
#include "cli/terminal.h"
#include "graph/algorithms/walk.h"
#include "graph/ir/node.h"
#include "io/file.h"
#include "io/text.h"
#include "model/analysis/lists.h"
#include "model/load/locate.h"
#include "sluice/checkpoint.h"

namespace sluice::cli {
namespace {

using internal::Distinct;
using internal::Joined;
using internal::JoinNames;
using Rows = std::vector<Strings>;

// The same facts for people and for programs.
class Report {
 public:
  void Line(const std::string& text) { text_ += text + '\n'; }
  void Section(const std::string& title, Rows rows, size_t limit = 40) {
    if (rows.empty()) return;
    const size_t more = rows.size() - std::min(rows.size(), limit);
    rows.resize(rows.size() - more);
    text_ +=
        StrCat("\n", title, "\n", Columns(rows), more > 0 ? StrCat("  and ", more, " more, which --json lists\n") : "");
  }
  void Set(std::string_view key, const Json& value) { json_.Set(key, value); }
  void Print(bool json) const { json ? PrintRaw(json_.Line()) : cli::Print(text_); }

 private:
  std::string text_;
  Json json_ = Json::Object();
};

Json DescribeStored(const std::string& name, DType dtype, const PartialShape& shape) {
  return Json::Object().Set("name", name).Set("dtype", ToString(dtype)).Set("shape", shape);
}

void DescribeCheckpoint(const std::string& path, const Strings& patterns, Report& report) {
  const Checkpoint checkpoint(path);
  Rows rows;
  Json tensors = Json::Array();
  double bytes = 0;
  for (const Checkpoint::Entry& entry : checkpoint.entries()) {
    const auto matches = [&](const std::string& pattern) { return internal::GlobMatch(pattern, entry.name); };
    if (!patterns.empty() && std::ranges::none_of(patterns, matches)) continue;
    rows.push_back({entry.name, StrCat(entry.dtype, " ", entry.shape)});
    tensors.Add(DescribeStored(entry.name, entry.dtype, entry.shape));
    bytes += static_cast<double>(entry.shape.size()) * static_cast<double>(SizeOf(entry.dtype));
  }
  report.Line(StrCat(checkpoint.prefix(), ": a checkpoint with no graph, ", Plural(std::ssize(rows), "tensor"), ", ",
                     FormatBytes(bytes)));
  report.Section("Tensors", rows, rows.size());
  report.Line(StrCat("\nTo use it: sluice run GRAPH --checkpoint ", ShellQuoted(checkpoint.prefix())));
  report.Set("format", "checkpoint");
  report.Set("checkpoint", checkpoint.prefix());
  report.Set("tensors", tensors);
}

void DescribeNodes(OpenModel& model, const Strings& patterns, Report& report) {
  Json nodes = Json::Array();
  bool any = false;
  for (const Operation op : model.graph().operations()) {
    const auto matches = [&](const std::string& pattern) {
      return pattern == op.name() || internal::GlobMatch(pattern, op.name());
    };
    if (std::ranges::none_of(patterns, matches)) continue;
    any = true;
    Rows rows;
    Json inputs = Json::Array(), outputs = Json::Array(), attrs = Json::Object();
    Strings after, consumers;
    for (const Output input : op.inputs()) {
      rows.push_back({"input", ShortName(input), TypeAndShape(input)});
      inputs.Add(Json::Describe(input));
    }
    for (const Operation input : op.control_inputs()) rows.push_back({"after", after.emplace_back(input.name())});
    for (const Output output : op.outputs()) {
      rows.push_back({"output", ShortName(output), TypeAndShape(output)});
      outputs.Add(Json::Describe(output));
    }
    for (const Operation reader : model.anatomy().consumers(op)) {
      if (consumers.empty() || consumers.back() != reader.name()) {
        rows.push_back({"consumer", consumers.emplace_back(reader.name()), reader.type()});
      }
    }
    for (const Attrs::Entry& attr : op.attrs()) {
      if (attr.name.starts_with('_')) continue;
      rows.push_back({"attribute", attr.name, ToString(attr.value).substr(0, 200)});
      attrs.Set(attr.name, rows.back().back());
    }
    if (!op.device().empty()) rows.push_back({"device", op.device()});
    if (!op.is_supported()) rows.push_back({"unsupported", std::string(internal::NodeOf(op).problem->message())});
    report.Line(StrCat(internal::Printable(StrCat(op.name(), " (", op.type(), ")")), "\n", Columns(rows)));
    nodes.Add(Json::Object()
                  .Set("name", op.name())
                  .Set("op", op.type())
                  .Set("device", op.device())
                  .Set("inputs", inputs)
                  .Set("control_inputs", after)
                  .Set("outputs", outputs)
                  .Set("consumers", consumers)
                  .Set("attributes", attrs));
  }
  if (!any) model.graph().operation(patterns[0]);  // Throws, with the nearest name.
  report.Set("nodes", nodes);
}

class ModelReport {
 public:
  ModelReport(OpenModel& model, const CommonFlags& flags, const Strings& fetches, Report& report)
      : model_(model), anatomy_(model.anatomy()), flags_(flags), report_(report) {
    for (const std::string& name : fetches) shown_.push_back(model.Result(name));
    if (fetches.empty()) ChooseExample();
    Heading();
    Signatures();
    Inputs();
    Outputs();
    Variables();
    Ops();
    Unsupported();
    if (!fetches.empty() || model.session().devices().size() > 1) Partitions();
    RunLine();
  }

  // By node, for those in the run that is described, if there are devices to choose from.
  const std::map<std::string, std::string>& device_of() const { return device_of_; }

 private:
  // What the line to copy fetches: a signature's outputs, or the likeliest that need no labels.
  void ChooseExample() {
    const auto& signatures = model_.impl().info.signatures;
    signature_ = model_.signature_name();
    for (const auto& [name, signature] : signatures) {
      const auto changes = [&](const auto& output) { return anatomy_.HasSideEffects(output.second.op()); };
      if (signature_.empty() && std::ranges::none_of(signature.outputs, changes)) signature_ = name;
    }
    if (!signature_.empty()) {
      for (const auto& [key, tensor] : signatures.at(signature_).outputs) shown_.push_back({key, tensor});
      return;
    }
    const bool all_leaves = anatomy_.measures().empty() && anatomy_.leaves().size() <= 12;
    const std::vector<Output> candidates = all_leaves ? anatomy_.leaves() : anatomy_.Candidates();
    const size_t count = all_leaves ? candidates.size() : 1;
    for (size_t i = 0; i < std::min(count, candidates.size()); ++i)
      shown_.push_back({ShortName(candidates[i]), candidates[i]});
  }

  void Heading() {
    const internal::ModelImpl& impl = model_.impl();
    report_.Line(StrCat(impl.graph_file, ": ", impl.format, impl.info.tags.empty() ? "" : " tagged ",
                        JoinNames(impl.info.tags), ", ", Plural(impl.graph->num_operations(), "node"), ", ",
                        FormatBytes(static_cast<double>(impl.graph_bytes))));
    if (!impl.checkpoint.empty()) report_.Line("Weights: " + impl.checkpoint);
    if (impl.checkpoint.empty() && !impl.graph->variables().empty())
      report_.Line("Weights: none found, so a run starts from the initialisers");
    report_.Set("format", impl.format);
    report_.Set("file", impl.graph_file);
    report_.Set("bytes", impl.graph_bytes);
    report_.Set("nodes", impl.graph->num_operations());
    report_.Set("tags", impl.info.tags);
    report_.Set("checkpoint", impl.checkpoint.empty() ? Json() : Json(impl.checkpoint));
  }

  void Signatures() {
    Json all = Json::Object();
    for (const auto& [name, signature] : model_.impl().info.signatures) {
      Rows rows;
      const auto describe = [&](const char* side, const std::map<std::string, Output>& tensors) {
        Json json = Json::Object();
        for (const auto& [key, tensor] : tensors) {
          rows.push_back({side, key, TypeAndShape(tensor), ShortName(tensor)});
          json.Set(key, Json::Describe(tensor));
        }
        return json;
      };
      Json json = Json::Object().Set("method", signature.method).Set("inputs", describe("input", signature.inputs));
      all.Set(name, json.Set("outputs", describe("output", signature.outputs)));
      report_.Section("Signature " + name, rows);
    }
    report_.Set("signatures", all);
  }

  void Inputs() {
    const std::vector<Output> unfed = anatomy_.Unfed(NodesOf(shown_), SignatureInputs());
    const std::vector<Output> inputs = Distinct(Joined(Joined(SignatureInputs(), unfed), anatomy_.inputs()));
    Rows rows;
    Json all = Json::Array();
    std::vector<std::pair<std::string, Rows>> examples;
    for (const Output input : inputs) {
      const std::string role = IsPipelineEnd(input.op()) ? "feed it in place of the input pipeline"
                               : HasDefault(input.op())  ? "optional"
                               : anatomy_.IsLabel(input) ? "only for losses and metrics"
                                                         : "";
      rows.push_back({IsPipelineEnd(input.op()) ? input.name() : ShortName(input), TypeAndShape(input), role});
      Json keys = Json::Array();
      Rows features;
      for (const ExampleFeature& feature : anatomy_.FeaturesOf(input)) {
        features.push_back({feature.key,
                            StrCat(feature.dtype, " ", feature.shape.has_rank() ? ToString(feature.shape) : "list"),
                            feature.required ? "required" : "optional"});
        keys.Add(DescribeStored(feature.key, feature.dtype, feature.shape).Set("required", feature.required));
      }
      Json json =
          Json::Describe(input).Set("optional", HasDefault(input.op())).Set("pipeline", IsPipelineEnd(input.op()));
      all.Add(features.empty() ? json : json.Set("example_keys", keys));
      examples.emplace_back(
          StrCat("tf.Example keys of ", ShortName(input), ", which --data fills from a CSV or JSONL file"), features);
    }
    report_.Section("Inputs", rows);
    for (const auto& [title, features] : examples) report_.Section(title, features, features.size());
    report_.Set("inputs", all);
  }

  void Outputs() {
    const std::vector<Output> outputs = Distinct(Joined(TensorsOf(shown_), anatomy_.Candidates()));
    const std::unordered_set<Output, internal::HandleHash> measures(anatomy_.measures().begin(),
                                                                    anatomy_.measures().end());
    Rows rows, steps;
    Json all = Json::Array();
    for (const Output tensor : outputs) {
      const bool measure = measures.contains(tensor);
      rows.push_back(
          {ShortName(tensor), TypeAndShape(tensor), tensor.op().type(), measure ? "a loss or a metric" : ""});
      all.Add(Json::Describe(tensor));
    }
    Strings names;
    for (const Operation op : anatomy_.TrainOps()) {
      const Output loss = names.size() < Anatomy::kMostTrainOps ? anatomy_.LossOf(op) : Output();
      steps.push_back({names.emplace_back(op.name()), loss ? "minimises " + ShortName(loss) : ""});
    }
    report_.Section("Likely outputs, likeliest first", rows, 12);
    report_.Section("Training steps, for `sluice train --train-op`", steps, Anatomy::kMostTrainOps);
    report_.Set("outputs", all);
    report_.Set("train_ops", names);
  }

  void Variables() {
    Rows rows;
    Json all = Json::Array();
    double values = 0, bytes = 0;
    std::vector<Variable> variables = model_.graph().variables();
    std::ranges::stable_partition(variables, &Variable::trainable);
    for (const Variable& variable : variables) {
      const auto size = static_cast<double>(std::max<int64_t>(0, variable.shape().size().value()));
      if (variable.trainable) values += size;
      bytes += size * static_cast<double>(SizeOf(variable.dtype()));
      rows.push_back(
          {variable.name(), StrCat(variable.dtype(), " ", variable.shape()), variable.trainable ? "trainable" : ""});
      all.Add(DescribeStored(variable.name(), variable.dtype(), variable.shape()).Set("trainable", variable.trainable));
    }
    report_.Section(StrCat("Variables: ", rows.size(), ", ", FormatBytes(bytes), ", with ",
                           static_cast<uint64_t>(std::min(values, 1e18)), " trainable values"),
                    rows);
    report_.Set("variables", all);
  }

  void Ops() {
    std::map<std::string, int> counts, devices;
    for (const Operation op : model_.graph().operations()) {
      ++counts[op.type()];
      if (!op.device().empty()) ++devices[op.device()];
    }
    std::vector<std::pair<std::string, int>> commonest(counts.begin(), counts.end());
    std::ranges::stable_sort(commonest, std::greater(), [](const auto& entry) { return entry.second; });
    Rows lines = {{""}}, placed;
    Json ops = Json::Object(), placement = Json::Object();
    for (const auto& [op, count] : commonest) {
      if (lines.back()[0].size() + op.size() > 100) lines.push_back({""});
      lines.back()[0] += StrCat(op, " ", count, op == commonest.back().first ? "" : ", ");
      ops.Set(op, count);
    }
    for (const auto& [device, count] : devices) {
      placed.push_back({device, Plural(count, "node")});
      placement.Set(device, count);
    }
    report_.Section("Ops", lines);
    report_.Section("Devices that nodes ask for; where there is none such, they run on another", placed);
    report_.Set("ops", ops);
    report_.Set("devices", placement);
  }

  void Unsupported() {
    std::vector<Output> fed = anatomy_.InputsOf(NodesOf(shown_));
    std::ranges::copy(SignatureInputs(), std::back_inserter(fed));
    std::set<std::string> needed;
    for (const Operation op : internal::Ancestors(model_.graph(), NodesOf(shown_), fed)) {
      if (!op.is_supported()) needed.insert(op.type());
    }
    std::map<std::string, std::vector<Operation>> unsupported;
    for (const Operation op : model_.graph().operations()) {
      if (!op.is_supported()) unsupported[op.type()].push_back(op);
    }
    Rows rows;
    Json all = Json::Array();
    for (const auto& [type, nodes] : unsupported) {
      const Error& problem = *internal::NodeOf(nodes[0]).problem;
      rows.push_back({type, Plural(std::ssize(nodes), "node"),
                      needed.contains(type) ? "NEEDED by the run below" : "not needed by the run below",
                      problem.code() == Code::kNotFound ? "" : StrCat(nodes[0].name(), ": ", problem.message())});
      all.Add(Json::Object().Set("op", type).Set("nodes", nodes.size()).Set("needed", needed.contains(type)));
    }
    report_.Section("Unsupported ops", rows, rows.size());
    if (rows.empty()) report_.Line("\nEvery op is supported.");
    report_.Set("unsupported", all);
  }

  void Partitions() {
    std::vector<Output> feeds = anatomy_.Unfed(NodesOf(shown_), SignatureInputs());
    std::ranges::copy(SignatureInputs(), std::back_inserter(feeds));
    try {
      const Parts parts = FindParts(model_, feeds, shown_);
      report_.Section("Parts of the run below", parts.devices);
      report_.Section("Copies between them", parts.copies);
      device_of_ = parts.device_of;
      report_.Set("parts", parts.devices_json);
      report_.Set("copies", parts.copies_json);
    } catch (const Error& error) {
      report_.Line(StrCat("\nThe run below can't be planned: ", error.message()));
      report_.Set("parts", Json());
    }
  }

  std::vector<Output> SignatureInputs() const {
    std::vector<Output> inputs;
    if (signature_.empty()) return inputs;
    for (const auto& [key, tensor] : model_.impl().info.signatures.at(signature_).inputs) inputs.push_back(tensor);
    return inputs;
  }

  // A literal where the likely value is plain, and otherwise a file to supply.
  std::string ExampleSource(const std::string& name, Output input) const {
    const std::string lower = internal::Lower(name);
    const bool scalar = input.shape().rank() <= 0;
    if (scalar && input.dtype() == DType::kBool) return "false";
    if (scalar && IsFloating(input.dtype()) && lower.find("keep") != std::string::npos) return "1";
    for (const Operation reader : anatomy_.consumers(input.op())) {
      if (reader.type() == "DecodeWav") return "@sound.wav";
      if (input.dtype() == DType::kString && reader.type().starts_with("Decode") && scalar) return "@image.jpg";
    }
    if (input.dtype() == DType::kString && input.shape().size().CouldBe(1)) return "str:text";
    std::string file = name.substr(name.rfind('/') + 1);
    std::ranges::replace(file, ':', '_');
    return file + ".npy";
  }

  void RunLine() {
    if (shown_.empty()) return report_.Set("run", Json());
    Strings words = {"sluice", "run", flags_.model};
    const auto add = [&](const char* flag, const std::string& value) { words.insert(words.end(), {flag, value}); };
    if (!flags_.checkpoint.empty()) add("--checkpoint", flags_.checkpoint);
    for (const std::string& tag : flags_.tags) add("--tags", tag);
    if (!signature_.empty()) add("--signature", signature_);
    std::vector<Named> inputs;
    if (!signature_.empty()) {
      for (const auto& [key, tensor] : model_.impl().info.signatures.at(signature_).inputs)
        inputs.push_back({key, tensor});
    }
    for (const Output input : anatomy_.Unfed(NodesOf(shown_), SignatureInputs())) {
      inputs.push_back({IsPipelineEnd(input.op()) ? input.name() : ShortName(input), input});
    }
    for (const auto& [name, input] : inputs) {
      const bool parsed = !anatomy_.FeaturesOf(input).empty();
      add(parsed ? "--data" : "--feed", parsed ? "examples.csv" : StrCat(name, "=", ExampleSource(name, input)));
    }
    for (const Named& output : signature_.empty() ? shown_ : std::vector<Named>()) add("--fetch", output.name);
    std::string line;
    for (const std::string& word : words) line += (line.empty() ? "" : " ") + ShellQuoted(word);
    report_.Section("To run it", {{line}});
    report_.Set("run", line);
  }

  OpenModel& model_;
  const Anatomy& anatomy_;
  const CommonFlags& flags_;
  Report& report_;
  std::string signature_;
  std::vector<Named> shown_;
  std::map<std::string, std::string> device_of_;
};

}  // namespace

void Inspect(const CommonFlags& common, const InspectFlags& flags) {
  if (!flags.svg.empty() && !flags.nodes.empty())
    throw UsageError("--svg draws the whole graph, so it takes no --nodes");
  Report report;
  if (const internal::ModelFiles files = internal::LocateModel(common.model); files.graph.empty()) {
    if (!flags.svg.empty()) throw InvalidArgument("'", common.model, "' is a checkpoint, with no graph to draw");
    DescribeCheckpoint(files.checkpoint, flags.nodes, report);
  } else if (OpenModel model(common); flags.nodes.empty()) {
    const ModelReport described(model, common, flags.fetches, report);
    if (!flags.svg.empty()) Draw(model.graph(), described.device_of(), flags.svg);
  } else {
    DescribeNodes(model, flags.nodes, report);
  }
  report.Print(common.json);
}

}  // namespace sluice::cli
