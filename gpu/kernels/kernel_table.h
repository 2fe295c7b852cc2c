#pragma once

#include <unordered_map>

#include "graph/schema/gpu_module.h"

namespace sluice::internal::gpu {

// The types that kernels compute in. Ops that only move elements take any but strings and handles.
using Floats = TypeList<float, double>;
using Numbers = Floats::With<int32_t, int64_t>;
using Float = TypeList<float>;
// Tasks and the libraries take the 16-bit floats too. A plan widens those for the other kernels.
using AllNumbers = Numbers::With<Half, BFloat16>;

class KernelTable {
 public:
  using Names = std::initializer_list<std::string_view>;
  using Test = bool (*)(const Node&);

  // One op's entry, under construction. Names that the op lacks are passed over, so that its versions can share a call.
  class Entry {
   public:
    Entry& OnHost(Names arguments);
    Entry& Anywhere(Names inputs);
    // It takes tensor lists too, whose elements are in the GPU's memory.
    Entry& AndLists();
    // Its results may be its type's extremes, which a narrower type doesn't have.
    Entry& OwnTypeOnly();
    // Narrows the nodes that it takes.
    Entry& If(Test test);

   private:
    friend class KernelTable;

    GpuKernel kernel_;
    std::vector<DType> types_;  // Empty for all plain types.
    bool takes_lists_ = false;
    Test test_ = nullptr;
  };

  // For nodes whose every tensor in the GPU's memory is of one of `Ts`, or an index or a bool.
  template <typename... Ts>
  Entry& Add(std::string_view op, TypeList<Ts...>, Kernel kernel) {
    return Add(op, {kDTypeOf<Ts>...}, std::move(kernel));
  }
  Entry& Add(std::string_view op, Kernel kernel) { return Add(op, std::vector<DType>(), std::move(kernel)); }
  // For an op whose CPU kernel touches elements only through calls that work in any device's memory.
  template <typename... Ts>
  Entry& ShareCpuKernel(std::string_view op, TypeList<Ts...> = {}) {
    const OpDef* def = OpRegistry::Global().Find(op);
    if (!def) throw Internal("the GPU module expects an op named ", op);
    return Add(op, {kDTypeOf<Ts>...}, def->cpu.general);
  }

  const GpuKernel* Find(const Node& node) const;

 private:
  Entry& Add(std::string_view op, std::vector<DType> types, Kernel kernel);

  std::unordered_map<std::string, Entry> entries_;
};

void AddAttentionKernels(KernelTable& table);
void AddBatchNormKernels(KernelTable& table);
void AddCollectiveKernels(KernelTable& table);
void AddConvKernels(KernelTable& table);
void AddElementwiseKernels(KernelTable& table);
void AddGatherKernels(KernelTable& table);
void AddImageKernels(KernelTable& table);
void AddMatMulKernels(KernelTable& table);
void AddMovementKernels(KernelTable& table);
void AddOptimizerKernels(KernelTable& table);
void AddPoolKernels(KernelTable& table);
void AddProgramKernels(KernelTable& table);
void AddRandomKernels(KernelTable& table);
void AddReductionKernels(KernelTable& table);
void AddScatterKernels(KernelTable& table);
void AddSegmentKernels(KernelTable& table);
void AddSoftmaxKernels(KernelTable& table);
void AddTopKKernels(KernelTable& table);

}  // namespace sluice::internal::gpu
