#include "train/slots.h"

#include "sluice/ops/state.h"

namespace sluice::internal {

Variable VariableBeside(const Scope& s, const Variable& owner, std::string_view name, const Input& initial_value) {
  const Scope beside = s.WithPrefix(owner.name()).WithName(name).ColocatedWith(owner.handle);
  return ops::Variable(beside, initial_value, {.trainable = false, .resource = owner.is_resource()});
}

}  // namespace sluice::internal
