// The kernels behind a Device's own calls.
#include "gpu/runtime/diagnosis.h"
#include "gpu/kernels/kernel_table.h"
#include "gpu/launch/launch.h"
#include "gpu/launch/walk.h"
#include "ops/math/formulas.h"

namespace sluice::internal::gpu {
namespace {

constexpr int kAxes = 6;

template <typename T>
void CopyBoxOf(Gpu& gpu, std::span<const BoxAxis> axes, const T* from, T* to) {
  if (axes.size() > kAxes) {
    const BoxAxis outer = axes.back();
    for (int64_t i = 0; i < outer.size; ++i) {
      CopyBoxOf(gpu, axes.first(axes.size() - 1), from + i * outer.from, to + i * outer.to);
    }
    return;
  }
  Walk<2, kAxes> walk;
  for (const BoxAxis& axis : axes) walk.AddOuterAxis(axis.size, {axis.from, axis.to});
  ForEach(
      gpu, walk.size(), SLUICE_KERNEL(int64_t i) {
        const auto at = walk.Offsets(i);
        to[at[1]] = from[at[0]];
      });
}

template <typename F, typename T>
void Update(Gpu& gpu, T* total, const T* term, int64_t size) {
  ForEach(gpu, size, SLUICE_KERNEL(int64_t i) { total[i] = F()(total[i], term[i]); });
}

}  // namespace

void Gpu::CopyBox(std::span<const BoxAxis> axes, size_t element_bytes, const void* from, void* to) {
  DispatchWord(element_bytes,
               [&]<typename T>() { CopyBoxOf(*this, axes, static_cast<const T*>(from), static_cast<T*>(to)); });
}

void Gpu::Accumulate(Tensor& total, const Tensor& term, bool subtracts) {
  Dispatch<Numbers>(total.dtype(), [&]<typename T>() {
    if (subtracts) {
      Update<formula::Sub, T>(*this, Out<T>(total), In<T>(term), total.size());
    } else {
      Update<formula::Add, T>(*this, Out<T>(total), In<T>(term), total.size());
    }
  });
}

cudaError_t TryKernel(cudaStream_t stream) {
  const cudaError_t launched = LaunchForEach(stream, 1, SLUICE_KERNEL(int64_t){});
  return launched == cudaSuccess ? cudaStreamSynchronize(stream) : launched;
}

}  // namespace sluice::internal::gpu
