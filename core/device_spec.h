#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sluice::internal {

// A device's name, or a pattern for some: any field may be left open.
struct DeviceSpec {
  // Reads "/job:worker/replica:0/task:1/device:GPU:0", "/gpu:0", "CPU:*" and so on. Throws kInvalidArgument.
  static DeviceSpec Parse(std::string_view text);
  static DeviceSpec Local(std::string type, int index) { return {"localhost", 0, 0, std::move(type), index}; }

  bool Matches(const DeviceSpec& device) const;
  // Takes from `other` the fields that this leaves open. Returns false if they disagree on any.
  bool Narrow(const DeviceSpec& other);

  std::optional<std::string> job;
  std::optional<int> replica, task;
  std::optional<std::string> type;  // In upper case.
  std::optional<int> index;
};

std::string ToString(const DeviceSpec& spec);

}  // namespace sluice::internal
