// Working out what a node makes: first types, from its op's schema, and then shapes and small values.
#pragma once

#include <climits>

#include "graph/ir/node.h"

namespace sluice::internal {

// Stands for an unknown element of a partly known integer vector. It survives casts between int32 and int64.
inline constexpr int64_t kUnknownInt = INT32_MIN + 1;

// The argument of `op` that each of `count` inputs belongs to. Sets the attributes that give lists' lengths.
std::vector<uint8_t> MatchInputs(const OpDef& op, int count, Attrs& attrs);

// Fits `node` to `op`: infers type and length attributes from its inputs, fills in defaults, checks everything, and
// makes its outputs, with unknown shapes. A null input, or one of unknown type, fits anything. Throws kInvalidArgument.
void Bind(Node& node, const OpDef& op);

// The type that a bound node wants as input `i`.
DType InputType(const Node& node, int i);

// The first output of a bound node that belongs to the argument `name`, and how many do. Throws kInvalidArgument.
std::pair<int, int> OutputsNamed(const Node& node, std::string_view name);

// Sets the shapes of a bound node's outputs, and their values if they are small and follow from known ones.
// Throws what the shape function does, and then leaves them unknown.
void InferOutputs(Node& node);

// Infers `nodes`, which are in order, leaving unknown whatever fails. A loop variable is taken to keep its first shape
// until its back edge shows otherwise.
void InferAll(std::span<Node* const> nodes);

}  // namespace sluice::internal
