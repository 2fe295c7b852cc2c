#include <map>
#include <mutex>
#include <optional>

#include "sluice/gradients.h"

namespace sluice {

struct GradientRegistry::Table {
  std::optional<GradientFn> Find(std::string_view op) {
    const std::lock_guard guard(mutex);
    const auto found = functions.find(op);
    return found == functions.end() ? std::nullopt : std::optional(found->second);
  }

  std::mutex mutex;
  std::map<std::string, GradientFn, std::less<>> functions;  // Null marks an op that has no gradient.
};

GradientRegistry::GradientRegistry() : table_(std::make_unique<Table>()) {}
GradientRegistry::~GradientRegistry() = default;

void GradientRegistry::Add(std::string_view op, GradientFn fn) {
  const std::lock_guard guard(table_->mutex);
  table_->functions[std::string(op)] = std::move(fn);
}

void GradientRegistry::NoGradient(std::initializer_list<std::string_view> ops) {
  for (const std::string_view op : ops) Add(op, nullptr);
}

GradientFn GradientRegistry::Find(std::string_view op) const { return table_->Find(op).value_or(nullptr); }

bool GradientRegistry::HasNoGradient(std::string_view op) const {
  const std::optional<GradientFn> found = table_->Find(op);
  return found && !*found;
}

}  // namespace sluice
