#include "io/coding.h"

#include <array>

namespace sluice::internal {
namespace {

using CrcTables = std::array<std::array<uint32_t, 256>, 8>;

// tables[k][b] is the CRC of byte b followed by k zero bytes.
constexpr CrcTables MakeCrcTables() {
  CrcTables tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
      table[byte] = crc;
    }
  }
  return tables;
}

uint32_t ExtendByTable(uint32_t state, std::string_view bytes) {
  static constexpr CrcTables kTables = MakeCrcTables();
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = LoadFixed<uint64_t>(bytes) ^ state;
    state = 0;
    for (int i = 0; i < 8; ++i) state ^= kTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const unsigned char byte : bytes) state = (state >> 8) ^ kTables[0][(state ^ byte) & 0xff];
  return state;
}

#if defined(__x86_64__)
__attribute__((target("sse4.2"))) uint32_t ExtendByInstruction(uint64_t state, std::string_view bytes) {
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) state = __builtin_ia32_crc32di(state, LoadFixed<uint64_t>(bytes));
  return ExtendByTable(state, bytes);
}
#endif

}  // namespace

void AppendVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

std::optional<uint64_t> TakeVarint(std::string_view& in) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const uint64_t byte = static_cast<unsigned char>(in.front());
    in.remove_prefix(1);
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

uint32_t Crc32c(std::string_view bytes, uint32_t crc) {
#if defined(__x86_64__)
  // Short inputs take the portable path, which keeps it tested on every machine.
  if (bytes.size() >= 64 && __builtin_cpu_supports("sse4.2")) return ~ExtendByInstruction(~crc, bytes);
#endif
  return ~ExtendByTable(~crc, bytes);
}

}  // namespace sluice::internal
