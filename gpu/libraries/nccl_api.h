// The part of NCCL 2's interface that sluice calls. The library is opened when it is first needed, so a build doesn't
// need even its header. Names and numbers are NVIDIA's.
#pragma once

#if defined(__CUDACC__) && __has_include(<nccl.h>)
#include <nccl.h>
#else
#include <cuda_runtime_api.h>

enum ncclResult_t : int { ncclSuccess = 0, ncclInvalidUsage = 5, ncclRemoteError = 6, ncclInProgress = 7 };
enum ncclDataType_t : int { ncclUint8 = 1, ncclFloat32 = 7, ncclFloat64 = 8 };
enum ncclRedOp_t : int { ncclSum = 0 };
using ncclComm_t = struct ncclComm*;
struct ncclUniqueId {
  char internal[128];
};

extern "C" {
const char* ncclGetErrorString(ncclResult_t result);
ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream);
}
#endif

static_assert(ncclSuccess == 0 && ncclInvalidUsage == 5 && ncclSum == 0 && sizeof(ncclUniqueId) == 128);
static_assert(ncclUint8 == 1 && ncclFloat32 == 7 && ncclFloat64 == 8);
