/* A C program that knows only TensorFlow's names. It takes gradient steps on (w - 3)^2. */
#include <stdio.h>
#include <stdlib.h>
#include <tensorflow/c/c_api.h>

static TF_Graph* graph;
static TF_Status* status;

static void Check(void) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

static TF_Output Finish(TF_OperationDescription* desc) {
  const TF_Output output = {TF_FinishOperation(desc, status), 0};
  Check();
  return output;
}

static TF_Output Constant(const char* name, float value) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof value);
  *(float*)TF_TensorData(tensor) = value;
  TF_OperationDescription* desc = TF_NewOperation(graph, "Const", name);
  TF_SetAttrType(desc, "dtype", TF_FLOAT);
  TF_SetAttrTensor(desc, "value", tensor, status);
  TF_DeleteTensor(tensor);
  return Finish(desc);
}

static TF_Output Apply(const char* op, TF_Output a, TF_Output b) {
  TF_OperationDescription* desc = TF_NewOperation(graph, op, op);
  TF_AddInput(desc, a);
  TF_AddInput(desc, b);
  return Finish(desc);
}

static float Run(TF_Session* session, TF_Output fetch) {
  TF_Tensor* result;
  TF_SessionRun(session, NULL, NULL, NULL, 0, &fetch, &result, 1, NULL, 0, NULL, status);
  Check();
  const float value = *(float*)TF_TensorData(result);
  TF_DeleteTensor(result);
  return value;
}

int main(void) {
  graph = TF_NewGraph();
  status = TF_NewStatus();
  TF_OperationDescription* desc = TF_NewOperation(graph, "VariableV2", "w");
  TF_SetAttrType(desc, "dtype", TF_FLOAT);
  TF_SetAttrShape(desc, "shape", NULL, 0);
  TF_Output w = Finish(desc), loss = Apply("SquaredDifference", w, Constant("target", 3)), gradient;
  TF_AddGradients(graph, &loss, 1, &w, 1, NULL, status, &gradient);
  Check();
  const TF_Output step = Apply("AssignSub", w, Apply("Mul", gradient, Constant("rate", 0.25f)));

  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, status);
  float value = Run(session, Apply("Assign", w, Constant("start", 0)));
  for (int i = 0; i < 20; ++i) value = Run(session, step);
  printf("w = %.3f\n", value);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  TF_DeleteStatus(status);
  return 0;
}
