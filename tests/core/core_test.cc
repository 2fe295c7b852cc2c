#include <cmath>
#include <numeric>
#include <random>

#include "core/arena.h"
#include "core/device_spec.h"
#include "sluice/eigen.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

TEST(Shape, RejectsWhatCannotBeATensor) {
  EXPECT_THAT([] { Shape({2, -1}); }, ThrowsError(Code::kInvalidArgument, HasSubstr("[2,-1]")));
  EXPECT_THAT([] { Shape({0, 1LL << 40, 1LL << 40}); }, ThrowsError(Code::kInvalidArgument, HasSubstr("too many")));
  EXPECT_THAT([] { Tensor(DType::kFloat, {1LL << 30, 1LL << 30}); }, ThrowsError(Code::kResourceExhausted));
}

TEST(Shape, WorksPastTheRankThatIsHeldInline) {
  Dims dims(9, 2);
  dims.insert(0, 3);
  dims.erase(9);
  const Shape shape = dims;
  EXPECT_EQ(shape.size(), 3 << 8);
  EXPECT_EQ(shape.strides()[0], 1 << 8);
}

TEST(PartialShape, KeepsWhatIsKnown) {
  const PartialShape shape = {-1, 3, 4};
  EXPECT_EQ(ToString(shape.WithNewDim(-1, 5).WithoutDim(1)), "[?,4,5]");
  EXPECT_EQ(ToString(shape.Relax({2, 3, 5})), "[?,3,?]");
  EXPECT_EQ(ToString(shape.Slice(-2).Concat(PartialShape::Unknown())), "<unknown>");
  EXPECT_TRUE(shape.CouldBe({7, 3, -1}));
  EXPECT_FALSE(shape.CouldBe({7, 3}));
}

TEST(Tensor, BorrowsAdoptsAndViewsWithoutCopying) {
  std::vector<float> values(12);
  std::iota(values.begin(), values.end(), 0);
  const float* memory = values.data();
  EXPECT_EQ(Tensor::Borrow(values, {3, 4}).data(), memory);
  const Tensor adopted = Tensor::Adopt(std::move(values), {3, 4});
  EXPECT_EQ(adopted.Rows(1, 3).data(), memory + 4);
  EXPECT_EQ(AsMatrix<float>(adopted)(2, 1), 9);
  EXPECT_EQ(FormatValues(adopted, 6), "[[0 1 2 3] [4 5 ...] ...]");
  EXPECT_THAT([&] { adopted.values<int32_t>(); }, ThrowsError(Code::kInvalidArgument, HasSubstr("float32[3,4]")));
  EXPECT_THAT([&] { adopted.Row(3); }, ThrowsError(Code::kInvalidArgument));
  EXPECT_THAT(Tensor::Of({1, 2, 3, 4}, {2, 2}).Row(1), IsTensor(Tensor::Of({3, 4})));
}

TEST(Tensor, CastsSaturate) {
  EXPECT_THAT(Tensor::Of({-1e10F, 2.9F, 1e10F, NAN}).Cast(DType::kInt32),
              IsTensor(Tensor::Of({INT32_MIN, 2, INT32_MAX, 0})));
}

TEST(Half, RoundTripsEveryValueAndRoundsToEven) {
  for (int bits = 0; bits < 1 << 16; ++bits) {
    Half half;
    half.bits = bits;
    if (!std::isnan(half)) {
      ASSERT_EQ(Half(static_cast<float>(half)).bits, bits);
    }
  }
  EXPECT_EQ(Half(2049.F), 2048.F);
  EXPECT_EQ(Half(2051.F), 2052.F);
  EXPECT_EQ(Half(65520.F), INFINITY);
  EXPECT_EQ(BFloat16(257.F), 256.F);
}

TEST(String, HoldsShortAndLongTextAndMayBeGivenPartOfItself) {
  const std::string text = "a text that is too long to be held in place";
  String string = text;
  EXPECT_EQ(String(string).view(), text);
  string = string.view().substr(2, 4);
  EXPECT_EQ(string.view(), "text");
}

TEST(Arena, NeverHandsOutTheSameBytesTwiceAndRejoinsThem) {
  const internal::Arena::Pointer arena = internal::Arena::Create();
  const auto allocate = [&](int64_t size) { return internal::TensorAccess::Allocate(*arena, DType::kInt32, {size}); };
  const void* first = internal::TensorAccess::buffer(allocate(100));
  std::mt19937 random(1);
  std::vector<Tensor> held(50);
  for (int step = 0; step < 5000; ++step) {
    const int i = static_cast<int>(random() % held.size());
    ASSERT_TRUE(!held[i] || std::ranges::count(held[i].values<int32_t>(), i) == held[i].size());
    held[i] = allocate(5 + static_cast<int64_t>(random() % (1 << random() % 10)));
    std::ranges::fill(held[i].mutable_values<int32_t>(), i);
  }
  held.clear();
  EXPECT_EQ(internal::TensorAccess::buffer(allocate(60000)), first);
}

TEST(DeviceSpec, ReadsEverySpelling) {
  const auto read = [](std::string_view text) { return ToString(internal::DeviceSpec::Parse(text)); };
  EXPECT_EQ(read("/gpu:0"), "/device:GPU:0");
  EXPECT_EQ(read("CPU:*"), "/device:CPU:*");
  EXPECT_EQ(read("/job:ps/task:0"), "/job:ps/task:0");
  EXPECT_EQ(read("/job:w/replica:1/task:2/device:XLA_CPU:3"), "/job:w/replica:1/task:2/device:XLA_CPU:3");
  EXPECT_THAT([&] { read("/cpu:x"); }, ThrowsError(Code::kInvalidArgument, HasSubstr("/cpu:x")));
}

}  // namespace
}  // namespace sluice
