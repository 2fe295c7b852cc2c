// Runs a test once for each instruction set that the vector kernels are built for and this machine has.
#pragma once

#include "core/simd.h"
// Highway reads the choice of targets above.
#include <hwy/targets.h>

#include <string>

#include "tests/support/testing.h"

namespace sluice {

// The kernels take the best of `targets` or, for 0, of all.
inline void ChooseTargets(int64_t targets) {
  hwy::SetSupportedTargetsForTest(targets);
  hwy::GetChosenTarget().Update(hwy::SupportedTargets());
}

class EachTarget : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { ChooseTargets(GetParam()); }
  void TearDown() override { ChooseTargets(0); }
};

#define SLUICE_FOR_EACH_TARGET(Suite)                                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& info) { return std::string(hwy::TargetName(info.param)); })

}  // namespace sluice
