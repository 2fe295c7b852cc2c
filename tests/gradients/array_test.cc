#include "sluice/ops/array.h"

#include "sluice/ops/image.h"
#include "sluice/ops/random.h"
#include "tests/gradients/op_cases.h"

namespace sluice::op_testing {
namespace {

TEST(ArrayGradientTest, FixedPlaces) {
  const Tensor margins = I({1, 0, 1, 2}, {2, 2});
  ExpectRightGradients({
      {"Reshape", {X({2, 3}), I({-1})}},
      {"ExpandDims", {X({2}), One(0)}},
      {"Squeeze", {X({2, 1})}},
      {"Fill", {I({2, 2}), X({})}},
      {"BroadcastTo", {X({2, 1}), I({2, 2, 3})}},
      {"Transpose", {X({2, 3, 2}), L({1, 2, 0})}},
      {"Tile", {X({2, 2}), L({3, 1})}},
      {"ConcatV2", {X({2, 1}), X({2, 3}), One(int64_t{-1})}},
      {"Concat", {One(0), X({1, 2}), X({2, 2})}},
      {"Split", {One(1), X({2, 4})}, {{"num_split", 2}}},
      {"Split", {One(0), X({2})}, {{"num_split", 1}}},
      {"SplitV", {X({2, 4}), I({1, -1}), One(-1)}, {{"num_split", 2}}},
      {"Pack", {X({3}), X({3})}, {{"axis", -1}}},
      {"Unpack", {X({3, 2})}, {{"num", 2}, {"axis", 1}}},
      {"Slice", {X({3, 3}), L({1, 1}), L({-1, 1})}},
      {"StridedSlice", {X({3, 4}), L({1, 3}), L({2, 0}), L({1, -2})}, {{"shrink_axis_mask", 1}}},
      {"Pad", {X({2, 3}), margins}},
      {"PadV2", {X({2, 3}), margins, X({})}},
      {"MirrorPad", {X({2, 3}), margins}, {{"mode", "REFLECT"}}},
      {"MirrorPad", {X({2, 3}), margins}, {{"mode", "SYMMETRIC"}}},
      {"Reverse", {X({3}), B({true})}},
      {"ReverseV2", {X({2, 3}), I({1})}},
      {"ReverseSequence", {X({3, 2}), L({2, 3})}, {{"seq_dim", 0}, {"batch_dim", 1}}},
      {"SpaceToDepth", {X({1, 2, 4, 1})}, {{"block_size", 2}}},
      {"SpaceToBatch", {X({1, 1, 3, 1}), margins}, {{"block_size", 2}}},
      {"SpaceToBatchND", {X({1, 1, 3}), I({2, 3}), margins}},
  });
}

TEST(ArrayGradientTest, IndexedPlaces) {
  const Tensor picks = I({2, 0, 2, 1}, {2, 2}), rows = L({2, 0}, {2, 1});
  ExpectRightGradients({
      {"Gather", {X({3, 2}), picks}},
      {"GatherV2", {X({3, 2}), One(1), One(0)}},
      {"GatherV2", {X({2, 3, 2}), picks, One(int64_t{-2})}},
      {"GatherV2", {X({2, 2, 3}), picks, One(2)}, {{"batch_dims", -1}}},
      {"GatherNd", {X({3, 2}), rows}},
      {"ScatterNd", {rows, X({2, 2}), L({3, 2})}},
      {"DynamicStitch", {I({2, 0}), One(1), X({2, 2}), X({2})}},
      {"DynamicPartition", {X({2, 2, 2}), picks}, {{"num_partitions", 3}}},
      {"SparseToDense", {L({0, 2}), L({4}), X({2}), X({})}},
      {"SparseToDense", {L({0, 1, 1, 0}, {2, 2}), L({2, 2}), X({}), X({})}},
      {"SparseFillEmptyRows", {rows, X({2}), L({4}), X({})}},
  });
  for (const char* rule : {"Add", "Sub", "Update", "Max", "Min"})
    ExpectRightGradients({{StrCat("TensorScatter", rule), {X({3, 2}), rows, X({2, 2})}}});
}

TEST(ArrayGradientTest, RowsOfAVariableHaveASparseGradient) {
  for (const bool resource : {false, true}) {
    const Scope s;
    const Variable table = ops::Variable(s, Iota({5, 2}), {.resource = resource});
    const Gradient gradient =
        SparseGradients(s, {ops::Square(s, ops::Gather(s, table, I({3, 1}, {1, 2})))}, {table.handle})[0];
    ASSERT_TRUE(gradient.is_sparse());
    EXPECT_THAT(Evaluate(gradient.indices), IsTensor(I({3, 1})));
    EXPECT_THAT(Evaluate(gradient.values), IsTensor(F({12, 14, 4, 6}, {2, 2})));
    EXPECT_THAT(Evaluate(gradient.dense_shape), IsTensor(I({5, 2})));
  }
}

TEST(ArrayGradientTest, AShuffleIsRefusedAndNotZero) {
  const Scope s;
  const Output x = ops::Const(s, {1.0, 2.0});
  EXPECT_THAT([&] { Gradients(s, {ops::RandomShuffle(s, x)}, {x}); },
              ThrowsError(Code::kNotFound, HasSubstr("RandomShuffle")));
}

TEST(ImageGradientTest, Resizes) {
  for (const Attrs& attrs : {Attrs(), Attrs{{"align_corners", true}}, Attrs{{"half_pixel_centers", true}}}) {
    ExpectRightGradients({{"ResizeBilinear", {X({1, 2, 3, 2}), I({3, 2})}, attrs, true},
                          {"ResizeNearestNeighbor", {X({1, 2, 3, 2}), I({3, 2})}, attrs}});
  }
}

// No sample lies near a pixel, where the gradient jumps.
TEST(ImageGradientTest, Crops) {
  const Tensor box = Tensor::Of({0.1, 0.9, 0.8, 0.2}, {1, 4});
  ExpectRightGradients({
      {"CropAndResize", {X({2, 3, 3, 2}), box, I({1}), I({2, 3})}, {}, true},
      {"CropAndResizeGradImage", {X({1, 2, 3, 2}), box, I({1}), I({2, 3, 3, 2})}, {{"T", DType::kFloat}}, true},
  });
}

}  // namespace
}  // namespace sluice::op_testing
