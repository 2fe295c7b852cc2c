// What the files of neural-network gradients share.
#pragma once

#include "sluice/gradients.h"

namespace sluice::internal {

// Those of `names` that the node has. A gradient op often takes the attributes of its forward op.
Attrs CopyAttrs(const GradientContext& g, std::initializer_list<std::string_view> names);

// Batch norm and local response normalisation.
void RegisterNormalizationGradients(GradientRegistry& registry);

}  // namespace sluice::internal
