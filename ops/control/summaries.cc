// Ops that make serialized Summary messages, which TensorBoard shows.
#include <algorithm>
#include <cfloat>
#include <set>

#include "core/copy.h"
#include "io/message.h"
#include "io/tensor_proto.h"
#include "ops/common/schema.h"
#include "ops/control/control.h"
#include "sluice/op_traits.h"
#include "sluice/proto/event.pb.h"

namespace sluice::internal {
namespace {

template <void (*kFill)(const KernelContext&, proto::Summary&)>
void SummaryCpu(KernelContext& k) {
  proto::Summary summary;
  kFill(k, summary);
  k.output(0).mutable_values<String>()[0] = ToBinary(summary);
}

proto::Summary::Value& AddValue(proto::Summary& summary, std::string_view tag) {
  summary.add_value()->set_tag(std::string(tag));
  return *summary.mutable_value()->rbegin();
}

void Scalars(const KernelContext& k, proto::Summary& summary) {
  const Tensor &tags = k.input(0), values = k.input(1).Cast(DType::kFloat);
  if (tags.size() != values.size())
    throw InvalidArgument("there are ", tags.size(), " tags for ", values.size(), " values");
  for (int64_t i = 0; i < tags.size(); ++i)
    AddValue(summary, tags.values<String>()[i]).set_simple_value(values.values<float>()[i]);
}

// TensorBoard's buckets, which grow by a tenth on each side of zero.
std::vector<double> BucketLimits() {
  std::vector<double> positive;
  for (double limit = 1e-12; limit < 1e20; limit *= 1.1) positive.push_back(limit);
  positive.push_back(DBL_MAX);
  std::vector<double> limits(positive.size() + 1);
  std::transform(positive.rbegin(), positive.rend(), limits.begin(), std::negate());
  limits.insert(limits.end(), positive.begin(), positive.end());
  return limits;
}

void Histogram(const KernelContext& k, proto::Summary& summary) {
  static const std::vector<double>& limits = *new std::vector(BucketLimits());
  const Tensor values = k.input(1).Cast(DType::kDouble);
  if (!AllFinite(values)) throw InvalidArgument("the values hold a NaN or an infinity");
  proto::HistogramProto& histogram = *AddValue(summary, k.input(0).scalar<String>()).mutable_histo();
  std::vector<double> counts(limits.size());
  double least = DBL_MAX, most = -DBL_MAX, sum = 0, squares = 0;
  for (const double x : values.values<double>()) {
    ++counts[std::upper_bound(limits.begin(), limits.end() - 1, x) - limits.begin()];
    least = std::min(least, x);
    most = std::max(most, x);
    sum += x;
    squares += x * x;
  }
  histogram.set_min(least);
  histogram.set_max(most);
  histogram.set_num(static_cast<double>(values.size()));
  histogram.set_sum(sum);
  histogram.set_sum_squares(squares);
  for (size_t i = 0; i < counts.size(); ++i) {
    if (counts[i] == 0 && i + 1 < counts.size() && counts[i + 1] == 0) continue;  // A run of empty ones is one.
    histogram.add_bucket_limit(limits[i]);
    histogram.add_bucket(counts[i]);
  }
}

void AnyTensor(const KernelContext& k, proto::Summary& summary) {
  proto::Summary::Value& value = AddValue(summary, k.input(0).scalar<String>());
  TensorToProto(k.input(1), value.mutable_tensor());
  if (!TryParseBinary(k.input(2).scalar<String>(), *value.mutable_metadata())) {
    throw InvalidArgument("the metadata isn't a serialized SummaryMetadata");
  }
}

void Merged(const KernelContext& k, proto::Summary& summary) {
  std::set<std::string> tags;
  for (int i = 0; i < k.num_inputs(); ++i) {
    for (const String& bytes : k.input(i).values<String>()) {
      proto::Summary part;
      if (!TryParseBinary(bytes, part)) throw InvalidArgument("input ", i, " isn't a serialized Summary");
      for (proto::Summary::Value& value : *part.mutable_value()) {
        if (!value.tag().empty() && !tags.insert(value.tag()).second)
          throw InvalidArgument("the tag '", value.tag(), "' is used twice");
        *summary.add_value() = std::move(value);
      }
    }
  }
}

}  // namespace

void RegisterSummaryOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, Specs inputs, Specs attrs, KernelFn kernel) {
    Define(registry, op, inputs, {"summary: string"}, attrs).Is(Trait::kSummary).Shape(ScalarShape).Cpu(kernel);
  };
  define("ScalarSummary", {"tags: string", "values: T"}, {"T: realnumbertype"}, SummaryCpu<Scalars>);
  define("HistogramSummary", {"tag: string", "values: T"}, {"T: realnumbertype = float"}, SummaryCpu<Histogram>);
  define("TensorSummaryV2", {"tag: string", "tensor: T", "serialized_summary_metadata: string"}, {"T: type"},
         SummaryCpu<AnyTensor>);
  define("MergeSummary", {"inputs: N * string"}, {"N: int >= 1"}, SummaryCpu<Merged>);
}

}  // namespace sluice::internal
