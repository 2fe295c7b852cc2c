#include "sluice/plugin.h"

#include <dlfcn.h>

#include <filesystem>
#include <mutex>
#include <set>

#include "io/file.h"
#include "io/input_files.h"

namespace sluice {

void LoadPlugin(const std::string& path) {
  static std::mutex mutex;
  static std::set<void*> loaded;
  if (!internal::IsFile(path)) throw NotFound("there is no plug-in '", path, "'");
  internal::NoteInput(path);
  const std::lock_guard guard(mutex);
  // A bare name would be looked for among the system's libraries.
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) throw InvalidArgument("can't load the plug-in '", path, "': ", dlerror());
  if (loaded.contains(library)) return;
  const auto register_ops = reinterpret_cast<decltype(&SluiceRegisterOps)>(dlsym(library, "SluiceRegisterOps"));
  if (!register_ops) throw InvalidArgument("'", path, "' is not a plug-in, as it doesn't define SluiceRegisterOps");
  try {
    register_ops(OpRegistry::Global(), GradientRegistry::Global());
  } catch (const Error& error) {
    throw error.WithContext(StrCat("the plug-in '", path, "'"));
  }
  loaded.insert(library);
}

}  // namespace sluice
