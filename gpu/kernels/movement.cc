// The ops that only hold, view or rearrange tensors. Their CPU kernels serve a GPU too.
#include "gpu/kernels/kernel_table.h"

namespace sluice::internal::gpu {
namespace {

void AddViews(KernelTable& table) {
  for (const char* op : {"Shape", "ShapeN", "Size", "Rank"}) table.ShareCpuKernel(op).OnHost({"output"});
  for (const char* op : {"Identity", "IdentityN", "Snapshot", "DeepCopy", "EnsureShape", "Squeeze", "_Rows"}) {
    table.ShareCpuKernel(op);
  }
  table.ShareCpuKernel("_ScoresShape").OnHost({"shape"});
  table.ShareCpuKernel("Reshape").OnHost({"shape"});
  table.ShareCpuKernel("ExpandDims").OnHost({"dim"});
}

void AddCopies(KernelTable& table) {
  for (const char* op : {"Pack", "Unpack", "SpaceToDepth", "DepthToSpace", "OnesLike"}) {
    table.ShareCpuKernel(op);
  }
  for (const char* op : {"Concat", "ConcatV2"}) table.ShareCpuKernel(op).OnHost({"concat_dim", "axis"});
  for (const char* op : {"Split", "SplitV"}) table.ShareCpuKernel(op).OnHost({"split_dim", "size_splits"});
  table.ShareCpuKernel("Slice").OnHost({"begin", "size"});
  for (const char* op : {"StridedSlice", "StridedSliceGrad", "StridedSliceAssign", "ResourceStridedSliceAssign"}) {
    table.ShareCpuKernel(op).OnHost({"shape", "begin", "end", "strides"});
  }
  for (const char* op : {"Pad", "PadV2", "MirrorPad"}) table.ShareCpuKernel(op).OnHost({"paddings"});
  for (const char* op : {"SpaceToBatchND", "BatchToSpaceND"}) {
    table.ShareCpuKernel(op).OnHost({"block_shape", "paddings", "crops"});
  }
  for (const char* op : {"Reverse", "ReverseV2"}) table.ShareCpuKernel(op).OnHost({"dims", "axis"});
  table.ShareCpuKernel("Transpose").OnHost({"perm"});
  table.ShareCpuKernel("Tile").OnHost({"multiples"});
  table.ShareCpuKernel("BroadcastTo").OnHost({"shape"});
  table.ShareCpuKernel("ZerosLike").AndLists();
  table.ShareCpuKernel("Fill").OnHost({"dims"});
}

void AddVariables(KernelTable& table) {
  for (const char* op : {"TemporaryVariable", "DestroyTemporaryVariable", "DestroyResourceOp", "ReadVariableOp",
                         "Assign", "AssignVariableOp"}) {
    table.ShareCpuKernel(op);
  }
  for (const char* op : {"IsVariableInitialized", "VarIsInitializedOp", "VariableShape"}) {
    table.ShareCpuKernel(op).OnHost({"is_initialized", "output"});
  }
  for (const char* op :
       {"AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp", "AccumulateNV2", "_Accumulate"}) {
    table.ShareCpuKernel(op, AllNumbers());
  }
}

// A flow only orders these ops, and nothing reads its value.
void AddContainers(KernelTable& table) {
  for (const char* op : {"", "Grad", "Read", "Write", "Gather", "Scatter", "Concat", "Split", "Size", "Close"}) {
    table.ShareCpuKernel(StrCat("TensorArray", op, "V3"), AllNumbers())
        .OnHost({"size", "index", "indices", "lengths", "flow", "flow_out"})
        .Anywhere({"flow_in"});
  }
  table.ShareCpuKernel("TensorArrayGradWithShape").OnHost({"shape_to_prepend", "flow_out"}).Anywhere({"flow_in"});
  for (const char* op : {"StackV2", "StackPushV2", "StackPopV2", "StackCloseV2"}) {
    table.ShareCpuKernel(op).OnHost({"max_size"});
  }
}

void AddLists(KernelTable& table) {
  table.ShareCpuKernel("EmptyTensorList").OnHost({"element_shape", "max_num_elements"});
  for (const char* op :
       {"Reserve", "FromTensor", "Resize", "Length", "ElementShape", "PushBack", "PopBack", "GetItem", "SetItem",
        "Stack", "Gather", "Scatter", "ScatterV2", "ScatterIntoExistingList", "Split", "Concat", "ConcatV2"}) {
    table.ShareCpuKernel(StrCat("TensorList", op), AllNumbers())
        .OnHost({"element_shape", "num_elements", "size", "length", "lengths", "leading_dims", "index", "indices"});
  }
}

}  // namespace

void AddMovementKernels(KernelTable& table) {
  AddViews(table);
  AddCopies(table);
  AddVariables(table);
  AddContainers(table);
  AddLists(table);
}

}  // namespace sluice::internal::gpu
