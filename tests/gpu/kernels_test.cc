// Each GPU kernel against the CPU's.
#include <cmath>

#include "core/copy.h"
#include "tests/gpu/gpu_test.h"
#include "tests/ops/run_op.h"

namespace sluice {
namespace {

using namespace op_testing;

Tensor R(const Shape& shape, double low = -1, double high = 1, DType dtype = DType::kFloat) {
  static uint32_t seed = 0;
  return RandomTensor(dtype, shape, ++seed, low, high);
}

Tensor Ids(const Shape& shape, int limit, DType dtype = DType::kInt32) { return R(shape, 0, limit, dtype); }

class GpuKernels : public GpuTest {
 protected:
  // Integers follow their inputs, so each is made a tensor that a GPU has computed.
  static Output OnGpu(const Scope& s, Output fed) {
    const DType dtype = fed.dtype();
    if (dtype != DType::kInt32 && dtype != DType::kInt64 && dtype != DType::kBool) return fed;
    return s.Apply("Cast", {s.Apply("Cast", {fed}, {{"DstT", DType::kDouble}})}, {{"DstT", dtype}});
  }

  static void Compare(std::string_view op, const Tensors& inputs, const Attrs& attrs = {}, double tolerance = 2e-5) {
    SCOPED_TRACE(StrCat(op, " of ", inputs[0].dtype(), inputs[0].shape(), ", ", inputs.back().shape()));
    const Scope s;
    std::vector<Feed> feeds;
    InputList operands;
    for (const Tensor& input : inputs) {
      feeds.push_back({ops::Placeholder(s, input.dtype()), input});
      operands.push_back(OnGpu(s, feeds.back().output));
    }
    const Operation node = s.Add(op, operands, attrs);
    const Tensors wanted = Session(s.graph(), kOnCpu).Run(feeds, node.outputs());
    Session session(s.graph(), kOnGpu);
    const Parts parts(session, feeds, node.outputs());
    EXPECT_EQ(parts.Count("CPU:0", op), 0);
    const bool computes = wanted[0].size() > 0 && inputs[0].size() > 0 && !internal::Identical(wanted[0], inputs[0]);
    if (computes) ExpectWorkOnCard(parts.metadata);
    EXPECT_TRUE(parts.metadata.detours.empty());
    for (size_t i = 0; i < wanted.size(); ++i) EXPECT_THAT(parts.results[i], IsTensor(wanted[i], tolerance)) << i;
  }

  // The op's first `variables` inputs are variables that start with those values.
  static void CompareUpdate(std::string_view op, int variables, const Tensors& inputs, const Attrs& attrs = {}) {
    SCOPED_TRACE(op);
    const Scope s;
    std::vector<Variable> state;
    InputList operands;
    for (const Tensor& input : inputs) {
      if (std::ssize(state) < variables) {
        operands.push_back(
            state.emplace_back(ops::Variable(s, input, {.resource = op.starts_with("Resource")})).handle);
      } else {
        // Every other scalar is computed, and so is in the GPU's memory.
        const bool is_computed = input.dtype() == DType::kFloat && operands.size() % 2;
        operands.push_back(is_computed ? Input(ops::Read(s, ops::Variable(s, input))) : Input(input));
      }
    }
    const Operation step = s.Add(op, operands, attrs);
    Session cpu(s.graph(), kOnCpu), gpu(s.graph(), kOnGpu);
    for (Session* session : {&cpu, &gpu}) {
      session->InitializeVariables();
      session->Run({}, {}, {step});
      const Parts parts(*session, {}, {}, {step});
      EXPECT_EQ(parts.DeviceOf(step), session == &gpu ? "GPU:0" : "CPU:0");
      if (session == &gpu) ExpectWorkOnCard(parts.metadata);
    }
    for (const Variable& variable : state)
      EXPECT_THAT(gpu.GetVariable(variable), IsTensor(cpu.GetVariable(variable), 1e-4));
  }
};

TEST_F(GpuKernels, UnaryOps) {
  const Tensor edges = F({NAN, INFINITY, -INFINITY, 0, 200, -200, 0.5f, -2.5f, 6, 7});
  for (const char* op :
       {"Neg",   "Abs",   "Sign", "Square", "Reciprocal", "Floor", "Ceil", "Round",   "Sqrt",     "Rsqrt",
        "Exp",   "Expm1", "Log",  "Log1p",  "Sin",        "Cos",   "Tanh", "Erf",     "Erfc",     "IsFinite",
        "IsInf", "IsNan", "Relu", "Relu6",  "LeakyRelu",  "Elu",   "Selu", "Sigmoid", "Softplus", "Softsign"}) {
    for (const Tensor& x : {R({3, 211}, -8, 8), R({5}, -3, 3, DType::kDouble), edges, R({0, 2})}) Compare(op, {x});
  }
  Compare("Abs", {I({-3, 0, INT32_MIN})});
  Compare("LogicalNot", {B({true, false})});
  for (const DType to : {DType::kInt32, DType::kInt64, DType::kUInt8, DType::kBool, DType::kDouble})
    Compare("Cast", {edges}, {{"DstT", to}});
}

TEST_F(GpuKernels, BinaryOpsBroadcast) {
  const std::pair<Shape, Shape> shapes[] = {{{7, 300}, {7, 300}}, {{}, {9}},
                                            {{4, 1}, {1, 5}},     {{2, 3, 4}, {3, 1}},
                                            {{0, 3}, {1, 3}},     {{2, 1, 3, 1, 2, 1}, {1, 3, 1, 2, 1, 2}}};
  for (const char* op :
       {"Add", "AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Pow", "SquaredDifference", "FloorDiv",
        "FloorMod", "DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Less", "GreaterEqual", "Equal", "NotEqual"}) {
    for (const auto& [a, b] : shapes) Compare(op, {R(a, 0.1, 3), R(b, 0.5, 2)});
  }
  for (const char* op : {"ReluGrad", "Relu6Grad", "LeakyReluGrad", "EluGrad", "SeluGrad", "SoftplusGrad",
                         "SoftsignGrad", "SigmoidGrad", "TanhGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad"}) {
    Compare(op, {R({50}, -7, 7), R({50}, -7, 7)});
  }
  Compare("Maximum", {F({NAN, 1}), F({1, NAN})});
  Compare("Mul", {L({1 << 20, -3}), L({1 << 30, 5})});
  Compare("LogicalOr", {B({true, false, false}), B({false})});
  Compare("BiasAdd", {R({2, 3, 4, 5}), R({5})});
  Compare("BiasAdd", {R({2, 3, 4, 5}), R({3})}, {{"data_format", "NCHW"}});
  Compare("Select", {B({true, false}), R({2, 3}), R({2, 3})});
  Compare("SelectV2", {B({true, false, true}), R({2, 1}), R({})});
  Compare("ClipByValue", {R({9}), One(-0.5f), R({9}, 0, 1)});
  for (const int terms : {1, 2, 9, 20}) Compare("AddN", Tensors(terms, R({33})));
}

TEST_F(GpuKernels, Reductions) {
  const std::pair<Shape, Tensor> cases[] = {
      {{3, 20000}, I({1})}, {{700, 5}, I({0})},  {{4, 5, 6, 7}, I({0, 2})},        {{40, 31}, I({0, 1})},
      {{3, 0}, I({1})},     {{2, 1, 3}, I({1})}, {{5}, Tensor(DType::kInt32, {0})}};
  for (const auto& [shape, axes] : cases) {
    for (const char* op : {"Sum", "Mean", "Max", "Min"}) Compare(op, {R(shape), axes}, {}, 1e-4);
    Compare("Prod", {R(shape, 0.999, 1.001, DType::kDouble), axes});
    Compare("Sum", {Ids(shape, 9, DType::kInt64), axes}, {{"keep_dims", true}});
    for (const char* op : {"Any", "All"}) Compare(op, {Ids(shape, 2).Cast(DType::kBool), axes});
  }
  Compare("Max", {F({1, NAN, 2}), One(0)});
  Compare("BiasAddGrad", {R({3, 4, 5, 6})});
  Compare("BiasAddGrad", {R({3, 4, 5, 6})}, {{"data_format", "NCHW"}});
  for (const Shape& shape : {Shape{}, Shape{100, 7}, Shape{0}}) Compare("L2Loss", {R(shape)});
  for (const char* op : {"ArgMax", "ArgMin"}) {
    for (const int axis : {0, 1, 2}) Compare(op, {Ids({3, 400, 5}, 4).Cast(DType::kFloat), One(axis)});
    Compare(op, {F({NAN, 2, 1, NAN, NAN, NAN}, {2, 3}), One(1)}, {{"output_type", DType::kInt32}});
  }
  for (const bool flag : {false, true}) {
    Compare("Cumsum", {R({3, 4, 5}), One(1)}, {{"exclusive", flag}, {"reverse", !flag}});
    Compare("Cumprod", {R({3, 4}), One(-1)}, {{"exclusive", flag}, {"reverse", flag}});
  }
}

TEST_F(GpuKernels, LongScans) {
  for (const bool flag : {false, true}) {
    Compare("Cumsum", {R({2, 1300}), One(1)}, {{"exclusive", flag}, {"reverse", flag}}, 1e-4);
    Compare("Cumsum", {Ids({700, 3}, 9, DType::kInt64), One(0)}, {{"exclusive", flag}, {"reverse", !flag}});
    Compare("Cumprod", {R({600}, 0.99, 1.01, DType::kDouble), One(0)}, {{"exclusive", flag}});
  }
}

TEST_F(GpuKernels, SubnormalsAreFlushedAsOnTheCpu) {
  const Tensor tiny = F({1e-20f, -3e-21f, 1e-39f});
  Compare("Mul", {tiny, tiny}, {}, 0);
  Compare("Greater", {tiny, One(0.0f)});
  Compare("Exp", {F({-95, -100})}, {}, 0);
}

TEST_F(GpuKernels, SixteenBitFloats) {
  for (const DType dtype : {DType::kHalf, DType::kBFloat16}) {
    const double tolerance = dtype == DType::kHalf ? 4e-3 : 3e-2;
    const auto random = [&](const Shape& shape) { return R(shape).Cast(dtype); };
    const Attrs window = {{"strides", Dims{1, 1, 1, 1}}, {"padding", "SAME"}};
    Compare("Cast", {F({1.00390625f, 65520, -1e-3f, NAN, INFINITY, 3.0078125f})}, {{"DstT", dtype}}, 0);
    Compare("Cast", {random({37})}, {{"DstT", DType::kFloat}}, 0);
    for (const char* op : {"Tanh", "Relu", "Softmax"}) Compare(op, {random({6, 40})}, {}, tolerance);
    for (const char* op : {"AddV2", "Mul", "Less"}) Compare(op, {random({6, 40}), random({40})}, {}, tolerance);
    Compare("Sum", {random({6, 40}), One(0)}, {}, tolerance);
    Compare("Transpose", {random({33, 40}), I({1, 0})}, {}, 0);
    Compare("MatMul", {random({8, 16}), random({16, 8})}, {}, tolerance);
    Compare("Conv2D", {random({1, 5, 5, 8}), random({3, 3, 8, 8})}, window, 2 * tolerance);
    Compare("MaxPool", {random({1, 5, 5, 8})}, Attrs(window).Set("ksize", Dims{1, 2, 2, 1}), 0);
  }
}

TEST_F(GpuKernels, AnEmptySegmentHasItsOwnTypesExtreme) {
  const Output x = ops::Placeholder(s, DType::kBFloat16), y = s.Apply("UnsortedSegmentMax", {x, I({0}), 2});
  const std::vector<Feed> feeds = {{x, F({1}).Cast(DType::kBFloat16)}};
  EXPECT_THAT(Evaluate(y, feeds, kOnGpu), IsTensor(F({1, -0x1.fep127}).Cast(DType::kBFloat16)));
}

TEST_F(GpuKernels, SoftmaxAndLosses) {
  for (const Shape& shape : {Shape{5, 3}, Shape{2, 1000}, Shape{0, 4}}) {
    for (const char* op : {"Softmax", "LogSoftmax"}) Compare(op, {R(shape, -90, 90)});
    Compare("SoftmaxCrossEntropyWithLogits", {R(shape, -9, 9), R({1, shape.dim(1)}, 0, 1)});
    Compare("SparseSoftmaxCrossEntropyWithLogits", {R(shape, -9, 9), Ids({shape.dim(0)}, 3)});
  }
}

TEST_F(GpuKernels, DataMovement) {
  Compare("Transpose", {R({2, 3, 2, 3, 2, 3, 2, 3}), I({7, 5, 3, 1, 6, 4, 2, 0})});
  Compare("ConcatV2", {R({2, 3}), R({2, 0}), R({2, 1}), One(1)});
  Compare("Pack", {R({3}), R({3})}, {{"axis", 1}});
  Compare("Split", {One(1), R({2, 6})}, {{"num_split", 3}});
  Compare("StridedSlice", {R({4, 6}), I({3, 1}), I({0, 6}), I({-2, 2})});
  Compare("StridedSliceGrad", {I({4, 6}), I({3, 1}), I({0, 6}), I({-2, 2}), R({2, 3})});
  Compare("Pad", {R({2, 3}), I({1, 0, 2, 1}, {2, 2})});
  Compare("MirrorPad", {R({3, 3}), I({1, 0, 2, 1}, {2, 2})}, {{"mode", "REFLECT"}});
  Compare("Tile", {R({2, 3}, -1, 1, DType::kDouble), I({2, 3})});
  Compare("Fill", {I({2, 3}), One(1.5f)});
  Compare("OnesLike", {R({3})});
  Compare("SpaceToBatchND", {R({1, 3, 4, 2}), I({2, 2}), I({1, 0, 0, 0}, {2, 2})});
  Compare("ReverseSequence", {R({3, 4, 2}), L({4, 0, 3})}, {{"seq_dim", 1}});
  for (const int axis : {-1, 0, 1})
    Compare("OneHot", {I({0, 2, -1, 5}, {2, 2}), One(3), One(2.0f), One(-1.0f)}, {{"axis", axis}});
}

TEST_F(GpuKernels, TransposesGoByTiles) {
  for (const DType dtype : {DType::kFloat, DType::kDouble}) {
    Compare("Transpose", {R({70, 33}, -1, 1, dtype), I({1, 0})}, {}, 0);
    Compare("Transpose", {R({2, 9, 11, 35}, -1, 1, dtype), I({0, 3, 1, 2})}, {}, 0);
    Compare("Transpose", {R({34, 3, 65}, -1, 1, dtype), I({2, 1, 0})}, {}, 0);
    Compare("Transpose", {R({2, 130, 130}, -1, 1, dtype), I({0, 2, 1})}, {}, 0);
  }
}

TEST_F(GpuKernels, ResizesAndCrops) {
  const Tensor images = R({2, 5, 7, 3});
  for (const Attrs& attrs : {Attrs(), Attrs{{"align_corners", true}}, Attrs{{"half_pixel_centers", true}}}) {
    for (const auto& [rows, columns] : {std::pair(11, 9), {2, 3}, {1, 1}}) {
      for (const char* op : {"ResizeBilinear", "ResizeNearestNeighbor"})
        Compare(op, {images, I({rows, columns})}, attrs);
      Compare("ResizeBilinearGrad", {R({2, rows, columns, 3}), images}, attrs);
      Compare("ResizeNearestNeighborGrad", {R({2, rows, columns, 3}), I({5, 7})}, attrs);
    }
  }
  for (const char* method : {"bilinear", "nearest"}) {
    for (const Tensor& size : {I({4, 3}), I({1, 1})}) {
      Compare("CropAndResize", {images, R({6, 4}, -0.3, 1.3), Ids({6}, 2), size},
              {{"method", method}, {"extrapolation_value", 9.0f}});
    }
  }
}

TEST_F(GpuKernels, TopK) {
  for (const int count : {1, 7, 300}) Compare("TopKV2", {Ids({3, 300}, 40).Cast(DType::kFloat), One(count)});
  Compare("TopKV2", {F({-0.0f, NAN, 0, -INFINITY, INFINITY, -2}), One(6)});
  Compare("TopKV2", {R({2, 3, 5}), One(0)});
  for (const int count : {0, 1, 3, 20})
    Compare("InTopKV2", {Ids({30, 9}, 5).Cast(DType::kFloat), Ids({30}, 9), One(count)});
  Compare("InTopKV2", {F({1, NAN, 3, 4}, {2, 2}), I({0, 2}), One(2)});
}

TEST_F(GpuKernels, SortedAndSparseSegments) {
  const Tensor ids = I({0, 0, 2, 2, 2, 5});
  for (const char* op : {"SegmentSum", "SegmentMean", "SegmentProd", "SegmentMax", "SegmentMin"})
    Compare(op, {R({6, 2, 3}), ids});
  for (const std::string op : {"SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"}) {
    Compare(op, {R({4, 5}), Ids({6}, 4), ids});
    Compare(op + "WithNumSegments", {R({4, 5}, -1, 1, DType::kDouble), Ids({6}, 4), ids, One(8)});
    Compare(op + "Grad", {R({6, 5}), Ids({6}, 3), ids, One(4)});
  }
}

TEST_F(GpuKernels, GathersScattersAndSegments) {
  Compare("GatherV2", {R({3, 7, 2}), Ids({4, 2}, 7), One(1)});
  Compare("GatherV2", {R({3, 2, 7}), Ids({3, 4}, 7, DType::kInt64), One(2)}, {{"batch_dims", 1}});
  Compare("GatherNd", {R({3, 4, 5}), Ids({6, 2}, 3)});
  Compare("ScatterNd", {Ids({40, 1}, 5), R({40, 3}), I({5, 3})});
  Compare("TensorScatterUpdate", {R({4, 3}), Ids({9, 2}, 3), R({9})});
  for (const char* op : {"UnsortedSegmentSum", "UnsortedSegmentMax", "UnsortedSegmentMin", "UnsortedSegmentProd"}) {
    Compare(op, {R({50, 3}), R({50}, -2, 8, DType::kInt32), One(9)});
  }
  for (const char* op : {"ScatterUpdate", "ScatterAdd", "ScatterDiv", "ResourceScatterSub", "ResourceScatterMax"}) {
    CompareUpdate(op, 1, {R({6, 4}), Ids({20}, 6), R({20, 4}, 0.8, 1.2)});
  }
  CompareUpdate("ScatterMul", 1, {R({6, 4}), I({1, 1, 5}), One(2.0f)});
  CompareUpdate("ResourceScatterNdAdd", 1, {R({3, 3}), Ids({7, 2}, 3), R({7})});
}

TEST_F(GpuKernels, BadIndicesFailTheRunAndNameTheNode) {
  const Output ids = ops::Placeholder(s, DType::kInt32);
  const Variable table = ops::Variable(s, Iota({3, 2}));
  const Output rows = s.WithName("lookup").Apply("ResourceGather", {table.handle, ids}, {{"dtype", DType::kFloat}});
  const Operation write = s.WithName("write").Add("ResourceScatterAdd", {table.handle, ids, One(1.0f)});
  Session session(s.graph(), kOnGpu);
  session.InitializeVariables();
  EXPECT_THAT([&] { session.Run({{ids, I({0, 3})}}, {rows}); },
              ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("'lookup'"), HasSubstr("3 is not in [0, 3)"))));
  EXPECT_THAT([&] { session.Run({{ids, I({-1})}}, {}, {write}); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("'write'")));
  EXPECT_THAT(session.Run({{ids, I({2})}}, {rows})[0], IsTensor(F({4, 5}, {1, 2})));
}

TEST_F(GpuKernels, RandomNumbersAreTheCpus) {
  for (const char* op : {"RandomUniform", "RandomStandardNormal", "TruncatedNormal"}) {
    for (const DType dtype : {DType::kFloat, DType::kDouble})
      Compare(op, {I({3, 335})}, {{"dtype", dtype}, {"seed", 7}, {"seed2", 9}});
  }
}

TEST_F(GpuKernels, Optimizers) {
  const auto slot = [] { return R({5, 7}, 1, 2); };
  const Tensor g = R({5, 7}), rows = R({8, 7}), ids = Ids({8}, 5), lr = One(0.1f), rho = One(0.9f), small = One(1e-3f);
  CompareUpdate("ApplyGradientDescent", 1, {slot(), lr, g});
  CompareUpdate("ResourceApplyMomentum", 2, {slot(), slot(), lr, g, rho}, {{"use_nesterov", true}});
  CompareUpdate("ApplyAdam", 3, {slot(), slot(), slot(), rho, One(0.99f), lr, rho, One(0.99f), small, g});
  CompareUpdate("ResourceApplyCenteredRMSProp", 4, {slot(), R({5, 7}, 0, 0.1), slot(), slot(), lr, rho, rho, small, g});
  CompareUpdate("ApplyAdadelta", 3, {slot(), slot(), slot(), lr, rho, small, g});
  CompareUpdate("ApplyFtrl", 3, {slot(), slot(), slot(), g, lr, small, small, One(-0.5f)});
  CompareUpdate("SparseApplyAdagrad", 2, {slot(), slot(), lr, rows, ids});
  CompareUpdate("ResourceSparseApplyRMSProp", 3, {slot(), slot(), slot(), lr, rho, rho, small, rows, ids});
}

TEST_F(GpuKernels, MatrixProducts) {
  for (const bool a : {false, true}) {
    for (const bool b : {false, true}) {
      const auto matrices = [](Dims batch, int64_t rows, int64_t columns, bool flipped) {
        batch.append(flipped ? Dims{columns, rows} : Dims{rows, columns});
        return R(batch);
      };
      for (const int depth : {0, 1, 5})
        Compare("MatMul", {matrices({}, 3, depth, a), matrices({}, depth, 7, b)},
                {{"transpose_a", a}, {"transpose_b", b}});
      const std::pair<Dims, Dims> batches[] = {{{4}, {4}}, {{2, 3}, {}}, {{1}, {3}}, {{2, 1}, {3}}, {{0}, {1}}};
      for (const auto& [x, y] : batches)
        Compare("BatchMatMulV2", {matrices(x, 3, 5, a), matrices(y, 5, 2, b)}, {{"adj_x", a}, {"adj_y", b}});
    }
  }
  Compare("MatMul", {R({3, 4}, -1, 1, DType::kDouble), R({4, 2}, -1, 1, DType::kDouble)}, {}, 1e-12);
}

TEST_F(GpuKernels, Einsum) {
  const std::tuple<const char*, Shape, Shape> cases[] = {{"abc,cde->abde", {2, 3, 4}, {4, 2, 5}},
                                                         {"aecd,abcd->acbe", {2, 3, 4, 5}, {2, 6, 4, 5}},
                                                         {"...ij,...jk->...ki", {2, 1, 3, 4}, {3, 4, 2}},
                                                         {"ab,cd->da", {2, 3}, {4, 5}}};
  for (const auto& [equation, a, b] : cases) Compare("Einsum", {R(a), R(b)}, {{"equation", equation}});
}

Dims InFormat(const Dims& d, bool channels_first) { return channels_first ? Dims{d[0], d[3], d[1], d[2]} : d; }
Tensor AsInts(const Shape& shape) { return Tensor::OfInts(DType::kInt32, shape.dims()); }

TEST_F(GpuKernels, Convolutions) {
  struct Case {
    std::string op;
    Dims input, filter;
    int64_t stride, dilation;
    const char* padding;
  };
  const Case cases[] = {{"Conv2D", {2, 7, 6, 3}, {3, 3, 3, 4}, 1, 1, "SAME"},
                        {"Conv2D", {1, 8, 7, 2}, {3, 2, 2, 5}, 2, 1, "SAME"},  // Pads more after than before.
                        {"Conv2D", {2, 9, 9, 4}, {2, 3, 2, 6}, 1, 2, "VALID"},
                        {"Conv2D", {1, 6, 5, 1}, {4, 4, 1, 1}, 3, 1, "EXPLICIT"},
                        {"Conv2D", {1, 2, 2, 3}, {6, 5, 3, 2}, 1, 1, "SAME"},
                        {"Conv2D", {0, 4, 4, 3}, {1, 1, 3, 2}, 1, 1, "VALID"},
                        {"DepthwiseConv2dNative", {2, 8, 8, 3}, {3, 3, 3, 2}, 2, 1, "SAME"}};
  for (const Case& c : cases) {
    for (const bool first : {false, true}) {
      Attrs attrs = {{"strides", InFormat({1, c.stride, c.stride, 1}, first)},
                     {"dilations", InFormat({1, c.dilation, c.dilation, 1}, first)},
                     {"padding", c.padding},
                     {"data_format", first ? "NCHW" : "NHWC"}};
      if (c.padding[0] == 'E')
        attrs.Set("explicit_paddings", first ? Dims{0, 0, 0, 0, 3, 0, 1, 2} : Dims{0, 0, 3, 0, 1, 2, 0, 0});
      const Tensor x = R(InFormat(c.input, first)), w = R(c.filter);
      const Tensor dy = R(s.Apply(c.op, {x, w}, attrs).shape().ToShape());
      Compare(c.op, {x, w}, attrs, 1e-4);
      Compare(c.op + "BackpropInput", {AsInts(x.shape()), w, dy}, attrs, 1e-4);
      Compare(c.op + "BackpropFilter", {x, AsInts(w.shape()), dy}, attrs, 1e-4);
    }
  }
}

TEST_F(GpuKernels, Pooling) {
  for (const bool first : {false, true}) {
    for (const auto& [size, stride, padding] :
         {std::tuple(2, 2, "VALID"), {3, 2, "SAME"}, {2, 1, "SAME"}, {9, 3, "SAME"}}) {
      const Attrs attrs = {{"ksize", InFormat({1, size, size, 1}, first)},
                           {"strides", InFormat({1, stride, stride, 1}, first)},
                           {"padding", padding},
                           {"data_format", first ? "NCHW" : "NHWC"}};
      const Tensor x = Ids(InFormat({2, 6, 7, 3}, first), 3).Cast(DType::kFloat);  // Full of ties.
      const Tensor dy = R(s.Apply("MaxPool", {x}, attrs).shape().ToShape());
      Compare("MaxPool", {x}, attrs);
      Compare("AvgPool", {x}, attrs);
      Compare("MaxPoolGrad", {x, dy, dy}, attrs);
      Compare("AvgPoolGrad", {AsInts(x.shape()), dy}, attrs);
    }
  }
}

TEST_F(GpuKernels, BatchNormalization) {
  for (const bool first : {false, true}) {
    for (const bool training : {false, true}) {
      for (const Dims& sizes : {Dims{3, 4, 5, 6}, Dims{1, 1, 1, 6}, Dims{0, 2, 2, 6}}) {
        Attrs attrs = {{"is_training", training}, {"data_format", first ? "NCHW" : "NHWC"}};
        const Tensor x = R(InFormat(sizes, first), 0, 3), scale = R({6}), mean = R({6}), variance = R({6}, 0.5, 1);
        Compare("FusedBatchNormGradV3", {R(x.shape()), x, scale, mean, variance, One(0.0f)}, attrs, 1e-4);
        Compare("FusedBatchNorm", {x, scale, R({6}), mean, variance}, attrs, 1e-4);
        Compare("FusedBatchNormV3", {x, scale, R({6}), mean, variance}, attrs.Set("exponential_avg_factor", 0.25f),
                1e-4);
      }
    }
  }
}

}  // namespace
}  // namespace sluice
