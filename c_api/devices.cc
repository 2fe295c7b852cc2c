// Lists of devices.
#include <unistd.h>

#include "c_api/handles.h"
#include "session/runtime/session_impl.h"

using namespace sluice;
using namespace sluice::internal;

struct TF_DeviceList {
  struct Entry {
    std::string name, type;
    int64_t bytes;
  };

  std::vector<Entry> entries;
};

namespace {

const TF_DeviceList::Entry& EntryAt(const TF_DeviceList* list, int index) {
  const int count = TF_DeviceListCount(&NotNull(list, "list"));
  if (index < 0 || index >= count) throw InvalidArgument("there is no device ", index, " in a list of ", count);
  return list->entries[index];
}

}  // namespace

TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status) {
  return Guarded(status, [&] {
    Devices& devices = NotNull(session, "session").session.impl().devices();
    auto list = std::make_unique<TF_DeviceList>();
    const int64_t host_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    for (int i = 0; i < devices.cpus(); ++i) list->entries.push_back({Devices::CpuName(i), "CPU", host_bytes});
    for (int i = 0; i < devices.gpus(); ++i) list->entries.push_back({Devices::GpuName(i), "GPU", devices.GpuBytes(i)});
    return list.release();
  });
}

void TF_DeleteDeviceList(TF_DeviceList* list) { delete list; }
int TF_DeviceListCount(const TF_DeviceList* list) { return list ? static_cast<int>(list->entries.size()) : 0; }

const char* TF_DeviceListName(const TF_DeviceList* list, int index, TF_Status* status) {
  return Guarded(status, [&] { return EntryAt(list, index).name.c_str(); });
}

const char* TF_DeviceListType(const TF_DeviceList* list, int index, TF_Status* status) {
  return Guarded(status, [&] { return EntryAt(list, index).type.c_str(); });
}

int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index, TF_Status* status) {
  return GuardedCount(status, [&] { return EntryAt(list, index).bytes; });
}

// A device starts afresh only with its process.
uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list, int index, TF_Status* status) {
  return Guarded(status, [&] { return AttrName(StrCat(getpid(), EntryAt(list, index).name)).hash(); });
}
