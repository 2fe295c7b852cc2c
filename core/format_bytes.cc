#include "core/format_bytes.h"

#include <fmt/format.h>

namespace sluice::internal {

std::string FormatBytes(double bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  int unit = 0;
  for (bytes /= 1024; bytes >= 1024 && unit < 3; bytes /= 1024) ++unit;
  return fmt::format("{:.1f} {}iB", bytes, "KMGT"[unit]);
}

}  // namespace sluice::internal
