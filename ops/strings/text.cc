// Substrings, n-grams, and tensors as text.
#include <unicode/utf8.h>

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/ragged/splits.h"
#include "ops/strings/parts.h"

namespace sluice::internal {
namespace {

void SubstrShape(ShapeContext& c) { c.set_output(0, c.Broadcast(c.input(0), c.Merge(c.input(1), c.input(2)))); }

Tensor Stretched(KernelContext& k, const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  Tensor stretched = k.Allocate(x.dtype(), shape);
  StridedCopy::Gathering(shape.dims(), BroadcastLayout(x.shape(), shape.dims())).Run(x, stretched, k.pool());
  return stretched;
}

// A negative position counts from the end, and a negative length takes the rest.
void SubstrCpu(KernelContext& k) {
  Tensor& out = k.output(0);
  const Tensor texts = Stretched(k, k.input(0), out.shape());
  const Dims positions = Stretched(k, k.input(1), out.shape()).ToInts();
  const Dims lengths = Stretched(k, k.input(2), out.shape()).ToInts();
  const bool in_bytes = k.attr<std::string>("unit") == "BYTE";
  std::vector<int64_t> starts;  // Of each character, and of the end.
  for (int64_t i = 0; i < out.size(); ++i, starts.clear()) {
    const std::string_view text = texts.values<String>()[i];
    for (int64_t at = 0; !in_bytes && at <= std::ssize(text); ++at) {
      if (at == 0 || at == std::ssize(text) || !U8_IS_TRAIL(text[at])) starts.push_back(at);
    }
    const int64_t size = in_bytes ? std::ssize(text) : std::ssize(starts) - 1;
    if (positions[i] < -size || positions[i] > size) {
      throw InvalidArgument("the position ", positions[i], " is out of range for string ", i, ", of length ", size);
    }
    const int64_t begin = positions[i] + (positions[i] < 0 ? size : 0);
    const int64_t end = lengths[i] < 0 ? size : begin + std::min(lengths[i], size - begin);
    out.mutable_values<String>()[i] =
        in_bytes ? text.substr(begin, end - begin) : text.substr(starts[begin], starts[end] - starts[begin]);
  }
}

void NGramsShape(ShapeContext& c) {
  c.InputOfRank(0, 1);
  c.set_output(0, {-1});
  c.set_output(1, c.InputOfRank(1, 1));
}

void NGramsCpu(KernelContext& k) {
  constexpr int64_t kWidest = 1 << 12;
  const std::span<const String> words = k.input(0).values<String>();
  const auto &separator = k.attr<std::string>("separator"), &left = k.attr<std::string>("left_pad"),
             &right = k.attr<std::string>("right_pad");
  const int64_t pad_width = k.attr<int64_t>("pad_width");
  const Dims& widths = k.attr<Dims>("ngram_widths");
  if (pad_width > kWidest || std::ranges::any_of(widths, [](int64_t n) { return n < 1 || n > kWidest; })) {
    throw InvalidArgument("the widths ", widths, " must be from 1 to ", kWidest, ", and the padding no wider");
  }
  Dims ends(k.input(1).size());
  const Dims splits = words.empty() ? Dims() : CheckedSplits(k.input(1), std::ssize(words));
  // Calls `visit` with each gram's row, and the range of it, which may reach into the padding.
  const auto for_each_gram = [&](FunctionRef<void(std::span<const String> row, int64_t first, int64_t end)> visit) {
    int64_t count = 0;
    const auto add = [&](std::span<const String> row, int64_t width, int64_t pad) {
      for (int64_t first = -pad; first + width <= std::ssize(row) + pad; ++first, ++count)
        visit(row, first, first + width);
    };
    for (int i = 1; i < splits.size(); ++i) {
      const std::span<const String> row = words.subspan(splits[i - 1], splits[i] - splits[i - 1]);
      for (const int64_t width : widths) add(row, width, pad_width < 0 ? width - 1 : std::min(pad_width, width - 1));
      if (count == ends[i - 1] && !row.empty() && k.attr<bool>("preserve_short_sequences")) {
        if (pad_width < 0) throw InvalidArgument("preserving short sequences needs a pad_width of 0 or more");
        add(row, std::ssize(row) + 2 * pad_width, pad_width);
      }
      ends[i] = count;
    }
    return count;
  };
  String* next =
      k.output(0, {for_each_gram([](std::span<const String>, int64_t, int64_t) {})}).mutable_values<String>().data();
  std::string gram;
  for_each_gram([&](std::span<const String> row, int64_t first, int64_t end) {
    gram.clear();
    for (int64_t at = first; at < end; ++at) {
      if (at > first) gram += separator;
      if (at < 0) {
        gram += left;
      } else if (at >= std::ssize(row)) {
        gram += right;
      } else {
        gram += row[at].view();
      }
    }
    *next++ = gram;
  });
  SetIntOutput(k, 1, ends);
}

void SegmentJoinShape(ShapeContext& c) {
  const int rank = c.input(1).rank();
  const std::optional<int64_t> count = c.int_scalar(2);
  if (count < 0 && count) throw InvalidArgument("there can't be ", *count, " segments");
  if (rank < 0) return;
  c.Merge(c.WithRankAtLeast(c.input(0), rank).Slice(0, rank), c.input(1));
  c.set_output(0, c.input(0).Slice(rank).WithNewDim(0, count.value_or(-1)));
}

void SegmentJoinCpu(KernelContext& k) {
  Tensor& out = k.output(0);
  const Indices segments(k, 1);
  segments.CheckBelow(out.dim(0), "segment_ids");
  const int64_t width = out.shape().size(1, out.rank());
  std::vector<std::optional<std::string>> joined(out.size());
  for (int64_t i = 0; i < k.input(0).size(); ++i) {
    std::optional<std::string>& text = joined[segments[i / width] * width + i % width];
    if (text) {
      *text += k.attr<std::string>("separator");
    } else {
      text.emplace();
    }
    *text += k.input(0).values<String>()[i].view();
  }
  std::ranges::transform(joined, out.mutable_values<String>().begin(),
                         [](const auto& text) { return text.value_or(""); });
}

std::string Quoted(std::string_view text) {
  constexpr std::string_view kSpecial = "\n\r\t\"'\\", kEscapes = "nrt\"'\\";
  std::string quoted = "\"";
  for (const char c : text) {
    if (const size_t special = kSpecial.find(c); special != std::string_view::npos) {
      quoted.append(1, '\\') += kEscapes[special];
    } else {
      quoted += static_cast<uint8_t>(c) < ' ' || c == 0x7f ? fmt::format("\\{:03o}", int{c}) : std::string(1, c);
    }
  }
  return quoted + '"';
}

// The shorter of two precisions, if that reads back exactly.
template <typename T>
std::string Digits(T x) {
  const std::string brief = fmt::format("{:.{}g}", x, std::numeric_limits<T>::digits10);
  T parsed = 0;
  std::from_chars(brief.data(), brief.data() + brief.size(), parsed);
  return parsed == x ? brief : fmt::format("{:.{}g}", x, std::numeric_limits<T>::max_digits10);
}

std::string ElementText(const Tensor& x) {
  if (x.dtype() == DType::kString) return Quoted(x.scalar<String>());
  if (x.dtype() == DType::kDouble) return Digits(x.scalar<double>());
  if (IsFloating(x.dtype())) return Digits(x.Cast(DType::kFloat).scalar<float>());
  return x.dtype() == DType::kBool ? StrCat(int{x.scalar<bool>()}) : FormatValues(x);
}

// As NumPy lays it out, with `edge` entries at each end of an axis.
void AppendTensor(const Tensor& x, int64_t edge, int depth, std::string& text) {
  if (x.rank() == 0) return void(text += ElementText(x));
  const std::string gap = x.rank() == 1 ? " " : std::string(x.rank() - 1, '\n') + std::string(depth + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < x.dim(0); ++i) {
    if (i > 0) text += gap;
    if (i == edge && x.dim(0) - edge > edge) {
      text += "...";
      i = x.dim(0) - edge - 1;
    } else {
      AppendTensor(x.Row(i), edge, depth + 1, text);
    }
  }
  text += ']';
}

void FormatCpu(KernelContext& k) {
  std::string_view rest = k.attr<std::string>("template");
  const auto& placeholder = k.attr<std::string>("placeholder");
  std::string text;
  int used = 0;
  for (size_t at = 0; !placeholder.empty() && (at = rest.find(placeholder)) != std::string_view::npos; ++used) {
    text += rest.substr(0, at);
    rest.remove_prefix(at + placeholder.size());
    if (used >= k.num_inputs()) continue;
    if (k.input(used).size() == 0) {
      text += "[]";
    } else {
      AppendTensor(k.input(used), k.attr<int64_t>("summarize"), 0, text);
    }
  }
  if (used != k.num_inputs())
    throw InvalidArgument("the template has ", used, " placeholders for ", k.num_inputs(), " inputs");
  k.output(0).mutable_values<String>()[0] = text.append(rest);
}

}  // namespace

void RegisterTextOps(OpRegistry& registry) {
  Define(registry, "Substr", {"input: string", "pos: T", "len: T"}, {"output: string"},
         {"T: {int32, int64}", "unit: {'BYTE', 'UTF8_CHAR'} = 'BYTE'"})
      .Shape(SubstrShape)
      .Cpu(SubstrCpu);
  Define(registry, "StringNGrams", {"data: string", "data_splits: Tsplits"},
         {"ngrams: string", "ngrams_splits: Tsplits"},
         {"separator: string", "ngram_widths: list(int) >= 0", "left_pad: string", "right_pad: string",
          "pad_width: int", "preserve_short_sequences: bool", "Tsplits: {int32, int64} = int64"})
      .Shape(NGramsShape)
      .Cpu(NGramsCpu);
  Define(registry, "UnsortedSegmentJoin", {"inputs: string", "segment_ids: Tindices", "num_segments: Tnumsegments"},
         {"output: string"},
         {"separator: string = ''", "Tindices: {int32, int64}", "Tnumsegments: {int32, int64} = int32"})
      .Shape(SegmentJoinShape)
      .Cpu(SegmentJoinCpu);
  Define(registry, "StringFormat", {"inputs: T"}, {"output: string"},
         {"T: list(type) >= 0", "template: string = '%s'", "placeholder: string = '%s'", "summarize: int = 3"})
      .Shape(ScalarShape)
      .Cpu(FormatCpu);
}

}  // namespace sluice::internal
