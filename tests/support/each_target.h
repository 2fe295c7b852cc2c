// Runs a test once for each instruction set that the vector kernels are built for and this machine has.
#pragma once

#include "core/simd.h"
// Highway reads the choice of targets above.
#include <hwy/targets.h>

#include <string>

#include "tests/support/testing.h"

namespace sluice {

class EachTarget : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { Choose(GetParam()); }
  void TearDown() override { Choose(0); }

 private:
  static void Choose(int64_t target) {
    hwy::SetSupportedTargetsForTest(target);
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
  }
};

#define SLUICE_FOR_EACH_TARGET(Suite)                                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()), \
                           [](const auto& info) { return std::string(hwy::TargetName(info.param)); })

}  // namespace sluice
