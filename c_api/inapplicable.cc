// The functions that have no meaning outside TensorFlow. Each says why.
#include "c_api/handles.h"

namespace {

constexpr const char* kPartialRuns =
    "sluice has no partial runs; run once with every feed, or keep values in variables between runs";
constexpr const char* kServers = "sluice has no servers; a session runs in its own process";
constexpr const char* kPlugIns =
    "TensorFlow's plug-ins call into its C++ internals; write the op against <sluice/op_registry.h> instead";

std::nullptr_t Refuse(TF_Status* status, const char* why) {
  TF_SetStatus(status, TF_UNIMPLEMENTED, why);
  return nullptr;
}

}  // namespace

void TF_SessionPRunSetup(TF_Session*, const TF_Output*, int, const TF_Output*, int, const TF_Operation* const*, int,
                         const char** handle, TF_Status* status) {
  if (handle) *handle = nullptr;
  Refuse(status, kPartialRuns);
}

void TF_SessionPRun(TF_Session*, const char*, const TF_Output*, TF_Tensor* const*, int, const TF_Output*, TF_Tensor**,
                    int, const TF_Operation* const*, int, TF_Status* status) {
  Refuse(status, kPartialRuns);
}

void TF_PRunSetup(TF_DeprecatedSession*, const char**, int, const char**, int, const char**, int, const char** handle,
                  TF_Status* status) {
  if (handle) *handle = nullptr;
  Refuse(status, kPartialRuns);
}

void TF_PRun(TF_DeprecatedSession*, const char*, const char**, TF_Tensor**, int, const char**, TF_Tensor**, int,
             const char**, int, TF_Status* status) {
  Refuse(status, kPartialRuns);
}

void TF_DeletePRunHandle(const char*) {}

TF_Server* TF_NewServer(const void*, size_t, TF_Status* status) { return Refuse(status, kServers); }
void TF_ServerStart(TF_Server*, TF_Status* status) { Refuse(status, kServers); }
void TF_ServerStop(TF_Server*, TF_Status* status) { Refuse(status, kServers); }
void TF_ServerJoin(TF_Server*, TF_Status* status) { Refuse(status, kServers); }
const char* TF_ServerTarget(TF_Server*) { return ""; }
void TF_DeleteServer(TF_Server*) {}

void TF_Reset(const TF_SessionOptions*, const char**, int, TF_Status* status) {
  Refuse(status,
         "variables belong to their session, and not to a server's containers; delete the session to reset them");
}

TF_Library* TF_LoadLibrary(const char*, TF_Status* status) { return Refuse(status, kPlugIns); }
TF_Buffer TF_GetOpList(TF_Library*) { return {}; }
void TF_DeleteLibraryHandle(TF_Library*) {}

void TF_RegisterFilesystemPlugin(const char*, TF_Status* status) {
  Refuse(status, "sluice reads only local files; mount or copy the remote ones");
}

TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResultsNoSerialization(TF_Graph*, const TF_Buffer*,
                                                                           const TF_ImportGraphDefOptions*,
                                                                           TF_Status* status) {
  return Refuse(status,
                "that takes one of TensorFlow's C++ objects; serialize it, and call TF_GraphImportGraphDefWithResults");
}

void TF_AddWhileInputHack(TF_Graph*, TF_Output, TF_Operation*, TF_Status* status) {
  Refuse(status, "a While node is inlined when it is added, so give it all its inputs then");
}
