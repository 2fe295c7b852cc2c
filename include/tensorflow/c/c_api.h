/* The part of TensorFlow's C API that sluice has: enough to load a graph or a SavedModel and run it.
 * Names, numbers and layouts are TensorFlow's, so a program that keeps to these builds and runs against either.
 *
 * A function that takes a TF_Status sets it, to TF_OK on success. The TF_Delete functions accept null. */
#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Begins with the TensorFlow version whose behaviour sluice follows. */
const char* TF_Version(void);

/* Status */

typedef enum TF_Code {
  TF_OK = 0,
  TF_CANCELLED = 1,
  TF_UNKNOWN = 2,
  TF_INVALID_ARGUMENT = 3,
  TF_DEADLINE_EXCEEDED = 4,
  TF_NOT_FOUND = 5,
  TF_ALREADY_EXISTS = 6,
  TF_PERMISSION_DENIED = 7,
  TF_RESOURCE_EXHAUSTED = 8,
  TF_FAILED_PRECONDITION = 9,
  TF_ABORTED = 10,
  TF_OUT_OF_RANGE = 11,
  TF_UNIMPLEMENTED = 12,
  TF_INTERNAL = 13,
  TF_UNAVAILABLE = 14,
  TF_DATA_LOSS = 15,
  TF_UNAUTHENTICATED = 16
} TF_Code;

typedef struct TF_Status TF_Status;
TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status* status);
void TF_SetStatus(TF_Status* status, TF_Code code, const char* message);
TF_Code TF_GetCode(const TF_Status* status);
/* Lasts until the status changes. */
const char* TF_Message(const TF_Status* status);

/* Buffers, which hold serialized messages */

typedef struct TF_Buffer {
  const void* data;
  size_t length;
  void (*data_deallocator)(void* data, size_t length); /* Called by TF_DeleteBuffer, unless null. */
} TF_Buffer;

TF_Buffer* TF_NewBuffer(void);
/* Copies the bytes. */
TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length);
void TF_DeleteBuffer(TF_Buffer* buffer);

/* Tensors */

typedef enum TF_DataType {
  TF_FLOAT = 1,
  TF_DOUBLE = 2,
  TF_INT32 = 3,
  TF_UINT8 = 4,
  TF_INT16 = 5,
  TF_INT8 = 6,
  TF_STRING = 7,
  TF_COMPLEX64 = 8,
  TF_INT64 = 9,
  TF_BOOL = 10,
  TF_QINT8 = 11,
  TF_QUINT8 = 12,
  TF_QINT32 = 13,
  TF_BFLOAT16 = 14,
  TF_QINT16 = 15,
  TF_QUINT16 = 16,
  TF_UINT16 = 17,
  TF_COMPLEX128 = 18,
  TF_HALF = 19,
  TF_RESOURCE = 20,
  TF_VARIANT = 21,
  TF_UINT32 = 22,
  TF_UINT64 = 23
} TF_DataType;

typedef struct TF_Tensor TF_Tensor;
/* These return null if `length` bytes are too few for the shape. */
TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int num_dims, size_t length);
/* Uses `data` until the tensor is deleted, and then calls `deallocator`. Data that is not 64-byte aligned is copied,
 * and the deallocator called at once. */
TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data, size_t length,
                        void (*deallocator)(void* data, size_t length, void* argument), void* argument);
void TF_DeleteTensor(TF_Tensor* tensor);
TF_DataType TF_TensorType(const TF_Tensor* tensor);
int TF_NumDims(const TF_Tensor* tensor);
/* -1 past the rank. */
int64_t TF_Dim(const TF_Tensor* tensor, int axis);
int64_t TF_TensorElementCount(const TF_Tensor* tensor);
size_t TF_TensorByteSize(const TF_Tensor* tensor);
void* TF_TensorData(const TF_Tensor* tensor);

/* An element of a TF_STRING tensor. The tensor frees what its elements hold. */
typedef struct TF_TString {
  uint64_t opaque[3];
} TF_TString;

void TF_StringInit(TF_TString* string);
void TF_StringCopy(TF_TString* string, const char* bytes, size_t size);
void TF_StringDealloc(TF_TString* string);
const char* TF_StringGetDataPointer(const TF_TString* string);
size_t TF_StringGetSize(const TF_TString* string);

/* Graphs */

typedef struct TF_Graph TF_Graph;
/* Lasts as long as its graph, or any session of that graph. */
typedef struct TF_Operation TF_Operation;
typedef struct TF_Output {
  TF_Operation* oper;
  int index;
} TF_Output;

TF_Graph* TF_NewGraph(void);
void TF_DeleteGraph(TF_Graph* graph);

typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;
TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options);
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix);
void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options,
                            TF_Status* status);
void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status);

/* Null if there is none. */
TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name);
const char* TF_OperationName(TF_Operation* oper);
const char* TF_OperationOpType(TF_Operation* oper);
int TF_OperationNumOutputs(TF_Operation* oper);
TF_DataType TF_OperationOutputType(TF_Output output);
/* -1 stands for an unknown rank or size. */
int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status);
void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims, TF_Status* status);

/* Sessions */

typedef struct TF_SessionOptions TF_SessionOptions;
TF_SessionOptions* TF_NewSessionOptions(void);
void TF_DeleteSessionOptions(TF_SessionOptions* options);
/* Takes a serialized ConfigProto. */
void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length, TF_Status* status);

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

/* Fed tensors stay the caller's. Fetched ones become the caller's, and are null after a failure. `run_options` is a
 * serialized RunOptions and `run_metadata` an empty buffer for a RunMetadata; either may be null. */
void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int ninputs, const TF_Output* outputs, TF_Tensor** output_values,
                   int noutputs, const TF_Operation* const* targets, int ntargets, TF_Buffer* run_metadata,
                   TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif /* TENSORFLOW_C_C_API_H_ */
