// What C++ would quietly turn into a constant must not compile, and resources that have no name must not be shared.
#include "graph/schema/anonymous.h"
#include "sluice/ops/math.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

// Whether an expression of `a` and `b` compiles, for operands of these types.
#define COMPILES(A, B, ...) \
  std::is_invocable_v<decltype([](auto a, [[maybe_unused]] auto b) -> decltype(void(__VA_ARGS__)) { (void)a; }), A, B>
#define BUILDS(A, B, ...) COMPILES(A, B, ops::Cast(Scope(), __VA_ARGS__, DType::kFloat))

static_assert(BUILDS(Output, Output, a < b) && BUILDS(Output, Variable, (a < b) & ~b) && BUILDS(Output, int, a >= b));
static_assert(!BUILDS(Output, Output, a == b) && !BUILDS(Output, Output, a != b) && !BUILDS(Output, int, a == b));
static_assert(!BUILDS(Output, Output, !a) && !BUILDS(Variable, Output, !a) && !BUILDS(Output, Output, !(a == b)));
static_assert(!BUILDS(Output, Output, a&& b) && !BUILDS(Variable, Output, a || b));
static_assert(!BUILDS(Output, Output, (a == b) && (a != b)) && !BUILDS(Output, Output, (a == b) & (a != b)));
static_assert(!BUILDS(Output, Tensor, a&& b) && !BUILDS(Tensor, Variable, a || b) && !BUILDS(Output, Tensor, a == b));
static_assert(!BUILDS(Output, Output, a*(a == b)) && !BUILDS(Output, Output, 1 - (a == b)));
static_assert(!BUILDS(Variable, Variable, a == b));

static_assert(!BUILDS(Output, int, !(a > b)) && !BUILDS(Output, bool, (a > 0) && b));
static_assert(!BUILDS(Output, Output, (a > 0) || (b > 0)) && !BUILDS(Output, Output, a > 0 ? a : b));
static_assert(!std::is_constructible_v<bool, ElementTest> && std::is_convertible_v<ElementTest, Output>);
static_assert(std::is_convertible_v<HandleTest, bool> && !std::is_convertible_v<HandleTest, int>);

TEST(Handles, AreStillTestedAndComparedInConditions) {
  const Scope s;
  const Output a = ops::Const(s, 1), b = ops::Const(s, 1), null;
  EXPECT_TRUE(a == Output(a.op(), 0));
  EXPECT_TRUE(a != b);
  EXPECT_TRUE(a && b && !null && (null || a));
  EXPECT_FALSE(a && null);
  EXPECT_FALSE(!a || null);
  EXPECT_FALSE(null && null.name().empty()) << "a plain bool on the right is not evaluated";

  auto positive = a > 0;
  positive = ops::LogicalNot(s, positive);
  EXPECT_THAT(Evaluate(~positive), IsTensor(Tensor::Scalar(true)));
}

TEST(AnonymousResources, VariablesAreDistinctAfterAnImportUnderAPrefixToo) {
  const Scope s;
  const auto holding = [&](float value) {
    const Output handle =
        s.Apply("VarHandleOp", {},
                {{"dtype", DType::kFloat}, {"shape", PartialShape()}, {"shared_name", internal::kAnonymousName}});
    return std::pair(handle, s.Add("AssignVariableOp", {handle, Tensor::Scalar(value)}));
  };
  const auto [one, set_one] = holding(1);
  const auto [ten, set_ten] = holding(10);
  const auto read = s.After({set_one, set_ten});
  const Attrs type = {{"dtype", DType::kFloat}};
  ops::Add(s.WithName("sum"), read.Apply("ReadVariableOp", {one}, type), read.Apply("ReadVariableOp", {ten}, type));
  const Scope other;
  other.Import(s.graph()->ToGraphDef(), {.prefix = "copy"});
  for (const Output sum : {s.graph()->output("sum"), other.graph()->output("copy/sum")}) {
    Session session(Scope::Beside(sum).graph());
    EXPECT_THAT(session.Run({}, {sum})[0], IsTensor(Tensor::Scalar(11.0F)));
  }
}

TEST(AnonymousResources, AVariableIsNewInEachRun) {
  const Scope s;
  const Output handle =
      s.Apply("VarHandleOp", {},
              {{"dtype", DType::kFloat}, {"shape", PartialShape()}, {"shared_name", internal::kAnonymousName}});
  const Output has_value = s.Apply("VarIsInitializedOp", {handle});
  const Operation set = s.After({has_value.op()}).Add("AssignVariableOp", {handle, Tensor::Scalar(1.0F)});
  Session session(s.graph());
  for (int run = 0; run < 2; ++run) EXPECT_FALSE(session.Run({}, {has_value}, {set})[0].scalar<bool>()) << run;
}

TEST(AnonymousResources, TablesAreDistinct) {
  for (const std::string generation : {"", "V2"}) {
    const Scope s;
    const Attrs attrs = {
        {"key_dtype", DType::kInt64}, {"value_dtype", DType::kInt64}, {"shared_name", internal::kAnonymousName}};
    const Output filled = s.Apply("MutableHashTable" + generation, {}, attrs);
    const Output empty = s.Apply("MutableHashTable" + generation, {}, attrs);
    const Tensor keys = Tensor::Of<int64_t>({1, 2});
    const Scope later = s.After({s.Add("LookupTableInsert" + generation, {filled, keys, keys})});
    const auto size = [&](Output table) { return later.Apply("LookupTableSize" + generation, {table}); };
    const std::vector<Tensor> sizes = Session(s.graph()).Run({}, {size(filled), size(empty)});
    EXPECT_EQ(sizes[0].ToInt(), 2);
    EXPECT_EQ(sizes[1].ToInt(), 0);
  }
}

}  // namespace
}  // namespace sluice
