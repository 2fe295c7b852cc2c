// The kernels of a running sum of products, for any device. See product_sum.cc.
#pragma once

#include "sluice/kernel.h"

namespace sluice::internal {

struct ProductSumArithmetic {
  // product = A' B + addend, where A and B are their parts stacked. The addend may be null, or the product itself.
  void (*multiply)(KernelContext& k, std::span<const Tensor> a, std::span<const Tensor> b, const Tensor& addend,
                   Tensor& product);
  Tensor (*broadcast_sum)(KernelContext& k, const Tensor& a, const Tensor& b);
};

void AddProduct(KernelContext& k, const ProductSumArithmetic& arithmetic);
void EndProductSum(KernelContext& k, const ProductSumArithmetic& arithmetic);

}  // namespace sluice::internal
