/* TensorFlow's C API for graphs and sessions. Names, numbers and layouts are TensorFlow's, so a program builds and runs
 * against either library.
 *
 * The TF_Delete functions accept null. In a shape, -1 stands for an unknown rank or size. A function that fills an
 * array writes no more than the room that it is told of. */
#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

#include <stddef.h>
#include <stdint.h>

#include "tensorflow/c/tf_attrtype.h"
#include "tensorflow/c/tf_buffer.h"
#include "tensorflow/c/tf_datatype.h"
#include "tensorflow/c/tf_status.h"
#include "tensorflow/c/tf_tensor.h"
#include "tensorflow/c/tf_tstring.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Begins with the TensorFlow version whose behaviour sluice follows. */
const char* TF_Version(void);
/* sluice logs nothing, so the listener is never called. */
void TF_RegisterLogListener(void (*listener)(const char*));

/* Gives `to` the value of a serialized TensorProto. */
void TF_TensorFromProto(const TF_Buffer* from, TF_Tensor* to, TF_Status* status);

typedef struct TF_StringView {
  const char* data;
  size_t len;
} TF_StringView;

/* Graphs. Any thread may use one. */

typedef struct TF_Graph TF_Graph;
/* Lasts as long as its graph, or any session of that graph. */
typedef struct TF_Operation TF_Operation;
typedef struct TF_Input {
  TF_Operation* oper;
  int index;
} TF_Input;
typedef struct TF_Output {
  TF_Operation* oper;
  int index;
} TF_Output;

TF_Graph* TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph* graph);
/* Null if there is none. */
TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name);
/* Start with *position at 0. Null after the last. */
TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position);
void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status);
void TF_GraphVersions(TF_Graph* graph, TF_Buffer* version_def, TF_Status* status);

int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status);
void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims, TF_Status* status);
/* Adds to what is known, and fails if it contradicts that. */
void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* dims, int num_dims, TF_Status* status);
/* Returns 0, and no tensor, if the value depends on a feed or on state. */
unsigned char TF_TryEvaluateConstant(TF_Graph* graph, TF_Output output, TF_Tensor** result, TF_Status* status);

/* Building an operation. A mistake in any of these calls is reported by TF_FinishOperation. */

typedef struct TF_OperationDescription TF_OperationDescription;
TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op_type, const char* name);
/* Deletes `desc`, whether or not it succeeds. */
TF_Operation* TF_FinishOperation(TF_OperationDescription* desc, TF_Status* status);
/* The same two. */
TF_OperationDescription* TF_NewOperationLocked(TF_Graph* graph, const char* op_type, const char* name);
TF_Operation* TF_FinishOperationLocked(TF_OperationDescription* desc, TF_Status* status);

void TF_SetDevice(TF_OperationDescription* desc, const char* device);
void TF_ColocateWith(TF_OperationDescription* desc, TF_Operation* op);
/* One call for each of the op's arguments, in order. They settle its type and length attributes. */
void TF_AddInput(TF_OperationDescription* desc, TF_Output input);
void TF_AddInputList(TF_OperationDescription* desc, const TF_Output* inputs, int count);
void TF_AddControlInput(TF_OperationDescription* desc, TF_Operation* input);

void TF_SetAttrString(TF_OperationDescription* desc, const char* name, const void* value, size_t length);
void TF_SetAttrStringList(TF_OperationDescription* desc, const char* name, const void* const* values,
                          const size_t* lengths, int count);
void TF_SetAttrInt(TF_OperationDescription* desc, const char* name, int64_t value);
void TF_SetAttrIntList(TF_OperationDescription* desc, const char* name, const int64_t* values, int count);
void TF_SetAttrFloat(TF_OperationDescription* desc, const char* name, float value);
void TF_SetAttrFloatList(TF_OperationDescription* desc, const char* name, const float* values, int count);
void TF_SetAttrBool(TF_OperationDescription* desc, const char* name, unsigned char value);
void TF_SetAttrBoolList(TF_OperationDescription* desc, const char* name, const unsigned char* values, int count);
void TF_SetAttrType(TF_OperationDescription* desc, const char* name, TF_DataType value);
void TF_SetAttrTypeList(TF_OperationDescription* desc, const char* name, const TF_DataType* values, int count);
void TF_SetAttrShape(TF_OperationDescription* desc, const char* name, const int64_t* dims, int num_dims);
void TF_SetAttrShapeList(TF_OperationDescription* desc, const char* name, const int64_t* const* dims,
                         const int* num_dims, int count);
void TF_SetAttrFuncName(TF_OperationDescription* desc, const char* name, const char* function, size_t length);
/* In a function made from this graph, the attribute takes the value of the function's attribute `placeholder`. */
void TF_SetAttrPlaceholder(TF_OperationDescription* desc, const char* name, const char* placeholder);
/* These copy the tensors. */
void TF_SetAttrTensor(TF_OperationDescription* desc, const char* name, TF_Tensor* value, TF_Status* status);
void TF_SetAttrTensorList(TF_OperationDescription* desc, const char* name, TF_Tensor* const* values, int count,
                          TF_Status* status);
/* These take serialized messages. */
void TF_SetAttrTensorShapeProto(TF_OperationDescription* desc, const char* name, const void* proto, size_t length,
                                TF_Status* status);
void TF_SetAttrTensorShapeProtoList(TF_OperationDescription* desc, const char* name, const void* const* protos,
                                    const size_t* lengths, int count, TF_Status* status);
void TF_SetAttrValueProto(TF_OperationDescription* desc, const char* name, const void* proto, size_t length,
                          TF_Status* status);

/* Reading an operation */

const char* TF_OperationName(TF_Operation* oper);
const char* TF_OperationOpType(TF_Operation* oper);
const char* TF_OperationDevice(TF_Operation* oper);
void TF_OperationToNodeDef(TF_Operation* oper, TF_Buffer* node_def, TF_Status* status);

int TF_OperationNumInputs(TF_Operation* oper);
TF_Output TF_OperationInput(TF_Input input);
void TF_OperationAllInputs(TF_Operation* oper, TF_Output* inputs, int room);
TF_DataType TF_OperationInputType(TF_Input input);
int TF_OperationInputListLength(TF_Operation* oper, const char* argument, TF_Status* status);
int TF_OperationNumOutputs(TF_Operation* oper);
TF_DataType TF_OperationOutputType(TF_Output output);
int TF_OperationOutputListLength(TF_Operation* oper, const char* argument, TF_Status* status);

/* Those that fill an array return how many there are in all. */
int TF_OperationOutputNumConsumers(TF_Output output);
int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room);
int TF_OperationNumControlInputs(TF_Operation* oper);
int TF_OperationGetControlInputs(TF_Operation* oper, TF_Operation** inputs, int room);
int TF_OperationNumControlOutputs(TF_Operation* oper);
int TF_OperationGetControlOutputs(TF_Operation* oper, TF_Operation** outputs, int room);

typedef struct TF_AttrMetadata {
  unsigned char is_list;
  int64_t list_size; /* -1 if it is no list. */
  TF_AttrType type;
  int64_t total_size; /* The bytes of its strings, or the ranks of its shapes, together. Otherwise -1. */
} TF_AttrMetadata;

int TF_OperationGetNumAttrs(TF_Operation* oper);
int TF_OperationGetAttrNameLength(TF_Operation* oper, int i);
/* Writes no terminating zero. */
void TF_OperationGetAttrName(TF_Operation* oper, int i, char* name, TF_Status* status);
TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* oper, const char* name, TF_Status* status);

void TF_OperationGetAttrString(TF_Operation* oper, const char* name, void* value, size_t room, TF_Status* status);
/* `values` point into `storage`. */
void TF_OperationGetAttrStringList(TF_Operation* oper, const char* name, void** values, size_t* lengths, int room,
                                   void* storage, size_t storage_size, TF_Status* status);
void TF_OperationGetAttrInt(TF_Operation* oper, const char* name, int64_t* value, TF_Status* status);
void TF_OperationGetAttrIntList(TF_Operation* oper, const char* name, int64_t* values, int room, TF_Status* status);
void TF_OperationGetAttrFloat(TF_Operation* oper, const char* name, float* value, TF_Status* status);
void TF_OperationGetAttrFloatList(TF_Operation* oper, const char* name, float* values, int room, TF_Status* status);
void TF_OperationGetAttrBool(TF_Operation* oper, const char* name, unsigned char* value, TF_Status* status);
void TF_OperationGetAttrBoolList(TF_Operation* oper, const char* name, unsigned char* values, int room,
                                 TF_Status* status);
void TF_OperationGetAttrType(TF_Operation* oper, const char* name, TF_DataType* value, TF_Status* status);
void TF_OperationGetAttrTypeList(TF_Operation* oper, const char* name, TF_DataType* values, int room,
                                 TF_Status* status);
void TF_OperationGetAttrShape(TF_Operation* oper, const char* name, int64_t* dims, int room, TF_Status* status);
/* `dims` point into `storage`. */
void TF_OperationGetAttrShapeList(TF_Operation* oper, const char* name, int64_t** dims, int* num_dims, int room,
                                  int64_t* storage, int storage_size, TF_Status* status);
/* The tensors, and the buffers of a list, become the caller's. */
void TF_OperationGetAttrTensor(TF_Operation* oper, const char* name, TF_Tensor** value, TF_Status* status);
void TF_OperationGetAttrTensorList(TF_Operation* oper, const char* name, TF_Tensor** values, int room,
                                   TF_Status* status);
void TF_OperationGetAttrTensorShapeProto(TF_Operation* oper, const char* name, TF_Buffer* value, TF_Status* status);
void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* oper, const char* name, TF_Buffer** values, int room,
                                             TF_Status* status);
void TF_OperationGetAttrValueProto(TF_Operation* oper, const char* name, TF_Buffer* value, TF_Status* status);

/* Changing an operation. Do so before any session has run it. One that calls a function can't be changed. */

void TF_UpdateEdge(TF_Graph* graph, TF_Output source, TF_Input target, TF_Status* status);
void TF_AddOperationControlInput(TF_Graph* graph, TF_Operation* op, TF_Operation* input);
void TF_RemoveAllControlInputs(TF_Graph* graph, TF_Operation* op);
void TF_SetRequestedDevice(TF_Graph* graph, TF_Operation* op, const char* device);
/* These fail if they would change the types of its outputs. */
void TF_SetAttr(TF_Graph* graph, TF_Operation* op, const char* name, TF_Buffer* attr_value, TF_Status* status);
void TF_ClearAttr(TF_Graph* graph, TF_Operation* op, const char* name, TF_Status* status);
void TF_SetFullType(TF_Graph* graph, TF_Operation* op, const TF_Buffer* full_type);
/* What a handle holds, as a serialized HandleData. The first returns null if that is unknown. */
TF_Buffer* TF_GetHandleShapeAndType(TF_Graph* graph, TF_Output output);
void TF_SetHandleShapeAndType(TF_Graph* graph, TF_Output output, const void* proto, size_t length, TF_Status* status);
/* Does nothing: an op never needs a shape function. */
void TF_SetRequireShapeInferenceFns(TF_Graph* graph, bool require);

/* Importing a GraphDef. An op that sluice lacks fails only the runs that need it. */

typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;
TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options);
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix);
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device);
/* A name, or a prefix, that is taken gets a suffix, and is no error. */
void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options, unsigned char uniquify);
void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions* options, unsigned char uniquify);
/* Names here are the GraphDef's own. */
void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name, int index,
                                             TF_Output replacement);
void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions* options, const char* name,
                                                    TF_Operation* replacement);
void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions* options, TF_Operation* oper);
void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options, const char* name, int index);
int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* options);
void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions* options, const char* name);
int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* options);

/* It owns the arrays that it gives. */
typedef struct TF_ImportGraphDefResults TF_ImportGraphDefResults;
void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results);
void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count, TF_Output** outputs);
void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count, TF_Operation*** opers);
void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results, int* count,
                                                        const char*** names, int** indices);

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options,
                            TF_Status* status);
TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(TF_Graph* graph, const TF_Buffer* graph_def,
                                                            const TF_ImportGraphDefOptions* options, TF_Status* status);
void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph* graph, const TF_Buffer* graph_def,
                                             const TF_ImportGraphDefOptions* options, TF_Output* outputs, int count,
                                             TF_Status* status);

/* Loops. Build the condition and the body in their own graphs, fill in the rest, and then finish or abort. */

typedef struct TF_WhileParams {
  const int ninputs;
  TF_Graph* const cond_graph;
  const TF_Output* const cond_inputs;
  TF_Output cond_output;
  TF_Graph* const body_graph;
  const TF_Output* const body_inputs;
  TF_Output* const body_outputs;
  const char* name;
} TF_WhileParams;

TF_WhileParams TF_NewWhile(TF_Graph* graph, TF_Output* inputs, int ninputs, TF_Status* status);
void TF_FinishWhile(const TF_WhileParams* params, TF_Status* status, TF_Output* outputs);
void TF_AbortWhile(const TF_WhileParams* params);

/* Gradients. `dy` receives that of the sum of `y` with respect to each `x`. `dx` flows into `y`, and may be null. */

void TF_AddGradients(TF_Graph* graph, TF_Output* y, int ny, TF_Output* x, int nx, TF_Output* dx, TF_Status* status,
                     TF_Output* dy);
void TF_AddGradientsWithPrefix(TF_Graph* graph, const char* prefix, TF_Output* y, int ny, TF_Output* x, int nx,
                               TF_Output* dx, TF_Status* status, TF_Output* dy);

/* Functions. Once one is copied into a graph, its name is an op there. */

typedef struct TF_Function TF_Function;
typedef struct TF_FunctionOptions TF_FunctionOptions;

/* With `num_opers` -1, the body is all of `graph` but the nodes that make `inputs`. */
TF_Function* TF_GraphToFunction(const TF_Graph* graph, const char* name, unsigned char append_hash, int num_opers,
                                const TF_Operation* const* opers, int ninputs, const TF_Output* inputs, int noutputs,
                                const TF_Output* outputs, const char* const* output_names,
                                const TF_FunctionOptions* options, const char* description, TF_Status* status);
TF_Function* TF_GraphToFunctionWithControlOutputs(
    const TF_Graph* graph, const char* name, unsigned char append_hash, int num_opers, const TF_Operation* const* opers,
    int ninputs, const TF_Output* inputs, int noutputs, const TF_Output* outputs, const char* const* output_names,
    int ncontrol_outputs, const TF_Operation* const* control_outputs, const char* const* control_output_names,
    const TF_FunctionOptions* options, const char* description, TF_Status* status);
TF_Function* TF_FunctionImportFunctionDef(const void* proto, size_t length, TF_Status* status);
void TF_DeleteFunction(TF_Function* function);
const char* TF_FunctionName(TF_Function* function);
void TF_FunctionToFunctionDef(TF_Function* function, TF_Buffer* function_def, TF_Status* status);
void TF_FunctionSetAttrValueProto(TF_Function* function, const char* name, const void* proto, size_t length,
                                  TF_Status* status);
void TF_FunctionGetAttrValueProto(TF_Function* function, const char* name, TF_Buffer* value, TF_Status* status);

/* `gradient` may be null. */
void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* function, const TF_Function* gradient, TF_Status* status);
int TF_GraphNumFunctions(TF_Graph* graph);
/* Returns how many it wrote. They become the caller's. */
int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** functions, int room, TF_Status* status);

/* Sessions */

typedef struct TF_SessionOptions TF_SessionOptions;
TF_SessionOptions* TF_NewSessionOptions(void);
void TF_DeleteSessionOptions(TF_SessionOptions* options);
/* Takes a serialized ConfigProto. */
void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length, TF_Status* status);
/* A session can be made only for the empty target, which is this process. */
void TF_SetTarget(TF_SessionOptions* options, const char* target);

typedef struct TF_Session TF_Session;
/* The graph may be extended, or deleted, while the session lives. */
TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status);
/* Imports into `graph` the MetaGraphDef that has these tags, and restores its variables. `run_options` and
 * `meta_graph_def`, which receives that message, may be null. */
TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options, const TF_Buffer* run_options,
                                         const char* export_dir, const char* const* tags, int tags_len, TF_Graph* graph,
                                         TF_Buffer* meta_graph_def, TF_Status* status);
/* Later runs fail. */
void TF_CloseSession(TF_Session* session, TF_Status* status);
void TF_DeleteSession(TF_Session* session, TF_Status* status);
/* Does nothing: a session always sees all of its graph. */
void TF_ExtendSession(TF_Session* session, TF_Status* status);

/* Fed tensors stay the caller's. Fetched ones become the caller's, and are null after a failure. `run_options` is a
 * serialized RunOptions and `run_metadata` an empty buffer for a RunMetadata; either may be null. */
void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int ninputs, const TF_Output* outputs, TF_Tensor** output_values,
                   int noutputs, const TF_Operation* const* targets, int ntargets, TF_Buffer* run_metadata,
                   TF_Status* status);

/* The older kind of session, which has a graph of its own and goes by names. */
typedef struct TF_DeprecatedSession TF_DeprecatedSession;
TF_DeprecatedSession* TF_NewDeprecatedSession(const TF_SessionOptions* options, TF_Status* status);
void TF_CloseDeprecatedSession(TF_DeprecatedSession* session, TF_Status* status);
void TF_DeleteDeprecatedSession(TF_DeprecatedSession* session, TF_Status* status);
void TF_ExtendGraph(TF_DeprecatedSession* session, const void* graph_def, size_t length, TF_Status* status);
void TF_Run(TF_DeprecatedSession* session, const TF_Buffer* run_options, const char** input_names, TF_Tensor** inputs,
            int ninputs, const char** output_names, TF_Tensor** outputs, int noutputs, const char** target_names,
            int ntargets, TF_Buffer* run_metadata, TF_Status* status);

typedef struct TF_DeviceList TF_DeviceList;
TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status);
TF_DeviceList* TF_DeprecatedSessionListDevices(TF_DeprecatedSession* session, TF_Status* status);
void TF_DeleteDeviceList(TF_DeviceList* list);
int TF_DeviceListCount(const TF_DeviceList* list);
const char* TF_DeviceListName(const TF_DeviceList* list, int index, TF_Status* status);
const char* TF_DeviceListType(const TF_DeviceList* list, int index, TF_Status* status);
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index, TF_Status* status);
uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list, int index, TF_Status* status);

/* The ops that there are, as serialized OpList, OpDef, KernelList and ApiDef messages */

TF_Buffer* TF_GetAllOpList(void);
void TF_GraphGetOpDef(TF_Graph* graph, const char* op_name, TF_Buffer* op_def, TF_Status* status);
/* These list the CPU's. */
TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status);
TF_Buffer* TF_GetRegisteredKernelsForOp(const char* name, TF_Status* status);

typedef struct TF_ApiDefMap TF_ApiDefMap;
TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer* op_list, TF_Status* status);
void TF_DeleteApiDefMap(TF_ApiDefMap* map);
/* Takes ApiDefs as text, whose fields replace those that it has. */
void TF_ApiDefMapPut(TF_ApiDefMap* map, const char* text, size_t length, TF_Status* status);
TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap* map, const char* name, size_t length, TF_Status* status);

/* What doesn't apply. Each of these that takes a status sets it to TF_UNIMPLEMENTED, with the reason. */

void TF_SessionPRunSetup(TF_Session* session, const TF_Output* inputs, int ninputs, const TF_Output* outputs,
                         int noutputs, const TF_Operation* const* targets, int ntargets, const char** handle,
                         TF_Status* status);
void TF_SessionPRun(TF_Session* session, const char* handle, const TF_Output* inputs, TF_Tensor* const* input_values,
                    int ninputs, const TF_Output* outputs, TF_Tensor** output_values, int noutputs,
                    const TF_Operation* const* targets, int ntargets, TF_Status* status);
void TF_PRunSetup(TF_DeprecatedSession* session, const char** input_names, int ninputs, const char** output_names,
                  int noutputs, const char** target_names, int ntargets, const char** handle, TF_Status* status);
void TF_PRun(TF_DeprecatedSession* session, const char* handle, const char** input_names, TF_Tensor** inputs,
             int ninputs, const char** output_names, TF_Tensor** outputs, int noutputs, const char** target_names,
             int ntargets, TF_Status* status);
void TF_DeletePRunHandle(const char* handle);

typedef struct TF_Server TF_Server;
TF_Server* TF_NewServer(const void* server_def, size_t length, TF_Status* status);
void TF_ServerStart(TF_Server* server, TF_Status* status);
void TF_ServerStop(TF_Server* server, TF_Status* status);
void TF_ServerJoin(TF_Server* server, TF_Status* status);
const char* TF_ServerTarget(TF_Server* server);
void TF_DeleteServer(TF_Server* server);
void TF_Reset(const TF_SessionOptions* options, const char** containers, int count, TF_Status* status);

typedef struct TF_Library TF_Library;
TF_Library* TF_LoadLibrary(const char* path, TF_Status* status);
TF_Buffer TF_GetOpList(TF_Library* library);
void TF_DeleteLibraryHandle(TF_Library* library);
void TF_RegisterFilesystemPlugin(const char* path, TF_Status* status);

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResultsNoSerialization(TF_Graph* graph, const TF_Buffer* graph_def,
                                                                           const TF_ImportGraphDefOptions* options,
                                                                           TF_Status* status);
void TF_AddWhileInputHack(TF_Graph* graph, TF_Output source, TF_Operation* loop, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif /* TENSORFLOW_C_C_API_H_ */
