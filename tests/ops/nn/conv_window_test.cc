// An output of a convolution depends on its own window alone, whichever method computes it.
#include <algorithm>
#include <cmath>

#include "kernels/conv/conv.h"
#include "sluice/ops/nn.h"
#include "tests/support/each_target.h"

namespace sluice {
namespace {

constexpr int64_t kSide = 21, kChannels = 70;
const Shape kImages = {2, kSide, kSide, kChannels};
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tensor SmallIntegers(const Shape& shape, uint32_t seed) {
  return RandomTensor(DType::kFloat, shape, seed, -3, 3).Cast(DType::kInt32).Cast(DType::kFloat);
}

Tensor With(const Tensor& images, int64_t y, int64_t x, float value) {
  Tensor changed = images.Clone();
  changed.mutable_values<float>()[(y * kSide + x) * kChannels + 3] = value;
  return changed;
}

// The convolution of `images`, and both gradients with `images` as the output's gradient too.
std::vector<Tensor> Convolve(const Tensor& images, const Tensor& filter, DType type) {
  const Scope s;
  const ops::ConvOptions same{.padding = ops::Padding::kSame};
  const Output x = ops::Placeholder(s, type, kImages), w = ops::Const(s, filter.Cast(type));
  const Output other = ops::Const(s, SmallIntegers(kImages, 9).Cast(type));
  std::vector<Tensor> results =
      Session(s.graph(), {.threads = 2})
          .Run({{x, images.Cast(type)}}, {ops::Conv2D(s, x, w, same), ops::Conv2DBackpropInput(s, kImages, w, x, same),
                                          ops::Conv2DBackpropFilter(s, x, filter.shape(), other, same)});
  for (Tensor& result : results) result = result.Cast(DType::kFloat);
  return results;
}

// Float64 takes plain loops.
void ExpectExact(const Tensor& images, const Tensor& filter) {
  const std::vector<Tensor> got = Convolve(images, filter, DType::kFloat),
                            wanted = Convolve(images, filter, DType::kDouble);
  const auto same = [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  for (size_t i = 0; i < got.size(); ++i)
    EXPECT_TRUE(std::ranges::equal(got[i].values<float>(), wanted[i].values<float>(), same)) << i;
}

using ConvWindowTest = EachTarget;
SLUICE_FOR_EACH_TARGET(ConvWindowTest);

TEST(ConvWindowCases, TakeWinogradsMethod) {
  for (const int64_t taps : {3, 5}) {
    const internal::Window window{kSide, kSide, taps, 1, 1, taps / 2};
    EXPECT_EQ(internal::ChooseAlgorithm({2, window, window, kChannels, kChannels}, internal::FilterUse::kOnce),
              internal::ConvAlgorithm::kWinograd);
  }
}

TEST_P(ConvWindowTest, SumsOfSmallIntegersAreExactAndNonFiniteValuesLandWhereTheyShould) {
  const Tensor images =
      With(With(With(SmallIntegers(kImages, 1), 4, 5, kInfinity), 5, 7, -kInfinity), 20, 13, std::nanf(""));
  for (const int64_t taps : {3, 5}) ExpectExact(images, SmallIntegers({taps, taps, kChannels, kChannels}, 2));
}

TEST(ConvWindowCases, AnInfiniteTapReachesOnlyTheInputsThatItMet) {
  const Scope s;
  const Output filter = ops::Const(s, Tensor::Of({kInfinity, 1.0F}).Reshaped({1, 2, 1, 1}));
  const Output gradient = ops::Const(s, Tensor::Of({2.0F, 3.0F}).Reshaped({1, 1, 2, 1}));
  const Output result =
      ops::Conv2DBackpropInput(s, Shape{1, 1, 3, 1}, filter, gradient, {.padding = ops::Padding::kValid});
  EXPECT_THAT(Session(s.graph()).Run({}, {result})[0].values<float>(), ::testing::ElementsAre(kInfinity, kInfinity, 3));
}

TEST_P(ConvWindowTest, AnOutlierChangesNoBitBeyondItsWindows) {
  constexpr int64_t kY = 9, kX = 12;
  const Tensor images = RandomTensor(DType::kFloat, kImages);
  for (const int64_t taps : {3, 5}) {
    const Tensor filter = RandomTensor(DType::kFloat, {taps, taps, kChannels, kChannels}, 2);
    const std::vector<Tensor> clean = Convolve(images, filter, DType::kFloat);
    const std::vector<Tensor> spoilt = Convolve(With(images, kY, kX, -1e9F), filter, DType::kFloat);
    int changed = 0;
    for (const int i : {0, 1}) {
      for (int64_t at = 0; at < kImages.size(); ++at) {
        const int64_t y = at / kChannels / kSide, x = at / kChannels % kSide;
        const bool inside = std::abs(y - kY) <= taps / 2 && std::abs(x - kX) <= taps / 2;
        changed += !inside && clean[i].values<float>()[at] != spoilt[i].values<float>()[at];
      }
    }
    EXPECT_EQ(changed, 0) << taps;
  }
}

}  // namespace
}  // namespace sluice
