#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

// The integer codings and the checksum that tables, checkpoints and record files share.
namespace sluice::internal {

static_assert(std::endian::native == std::endian::little, "Files are read and written as little-endian memory.");

template <typename T>
T LoadFixed(std::string_view bytes, size_t offset = 0) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

template <typename T>
void AppendFixed(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

void AppendVarint(std::string& out, uint64_t value);
// Removes a varint from the front of `in`, if one is there.
std::optional<uint64_t> TakeVarint(std::string_view& in);

// The Castagnoli CRC of whatever gave `crc`, followed by `bytes`.
uint32_t Crc32c(std::string_view bytes, uint32_t crc = 0);
// A CRC as files store it: scrambled, because the CRC of data that holds its own CRC is weak.
inline uint32_t MaskCrc(uint32_t crc) { return std::rotr(crc, 15) + 0xa282ead8U; }

}  // namespace sluice::internal
