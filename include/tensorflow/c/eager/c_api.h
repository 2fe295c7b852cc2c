/* The part of TensorFlow's eager C API that runs single ops. Each runs at once, on the CPU, as a plan of one node that
 * its context keeps. Any thread may use a context. */
#ifndef TENSORFLOW_C_EAGER_C_API_H_
#define TENSORFLOW_C_EAGER_C_API_H_

#include "tensorflow/c/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TFE_ContextOptions TFE_ContextOptions;
TFE_ContextOptions* TFE_NewContextOptions(void);
void TFE_DeleteContextOptions(TFE_ContextOptions* options);
/* Takes a serialized ConfigProto. */
void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* config, size_t length, TF_Status* status);

typedef struct TFE_Context TFE_Context;
TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status);
void TFE_DeleteContext(TFE_Context* context);
TF_DeviceList* TFE_ContextListDevices(TFE_Context* context, TF_Status* status);

/* It shares the memory of the tensor that it is made from, and of those that it resolves to. */
typedef struct TFE_TensorHandle TFE_TensorHandle;
TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status);
TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* handle, TF_Status* status);
void TFE_DeleteTensorHandle(TFE_TensorHandle* handle);
TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status);
TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle);
int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status);
int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status);
int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle, TF_Status* status);
const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status);
const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status);

/* Its inputs settle the type and length attributes that they bear on, whatever those are set to. */
typedef struct TFE_Op TFE_Op;
TFE_Op* TFE_NewOp(TFE_Context* context, const char* op_name, TF_Status* status);
void TFE_DeleteOp(TFE_Op* op);
void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status);
void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status);
/* `count` gives the room in `results`, and then how many there are. They become the caller's. */
void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status);

void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t length);
void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values, const size_t* lengths, int count);
void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value);
void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count);
void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value);
void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count);
void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value);
void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count);
void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value);
void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count);
void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* dims, int num_dims, TF_Status* status);
void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** dims, const int* num_dims, int count,
                            TF_Status* status);
void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif /* TENSORFLOW_C_EAGER_C_API_H_ */
