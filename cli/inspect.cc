#include <algorithm>

#include "cli/open_model.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "sluice/checkpoint.h"

namespace sluice::cli {
namespace {

using Rows = Report::Rows;

constexpr size_t kLongestValue = 200;  // Of an attribute, which may be a constant of any size.

void DescribeCheckpoint(const std::string& path, const Strings& patterns, Report& report) {
  const Checkpoint checkpoint(path);
  Rows rows;
  Json tensors = Json::Array();
  double bytes = 0;
  for (const Checkpoint::Entry& entry : checkpoint.entries()) {
    const auto matches = [&](const std::string& pattern) { return GlobMatch(pattern, entry.name); };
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

void DescribeNodes(const Model& model, const Strings& patterns, Report& report) {
  Json nodes = Json::Array();
  bool any = false;
  for (const Operation op : model.graph()->operations()) {
    const auto matches = [&](const std::string& pattern) {
      return pattern == op.name() || GlobMatch(pattern, op.name());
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
      rows.push_back({"attribute", attr.name, ToString(attr.value).substr(0, kLongestValue)});
      attrs.Set(attr.name, rows.back().back());
    }
    if (!op.device().empty()) rows.push_back({"device", op.device()});
    if (!op.is_supported()) rows.push_back({"unsupported", ProblemOf(op)});
    report.Line(StrCat(sluice::Printable(StrCat(op.name(), " (", op.type(), ")")), "\n", Columns(rows)));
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
  if (!any) model.graph()->operation(patterns[0]);  // Throws, with the nearest name.
  report.Set("nodes", nodes);
}

}  // namespace

void Inspect(const CommonFlags& common, const InspectFlags& flags) {
  if (!flags.svg.empty() && !flags.nodes.empty()) {
    throw UsageError("--svg draws the whole graph, so it takes no --nodes");
  }
  Report report;
  if (const std::optional<std::string> prefix = FindBareCheckpoint(common.model)) {
    if (!flags.svg.empty()) throw InvalidArgument("'", common.model, "' is a checkpoint, with no graph to draw");
    DescribeCheckpoint(*prefix, flags.nodes, report);
  } else if (OpenModel opened(common); flags.nodes.empty()) {
    const RunPlacement placement = DescribeModel(opened.model(), common, flags.fetches, report);
    if (!flags.svg.empty()) Draw(*opened.model().graph(), flags.svg, placement);
  } else {
    DescribeNodes(opened.model(), flags.nodes, report);
  }
  report.Print(common.json);
}

}  // namespace sluice::cli
