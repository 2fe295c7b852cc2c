// Stands for another library's copy of protobuf, which crashes on our messages.
#include <cstdlib>

namespace google::protobuf {

struct MessageLite {
  bool ParseFromArray(const void* data, int size);
};

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the symbol must be protobuf's.
bool MessageLite::ParseFromArray(const void* /*data*/, int /*size*/) { std::abort(); }

}  // namespace google::protobuf
