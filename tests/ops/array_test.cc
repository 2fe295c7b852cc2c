#include "sluice/ops/array.h"

#include <algorithm>

#include "sluice/ops/random.h"
#include "tests/ops/run_op.h"
#include "tests/support/each_target.h"
#include "tests/support/on_gpu.h"

namespace sluice::op_testing {
namespace {

TEST(ArrayTest, Shapes) {
  const Tensor x = Iota({2, 1, 3});
  ExpectExamples({
      {"ShapeN", {x, One(1.f)}, {I({2, 1, 3}), I({})}},
      {"Size", {x}, {One(int64_t{6})}, {{"out_type", DType::kInt64}}},
      {"Reshape", {x, I({-1, 2})}, {Iota({3, 2})}},
      {"Reshape", {Iota({0, 6}), I({0, -1, 2})}, {Iota({0, 3, 2})}},
      {"Squeeze", {x}, {Iota({2, 3})}},
      {"ExpandDims", {x, One(-1)}, {Iota({2, 1, 3, 1})}},
      {"Bitcast", {F({1})}, {I({0x3f800000})}, {{"type", DType::kInt32}}},
      {"BroadcastGradientArgs", {I({2, 1, 3}), I({5, 1})}, {I({1}), I({0, 2})}},
      {"ConcatOffset", {One(1), I({2, 3}), I({2, 4})}, {I({0, 0}), I({0, 3})}},
      {"Fill", {I({2}), One("a")}, {S({"a", "a"})}},
      {"OneHot", {I({1, -1, 5}), One(2), One(7), One(0)}, {I({0, 0, 0, 7, 0, 0}, {2, 3})}, {{"axis", 0}}},
  });
  ExpectRefusals({
      {"Reshape", {x, I({4, -1})}, "[2,1,3]"},
      {"Reshape", {x, I({-1, -1})}, "only one"},
      {"Squeeze", {x}, "axis 0", {{"squeeze_dims", Dims{0}}}},
      {"Fill", {I({-1}), One(0)}, "negative"},
      {"Fill", {L({1L << 40, 1L << 40}), One(0)}, "too many"},
  });
}

TEST(ArrayTest, InferenceFollowsPartlyKnownShapes) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat, {-1, 4, 6});
  const Output rest = ops::StridedSlice(s, ops::Shape(s, x), {0}, {2}, {1});
  EXPECT_EQ(ops::Reshape(s, x, ops::Concat(s, {rest, {2, 3}}, 0)).shape(), (PartialShape{-1, 4, 2, 3}));
  EXPECT_EQ(ops::Tile(s, x, {1, 2, 0}).shape(), (PartialShape{-1, 8, 0}));
  EXPECT_EQ(ops::SplitV(s, x, {1, -1}, 2)[1].shape(), (PartialShape{-1, 4, 5}));
}

TEST(ArrayTest, JoinsCutsAndSlices) {
  const Tensor x = Iota({2, 3});
  ExpectExamples({
      {"ConcatV2", {x, Iota({2, 0}), Iota({2, 1}), One(-1)}, {F({0, 1, 2, 0, 3, 4, 5, 1}, {2, 4})}},
      {"Concat", {One(0), S({"a"}), S({"b"})}, {S({"a", "b"})}},
      {"Pack", {I({1, 2}), I({3, 4})}, {I({1, 3, 2, 4}, {2, 2})}, {{"axis", 1}}},
      {"Unpack", {x}, {F({0, 3}), F({1, 4}), F({2, 5})}, {{"num", 3}, {"axis", 1}}},
      {"Split", {One(0), x}, {F({0, 1, 2}, {1, 3}), F({3, 4, 5}, {1, 3})}, {{"num_split", 2}}},
      {"SplitV", {x, I({-1, 0}), One(1)}, {x, Iota({2, 0})}, {{"num_split", 2}}},
      {"Slice", {x, I({0, 1}), I({-1, 1})}, {F({1, 4}, {2, 1})}},
      {"StridedSlice", {x, I({-1, 9}), I({0, -9}), I({1, -2})}, {F({5, 3})}, {{"shrink_axis_mask", 1}}},
      {"StridedSlice",
       {x, I({0, 0, 1}), I({0, 0, 0}), I({1, 1, 1})},
       {F({1, 2, 4, 5}, {1, 2, 2})},
       {{"new_axis_mask", 1}, {"ellipsis_mask", 2}, {"end_mask", 4}}},
      {"StridedSlice", {x, L({1}), L({INT64_MIN}), L({INT64_MIN})}, {F({3, 4, 5}, {1, 3})}},
      {"StridedSliceGrad", {I({4}), I({3}), I({0}), I({-2}), F({7, 8})}, {F({0, 8, 0, 7})}},
  });
  ExpectRefusals({
      {"ConcatV2", {x, Iota({3, 3}), One(1)}, "value 1 has shape [3,3]"},
      {"Split", {One(1), x}, "2 equal parts", {{"num_split", 2}}},
      {"SplitV", {x, I({1, 1}), One(1)}, "add up", {{"num_split", 2}}},
      {"Slice", {x, I({1, 0}), I({2, 1})}, "doesn't fit"},
      {"StridedSlice", {x, I({2}), I({3}), I({1})}, "index 2", {{"shrink_axis_mask", 1}}},
      {"StridedSlice", {x, I({0}), I({1}), I({0})}, "can't be 0"},
      {"StridedSliceGrad", {I({4}), I({0}), I({1}), I({1}), F({7, 8})}, "'dy'"},
  });
}

TEST(ArrayTest, JoinsWhatItCutAtAnySize) {
  const Tensor x = Iota({7, 900, 11});
  for (const int axis : {0, 1, 2}) {
    Tensors parts = RunAll("SplitV", {x, I({1, -1, 0, 4}), One(axis)}, {{"num_split", 4}});
    parts.push_back(One(axis));
    EXPECT_THAT(RunOp("ConcatV2", parts), IsTensor(x, 0)) << axis;
  }
}

TEST(ArrayTest, TransposesEveryWay) {
  const Shape shape = {3, 70, 5, 67};
  const Dims strides = shape.strides();
  Dims order = {0, 1, 2, 3};
  do {
    const Tensor found = RunOp("Transpose", {Iota(shape), Tensor::OfInts(DType::kInt32, order)});
    const Dims found_strides = found.shape().strides();
    for (int64_t i = 0; i < found.size(); i += 7) {
      int64_t source = 0;
      for (int axis = 0; axis < 4; ++axis) source += i / found_strides[axis] % found.dim(axis) * strides[order[axis]];
      ASSERT_EQ(found.values<float>()[i], source) << ToString(order);
    }
  } while (std::ranges::next_permutation(order).found);
}

TEST(ArrayTest, RearrangesAndPads) {
  const Tensor x = Iota({2, 3}), image = Iota({1, 2, 4, 1});
  ExpectExamples({
      {"Tile", {S({"a", "b"}, {2, 1}), I({2, 2})}, {S({"a", "a", "b", "b", "a", "a", "b", "b"}, {4, 2})}},
      {"ReverseV2", {x, I({-1})}, {F({2, 1, 0, 5, 4, 3}, {2, 3})}},
      {"Reverse", {x, B({true, false})}, {F({3, 4, 5, 0, 1, 2}, {2, 3})}},
      {"ReverseSequence", {x, L({2, 3})}, {F({1, 0, 2, 5, 4, 3}, {2, 3})}, {{"seq_dim", 1}}},
      {"InvertPermutation", {I({2, 0, 1})}, {I({1, 2, 0})}},
      {"PadV2", {F({1, 2}, {1, 2}), I({1, 0, 0, 1}, {2, 2}), One(9.f)}, {F({9, 9, 9, 1, 2, 9}, {2, 3})}},
      {"MirrorPad",
       {x, I({1, 0, 0, 2}, {2, 2})},
       {F({3, 4, 5, 4, 3, 0, 1, 2, 1, 0, 3, 4, 5, 4, 3}, {3, 5})},
       {{"mode", "REFLECT"}}},
      {"MirrorPad", {I({1, 2}), I({2, 1}, {1, 2})}, {I({2, 1, 1, 2, 2})}, {{"mode", "SYMMETRIC"}}},
      {"SpaceToDepth", {image}, {F({0, 1, 4, 5, 2, 3, 6, 7}, {1, 1, 2, 4})}, {{"block_size", 2}}},
      {"DepthToSpace",
       {Iota({1, 4, 1, 2})},
       {F({0, 2, 1, 3, 4, 6, 5, 7}, {1, 1, 2, 4})},
       {{"block_size", 2}, {"data_format", "NCHW"}}},
      {"SpaceToBatchND", {F({1, 2, 3}, {1, 3}), I({2}), I({1, 0}, {1, 2})}, {F({0, 2, 1, 3}, {2, 2})}},
      {"BatchToSpaceND", {F({0, 2, 1, 3}, {2, 2}), I({2}), I({1, 0}, {1, 2})}, {F({1, 2, 3}, {1, 3})}},
  });
  ExpectRefusals({
      {"Transpose", {x, I({1, 1})}, "each axis once"},
      {"BroadcastTo", {x, I({1, 3})}, "broadcast"},
      {"ReverseSequence", {x, L({2, 4})}, BadIndex("seq_lengths[1] = 4", 4, 4), {{"seq_dim", 1}}},
      {"Pad", {x, I({0, -1, 0, 0}, {2, 2})}, "negative"},
      {"MirrorPad", {x, I({2, 0, 0, 0}, {2, 2})}, "too short", {{"mode", "REFLECT"}}},
      {"SpaceToDepth", {image}, "multiple of 3", {{"block_size", 3}}},
      {"SpaceToBatchND", {x, I({0}), I({0, 0}, {1, 2})}, "positive"},
  });
}

TEST(ArrayTest, Indexes) {
  const Tensor x = Iota({2, 3});
  ExpectExamples({
      {"Gather", {x, One(1)}, {F({3, 4, 5})}},
      {"GatherV2", {x, I({2, 0}), One(-1)}, {F({2, 0, 5, 3}, {2, 2})}},
      {"GatherV2", {x, I({2, 0}), One(1)}, {F({2, 3})}, {{"batch_dims", 1}}},
      {"GatherNd", {x, I({1, 2, 9, 0}, {2, 2})}, {F({5, 0})}, {{"bad_indices_policy", "IGNORE"}}},
      {"ScatterNd", {I({1, 1}, {2, 1}), F({2, 3}), I({3})}, {F({0, 5, 0})}},
      {"TensorScatterUpdate", {x, I({0}, {1, 1}), F({7, 8, 9}, {1, 3})}, {F({7, 8, 9, 3, 4, 5}, {2, 3})}},
      {"Where", {F({0, 1, 2, 0}, {2, 2})}, {L({0, 1, 1, 0}, {2, 2})}},
      {"UniqueWithCounts", {F({3, 0, 3, -0.f})}, {F({3, 0}), I({0, 1, 0, 1}), I({2, 2})}},
      {"ListDiff", {S({"a", "b", "c"}), S({"b"})}, {S({"a", "c"}), I({0, 2})}},
      {"DynamicPartition", {F({1, 2, 3}), I({1, 0, 1})}, {F({2}), F({1, 3})}, {{"num_partitions", 2}}},
      {"DynamicStitch", {I({3, 0}), One(0), F({1, 2}), One(5.f)}, {F({5, 0, 0, 1})}},
  });
  ExpectRefusals({
      {"Gather", {x, I({0, 2}, {1, 2})}, BadIndex("indices[0,1] = 2 is not in [0, 2)", 2, 2)},
      {"GatherNd", {x, I({0, -1})}, BadIndex("[0,-1]", -1, 3)},
      {"ScatterNd", {I({3}, {1, 1}), F({2}), I({3})}, BadIndex("outside", 3, 3)},
      {"DynamicPartition", {F({1}), I({2})}, "partitions[0] = 2", {{"num_partitions", 2}}},
      {"DynamicStitch", {I({-1}), F({1})}, "-1"},
  });
}

TEST(ArrayTest, ScattersIntoBothKindsOfVariableOrChangesNothing) {
  for (const bool resource : {false, true}) {
    const Scope s;
    const Variable v = ops::Variable(s, Iota({3, 2}), {.resource = resource});
    Session session(s.graph());
    session.InitializeVariables();
    session.Run({}, {}, {ops::ScatterAdd(s, v, {2, 2}, Iota({2, 2}))});
    session.Run({}, {}, {ops::ScatterUpdate(s, v, {0}, 9)});
    session.Run(
        {}, {},
        {s.Add(resource ? "ResourceStridedSliceAssign" : "StridedSliceAssign", {v.handle, {1}, {2}, {1}, One(-1.f)})});
    EXPECT_THAT([&] { session.Run({}, {}, {ops::ScatterSub(s, v, {0, 3}, 1)}); },
                ThrowsError(Code::kInvalidArgument, HasSubstr(BadIndex("indices[1] = 3", 3, 3))));
    const float first = OnGpu() ? 8 : 9;  // A GPU can't stop, so it does the rows that exist.
    EXPECT_THAT(session.Run({}, {ops::Gather(s, v, {2, 1, 0})})[0], IsTensor(F({6, 9, -1, -1, first, first}, {3, 2})));
  }
}

class RandomStreamTest : public EachTarget {};
SLUICE_FOR_EACH_TARGET(RandomStreamTest);

// The numbers are TensorFlow 2.19's.
TEST_P(RandomStreamTest, SeededStreamsAreTensorFlows) {
  const Attrs seeds = {{"seed", 7}, {"seed2", 11}}, floats = Attrs(seeds).Set("dtype", DType::kFloat);
  ExpectExamples({
      {"RandomUniform", {I({3})}, {F({0.02318633, 0.09948754, 0.5691265})}, floats},
      {"RandomUniform",
       {I({3})},
       {Tensor::Of({0.18549089, 0.55301266, 0.72658467})},
       Attrs(seeds).Set("dtype", DType::kDouble)},
      {"RandomStandardNormal", {I({3})}, {F({1.6056037, 2.2249544, -0.53603446})}, floats},
      {"TruncatedNormal", {I({5})}, {F({1.6056037, -0.53603446, -0.9164999, 1.2182597, 1.0531543})}, floats},
      {"RandomUniformInt", {I({5}), One(-5), One(100)}, {I({63, 39, 52, 82, 72})}, seeds},
      {"RandomShuffle", {I({0, 1, 2, 3, 4, 5})}, {I({5, 0, 1, 3, 2, 4})}, seeds},
      {"Multinomial", {F({0, 1, 2, 2, 1, 0}, {2, 3}), One(4)}, {L({1, 2, 2, 2, 0, 1, 0, 0}, {2, 4})}, seeds},
  });
  ExpectRefusals(
      {{"RandomUniformInt", {I({1}), One(3), One(3)}, "minval"}, {"RandomUniform", {One(3)}, "rank 1", floats}});

  // The second run starts 768 blocks in, which is where a long one has got to by then.
  const Scope s;
  const Output x = s.Apply("RandomUniform", {{3}}, floats);
  const Tensor second = F({0.7791548, 0.63284385, 0.9757682});
  Session session(s.graph());
  session.Run({}, {x});
  EXPECT_THAT(session.Run({}, {x})[0], IsTensor(second));
  EXPECT_THAT(RunOp("RandomUniform", {I({100000})}, floats).Rows(3072, 3075), IsTensor(second));
}

TEST(RandomTest, UnseededOpsFollowTheSessionsSeed) {
  const Scope s;
  const Output x = ops::RandomUniform(s, {8}), y = ops::RandomUniform(s, {8});
  const Tensor first = Evaluate(x, {}, {.seed = 5});
  EXPECT_THAT(Evaluate(x, {}, {.seed = 5}), IsTensor(first, 0));
  EXPECT_THAT(Evaluate(y, {}, {.seed = 5}), Not(IsTensor(first)));
  EXPECT_THAT(Evaluate(x), Not(IsTensor(Evaluate(x))));
}

}  // namespace
}  // namespace sluice::op_testing
