// Eager calls, as plans of one node.
#include <algorithm>

#include "c_api/messages.h"
#include "core/device.h"
#include "graph/ir/graph_def.h"
#include "graph/schema/anonymous.h"
#include "sluice/ops/state.h"
#include "tensorflow/c/eager/c_api.h"

using namespace sluice;
using namespace sluice::internal;

struct TFE_ContextOptions : TF_SessionOptions {};

struct TFE_TensorHandle {
  Tensor tensor;
};

struct TFE_Context {
  explicit TFE_Context(const SessionOptions& options) : session(Session(graph.graph, options)) {}

  TF_Graph graph;
  TF_Session session;
  std::map<std::string, Callable> plans;  // By op, attributes and input types.
};

// The description has no graph, and no inputs until it runs.
struct TFE_Op : TF_OperationDescription {
  TFE_Context* context;
  const OpDef* def;
  std::vector<Tensor> inputs;
};

namespace {

constexpr const char* kDevice = "/job:localhost/replica:0/task:0/device:CPU:0";

// Generated wrappers set each type attribute to its default, and rely on the inputs to overrule that.
Attrs OwnAttrs(const TFE_Op& op) {
  Attrs attrs = op.node.attrs;
  for (size_t i = 0; i < std::min(op.def->inputs.size(), op.argument_sizes.size()); ++i) {
    if (op.argument_sizes[i] > 0) attrs.Erase(op.def->inputs[i].type_attr);
  }
  return attrs;
}

std::string KeyOf(const TFE_Op& op, const Attrs& attrs) {
  proto::NodeDef key;
  key.set_op(op.def->name);
  for (const int size : op.argument_sizes) *key.mutable_name() += StrCat(size, ',');
  for (const Tensor& input : op.inputs) *key.mutable_name() += static_cast<char>(input.dtype());
  for (const Attrs::Entry& attr : attrs) AttrToProto(attr.value, &(*key.mutable_attr())[attr.name]);
  return ToBinary(key);
}

const Callable& PlanFor(const TFE_Op& op) {
  TFE_Context& context = *op.context;
  TF_OperationDescription desc{.node = {.op = op.def->name, .attrs = OwnAttrs(op)},
                               .argument_sizes = op.argument_sizes};
  std::string key = KeyOf(op, desc.node.attrs);
  const std::lock_guard guard(context.graph.adding);
  // An anonymous table or queue belongs to its node, so each one needs a new node.
  if (IsAnonymous(desc.node.attrs) && op.def->name != "VarHandleOp") key += StrCat('#', context.plans.size());
  if (const auto found = context.plans.find(key); found != context.plans.end()) return found->second;

  const Scope s(context.graph.graph);
  for (const Tensor& input : op.inputs) desc.node.inputs.push_back(ops::Placeholder(s, input.dtype()));
  desc.node.name = s.graph()->impl().node_names.Unique(op.def->name);
  const Operation node = AddDescribed(*s.graph(), std::move(desc));
  return context.plans.emplace(key, context.session.session.Prepare(node.inputs(), node.outputs(), {node}))
      .first->second;
}

std::vector<Tensor> Execute(const TFE_Op& op) {
  if (op.mistake) std::rethrow_exception(op.mistake);
  return PlanFor(op)(op.inputs);
}

const Tensor& TensorOf(const TFE_TensorHandle* handle) { return NotNull(handle, "handle").tensor; }

}  // namespace

TFE_ContextOptions* TFE_NewContextOptions() { return new (std::nothrow) TFE_ContextOptions; }
void TFE_DeleteContextOptions(TFE_ContextOptions* options) { delete options; }

void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* config, size_t length, TF_Status* status) {
  TF_SetConfig(options, config, length, status);
}

TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status) {
  return Guarded(status, [&] {
    SessionOptions settings = LocalOptions(options);
    settings.gpu.use = GpuOptions::Use::kNever;  // One op would not repay its copies.
    return new TFE_Context(settings);
  });
}

void TFE_DeleteContext(TFE_Context* context) { delete context; }

TF_DeviceList* TFE_ContextListDevices(TFE_Context* context, TF_Status* status) {
  return TF_SessionListDevices(context ? &context->session : nullptr, status);
}

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status) {
  return Guarded(status, [&] { return new TFE_TensorHandle{NotNull(tensor, "tensor").tensor}; });
}

TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* handle, TF_Status* status) {
  return Guarded(status, [&] { return new TFE_TensorHandle{TensorOf(handle)}; });
}

void TFE_DeleteTensorHandle(TFE_TensorHandle* handle) { delete handle; }

TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status) {
  return Guarded(status, [&] { return new TF_Tensor{TensorOf(handle)}; });
}

TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle) {
  return Guarded(nullptr, [&] { return static_cast<TF_DataType>(TensorOf(handle).dtype()); });
}

int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status) {
  return static_cast<int>(GuardedCount(status, [&] { return TensorOf(handle).rank(); }));
}

int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status) {
  return GuardedCount(status, [&] { return TensorOf(handle).dim(ShapeContext::Axis(axis, TensorOf(handle).rank())); });
}

int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle, TF_Status* status) {
  return GuardedCount(status, [&] { return TensorOf(handle).size(); });
}

const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return Guarded(status, [&] { return TensorOf(handle), kDevice; });
}

const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return TFE_TensorHandleDeviceName(handle, status);
}

TFE_Op* TFE_NewOp(TFE_Context* context, const char* op_name, TF_Status* status) {
  return Guarded(status, [&] {
    const OpDef* def = OpRegistry::Global().Find(TextOf(op_name, "op_name"));
    if (!def) throw NotFound("there is no op named '", op_name, "'");
    return new TFE_Op{{}, &NotNull(context, "context"), def};
  });
}

void TFE_DeleteOp(TFE_Op* op) { delete op; }
void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status) {
  TFE_OpAddInputList(op, &input, 1, status);
}

void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status) {
  Guarded(status, [&] {
    for (const TFE_TensorHandle* input : ArrayOf(inputs, count, "inputs"))
      NotNull(op, "op").inputs.push_back(TensorOf(input));
    NotNull(op, "op").argument_sizes.push_back(count);
  });
}

void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status) {
  Guarded(status, [&] {
    const std::span<TFE_TensorHandle*> room = ArrayOf(results, NotNull(count, "count"), "results");
    std::vector<Tensor> values = Execute(NotNull(op, "op"));
    if (values.size() > room.size())
      throw InvalidArgument(op->def->name, " gives ", values.size(), " results, but there is room for ", room.size());
    *count = static_cast<int>(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      // A handle shares its data with the tensors that it resolves to, so even a small one needs a buffer.
      room[i] = new TFE_TensorHandle{TensorAccess::buffer(values[i]) ? values[i] : CopyTo(nullptr, values[i], "")};
    }
  });
}

void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t length) {
  TF_SetAttrString(op, name, value, length);
}
void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values, const size_t* lengths,
                             int count) {
  TF_SetAttrStringList(op, name, values, lengths, count);
}
void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value) { TF_SetAttrInt(op, name, value); }
void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count) {
  TF_SetAttrIntList(op, name, values, count);
}
void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value) { TF_SetAttrFloat(op, name, value); }
void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count) {
  TF_SetAttrFloatList(op, name, values, count);
}
void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value) { TF_SetAttrBool(op, name, value); }
void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count) {
  TF_SetAttrBoolList(op, name, values, count);
}
void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value) { TF_SetAttrType(op, name, value); }
void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count) {
  TF_SetAttrTypeList(op, name, values, count);
}
void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status) {
  TF_SetAttrTensor(op, name, value, status);
}

void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* dims, int num_dims, TF_Status* status) {
  Guarded(status, [&] { TF_SetAttrShape(&NotNull(op, "op"), name, dims, num_dims); });
}

void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** dims, const int* num_dims, int count,
                            TF_Status* status) {
  Guarded(status, [&] { TF_SetAttrShapeList(&NotNull(op, "op"), name, dims, num_dims, count); });
}
