// Random ops. Each turns words into numbers, and moves along its stream, just as TensorFlow's does, so that seeded
// graphs give the same values.
#include <algorithm>
#include <cmath>
#include <numeric>
#include "ops/math/loops.h"

#include "ops/common/operands.h"
#include "ops/families.h"
#include "ops/random/distributions.h"
#include "ops/random/parts.h"

namespace sluice::internal {
namespace {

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
  c.InputOfRank(0, 1);
  c.set_output(0, c.InputAsShape(0));
}

// The bounds are the last two inputs.
void BoundedShape(ShapeContext& c) {
  for (const int back : {1, 2}) c.InputOfRank(c.num_inputs() - back, 0);
  RandomShape(c);
}

using WordTypes = IndexTypes::With<uint32_t, uint64_t>;

void FullIntCpu(KernelContext& k) {
  Dispatch<WordTypes>(k.output_type(0), [&]<typename T>() {
    FillFromWords<T>(k, 2, [](const uint32_t* words, T* four) { std::memcpy(four, words, 4 * sizeof(T)); });
  });
}

void UniformIntCpu(KernelContext& k) {
  if (k.output(0).size() == 0) return;
  Dispatch<WordTypes>(k.output_type(0), [&]<typename T>() {
    using Bits = ComputeType<T>;
    const T low = k.input(k.num_inputs() - 2).scalar<T>(), high = k.input(k.num_inputs() - 1).scalar<T>();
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
  Tensor uniform = k.Allocate(DType::kDouble, shape), drawn = k.Allocate(DType::kInt64, shape);
  for (double& x : uniform.mutable_values<double>()) {
    const uint32_t words[] = {stream.Next(), stream.Next()};
    x = Uniform<double>(words);
  }
  const ElementFunction exp = ElementFunction::Of("Exp", DType::kDouble);
  k.pool().ParallelFor(shape.dim(0), 10 * classes + 50 * draws, [&](int64_t begin, int64_t end) {
    std::vector<double> cumulative(classes);
    for (int64_t row = begin; row < end; ++row) {
      const std::span<const double> x = logits.values<double>().subspan(row * classes, classes);
      double largest = std::numeric_limits<double>::lowest();
      for (const double logit : x) {
        if (logit > largest && std::isfinite(logit)) [[unlikely]]
          largest = logit;
      }
      for (int64_t i = 0; i < classes; ++i) cumulative[i] = std::isfinite(x[i]) ? x[i] - largest : -HUGE_VAL;
      exp(cumulative.data(), nullptr, cumulative.data(), classes);
      std::partial_sum(cumulative.begin(), cumulative.end(), cumulative.begin());
      for (int64_t i = row * draws; i < (row + 1) * draws; ++i) {
        const double point = uniform.values<double>()[i] * cumulative.back();
        drawn.mutable_values<int64_t>()[i] = std::ranges::upper_bound(cumulative, point) - cumulative.begin();
      }
    }
  });
  k.set_output(0, Converted(k, drawn, k.output_type(0)));
}

// The first version of each takes a seed, and the second a key and a counter.
void DefineStateless(OpRegistry& registry, bool second) {
  const std::string_view size_type = second ? "Tshape" : "T";
  const auto define = [&](std::string_view name, std::string_view dtype, KernelFn kernel) {
    const OpBuilder op = Define(registry, StrCat("Stateless", name, second ? "V2" : ""), {StrCat("shape: ", size_type)},
                                {"output: dtype"}, {dtype, StrCat(size_type, ": {int32, int64} = int32")});
    return (second ? WithKeyInputs : WithSeedInput)(op).Shape(RandomShape).Cpu(kernel);
  };
  constexpr std::string_view kFloats = "dtype: floattype = float",
                             kWords = "dtype: {int32, int64, uint32, uint64} = uint64";
  define("RandomUniform", kFloats, UniformCpu);
  define("RandomNormal", kFloats, NormalCpu);
  define("TruncatedNormal", kFloats, TruncatedNormalCpu);
  define("RandomUniformFullInt", kWords, FullIntCpu);
  define("RandomUniformInt", kWords, UniformIntCpu).Input("minval: dtype").Input("maxval: dtype").Shape(BoundedShape);
}

}  // namespace

void RegisterRandomOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, ShapeFn shape, KernelFn kernel) {
    return Seeded(registry.Define(op)).Shape(shape).Cpu(kernel);
  };
  define("RandomUniform", RandomShape, UniformCpu)
      .Input("shape: T")
      .Output("output: dtype")
      .Attr("dtype: floattype")
      .Attr("T: {int32, int64}");
  registry.DefineLike("RandomStandardNormal", "RandomUniform").Cpu(NormalCpu);
  registry.DefineLike("TruncatedNormal", "RandomUniform").Cpu(TruncatedNormalCpu);
  define("RandomUniformInt", BoundedShape, UniformIntCpu)
      .Input("shape: T")
      .Input("minval: Tout")
      .Input("maxval: Tout")
      .Output("output: Tout")
      .Attr("Tout: {int32, int64}")
      .Attr("T: {int32, int64}");
  define("RandomShuffle", UnchangedShape, ShuffleCpu).Input("value: T").Output("output: T").Attr("T: type");
  WithKeyInputs(Define(registry, "StatelessShuffle", {"value: T"}, {"output: T"}, {"T: type"}))
      .Shape(UnchangedShape)
      .Cpu(ShuffleCpu);
  const auto multinomial = [&](std::string_view op) {
    return Define(registry, op, {"logits: T", "num_samples: int32"}, {"output: output_dtype"},
                  {"T: realnumbertype", "output_dtype: {int32, int64} = int64"})
        .Shape(MultinomialShape)
        .Cpu(MultinomialCpu);
  };
  Seeded(multinomial("Multinomial"));
  WithSeedInput(multinomial("StatelessMultinomial"));
  for (const bool second : {false, true}) DefineStateless(registry, second);
  RegisterCandidateOps(registry);
  RegisterRejectionOps(registry);
  RegisterStreamOps(registry);
}

}  // namespace sluice::internal
