// Graphs with function libraries, written here in a short notation.
#include <regex>

#include "graph/ir/graph_def.h"
#include "graph/ir/node.h"
#include "io/checkpoint/reader.h"
#include "io/file.h"
#include "io/text.h"
#include "sluice/gradient_check.h"
#include "sluice/model.h"
#include "sluice/ops/containers.h"
#include "sluice/ops/math.h"
#include "tests/ops/run_op.h"
#include "tests/support/seeds.h"

namespace sluice {
namespace {

using namespace op_testing;
using Words = std::vector<std::string>;

std::string Attr(std::string_view name, std::string_view value) {
  return StrCat("attr { key: '", name, "' value { ", value, " } } ");
}
std::string Func(std::string_view attr, std::string_view name) {
  return Attr(attr, StrCat("func { name: '", name, "' }"));
}
std::string Types(std::string_view attr, std::string_view types) {
  return Attr(attr, StrCat("list { type: [", types, "] }"));
}
std::string Number(std::string_view type, std::string_view value) {
  return Attr("dtype", StrCat("type: ", type)) +
         Attr("value",
              StrCat("tensor { dtype: ", type, type == "DT_FLOAT" ? " float_val: " : " int_val: ", value, " }"));
}
const std::string kFloat = Attr("dtype", "type: DT_FLOAT"), kInt = Attr("dtype", "type: DT_INT32"),
                  kOneFloat = Types("Tout", "DT_FLOAT");

// `line` is "name Op input input".
std::string Node(std::string_view line, std::string_view attrs = "") {
  const Words words = internal::SplitAt(line, ' ');
  std::string text = StrCat("node { name: '", words[0], "' op: '", words[1], "' ");
  for (size_t i = 2; i < words.size(); ++i) text += StrCat("input: '", words[i], "' ");
  return StrCat(text, attrs, "}\n");
}

// Arguments are "name:TYPE", and results "TYPE=source".
std::string Function(std::string_view name, const Words& arguments, const std::string& nodes, const Words& results,
                     std::string_view more = "") {
  std::string signature, returns;
  for (const std::string& argument : arguments) {
    const Words parts = internal::SplitAt(argument, ':');
    signature += StrCat("input_arg { name: '", parts[0], "' type: DT_", parts[1], " } ");
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Words parts = internal::SplitAt(results[i], '=');
    signature += StrCat("output_arg { name: 'r", i, "' type: DT_", parts[0], " } ");
    returns += StrCat("ret { key: 'r", i, "' value: '", parts[1], "' } ");
  }
  return StrCat("function { signature { name: '", name, "' ", signature, "} ",
                std::regex_replace(nodes, std::regex("node \\{"), "node_def {"), returns, more, "}\n");
}

const std::string kSquare = Function("square", {"x:FLOAT"}, Node("y Mul x x"), {"FLOAT=y:z:0"});
const std::string kNegate = Function("negate", {"x:FLOAT"}, Node("y Neg x"), {"FLOAT=y:y:0"});
const std::string kVariable = Node("v VarHandleOp", kFloat + Attr("shape", "shape {}")) +
                              Node("zero Const", Number("DT_FLOAT", "0")) + Node("v/Assign AssignVariableOp v zero") +
                              Node("read ReadVariableOp v", kFloat);

class FunctionTest : public ::testing::Test {
 protected:
  void Load(const std::string& nodes, const std::string& library) {
    graph = Graph::FromGraphDef(
        StrCat(Node("x Placeholder", kFloat), Node("n Placeholder", kInt), nodes, "library {", library, "}"));
    SaveSeed(*graph);
    session.emplace(graph);
    session->InitializeVariables();
  }
  std::vector<Feed> Feeds(float x, int n = 0) const {
    return {{graph->output("x"), One(x)}, {graph->output("n"), One(n)}};
  }
  float Run(const std::string& fetch, float x = 0, int n = 0) {
    return session->Run(Feeds(x, n), {graph->output(fetch)})[0].scalar<float>();
  }
  void AddSlope(const std::string& y) {
    const Scope s(graph);
    ops::Identity(s.WithName("slope"), Gradients(s, {graph->output(y)}, {graph->output("x")})[0]);
  }
  void Reload() { session.emplace(graph = Graph::FromGraphDef(graph->ToGraphDef())); }
  // Whether the exported graph has the function's own node in it.
  bool ExportsNode(const std::string& name) const { return graph->ToGraphDef().find(name) != std::string::npos; }

  std::shared_ptr<Graph> graph;
  std::optional<Session> session;
};

TEST_F(FunctionTest, CallsAreInlinedButExportedAsWrittenUntilAGradientLooksInside) {
  Load(Node("y PartitionedCall x", Func("f", "fourth") + kOneFloat) + Node("y/a/y NoOp"),
       kSquare + Function("fourth", {"x:FLOAT"}, Node("a square x") + Node("b square a:r0:0"), {"FLOAT=b:r0"}) +
           Function("unused", {"x:FLOAT"}, Node("y NoSuchOp x"), {"FLOAT=y:y:0"}));
  EXPECT_EQ(Run("y", 2), 16);
  EXPECT_EQ(Run("y/a/y_1", 3), 9);
  EXPECT_EQ(internal::AsWritten(*graph->operation("y").node())->op, "PartitionedCall");
  EXPECT_EQ(internal::AsWritten(*graph->operation("y/b/y").node()), nullptr);
  EXPECT_FALSE(ExportsNode("y/b/y"));
  Reload();
  AddSlope("y");
  EXPECT_TRUE(ExportsNode("y/b/y"));
  Reload();
  EXPECT_EQ(Run("slope", 2), 32);
}

TEST_F(FunctionTest, AnInlinedCallLeavesOnlyItsArithmetic) {
  const std::string layer = Node("w ReadVariableOp v", kFloat) + Node("y Add x w:value:0") + Node("wait NoOp ^w") +
                            Node("out Identity y:z:0 ^wait");
  Load(kVariable + Node("y StatefulPartitionedCall x v", Func("f", "outer") + Types("Tout", "DT_FLOAT, DT_FLOAT")),
       Function("layer", {"x:FLOAT", "v:RESOURCE"}, layer, {"FLOAT=out:output:0"},
                "control_ret { key: 'w' value: 'w' }") +
           Function("outer", {"x:FLOAT", "v:RESOURCE"},
                    Node("a layer x v") + Node("b layer a:r0:0 v ^a") + Node("c NoSuchOp x"),
                    {"FLOAT=b:r0:0", "FLOAT=c:y:0"}));
  RunMetadata metadata;
  session->Run(Feeds(1), {graph->output("y")}, {}, {.metadata = &metadata, .partition_graphs = true});
  for (const auto& [device, plan] : metadata.partition_graphs)
    EXPECT_THAT(plan, AllOf(Not(HasSubstr("NoOp")), Not(HasSubstr("Identity"))));
  EXPECT_THAT([&] { Run("y:1"); }, ThrowsError(Code::kNotFound, HasSubstr("NoSuchOp (node 'y/c')")));
}

TEST_F(FunctionTest, IfAndCaseRunOneBranch) {
  const std::string same = Function("same", {"x:FLOAT"}, "", {"FLOAT=x"});
  Load(Node("if StatelessIf n x", Func("then_branch", "square") + Func("else_branch", "negate") + kOneFloat) +
           Node("case Case n x",
                Attr("branches", "list { func { name: 'square' } func { name: 'negate' } func { name: 'same' } }") +
                    kOneFloat) +
           Node("y Add if case"),
       kSquare + kNegate + same);
  EXPECT_EQ(Run("if", 3, 7), 9);
  EXPECT_EQ(Run("if", 3, 0), -3);
  for (const auto& [index, wanted] : std::map<int, float>{{-1, 3}, {0, 9}, {1, -3}, {2, 3}, {5, 3}})
    EXPECT_EQ(Run("case", 3, index), wanted) << index;
  AddSlope("y");
  EXPECT_EQ(Run("slope", 3, 0), 5);
  EXPECT_EQ(Run("slope", 3, 2), 7);
}

TEST_F(FunctionTest, LoopsHoistTheirInvariantsAndRepeatTheirEffects) {
  const Words arguments = {"i:INT32", "p:FLOAT", "x:FLOAT", "v:RESOURCE"};
  const std::string body = Node("one Const", Number("DT_INT32", "1")) + Node("left Sub i one:output:0") +
                           Node("product Mul p x") + Node("same Identity x") + Node("tally AssignAddVariableOp v x");
  Load(kVariable + Node("y While n x x v", Func("cond", "go_on") + Func("body", "step")) +
           Node("one Const", Number("DT_INT32", "1")) + Node("for For one n one x", Func("body", "twice")),
       Function("go_on", arguments, "", {"INT32=i"}) +
           Function("step", arguments, body,
                    {"INT32=left:z:0", "FLOAT=product:z:0", "FLOAT=same:output:0", "RESOURCE=v"}) +
           Function("twice", {"i:INT32", "x:FLOAT"}, Node("y Add x x"), {"FLOAT=y:z:0"}));
  EXPECT_EQ(Run("y:1", 2, 3), 16);
  EXPECT_EQ(Run("y:1", 2, 0), 2);
  EXPECT_EQ(Run("read"), 6);
  EXPECT_EQ(CountOps(*graph, "NextIteration"), 4);
  EXPECT_EQ(Run("for", 1, 4), 8);
  EXPECT_THAT([&] { Run("for", 1, 0); }, ThrowsError(Code::kInvalidArgument, HasSubstr("never lead")));
  AddSlope("y:1");
  EXPECT_EQ(Run("slope", 2, 3), 32);
}

TEST_F(FunctionTest, EffectsKeepTheirOrderAndStopInADeadBranch) {
  Load(kVariable + Node("first add v x") + Node("y get v ^first") + Node("flag Cast n", Attr("DstT", "type: DT_BOOL")) +
           Node("fork Switch x flag") + Node("bump count v fork:1") + Node("both ControlTrigger ^bump"),
       Function("add", {"v:RESOURCE", "x:FLOAT"}, Node("a AssignAddVariableOp v x"), {}) +
           Function("get", {"v:RESOURCE"}, Node("r ReadVariableOp v", kFloat), {"FLOAT=r:value:0"}) +
           Function("count", {"v:RESOURCE", "unread:FLOAT"},
                    Node("one Const", Number("DT_FLOAT", "1")) + Node("a add v one:output:0"), {}));
  EXPECT_EQ(Run("y", 5), 5);
  for (const int flag : {0, 1, 0}) session->Run(Feeds(0, flag), {}, {graph->operation("both")});
  EXPECT_EQ(Run("read"), 6);
}

TEST_F(FunctionTest, GradientsComeFromTheBodyOrFromARegisteredFunction) {
  Load(Node("y negate x") + Node("own SymbolicGradient x x", Func("f", "negate") + kOneFloat) +
           Node("derived SymbolicGradient x x", Func("f", "square") + kOneFloat) +
           Node("of_op SymbolicGradient x x", Func("f", "Square") + kOneFloat),
       kSquare + kNegate + Function("odd", {"x:FLOAT", "dy:FLOAT"}, Node("dx Add x dy"), {"FLOAT=dx:z:0"}) +
           "gradient { function_name: 'negate' gradient_func: 'odd' }");
  EXPECT_EQ(Run("derived", 3), 18);
  EXPECT_EQ(Run("of_op", 3), 18);
  EXPECT_EQ(Run("own", 3), 6);
  AddSlope("y");
  EXPECT_EQ(Run("slope", 3), 4);
}

TEST_F(FunctionTest, AttributesFillPlaceholdersAndLists) {
  Load(
      Node("y total x x x", Attr("N", "i: 3") + Attr("T", "type: DT_FLOAT")) + Node("bad total x", Attr("N", "i: 1")),
      R"(function { signature { name: 'total' input_arg { name: 'xs' type_attr: 'T' number_attr: 'N' } output_arg { name: 'sum' type_attr: 'T' }
                                 attr { name: 'T' type: 'type' } attr { name: 'N' type: 'int' } }
                     node_def { name: 'a' op: 'AddN' input: 'xs' attr { key: 'N' value { placeholder: 'N' } } }
                     ret { key: 'sum' value: 'a:sum' } })");
  EXPECT_EQ(Run("y", 2), 6);
  EXPECT_THAT([&] { Run("bad"); }, ThrowsError(Code::kInvalidArgument, HasSubstr("'T' is missing")));
}

TEST_F(FunctionTest, BadCallsFailOnlyTheRunsThatNeedThem) {
  Load(Node("fine square x") + Node("loops ping x") + Node("lost PartitionedCall x", Func("f", "absent") + kOneFloat) +
           Node("mistyped square n") + Node("short square") + Node("broken dangling x") +
           Node("extra PartitionedCall x", Func("f", "square") + Types("Tout", "DT_FLOAT, DT_FLOAT")),
       kSquare + Function("ping", {"x:FLOAT"}, Node("y pong x"), {"FLOAT=y:r0:0"}) +
           Function("pong", {"x:FLOAT"}, Node("y ping x"), {"FLOAT=y:r0:0"}) +
           Function("dangling", {"x:FLOAT"}, Node("y Neg nothing:y:0"), {"FLOAT=y:y:0"}));
  EXPECT_EQ(Run("fine", 3), 9);
  EXPECT_THAT([&] { Run("loops"); }, ThrowsError(Code::kUnimplemented, HasSubstr("'ping' is recursive")));
  EXPECT_THAT([&] { Run("lost"); }, ThrowsError(Code::kNotFound, HasSubstr("no function named 'absent'")));
  for (const char* name : {"mistyped", "short", "broken", "extra"})
    EXPECT_THAT([&] { Run(name); }, ThrowsError(Code::kInvalidArgument, HasSubstr(name)));
  EXPECT_THAT([&] { Scope(graph).Import("library {" + Function("square", {"x:FLOAT"}, "", {"FLOAT=x"}) + "}"); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("two different functions are named 'square'")));
}

TEST_F(FunctionTest, FreezingSeesThroughCalls) {
  Load(kVariable + Node("y scale x v"),
       Function("scale", {"x:FLOAT", "v:RESOURCE"}, Node("w ReadVariableOp v", kFloat) + Node("y Mul x w:value:0"),
                {"FLOAT=y:z:0"}));
  session->SetVariable(graph->variable("v"), One(5.0F));
  const ScratchFolder folder;
  Export(*session, folder / "frozen.pbtxt", {.outputs = {graph->output("y")}, .freeze = true});
  EXPECT_THAT(internal::ReadFile(folder / "frozen.pbtxt"),
              AllOf(Not(HasSubstr("library")), Not(HasSubstr("VarHandleOp"))));
  EXPECT_THAT(Model::Load(folder / "frozen.pbtxt").Run({{"x", One(2.0F)}}, {"y"})[0], IsTensor(One(10.0F)));
}

TEST(TensorFlow2, ASavedModelRestoresByObjectKeysAndKnowsWhatIsTrainable) {
  const auto texts = [](std::string_view values, int count) {
    const std::string shape = count ? StrCat("tensor_shape { dim { size: ", count, " } }") : "";
    return Attr("dtype", "type: DT_STRING") +
           Attr("value", StrCat("tensor { dtype: DT_STRING ", shape, " string_val: [", values, "] }"));
  };
  const std::string lists = Node("keys Const", texts("'layer/w', 'layer/b', '_CHECKPOINTABLE_OBJECT_GRAPH'", 3)) +
                            Node("slices Const", texts("'', '', ''", 3));
  // Two objects, whose checkpoint keys are the first two above.
  const std::string objects = texts(R"('\n\013\022\t\032\007layer/w\n\013\022\t\032\007layer/b')", 0);
  const Words arguments = {"path:STRING", "w:RESOURCE", "b:RESOURCE"};
  const std::string reads = Node("rw ReadVariableOp w", kFloat) + Node("rb ReadVariableOp b", kFloat);
  const std::string library =
      Function(
          "restore", arguments,
          lists +
              Node("r RestoreV2 path keys:output:0 slices:output:0", Types("dtypes", "DT_FLOAT, DT_FLOAT, DT_STRING")) +
              Node("aw AssignVariableOp w r:tensors:0") + Node("ab AssignVariableOp b r:tensors:1"),
          {"STRING=path"}) +
      Function("save", arguments,
               lists + reads + Node("o Const", objects) +
                   Node("s SaveV2 path keys:output:0 slices:output:0 rw:value:0 rb:value:0 o:output:0"),
               {"STRING=path"}) +
      Function("sum", {"w:RESOURCE", "b:RESOURCE"}, reads + Node("y Add rw:value:0 rb:value:0"), {"FLOAT=y:z:0"});
  const std::string scalar = kFloat + Attr("shape", "shape {}");
  const std::string nodes = Node("dense/kernel VarHandleOp", scalar) + Node("dense/mean VarHandleOp", scalar) +
                            Node("path Placeholder", Attr("dtype", "type: DT_STRING")) +
                            Node("load restore path dense/kernel dense/mean") +
                            Node("store save path dense/kernel dense/mean") + Node("y sum dense/kernel dense/mean");
  const ScratchFolder folder;
  internal::WriteFile(
      folder / "m/saved_model.pbtxt",
      StrCat("meta_graphs { meta_info_def { tags: 'serve' } graph_def {", nodes, "library {", library, "} }",
             "saver_def { filename_tensor_name: 'path:0' save_tensor_name: 'store:0' restore_op_name: 'load' }",
             "signature_def { key: 'serving_default' value { outputs { key: 'y' value { name: 'y:0' } } } }",
             "object_graph_def { nodes { variable { trainable: true } } nodes { variable {} } } }"));
  internal::WriteBundle(folder / "m/variables/variables", {{"layer/w", One(2.0F)}, {"layer/b", One(3.0F)}});
  Model::Load(folder / "m").Export(folder / "again");
  for (const char* name : {"m", "again"}) {
    const Model model = Model::Load(folder / name);
    EXPECT_THAT(model.Signature("serving_default")({})["y"], IsTensor(One(5.0F)));
    ASSERT_EQ(model.graph()->trainable_variables().size(), 1);
    EXPECT_EQ(model.graph()->trainable_variables()[0].name(), "dense/kernel");
  }
}

TEST(TensorList, IsAValueThatReadsUnsetElementsAsZeros) {
  const Scope s;
  const ops::TensorList empty(s, DType::kFloat, {2}, 2), one = empty.Set(s, 1, F({1, 2})),
                                                         more = one.Push(s, F({3, 4}));
  EXPECT_THAT(Session(s.graph()).Run(
                  {}, {empty.Stack(s), one.Stack(s), more.Gather(s, {2, 0}), more.Pop(s).second, more.Size(s)}),
              ElementsAre(IsTensor(F({0, 0, 0, 0}, {2, 2})), IsTensor(F({0, 0, 1, 2}, {2, 2})),
                          IsTensor(F({3, 4, 0, 0}, {2, 2})), IsTensor(F({3, 4})), IsTensor(One(3))));
  EXPECT_THAT([&] { Evaluate(one.Get(s, 2)); }, ThrowsError(Code::kInvalidArgument, HasSubstr("no element 2")));
  EXPECT_THAT([&] { Evaluate(one.Set(s, 0, F({1})).Size(s)); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("shape [2]")));
  EXPECT_THAT([&] { Evaluate(ops::TensorList(s, DType::kFloat, {-1}, 1).Stack(s)); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("known only as [?]")));

  const Scope other;
  const Output stored = more.WithHandle(ops::Const(other, Evaluate(more.handle()))).Stack(other.WithName("stack"));
  EXPECT_THAT(Evaluate(Graph::FromGraphDef(other.graph()->ToGraphDef())->output(stored.name())),
              IsTensor(F({0, 0, 1, 2, 3, 4}, {3, 2})));
}

TEST(Variant, OneOfAnUnknownTypeSurvivesAnExport) {
  const std::string value = "tensor { dtype: DT_VARIANT variant_val { type_name: 'SomebodysOwn' } }";
  const auto graph = Graph::FromGraphDef(Node("c Const", Attr("dtype", "type: DT_VARIANT") + Attr("value", value)));
  EXPECT_FALSE(graph->operation("c").is_supported());
  EXPECT_THAT(graph->ToGraphDef(), HasSubstr("SomebodysOwn"));
}

TEST(TensorList, HasGradientsInLoops) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kDouble, {3, 2});
  const ops::TensorList rows = ops::TensorList::Unstack(s, x), results(s, DType::kDouble, {2}, 3);
  const ops::Outputs ends = ops::While(
      s, {0, rows.Get(s, 0), results.handle()},
      [](const Scope& in, const ops::Outputs& v) { return ops::Less(in, v[0], 3); },
      [&](const Scope& in, const ops::Outputs& v) -> ops::Outputs {
        const Output state = ops::Sin(in, ops::Mul(in, v[1], rows.Get(in, v[0])));
        return {ops::Add(in, v[0], 1), state, results.WithHandle(v[2]).Set(in, v[0], state).handle()};
      });
  const ops::TensorList all = results.WithHandle(ends[2]).Push(s, ends[1]);
  EXPECT_LT(GradientError(s, {all.Stack(s), all.Gather(s, {1, 1, 3}), all.Pop(s).second},
                          {{x, RandomTensor(DType::kDouble, {3, 2})}}),
            1e-6);
}

}  // namespace
}  // namespace sluice
