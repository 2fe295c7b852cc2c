#include "core/device_spec.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "sluice/error.h"

namespace sluice::internal {
namespace {

// Removes and returns what comes before the first `separator`, which goes too.
std::string_view Cut(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

template <typename T>
bool NarrowField(std::optional<T>& field, const std::optional<T>& other) {
  if (!field) field = other;
  return !other || field == other;
}

}  // namespace

DeviceSpec DeviceSpec::Parse(std::string_view text) {
  const auto malformed = [&] { return InvalidArgument("'", text, "' is not a device name, such as '/device:CPU:0'"); };
  const auto number = [&](std::string_view digits) -> std::optional<int> {
    if (digits.empty() || digits == "*") return std::nullopt;
    int value = -1;
    if (std::from_chars(digits.begin(), digits.end(), value).ptr != digits.end() || value < 0) throw malformed();
    return value;
  };
  DeviceSpec spec;
  for (std::string_view rest = text; !rest.empty();) {
    std::string_view value = Cut(rest, '/');
    if (value.empty()) continue;
    std::string key(Cut(value, ':'));
    if (key == "job") {
      if (value != "*") spec.job = value;
    } else if (key == "replica") {
      spec.replica = number(value);
    } else if (key == "task") {
      spec.task = number(value);
    } else {
      const bool spelled_out = key == "device";
      if (spelled_out) key = Cut(value, ':');
      std::ranges::transform(key, key.begin(), [](unsigned char c) { return std::toupper(c); });
      if (!spelled_out && key != "CPU" && key != "GPU") throw malformed();
      if (key != "*") spec.type = key;
      spec.index = number(value);
    }
  }
  return spec;
}

bool DeviceSpec::Matches(const DeviceSpec& device) const { return DeviceSpec(*this).Narrow(device); }

bool DeviceSpec::Narrow(const DeviceSpec& other) {
  const bool agree[] = {NarrowField(job, other.job), NarrowField(replica, other.replica), NarrowField(task, other.task),
                        NarrowField(type, other.type), NarrowField(index, other.index)};
  return std::ranges::count(agree, false) == 0;
}

std::string ToString(const DeviceSpec& spec) {
  std::string text;
  if (spec.job) text += StrCat("/job:", *spec.job);
  if (spec.replica) text += StrCat("/replica:", *spec.replica);
  if (spec.task) text += StrCat("/task:", *spec.task);
  if (spec.type) text += StrCat("/device:", *spec.type, ':', spec.index ? StrCat(*spec.index) : "*");
  return text;
}

}  // namespace sluice::internal
