// Ops that watch values: they fail a run, or print.
#include <atomic>
#include <chrono>
#include <cstdio>

#include "core/copy.h"
#include "io/text.h"
#include "ops/control/control.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// A string stands as it is, since it is usually the message itself.
std::string FormatInputs(const KernelContext& k, int first) {
  std::string text;
  for (int i = first; i < k.num_inputs(); ++i) {
    const Tensor& data = k.input(i);
    if (i > first) text += ' ';
    const bool is_message = data.dtype() == DType::kString && data.rank() == 0;
    text += is_message ? std::string(data.scalar<String>()) : FormatValues(data, k.attr<int64_t>("summarize"));
  }
  return text;
}

void AssertShape(ShapeContext& c) {
  if (c.input(0).rank() > 1 || !c.input(0).size().CouldBe(1)) {
    throw InvalidArgument("the condition must be a scalar, but has shape ", c.input(0));
  }
}

void AssertCpu(KernelContext& k) {
  if (!k.input(0).scalar<bool>()) throw InvalidArgument("assertion failed: ", FormatInputs(k, 1));
}

void CheckNumericsCpu(KernelContext& k) {
  if (!AllFinite(k.input(0))) {
    throw InvalidArgument(k.attr<std::string>("message"), ": the tensor holds NaN or Inf values");
  }
  k.set_output(0, k.input(0));
}

// The text comes from a model, which must not command the terminal.
void Show(std::string_view text, std::FILE* stream) { std::fputs(Printable(text, "\n\t").c_str(), stream); }

void PrintCpu(KernelContext& k) {
  k.set_output(0, k.input(0));
  const int64_t limit = k.attr<int64_t>("first_n");
  if (limit >= 0 && k.Shared([] { return std::atomic<int64_t>(0); })++ >= limit) return;
  Show(StrCat(k.attr<std::string>("message"), FormatInputs(k, 1), '\n'), stderr);
}

// The other streams that TensorFlow knows are its log levels, which go to stderr too.
void PrintTextCpu(KernelContext& k) {
  const std::string text = StrCat(k.input(0).scalar<String>().view(), k.attr<std::string>("end"));
  const auto& stream = k.attr<std::string>("output_stream");
  if (stream != "stdout" && stream != "stderr" && !stream.starts_with("log(")) {
    throw InvalidArgument("it can print to 'stdout', 'stderr' or 'log(info)', but not to '", stream, "'");
  }
  Show(text, stream == "stdout" ? stdout : stderr);
}

void TimestampCpu(KernelContext& k) {
  const std::chrono::duration<double> seconds = std::chrono::system_clock::now().time_since_epoch();
  k.output(0).mutable_values<double>()[0] = seconds.count();
}

void EnsureShapeShape(ShapeContext& c) {
  const PartialShape& wanted = c.attr<PartialShape>("shape");
  if (!wanted.CouldBe(c.input(0))) throw InvalidArgument("wanted shape ", wanted, ", but found ", c.input(0));
  c.set_output(0, c.Merge(c.input(0), wanted));
}

void PassCpu(KernelContext& k) { k.set_output(0, k.input(0)); }

}  // namespace

void RegisterCheckOps(OpRegistry& registry) {
  registry.Define("Assert")
      .Input("condition: bool")
      .Input("data: T")
      .Attr("T: list(type)")
      .Attr("summarize: int = 3")
      .Shape(AssertShape)
      .Cpu(AssertCpu)
      .Effects({Effect::kReports});
  registry.Define("CheckNumerics")
      .Input("tensor: T")
      .Output("output: T")
      .Attr("T: floattype")
      .Attr("message: string")
      .Shape(UnchangedShape)
      .Cpu(CheckNumericsCpu)
      .Effects({Effect::kReports})
      .View();
  registry.DefineLike("CheckNumericsV2", "CheckNumerics");
  registry.Define("Print")
      .Input("input: T")
      .Input("data: U")
      .Output("output: T")
      .Attr("T: type")
      .Attr("U: list(type) >= 0")
      .Attr("message: string = ''")
      .Attr("first_n: int = -1")
      .Attr("summarize: int = 3")
      .Shape(UnchangedShape)
      .Cpu(PrintCpu)
      .Effects({Effect::kReports})
      .View();
  registry.Define("PrintV2")
      .Input("input: string")
      .Attr("output_stream: string = 'stderr'")
      .Attr("end: string = '\n'")
      .Shape([](ShapeContext& c) { c.InputOfRank(0, 0); })
      .Cpu(PrintTextCpu)
      .Effects({Effect::kReports});
  registry.Define("Timestamp").Output("ts: double").Shape(ScalarShape).Cpu(TimestampCpu).Effects({Effect::kReadsState});
  registry.Define("EnsureShape")
      .Input("input: T")
      .Output("output: T")
      .Attr("shape: shape")
      .Attr("T: type")
      .Shape(EnsureShapeShape)
      .Cpu(PassCpu)
      .View();
}

}  // namespace sluice::internal
