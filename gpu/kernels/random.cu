// Random numbers, from the same places of the same streams as a CPU's. A thread takes one block of words.
#include "gpu/kernels/kernel_table.h"
#include "gpu/launch/launch.h"
#include "ops/random/distributions.h"

namespace sluice::internal::gpu {
namespace {

enum class Distribution : uint8_t { kUniform, kNormal, kTruncatedNormal };

template <Distribution kDistribution, typename T>
void Draw(KernelContext& k) {
  constexpr int kEach = 4 / kWordsFor<T>;
  const int64_t size = k.output(0).size();
  T* out = Out<T>(k.output(0));
  // As an argument, the place in the stream would make each step's launch a new one, which no graph could replay.
  const Philox reserved = Reserve(k, size * kBlocksReservedForEach);
  Tensor place = k.Allocate(DType::kUInt8, {sizeof reserved});
  GpuOf(k).CopyIn(nullptr, &reserved, place.mutable_data(), sizeof reserved);
  const Philox* first = In<Philox>(place);
  ForEach(
      GpuOf(k), BlocksFor<T>(size), SLUICE_KERNEL(int64_t block) {
        const Philox start = *first;
        if (kDistribution == Distribution::kTruncatedNormal) return DrawTruncatedNormal(start, block, out, size);
        const Philox::Block words = start.Skipped(block).Next();
        for (int i = 0; i < kEach && block * kEach + i < size; ++i) {
          out[block * kEach + i] = kDistribution == Distribution::kUniform
                                       ? Uniform<T>(&words[i * kWordsFor<T>])
                                       : NormalPair<T>(&words[i / 2 * 2 * kWordsFor<T>])[i % 2];
        }
      });
}

template <Distribution kDistribution>
void DrawGpu(KernelContext& k) {
  Dispatch<Floats>(k.output_type(0), [&]<typename T>() { Draw<kDistribution, T>(k); });
}

}  // namespace

void AddRandomKernels(KernelTable& table) {
  table.Add("RandomUniform", Floats(), DrawGpu<Distribution::kUniform>).OnHost({"shape"});
  table.Add("RandomStandardNormal", Floats(), DrawGpu<Distribution::kNormal>).OnHost({"shape"});
  table.Add("TruncatedNormal", Floats(), DrawGpu<Distribution::kTruncatedNormal>).OnHost({"shape"});
}

}  // namespace sluice::internal::gpu
