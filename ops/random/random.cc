// Random ops. Each turns words into numbers, and moves along its stream, just as TensorFlow's does, so that seeded
// graphs give the same values.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "graph/run_context.h"
#include "ops/common/operands.h"
#include "ops/families.h"
#include "ops/random/distributions.h"

namespace sluice::internal {
namespace {

Philox FirstBlock(const KernelContext& k) {
  const uint64_t seed = k.attr<int64_t>("seed"), seed2 = k.attr<int64_t>("seed2");
  if (seed != 0 || seed2 != 0) return {seed, seed2};
  if (const uint64_t session = k.run().session->seed()) return {session, AttrName(k.name()).hash()};
  std::random_device device;
  return {uint64_t{device()} << 32 | device(), uint64_t{device()} << 32 | device()};
}

// Fills output 0 with what `convert` makes of the words of the stream, a batch at a time.
template <typename T, typename Convert>
void FillFromWords(KernelContext& k, int64_t cycles_each, Convert convert) {
  constexpr int64_t kWords = 256, kBatch = kWords / kWordsFor<T>;
  const std::span<T> out = k.output(0).mutable_values<T>();
  const int64_t size = std::ssize(out);
  const Philox start = Reserve(k, size * kBlocksReservedForEach);
  k.pool().ParallelFor((size + kBatch - 1) / kBatch, kBatch * cycles_each, [&](int64_t begin, int64_t end) {
    uint32_t words[kWords] = {};
    T numbers[kBatch];
    for (int64_t batch = begin; batch < end; ++batch) {
      const int64_t count = std::min(kBatch, size - batch * kBatch), blocks = (count * kWordsFor<T> + 3) / 4;
      GenerateBlocks(start.Skipped(batch * (kWords / 4)), blocks, words);
      if (count == kBatch) {
        for (int64_t i = 0; i < kBatch; i += 4) convert(words + i * kWordsFor<T>, numbers + i);  // Vectorised.
      } else {
        for (int64_t i = 0; i < count; i += 4) convert(words + i * kWordsFor<T>, numbers + i);
      }
      std::copy_n(numbers, count, &out[batch * kBatch]);
    }
  });
}

void UniformCpu(KernelContext& k) {
  Dispatch<FloatTypes>(k.output_type(0), [&]<typename T>() {
    FillFromWords<T>(k, 2, [](const uint32_t* words, T* four) {
      for (int i = 0; i < 4; ++i) four[i] = Uniform<T>(words + i * kWordsFor<T>);
    });
  });
}

void NormalCpu(KernelContext& k) {
  Dispatch<FloatTypes>(k.output_type(0), [&]<typename T>() {
    FillFromWords<T>(k, 40, [](const uint32_t* words, T* four) {
      for (int i = 0; i < 4; i += 2) {
        const auto [first, second] = NormalPair<ComputeType<T>>(words + i * kWordsFor<T>);
        four[i] = T(first);
        four[i + 1] = T(second);
      }
    });
  });
}

void TruncatedNormalCpu(KernelContext& k) {
  Dispatch<FloatTypes>(k.output_type(0), [&]<typename T>() {
    const std::span<T> out = k.output(0).mutable_values<T>();
    const int64_t size = std::ssize(out);
    const Philox start = Reserve(k, size * kBlocksReservedForEach);
    k.pool().ParallelFor(BlocksFor<T>(size), 250, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) DrawTruncatedNormal(start, group, out.data(), size);
    });
  });
}

void RandomShape(ShapeContext& c) {
  for (int i = 0; i < c.num_inputs(); ++i) c.InputOfRank(i, i == 0 ? 1 : 0);
  c.set_output(0, c.InputAsShape(0));
}

void UniformIntCpu(KernelContext& k) {
  if (k.output(0).size() == 0) return;
  Dispatch<IndexTypes>(k.output_type(0), [&]<typename T>() {
    using Bits = ComputeType<T>;
    const T low = k.input(1).scalar<T>(), high = k.input(2).scalar<T>();
    if (low >= high) throw InvalidArgument("minval must be below maxval, but they are ", low, " and ", high);
    FillFromWords<T>(k, 10, [&](const uint32_t* words, T* four) {
      for (int i = 0; i < 4; ++i) {
        Bits bits = 0;
        std::memcpy(&bits, words + i * kWordsFor<T>, sizeof bits);
        four[i] = T(Bits(low) + bits % (Bits(high) - Bits(low)));
      }
    });
  });
}

void ShuffleCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  if (x.size() <= 1 || x.dim(0) <= 1) return k.set_output(0, x);
  const int64_t count = x.dim(0);
  WordStream stream(Reserve(k, (count - 1 + 3) / 4));
  Tensor scratch = k.Allocate(DType::kInt64, {count});
  const std::span<int64_t> rows = scratch.mutable_values<int64_t>();
  std::iota(rows.begin(), rows.end(), 0);
  for (int64_t i = 0; i + 1 < count; ++i) std::swap(rows[i], rows[i + stream.Next() % (count - i)]);
  GatherRows(x.dtype(), x.data(), rows, x.size() / count, k.output(0).mutable_data());
}

void MultinomialShape(ShapeContext& c) {
  const PartialShape logits = c.InputOfRank(0, 2);
  c.InputOfRank(1, 0);
  const std::optional<int64_t> count = c.int_scalar(1);
  if (count && *count < 0) throw InvalidArgument("num_samples can't be negative, but is ", *count);
  if (logits.dim(1).Is(0)) throw InvalidArgument("there must be a class to draw, but the logits have shape ", logits);
  c.set_output(0, {logits.dim(0), count.value_or(-1)});
}

// Logits that aren't finite are never drawn.
void MultinomialCpu(KernelContext& k) {
  const Shape& shape = k.output_shape(0);
  if (shape.size() == 0) return void(k.output(0));
  const Tensor logits = Converted(k, k.input(0), DType::kDouble);
  const int64_t classes = logits.dim(1), draws = shape.dim(1);
  const uint64_t reserved = shape.dim(0) * ((draws + 3) / 4 * 4) * kWordsFor<double>;
  WordStream stream(Reserve(k, reserved * kBlocksReservedForEach));
  Tensor scratch = k.Allocate(DType::kDouble, {classes}), drawn = k.Allocate(DType::kInt64, shape);
  const std::span<double> cumulative = scratch.mutable_values<double>();
  for (int64_t row = 0; row < shape.dim(0); ++row) {
    const std::span<const double> x = logits.values<double>().subspan(row * classes, classes);
    double largest = std::numeric_limits<double>::lowest(), total = 0;
    for (const double logit : x) largest = std::isfinite(logit) ? std::max(largest, logit) : largest;
    for (int64_t i = 0; i < classes; ++i) cumulative[i] = total += std::isfinite(x[i]) ? std::exp(x[i] - largest) : 0;
    for (int64_t& result : drawn.mutable_values<int64_t>().subspan(row * draws, draws)) {
      const uint32_t words[] = {stream.Next(), stream.Next()};
      result = std::ranges::upper_bound(cumulative, Uniform<double>(words) * total) - cumulative.begin();
    }
  }
  k.set_output(0, Converted(k, drawn, k.output_type(0)));
}

}  // namespace

Philox Reserve(KernelContext& k, uint64_t blocks) {
  struct Stream {
    Philox start;
    std::atomic<uint64_t>& position;
  };
  const Stream& stream = k.Shared([&] { return Stream{FirstBlock(k), k.run().session->RandomPosition(k.name())}; });
  return stream.start.Skipped(stream.position.fetch_add(blocks, std::memory_order_relaxed));
}

void RegisterRandomOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, ShapeFn shape, KernelFn kernel) {
    return registry.Define(op).Attr("seed: int = 0").Attr("seed2: int = 0").Shape(shape).Cpu(kernel).Stateful();
  };
  define("RandomUniform", RandomShape, UniformCpu)
      .Input("shape: T")
      .Output("output: dtype")
      .Attr("dtype: floattype")
      .Attr("T: {int32, int64}");
  registry.DefineLike("RandomStandardNormal", "RandomUniform").Cpu(NormalCpu);
  registry.DefineLike("TruncatedNormal", "RandomUniform").Cpu(TruncatedNormalCpu);
  define("RandomUniformInt", RandomShape, UniformIntCpu)
      .Input("shape: T")
      .Input("minval: Tout")
      .Input("maxval: Tout")
      .Output("output: Tout")
      .Attr("Tout: {int32, int64}")
      .Attr("T: {int32, int64}");
  define("RandomShuffle", UnchangedShape, ShuffleCpu).Input("value: T").Output("output: T").Attr("T: type");
  define("Multinomial", MultinomialShape, MultinomialCpu)
      .Input("logits: T")
      .Input("num_samples: int32")
      .Output("output: output_dtype")
      .Attr("T: realnumbertype")
      .Attr("output_dtype: {int32, int64} = int64");
}

}  // namespace sluice::internal
