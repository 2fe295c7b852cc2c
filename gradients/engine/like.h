// Tensors made to match another, or the variable behind a handle.
#pragma once

#include "sluice/gradients.h"

namespace sluice::internal {

// As GradientContext's functions of the same names.
Output ShapeOf(const Scope& s, Output tensor);
Output ZerosLike(const Scope& s, Output tensor);

// What the gradient of `tensor` has.
DType GradientType(Output tensor);
PartialShape GradientShape(Output tensor);

// A sparse gradient with no rows, which may stand in for `sparse`.
Gradient NoRowsLike(const Scope& s, const Gradient& sparse, Output tensor);

// Applies `op` where `tensor` is made, so that in a loop only its small result need be remembered.
Output Measure(const Scope& s, const std::string& op, Output tensor, Attrs attrs = {});

}  // namespace sluice::internal
