// Stands for another library's copy of protobuf.
#include <dlfcn.h>

namespace google::protobuf {

struct MessageLite {
  bool ParseFromArray(const void* data, int size);
};

bool MessageLite::ParseFromArray(const void* data, int size) {
  const auto real = reinterpret_cast<bool (*)(MessageLite*, const void*, int)>(
      dlsym(RTLD_NEXT, "_ZN6google8protobuf11MessageLite14ParseFromArrayEPKvi"));
  return real(this, data, size);
}

}  // namespace google::protobuf
