// What the kernels that make and read variant tensors share.
#pragma once

#include "core/variant.h"
#include "sluice/op_registry.h"

namespace sluice::internal {

inline constexpr int kMostSparseElements = 64;

// Input `i` as a tensor that may be kept: itself, unless it is borrowed or may change under its readers.
Tensor Kept(KernelContext& k, int i);
Tensor ZerosOf(KernelContext& k, DType dtype, const Shape& shape);

// Makes output `i` a scalar that holds `contents`, and returns them in their new place.
Variant::Contents& SetVariantOutput(KernelContext& k, int i, Variant::Contents contents);
// Throws kInvalidArgument unless input `i` is a single variant of this kind.
const Variant::Contents& VariantInput(const KernelContext& k, int i, Variant::Kind kind);

// The kernels of ZerosLike and AddN for variants, which go through all the tensors inside.
void ZerosLikeVariants(KernelContext& k);
void AddVariants(KernelContext& k);

void RegisterOptionalOps(OpRegistry& registry);

}  // namespace sluice::internal
