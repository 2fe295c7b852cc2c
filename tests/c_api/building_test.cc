// libtensorflow 2.19 passes these too, but for the loop's and the last.
#include "tensorflow/c/eager/c_api.h"
#include "tests/c_api/client.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(Client, BuildsNodesAndWalksTheirEdges) {
  const TF_Output x = Input(graph, "x", {-1, 3}), two = Constant(graph, "two", 2);
  TF_OperationDescription* description = TF_NewOperation(graph, "AddN", "sum");
  const TF_Output terms[] = {x, x, x};
  TF_AddInputList(description, terms, 3);
  TF_AddControlInput(description, two.oper);
  TF_SetDevice(description, "/cpu:0");
  const TF_Output sum = Finish(description);

  EXPECT_STREQ(TF_OperationOpType(sum.oper), "AddN");
  EXPECT_STREQ(TF_OperationDevice(sum.oper), "/cpu:0");
  EXPECT_EQ(TF_OperationInputListLength(sum.oper, "inputs", status), 3);
  EXPECT_EQ(TF_OperationOutputListLength(sum.oper, "sum", status), 1);
  EXPECT_EQ(TF_OperationInput({sum.oper, 2}).oper, x.oper);
  EXPECT_EQ(TF_OperationInputType({sum.oper, 0}), TF_FLOAT);
  EXPECT_EQ(TF_OperationOutputNumConsumers(x), 3);
  TF_Operation* waiting = nullptr;
  EXPECT_EQ(TF_OperationGetControlOutputs(two.oper, &waiting, 1), 1);
  EXPECT_EQ(waiting, sum.oper);
  EXPECT_THAT(ShapeOf(sum), ElementsAre(-1, 3));

  const int64_t fits[] = {5, -1}, clashes[] = {5, 4};
  TF_GraphSetTensorShape(graph, sum, fits, 2, status);
  EXPECT_THAT(ShapeOf(sum), ElementsAre(5, 3));
  TF_GraphSetTensorShape(graph, sum, clashes, 2, status);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));

  std::vector<std::string> names;
  size_t position = 0;
  while (TF_Operation* op = TF_GraphNextOperation(graph, &position)) names.emplace_back(TF_OperationName(op));
  EXPECT_THAT(names, ElementsAre("x", "two", "sum"));
  position = 0;
  TF_GraphNextOperation(graph, &position);
  EXPECT_EQ(position, 2);
}

TEST_F(Client, ReadsAttributesBack) {
  const TF_Output x = Input(graph, "x", {1, 4, 4, 1});
  TF_OperationDescription* description = TF_NewOperation(graph, "MaxPool", "pool");
  TF_AddInput(description, x);
  const int64_t window[] = {1, 2, 2, 1};
  TF_SetAttrIntList(description, "ksize", window, 4);
  TF_SetAttrIntList(description, "strides", window, 4);
  TF_SetAttrString(description, "padding", "SAME", 4);
  const void* notes[] = {"ab", "c"};
  const size_t lengths[] = {2, 1};
  TF_SetAttrStringList(description, "_notes", notes, lengths, 2);
  TF_Operation* pool = Finish(description).oper;

  const auto facts = [&](TF_Operation* op, const char* name) {
    const TF_AttrMetadata metadata = TF_OperationGetAttrMetadata(op, name, status);
    return Sizes{metadata.is_list, metadata.list_size, metadata.type, metadata.total_size};
  };
  EXPECT_THAT(facts(pool, "ksize"), ElementsAre(1, 4, TF_ATTR_INT, -1));
  EXPECT_THAT(facts(pool, "data_format"), ElementsAre(0, -1, TF_ATTR_STRING, 4));
  EXPECT_THAT(facts(pool, "explicit_paddings"), ElementsAre(1, 0, TF_ATTR_INT, -1));
  EXPECT_THAT(facts(pool, "_notes"), ElementsAre(1, 2, TF_ATTR_STRING, 3));
  EXPECT_THAT(facts(x.oper, "shape"), ElementsAre(0, -1, TF_ATTR_SHAPE, 4));

  Sizes sizes(4);
  TF_OperationGetAttrIntList(pool, "strides", sizes.data(), 4, status);
  EXPECT_THAT(sizes, ElementsAre(1, 2, 2, 1));
  TF_OperationGetAttrShape(x.oper, "shape", sizes.data(), 4, status);
  EXPECT_THAT(sizes, ElementsAre(1, 4, 4, 1));
  char storage[4] = {};
  void* starts[2];
  size_t found[2];
  TF_OperationGetAttrStringList(pool, "_notes", starts, found, 2, storage, 3, status);
  EXPECT_STREQ(storage, "abc");
  EXPECT_EQ(starts[1], storage + 2);
  TF_Tensor* value = nullptr;
  TF_OperationGetAttrTensor(Constant(graph, "c", 7).oper, "value", &value, status);
  EXPECT_THAT(ValuesOf(value), ElementsAre(7));

  TF_OperationGetAttrInt(pool, "padding", sizes.data(), status);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
  facts(pool, "absent");
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
}

TEST_F(Client, ABadNodeIsRefusedAndLeavesNoTrace) {
  const TF_Output a = Input(graph, "a", {2}), b = Input(graph, "b", {3});
  const auto refused = [&](const char* op, const char* name, const std::vector<TF_Output>& inputs) {
    TF_OperationDescription* description = TF_NewOperation(graph, op, name);
    for (const TF_Output input : inputs) TF_AddInput(description, input);
    EXPECT_EQ(TF_FinishOperation(description, status), nullptr);
    return TF_GetCode(status);
  };
  EXPECT_EQ(refused("Add", "n", {a, b}), TF_INVALID_ARGUMENT);
  EXPECT_EQ(refused("Add", "n", {a}), TF_INVALID_ARGUMENT);
  EXPECT_EQ(refused("Neg", "n", {{a.oper, 4}}), TF_INVALID_ARGUMENT);
  EXPECT_EQ(refused("Neg", "a", {a}), TF_INVALID_ARGUMENT);
  EXPECT_NE(refused("Nonesuch", "n", {a}), TF_OK);
  EXPECT_THAT(TF_Message(status), HasSubstr("Nonesuch"));
  EXPECT_EQ(TF_GraphOperationByName(graph, "n"), nullptr);
}

TEST_F(Client, AVariableHasAReferenceType) {
  TF_OperationDescription* description = TF_NewOperation(graph, "VariableV2", "v");
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  TF_SetAttrShape(description, "shape", nullptr, 0);
  const TF_Output v = Finish(description), x = Input(graph, "x");
  const TF_Output assign = Apply(graph, "Assign", "assign", {v, x});
  EXPECT_EQ(static_cast<int>(TF_OperationOutputType(v)), TF_FLOAT + 100);
  EXPECT_EQ(static_cast<int>(TF_OperationInputType({assign.oper, 0})), TF_FLOAT + 100);
  EXPECT_THAT(Evaluate(assign, x, 4), ElementsAre(4));
}

TEST_F(Client, ImportsUnderAPrefixWithMappedInputs) {
  const Owned<TF_Graph> other = NewGraph();
  Apply(other.get(), "Mul", "y", {Input(other.get(), "x"), Constant(other.get(), "three", 3)});
  const Owned<TF_Buffer> bytes = NewBuffer();
  TF_GraphToGraphDef(other.get(), bytes.get(), status);

  const TF_Output x = Input(graph, "x"), first = Constant(graph, "first", 0);
  const Owned<TF_ImportGraphDefOptions> options(TF_NewImportGraphDefOptions(), TF_DeleteImportGraphDefOptions);
  TF_GraphImportGraphDef(graph, bytes.get(), options.get(), status);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
  TF_ImportGraphDefOptionsSetPrefix(options.get(), "p");
  TF_ImportGraphDefOptionsAddInputMapping(options.get(), "x", 0, x);
  TF_ImportGraphDefOptionsAddInputMapping(options.get(), "absent", 0, x);
  TF_ImportGraphDefOptionsAddControlDependency(options.get(), first.oper);
  TF_ImportGraphDefOptionsAddReturnOutput(options.get(), "y", 0);
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options.get(), 1);
  for (const char* name : {"p/y", "p_1/y"}) {
    const Owned<TF_ImportGraphDefResults> results(
        TF_GraphImportGraphDefWithResults(graph, bytes.get(), options.get(), status), TF_DeleteImportGraphDefResults);
    ASSERT_TRUE(Is(TF_OK));
    int count = 0, *indices = nullptr;
    TF_Output* outputs = nullptr;
    TF_ImportGraphDefResultsReturnOutputs(results.get(), &count, &outputs);
    ASSERT_EQ(count, 1);
    EXPECT_STREQ(TF_OperationName(outputs[0].oper), name);
    EXPECT_THAT(Evaluate(outputs[0], x, 5), ElementsAre(15));
    const char** missing = nullptr;
    TF_ImportGraphDefResultsMissingUnusedInputMappings(results.get(), &count, &missing, &indices);
    ASSERT_EQ(count, 1);
    EXPECT_STREQ(missing[0], "absent");
  }
  EXPECT_EQ(TF_OperationNumControlInputs(TF_GraphOperationByName(graph, "p/three")), 1);
}

TEST_F(Client, DifferentiatesALoop) {
  TF_Output x = Input(graph, "x"), y = {}, slope = {};
  const TF_WhileParams loop = TF_NewWhile(graph, &x, 1, status);
  TF_WhileParams filled = loop;
  filled.name = "loop";
  filled.cond_output =
      Apply(loop.cond_graph, "Less", "less", {loop.cond_inputs[0], Constant(loop.cond_graph, "end", 20)});
  filled.body_outputs[0] = Apply(loop.body_graph, "Add", "twice", {loop.body_inputs[0], loop.body_inputs[0]});
  TF_FinishWhile(&filled, status, &y);
  ASSERT_TRUE(Is(TF_OK));
  EXPECT_THAT(Evaluate(y, x, 3), ElementsAre(24));
  TF_AddGradientsWithPrefix(graph, "slopes", &y, 1, &x, 1, nullptr, status, &slope);
  ASSERT_TRUE(Is(TF_OK));
  EXPECT_THAT(Evaluate(slope, x, 3), ElementsAre(8));

  const TF_WhileParams unfinished = TF_NewWhile(graph, &x, 1, status);
  TF_FinishWhile(&unfinished, status, &y);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
}

TEST_F(Client, MakesAFunctionAndCallsIt) {
  const Owned<TF_Graph> body = NewGraph();
  const TF_Output in = Input(body.get(), "in");
  const TF_Output out =
      Apply(body.get(), "Add", "out", {Apply(body.get(), "Square", "square", {in}), Constant(body.get(), "one", 1)});
  const Owned<TF_Function> made(
      TF_GraphToFunction(body.get(), "F", 0, -1, nullptr, 1, &in, 1, &out, nullptr, nullptr, "", status),
      TF_DeleteFunction);
  ASSERT_TRUE(Is(TF_OK));
  const Owned<TF_Buffer> bytes = NewBuffer();
  TF_FunctionToFunctionDef(made.get(), bytes.get(), status);
  const Owned<TF_Function> function(TF_FunctionImportFunctionDef(bytes->data, bytes->length, status),
                                    TF_DeleteFunction);
  EXPECT_STREQ(TF_FunctionName(function.get()), "F");
  TF_GraphCopyFunction(graph, function.get(), nullptr, status);
  EXPECT_EQ(TF_GraphNumFunctions(graph), 1);

  const TF_Output x = Input(graph, "x"), call = Apply(graph, "F", "call", {x});
  EXPECT_STREQ(TF_OperationOpType(call.oper), "F");
  EXPECT_EQ(TF_OperationInput({call.oper, 0}).oper, x.oper);
  EXPECT_THAT(Evaluate(call, x, 3), ElementsAre(10));
}

TEST_F(Client, RewiresAnEdgeToANewerNodeAndFoldsConstants) {
  const TF_Output x = Input(graph, "x"), y = Apply(graph, "Add", "y", {x, Constant(graph, "one", 1)});
  const TF_Output nine = Apply(graph, "Square", "nine", {Constant(graph, "three", 3)});
  TF_UpdateEdge(graph, nine, {y.oper, 1}, status);
  EXPECT_THAT(Evaluate(y, x, 1), ElementsAre(10));

  TF_Tensor* value = nullptr;
  EXPECT_TRUE(TF_TryEvaluateConstant(graph, nine, &value, status));
  EXPECT_THAT(ValuesOf(value), ElementsAre(9));
  EXPECT_FALSE(TF_TryEvaluateConstant(graph, y, &value, status));
  EXPECT_TRUE(Is(TF_OK));
}

TEST_F(Client, AFeedNeedNotHaveItsPlaceholdersShape) {
  const TF_Output x = Input(graph, "x", {2, 2});
  TF_OperationDescription* description = TF_NewOperation(graph, "Cast", "count");
  TF_AddInput(description, Apply(graph, "Size", "size", {x}));
  TF_SetAttrType(description, "DstT", TF_FLOAT);
  EXPECT_THAT(Evaluate(Apply(graph, "Add", "y", {x, Finish(description)}), x, 5), ElementsAre(6));
}

TEST_F(Client, ListsDevicesAndOps) {
  const Owned<TF_SessionOptions> options(TF_NewSessionOptions(), TF_DeleteSessionOptions);
  TF_Session* session = TF_NewSession(graph, options.get(), status);
  const Owned<TF_DeviceList> devices(TF_SessionListDevices(session, status), TF_DeleteDeviceList);
  EXPECT_STREQ(TF_DeviceListName(devices.get(), 0, status), "/job:localhost/replica:0/task:0/device:CPU:0");
  EXPECT_STREQ(TF_DeviceListType(devices.get(), 0, status), "CPU");
  EXPECT_EQ(TF_DeviceListName(devices.get(), TF_DeviceListCount(devices.get()), status), nullptr);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
  TF_DeleteSession(session, status);

  const Owned<TF_Buffer> all(TF_GetAllOpList(), TF_DeleteBuffer), one = NewBuffer();
  TF_GraphGetOpDef(graph, "MatMul", one.get(), status);
  const auto text = [](const Owned<TF_Buffer>& b) { return std::string(static_cast<const char*>(b->data), b->length); };
  EXPECT_THAT(text(one), HasSubstr("transpose_a"));
  EXPECT_NE(text(all).find(text(one)), std::string::npos);
}

TEST_F(Client, RunsOpsEagerly) {
  const Owned<TFE_ContextOptions> options(TFE_NewContextOptions(), TFE_DeleteContextOptions);
  const Owned<TFE_Context> context(TFE_NewContext(options.get(), status), TFE_DeleteContext);
  const Owned<TFE_TensorHandle> row(TFE_NewTensorHandle(TensorOf({1, 2}, {1, 2}).get(), status),
                                    TFE_DeleteTensorHandle);
  const auto product = [&](bool transposed) {
    const Owned<TFE_Op> op(TFE_NewOp(context.get(), "MatMul", status), TFE_DeleteOp);
    for (int i = 0; i < 2; ++i) TFE_OpAddInput(op.get(), row.get(), status);
    TFE_OpSetAttrBool(op.get(), "transpose_a", transposed);
    TFE_TensorHandle* result = nullptr;
    int count = 1;
    TFE_Execute(op.get(), &result, &count, status);
    const Owned<TFE_TensorHandle> owned(result, TFE_DeleteTensorHandle);
    if (TF_GetCode(status) != TF_OK) return Floats();
    const Owned<TF_Tensor> alias(TFE_TensorHandleResolve(result, status), TF_DeleteTensor);
    *static_cast<float*>(TF_TensorData(alias.get())) += 10;
    return ValuesOf(TFE_TensorHandleResolve(result, status));
  };
  EXPECT_THAT(product(true), ElementsAre(11, 2, 2, 4));
  product(false);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
  EXPECT_EQ(TFE_NewOp(context.get(), "Nonesuch", status), nullptr);
  EXPECT_TRUE(Is(TF_NOT_FOUND));
}

TEST_F(Client, UnlikeTensorFlowItSurvivesNullsAndSaysWhatDoesNotApply) {
  EXPECT_EQ(TF_FinishOperation(TF_NewOperation(nullptr, "NoOp", "n"), status), nullptr);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
  TF_GraphToGraphDef(nullptr, NewBuffer().get(), status);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
  EXPECT_EQ(TF_GraphGetTensorNumDims(graph, {nullptr, 0}, status), -1);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
  const Owned<TF_Graph> other = NewGraph();
  TF_Output x = Input(graph, "x"), foreign = Input(other.get(), "x"), slope = {};
  TF_AddGradients(graph, &foreign, 1, &x, 1, nullptr, status, &slope);
  EXPECT_TRUE(Is(TF_INVALID_ARGUMENT));
  EXPECT_EQ(TF_NewServer("", 0, status), nullptr);
  EXPECT_TRUE(Is(TF_UNIMPLEMENTED));
}

}  // namespace
}  // namespace sluice
