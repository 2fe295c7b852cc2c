#include "io/coding.h"

#include <google/protobuf/io/coded_stream.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <climits>

namespace sluice::internal {
namespace {

constexpr size_t kLongestVarint = 10;  // 64 bits, at 7 a byte.

}  // namespace

void AppendVarint(std::string& out, uint64_t value) {
  uint8_t bytes[kLongestVarint];
  out.append(bytes, google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes));
}

std::optional<uint64_t> TakeVarint(std::string_view& in) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(in.data()),
                                                static_cast<int>(std::min(in.size(), kLongestVarint)));
  uint64_t value = 0;
  if (!stream.ReadVarint64(&value)) return std::nullopt;
  in.remove_prefix(stream.CurrentPosition());
  return value;
}

uint32_t Crc32c(std::string_view bytes, uint32_t crc) {
  // ISA-L counts in ints, and leaves the inversions at both ends to its caller.
  uint32_t state = ~crc;
  while (!bytes.empty()) {
    const int count = static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX));
    state = crc32_iscsi(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())), count, state);
    bytes.remove_prefix(count);
  }
  return ~state;
}

}  // namespace sluice::internal
