#include "core/resource_table.h"

namespace sluice::internal {

Handle ResourceTable::FindOrCreate(const std::string& name, FunctionRef<Handle()> create) {
  const std::lock_guard guard(mutex_);
  Handle& handle = resources_[name];
  if (!handle) handle = create();
  return handle;
}

Handle ResourceTable::Find(const std::string& name) const {
  const std::lock_guard guard(mutex_);
  const auto found = resources_.find(name);
  return found == resources_.end() ? Handle() : found->second;
}

}  // namespace sluice::internal
