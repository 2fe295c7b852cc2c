// The algebra of BatchForm::degree.
#pragma once

#include <vector>

#include "distributed/steps/batch_forms.h"

namespace sluice::internal {

struct FormedInput {
  Output tensor;
  BatchForm form;
};

// The kind, degree and flags of what `node` computes from `operands`, which are the inputs whose values it uses. The
// result is `whole` if the node is not linear in the totals among them.
BatchForm ApplyToForms(const Node& node, const std::vector<FormedInput>& operands);

// Whether the second operand divides the first, and whether the two are multiplied.
bool IsQuotient(const Node& node);
bool IsProduct(const Node& node);
// Whether scaling its operands scales its result alike.
bool KeepsScale(const Node& node);

}  // namespace sluice::internal
