// What most tests need: the engine's API, GoogleTest, and matchers for tensors and errors.
// Tests include the builders of the op families that they use.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "sluice/ops/control.h"
#include "sluice/ops/state.h"
#include "sluice/session.h"

namespace sluice {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

void PrintTo(const Tensor& tensor, std::ostream* out);
void PrintTo(const Shape& shape, std::ostream* out);
void PrintTo(const PartialShape& shape, std::ostream* out);

// Matches a tensor of the same type and shape, whose floats are within `tolerance` (relative above 1, absolute below)
// and whose other elements are equal. NaN matches NaN.
::testing::Matcher<const Tensor&> IsTensor(Tensor wanted, double tolerance = 1e-5);

// Matches a function that throws an Error with this code and message.
::testing::Matcher<std::function<void()>> ThrowsError(Code code,
                                                      ::testing::Matcher<std::string> message = ::testing::_);

// The value of `output` in a new session, with the variables initialised.
Tensor Evaluate(Output output, const std::vector<Feed>& feeds = {}, const SessionOptions& options = {});

// Uniform in [low, high), as each part of a complex number is, and the same for the same seed.
Tensor RandomTensor(DType dtype, const Shape& shape, uint32_t seed = 1, double low = -1, double high = 1);

// How many of the graph's nodes have this op.
int CountOps(const Graph& graph, std::string_view op);

// A new folder, removed with all that it holds at the end of the test.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return StrCat(path_, "/", name); }

 private:
  std::string path_;
};

}  // namespace sluice
