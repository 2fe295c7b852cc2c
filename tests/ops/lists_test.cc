// A list with few elements set is held sparsely, which must make no difference to any op.
#include "tests/ops/run_op.h"

namespace sluice::op_testing {
namespace {

class SparseListTest : public ::testing::Test {
 protected:
  Output Unset(int length) { return s_.Apply("TensorListReserve", {I({1}), length}, floats_); }
  Output Set(Output list, int index, float value) {
    return s_.Apply("TensorListSetItem", {list, index, F({value})}, floats_);
  }
  Output Sum(const InputList& lists) { return s_.Apply("AddN", lists); }
  Tensor Stacked(Output list) {
    const Tensor rows = Evaluate(s_.Apply("TensorListStack", {list, I({1})}, floats_), {}, {.optimize = false});
    return rows.Reshaped({rows.size()});
  }

  Scope s_;
  const Attrs floats_ = {{"element_dtype", DType::kFloat}};
};

TEST_F(SparseListTest, AddsToSparseAndFullListsInAnyOrder) {
  const Output unset = Unset(3), one = Set(unset, 1, 10), other = Set(unset, 2, 20);
  const Output full = s_.Apply("TensorListFromTensor", {F({1, 2, 3}, {3, 1}), I({1})}, floats_);
  EXPECT_THAT(Stacked(Sum({one, other, one, unset})), IsTensor(F({0, 20, 20})));
  EXPECT_THAT(Stacked(Sum({one, full, other})), IsTensor(F({1, 12, 23})));
  EXPECT_THAT(Stacked(Sum({Sum({full, one}), full, Set(one, 0, 5)})), IsTensor(F({7, 24, 6})));
}

TEST_F(SparseListTest, ASumOfManyTurnsIntoAFullList) {
  constexpr int kLength = 200;
  InputList lists;
  for (int i = 0; i < kLength; ++i) lists.push_back(Set(Unset(kLength), i, static_cast<float>(i)));
  EXPECT_THAT(Stacked(Sum(lists)), IsTensor(Iota({kLength})));
}

TEST_F(SparseListTest, RefusesWhatAFullListWould) {
  EXPECT_THAT([&] { Stacked(Sum({Set(Unset(3), 0, 1), Unset(4)})); }, ThrowsError(Code::kInvalidArgument));
  EXPECT_THAT([&] { Stacked(Set(Unset(3), 3, 1)); }, ThrowsError(Code::kInvalidArgument));
}

}  // namespace
}  // namespace sluice::op_testing
