// Past a limit, the refusal names it. Below them, nothing recurses on a graph's depth.
#include "core/limits.h"

#include <pthread.h>

#include "sluice/gradients.h"
#include "sluice/ops/array.h"
#include "sluice/ops/containers.h"
#include "sluice/ops/math.h"
#include "tests/support/sanitized.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using namespace internal;
using ops::Outputs;

std::string Repeated(int count, const std::function<std::string(int)>& make) {
  std::string text;
  for (int i = 0; i < count; ++i) text += make(i);
  return text;
}

std::string Constant(std::string_view name, std::string_view type, std::string_view tensor) {
  return StrCat("node { name: '", name, "' op: 'Const' attr { key: 'dtype' value { type: ", type,
                " } } attr { key: 'value' value { tensor { dtype: ", type, " ", tensor, " } } } }\n");
}

std::string Sized(int64_t size) { return StrCat("tensor_shape { dim { size: ", size, " } } "); }

void ExpectRefused(const std::string& graph_def, Code code, std::string_view words) {
  EXPECT_THAT([&] { Evaluate(Graph::FromGraphDef(graph_def)->operations().back().output()); },
              ThrowsError(code, HasSubstr(words)));
}

void OnSmallStack(std::function<void()> work) {
  pthread_attr_t settings;
  pthread_attr_init(&settings);
  pthread_attr_setstacksize(&settings, (kSanitized ? 2048 : 256) << 10);
  pthread_t thread;
  const auto start = [](void* f) -> void* { return (*static_cast<std::function<void()>*>(f))(), nullptr; };
  ASSERT_EQ(pthread_create(&thread, &settings, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&settings);
}

// The loop variable after `step` has been applied to it so many times.
Output Iterated(const Scope& s, const Input& first, int times,
                const std::function<Output(const Scope&, Output)>& step) {
  const auto body = [&](const Scope& inside, const Outputs& v) -> Outputs { return {v[0] + 1, step(inside, v[1])}; };
  return ops::While(s, {0, first}, [&](const Scope&, const Outputs& v) { return v[0] < times; }, body)[1];
}

TEST(LimitsTest, Tensors) {
  EXPECT_THAT([] { Shape(Dims(kMaxRank + 1, 1)); }, ThrowsError(Code::kInvalidArgument, HasSubstr("limit of 254")));
  for (const int64_t rows : {0, 1}) {
    EXPECT_THAT([&] { Tensor(DType::kFloat, {rows, kMaxTensorElements + 1}); },
                ThrowsError(Code::kResourceExhausted, HasSubstr("limit of 281474976710656 elements")));
  }
}

TEST(LimitsTest, ConstantsThatOneValueStandsFor) {
  const std::string gibibyte = Sized(1 << 28) + "float_val: 1";
  ExpectRefused(Repeated(5, [&](int i) { return Constant(StrCat("c", i), "DT_FLOAT", gibibyte); }),
                Code::kResourceExhausted, "with 'c4', the graph's constants are over the limit of 4 GiB");
  ExpectRefused(Constant("c", "DT_STRING", StrCat(Sized(1 << 20), "string_val: '", std::string(5000, 'x'), "'")),
                Code::kResourceExhausted, "limit of 4 GiB");
}

TEST(LimitsTest, MessagesAttributesAndOutputs) {
  const std::string opening = Repeated(60, [](int) { return "attr { key: 'f' value { func { "; });
  ExpectRefused(StrCat("node { name: 'n' ", opening, std::string(181, '}')), Code::kInvalidArgument, "limit of 100");
  const std::string attrs =
      Repeated(kMaxAttributes + 1, [](int i) { return StrCat("attr { key: '_", i, "' value {} }"); });
  ExpectRefused(StrCat("node { name: 'n' op: 'NoOp' ", attrs, "}"), Code::kInvalidArgument, "limit of 1024");
  const Scope s;
  EXPECT_THAT([&] { ops::Unpack(s, ops::Placeholder(s, DType::kFloat), kMaxOutputs + 1); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("limit of 1048576")));
  const auto wide = [](int i) {
    return StrCat("node { name: 'u", i, "' op: 'Unpack' input: 'c' attr { key: 'num' value { i: 1000000 } } }");
  };
  ExpectRefused(Constant("c", "DT_FLOAT", "") + Repeated(100, wide), Code::kResourceExhausted, "outputs between them");
}

TEST(LimitsTest, BranchesAndLoops) {
  const auto fork = [](int i) {
    return StrCat("node { name: 'n", i + 1, "' op: 'Switch' input: ['n", i, "', 'n0'] }");
  };
  const std::string first = Constant("n0", "DT_BOOL", "bool_val: false");
  EXPECT_THAT(Evaluate(Graph::FromGraphDef(first + Repeated(kMaxRegionDepth, fork))->operations().back().output()),
              IsTensor(Tensor::Scalar(false)));
  ExpectRefused(first + Repeated(kMaxRegionDepth + 1, fork), Code::kInvalidArgument, "limit of 1024");

  const auto loops = [&](int depth) {
    return first + Repeated(2 * depth, [&](int i) {
             const std::string op = i < depth ? "'Enter' attr { key: 'frame_name' value { s: 'f' } }" : "'Exit'";
             return StrCat("node { name: 'n", i + 1, "' input: 'n", i, "' op: ", op, " }");
           });
  };
  EXPECT_THAT(Evaluate(Graph::FromGraphDef(loops(kMaxLoopDepth))->operations().back().output()),
              IsTensor(Tensor::Scalar(false)));
  ExpectRefused(loops(kMaxLoopDepth + 1), Code::kInvalidArgument, "limit of 256");
}

TEST(LimitsTest, VariantsInsideVariants) {
  OnSmallStack([] {
    const Scope s;
    const auto wrap = [](const Scope& inside, Output x) { return inside.Apply("OptionalFromValue", {x}); };
    const Output deep = Iterated(s, s.Apply("OptionalNone", {}), 20000, wrap);
    EXPECT_THAT(Evaluate(s.Apply("OptionalHasValue", {deep})), IsTensor(Tensor::Scalar(true)));
    for (const Output walked : {ops::ZerosLike(s, deep), ops::AddN(s, {deep, deep})}) {
      EXPECT_THAT([&] { Evaluate(walked); }, ThrowsError(Code::kInvalidArgument, HasSubstr("limit of 100")));
    }
  });
}

TEST(LimitsTest, ALongChainNeedsNoStack) {
  OnSmallStack([] {
    const Scope built;
    Output y = ops::Placeholder(built.WithName("x"), DType::kFloat, {1});
    for (int i = 0; i < 5001; ++i) y = ops::Neg(built, y);
    const Scope s(Graph::FromGraphDef(built.graph()->ToGraphDef()));
    const Output x = s.graph()->output("x");
    EXPECT_THAT(Evaluate(Gradients(s, {s.graph()->output(y.name())}, {x})[0], {{x, Tensor::Of({1.F})}}),
                IsTensor(Tensor::Of({-1.F})));
  });
}

TEST(LimitsTest, TheMemoryLimitCoversTensorsStringsAndLists) {
  const Scope s;
  const Output count = ops::Placeholder(s, DType::kInt32, {});
  const ops::TensorList list(s, DType::kInt32, {});
  const auto push = [&](const Scope& inside, Output l) { return list.WithHandle(l).Push(inside, 1).handle(); };
  const Outputs oversized = {
      ops::Fill(s, ops::Pack(s, {count}), 1.0),
      Iterated(s, "ab", 60, [](const Scope& inside, Output x) { return inside.Apply("Add", {x, x}); }),
      ops::Tile(s, Tensor::Of<String>({std::string(1 << 16, 'x')}), {2000}),
      ops::TensorArray(s, DType::kFloat, count).Size(s), Iterated(s, list.handle(), 1 << 30, push)};
  Session session(s.graph(), {.memory_limit = 1 << 20});
  for (const Output y : oversized) {
    EXPECT_THAT([&] { session.Run({{count, Tensor::Scalar(1 << 25)}}, {y}); },
                ThrowsError(Code::kResourceExhausted, HasSubstr("memory limit of 1048576 bytes")))
        << y.name();
  }
  // What is freed no longer counts.
  const auto copy = [](const Scope& inside, Output x) { return inside.Apply("Add", {x, ""}); };
  EXPECT_EQ(session.Run({}, {Iterated(s, std::string(1 << 16, 'x'), 100, copy)})[0].scalar<String>().size(), 1 << 16);
}

}  // namespace
}  // namespace sluice
