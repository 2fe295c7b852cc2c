// Random nets with an open batch and length, fed ever other sizes, give what the graph as written gives. An input gives
// the same bits whatever ran before it. SLUICE_TRIALS multiplies their number, and SLUICE_SEED is that of the first.
#include "tests/support/random_net.h"

namespace sluice {
namespace {

void CheckNet(int64_t seed) {
  const RandomNet net(seed);
  Session plain = net.Start({.threads = 2, .optimize = false}), optimized = net.Start({.threads = 2});
  Dice dice(~seed);
  std::vector<std::pair<Sizes, std::vector<Tensor>>> seen;
  for (int run = 0; run < 5; ++run) {
    const Sizes sizes{dice.Among({1, 2, 3, 9}), dice.Among({1, 2, 5, 17, 70}), dice.OneIn(3)};
    const std::vector<Tensor> wanted = net.Run(plain, sizes);
    const std::vector<Tensor>& found = seen.emplace_back(sizes, net.Run(optimized, sizes)).second;
    for (size_t i = 0; i < wanted.size(); ++i) {
      ::testing::StringMatchResultListener why;
      ASSERT_TRUE(IsTensor(wanted[i], 2e-4).MatchAndExplain(found[i], &why))
          << "run " << run << ", result " << i << ": " << why.str();
    }
  }
  for (const auto& [sizes, first] : seen) {
    Session fresh = net.Start({.threads = 2});
    EXPECT_TRUE(std::ranges::equal(first, net.Run(optimized, sizes), SameBits));
    EXPECT_TRUE(std::ranges::equal(first, net.Run(fresh, sizes), SameBits));
  }
}

TEST(ChangingShapesTest, GiveTheSameResultsAndRepeatTheirBits) {
  const int64_t first = Setting("SLUICE_SEED", 1), count = 60 * Setting("SLUICE_TRIALS", 1);
  for (int64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(StrCat("seed ", seed));
    try {
      CheckNet(seed);
    } catch (const Error& error) {
      ADD_FAILURE() << error.what();
    }
  }
}

}  // namespace
}  // namespace sluice
