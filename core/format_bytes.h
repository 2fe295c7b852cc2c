#pragma once

#include <string>

namespace sluice::internal {

// "12 bytes", "1.5 MiB".
std::string FormatBytes(double bytes);

}  // namespace sluice::internal
