// Joining strings, and splitting them.
#include <algorithm>

#include "ops/common/operands.h"
#include "ops/math/reduce.h"
#include "ops/strings/parts.h"

namespace sluice::internal {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Scalars go with every element.
void JoinShape(ShapeContext& c) {
  PartialShape shape = PartialShape::Unknown();
  bool all_scalars = true;
  for (int i = 0; i < c.num_inputs(); ++i) {
    if (c.input(i).rank() == 0) continue;
    all_scalars = false;
    shape = c.Merge(shape, c.input(i));
  }
  c.set_output(0, all_scalars ? PartialShape() : shape);
}

void JoinCpu(KernelContext& k) {
  const auto& separator = k.attr<std::string>("separator");
  const std::span<String> out = k.output(0).mutable_values<String>();
  std::string text;
  for (size_t at = 0; at < out.size(); ++at, text.clear()) {
    for (int i = 0; i < k.num_inputs(); ++i) {
      if (i > 0) text += separator;
      text += k.input(i).values<String>()[k.input(i).rank() == 0 ? 0 : at].view();
    }
    out[at] = text;
  }
}

// The first axis listed varies fastest.
void ReduceJoinCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  const Dims axes = k.input(1).ToInts(), reduced = ReducedAxes(axes, x.rank());
  Dims order;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!reduced[axis]) order.push_back(axis);
  }
  for (int i = axes.size() - 1; i >= 0; --i) order.push_back(ShapeContext::Axis(axes[i], x.rank()));
  if (order.size() != x.rank()) throw InvalidArgument("the axes ", axes, " name one axis twice");
  Tensor ordered = x;
  if (!std::ranges::is_sorted(order)) {
    ordered = k.Allocate(DType::kString, {x.size()});
    StridedCopy::Transposing(x.shape(), order).Run(x, ordered, k.pool());
  }

  const auto& separator = k.attr<std::string>("separator");
  const std::span<String> out = k.output(0).mutable_values<String>();
  const String* next = ordered.values<String>().data();
  std::string text;
  for (String& joined : out) {
    text.clear();
    for (size_t i = 0; i < x.size() / out.size(); ++i) {
      if (i > 0) text += separator;
      text += next++->view();
    }
    joined = text;
  }
}

using Tokens = std::vector<std::string_view>;

void SplitShape(ShapeContext& c) {
  c.InputOfRank(0, 1);
  c.InputOfRank(1, 0);
  c.set_output(0, {-1, 2});
  c.set_output(1, {-1});
  c.set_output(2, {2});
}

// Makes a sparse tensor with a row for each string, of the tokens that `split` appends.
void SplitEach(KernelContext& k, FunctionRef<void(std::string_view, Tokens&)> split) {
  Tokens tokens;
  std::vector<int64_t> indices;
  int64_t row = 0, longest = 0;
  for (const String& text : k.input(0).values<String>()) {
    const auto before = std::ssize(tokens);
    split(text, tokens);
    for (int64_t i = 0; i < std::ssize(tokens) - before; ++i) indices.insert(indices.end(), {row, i});
    longest = std::max(longest, std::ssize(tokens) - before);
    ++row;
  }
  std::ranges::copy(indices, k.output(0, {std::ssize(tokens), 2}).mutable_values<int64_t>().begin());
  std::ranges::copy(tokens, k.output(1, {std::ssize(tokens)}).mutable_values<String>().begin());
  SetIntOutput(k, 2, Dims{row, longest});
}

// At any of the delimiter's bytes, or with none, into bytes.
void SplitCpu(KernelContext& k) {
  const std::string_view delimiters = k.input(1).scalar<String>();
  const bool skip_empty = k.attr<bool>("skip_empty");
  SplitEach(k, [&](std::string_view text, Tokens& tokens) {
    if (delimiters.empty() || text.empty()) {
      for (const char& byte : text) tokens.emplace_back(&byte, 1);
      return;
    }
    for (size_t begin = 0, end = 0; end != kNowhere; begin = end + 1) {
      end = text.find_first_of(delimiters, begin);
      const std::string_view token = text.substr(begin, end - begin);
      if (!token.empty() || !skip_empty) tokens.push_back(token);
    }
  });
}

// At the whole separator, or with none, at runs of white space.
void SplitV2Cpu(KernelContext& k) {
  const std::string_view separator = k.input(1).scalar<String>();
  const int64_t most = k.attr<int64_t>("maxsplit");
  SplitEach(k, [&](std::string_view text, Tokens& tokens) {
    for (int64_t splits = 0;; ++splits) {
      if (separator.empty() && most != 0) {
        text.remove_prefix(std::min(text.size(), text.find_first_not_of(kWhitespace)));
        if (text.empty() && splits != most) return;
      }
      size_t end = kNowhere;
      if (splits != most) {
        end = separator.empty() ? std::min(text.size(), text.find_first_of(kWhitespace)) : text.find(separator);
      }
      tokens.push_back(text.substr(0, end));
      if (end == kNowhere) return;
      text.remove_prefix(end + separator.size());
    }
  });
}

}  // namespace

void RegisterStringJoinOps(OpRegistry& registry) {
  registry.Define("StringJoin")
      .Input("inputs: N * string")
      .Output("output: string")
      .Attr("N: int >= 0")
      .Attr("separator: string = ''")
      .Shape(JoinShape)
      .Cpu(JoinCpu);
  registry.Define("ReduceJoin")
      .Input("inputs: string")
      .Input("reduction_indices: int32")
      .Output("output: string")
      .Attr("keep_dims: bool = false")
      .Attr("separator: string = ''")
      .Shape(ReductionShape)
      .Cpu(ReduceJoinCpu);
  const auto split = [&](std::string_view op, std::string_view separator, KernelFn kernel) {
    return registry.Define(op)
        .Input("input: string")
        .Input(separator)
        .Output("indices: int64")
        .Output("values: string")
        .Output("shape: int64")
        .Shape(SplitShape)
        .Cpu(kernel);
  };
  split("StringSplit", "delimiter: string", SplitCpu).Attr("skip_empty: bool = true");
  split("StringSplitV2", "sep: string", SplitV2Cpu).Attr("maxsplit: int = -1");
}

}  // namespace sluice::internal
