#pragma once

#include <map>
#include <mutex>
#include <string>

#include "sluice/tensor.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// Resources by name: a session's variables and tables. Any thread may use it.
class ResourceTable {
 public:
  Handle FindOrCreate(const std::string& name, FunctionRef<Handle()> create);
  // Null if there is none.
  Handle Find(const std::string& name) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Handle> resources_;
};

}  // namespace sluice::internal
