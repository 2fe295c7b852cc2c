// Attention in float32, which cuDNN has only for 16-bit floats.
//
// A block takes a tile of the result, and goes through the keys a tile at a time. It keeps each row's largest score and
// total so far, and rescales its sums when the largest grows. A thread has 4 by 4 elements of each tile in registers.
#include "gpu/kernels/tiled_attention.h"

#include "gpu/launch/launch.h"
#include "gpu/launch/walk.h"
#include "ops/math/formulas.h"

namespace sluice::internal::gpu {
namespace {

constexpr int kMostSteps = 4, kBatchAxes = 3;
enum Tensors : uint8_t { kOfQ, kOfK, kOfV, kOfResult, kOfFirstStep, kTensors = kOfFirstStep + kMostSteps };

struct TiledAttention {
  static constexpr int kThreads = 256, kSide = 64, kSlab = 16, kEach = 4, kSpread = kSide / kEach;

  using Slab = float[kSlab][kSide + 1];
  struct Shared {
    Slab left, right;
    float weights[kSide][kSide + 1];  // By key and row.
    float largest[kSide], totals[kSide], rescales[kSide];
  };
  struct Patch {
    float at[kEach][kEach];
  };
  using Patches = PerThread<Patch, kThreads>;
  struct Strided {
    const void* data;
    int64_t row_stride, column_stride;
  };

  // Calls `visit(element, row, column)`. A thread's elements are spread out, so that a warp's are neighbours.
  template <typename Visit>
  static SLUICE_DEVICE void ForEachOwn(Patch& patch, int thread, Visit visit) {
    SLUICE_UNROLL
    for (int i = 0; i < kEach; ++i) {
      SLUICE_UNROLL
      for (int j = 0; j < kEach; ++j)
        visit(patch.at[i][j], thread / kSpread + i * kSpread, thread % kSpread + j * kSpread);
    }
  }

  // slab[i][j] = data[i * inner_stride + j * outer_stride], or 0 beyond the counts.
  static SLUICE_DEVICE void Fill(Slab& slab, int thread, const float* data, int64_t inner_stride, int64_t inner_count,
                                 int64_t outer_stride, int64_t outer_count) {
    for (int at = thread; at < kSlab * kSide; at += kThreads) {
      const int i = inner_stride == 1 ? at % kSlab : at / kSide, j = inner_stride == 1 ? at / kSlab : at % kSide;
      slab[i][j] = i < inner_count && j < outer_count ? data[i * inner_stride + j * outer_stride] : 0;
    }
  }

  static SLUICE_DEVICE void AddProducts(Patch& patch, int thread, const float (*left)[kSide + 1], const Slab& right) {
    SLUICE_UNROLL
    for (int i = 0; i < kSlab; ++i)
      ForEachOwn(patch, thread,
                 [&](float& sum, int row, int column) { sum = std::fma(left[i][row], right[i][column], sum); });
  }

  using Offsets = std::array<int64_t, kTensors>;

  template <typename T>
  SLUICE_DEVICE const T* At(int tensor, const Offsets& offsets, int64_t row, int64_t column) const {
    return static_cast<const T*>(tensors[tensor].data) + offsets[tensor] + row * tensors[tensor].row_stride +
           column * tensors[tensor].column_stride;
  }

  SLUICE_DEVICE float AfterSteps(float score, const Offsets& offsets, int64_t row, int64_t key) const {
    SLUICE_UNROLL
    for (int i = 0; i < kMostSteps; ++i) {
      if (kinds[i] == ScoreStep::kScale) score *= numbers[i];
      if (kinds[i] == ScoreStep::kAdd) score += *At<float>(kOfFirstStep + i, offsets, row, key);
      if (kinds[i] == ScoreStep::kMultiply) score *= *At<float>(kOfFirstStep + i, offsets, row, key);
      if (kinds[i] == ScoreStep::kSelect && !*At<bool>(kOfFirstStep + i, offsets, row, key)) score = numbers[i];
    }
    return score;
  }

  // Leaves a tile of scores in `shared.weights`.
  SLUICE_DEVICE void Score(const Block<kThreads>& block, Shared& shared, const Offsets& offsets, int64_t top,
                           int64_t key) const {
    Patches scores;
    block.Threads([&](int thread) { scores[thread] = {}; });
    for (int64_t d = 0; d < depth; d += kSlab) {
      block.Threads([&](int thread) {
        Fill(shared.left, thread, At<float>(kOfQ, offsets, top, d), tensors[kOfQ].column_stride, depth - d,
             tensors[kOfQ].row_stride, rows - top);
        Fill(shared.right, thread, At<float>(kOfK, offsets, d, key), tensors[kOfK].row_stride, depth - d,
             tensors[kOfK].column_stride, keys - key);
      });
      block.Threads([&](int thread) { AddProducts(scores[thread], thread, shared.left, shared.right); });
    }
    block.Threads([&](int thread) {
      ForEachOwn(scores[thread], thread, [&](float score, int row, int column) {
        const bool exists = top + row < rows && key + column < keys;
        shared.weights[column][row] = exists ? AfterSteps(score, offsets, top + row, key + column) : -INFINITY;
      });
    });
  }

  // Turns those into weights. While a row has seen nothing but -infinity, its weights are 0.
  static SLUICE_DEVICE void Exponentiate(const Block<kThreads>& block, Shared& shared) {
    const auto finite = [](float largest) { return largest == -INFINITY ? 0 : largest; };
    block.Threads([&](int row) {
      if (row >= kSide) return;
      float largest = shared.largest[row];
      for (const auto& scores : shared.weights) largest = formula::Maximum()(largest, scores[row]);
      shared.rescales[row] = std::exp(shared.largest[row] - finite(largest));
      shared.largest[row] = largest;
    });
    block.Threads([&](int thread) {
      for (int row = thread % kSide, key = thread / kSide; key < kSide; key += kThreads / kSide)
        shared.weights[key][row] = std::exp(shared.weights[key][row] - finite(shared.largest[row]));
    });
    block.Threads([&](int row) {
      if (row >= kSide) return;
      float total = shared.totals[row] * shared.rescales[row];
      for (const auto& weights : shared.weights) total += weights[row];
      shared.totals[row] = total;
    });
  }

  SLUICE_DEVICE void operator()(Block<kThreads> block, Shared& shared) const {
    const int64_t band = block.index / tiles_across;
    const int64_t left = block.index % tiles_across * kSide, top = band % tiles_down * kSide;
    const Offsets offsets = batch.Offsets(band / tiles_down);
    Patches sums;
    block.Threads([&](int thread) {
      sums[thread] = {};
      if (thread < kSide) shared.largest[thread] = -INFINITY;
      if (thread < kSide) shared.totals[thread] = 0;
    });
    for (int64_t key = 0; key < keys; key += kSide) {
      Score(block, shared, offsets, top, key);
      Exponentiate(block, shared);
      block.Threads([&](int thread) {
        ForEachOwn(sums[thread], thread, [&](float& sum, int row, int) { sum *= shared.rescales[row]; });
      });
      for (int at = 0; at < kSide && key + at < keys; at += kSlab) {
        block.Threads([&](int thread) {
          Fill(shared.right, thread, At<float>(kOfV, offsets, key + at, left), tensors[kOfV].row_stride,
               keys - key - at, tensors[kOfV].column_stride, width - left);
        });
        block.Threads([&](int thread) { AddProducts(sums[thread], thread, shared.weights + at, shared.right); });
      }
    }
    block.Threads([&](int thread) {
      ForEachOwn(sums[thread], thread, [&](float sum, int row, int column) {
        if (top + row < rows && left + column < width)
          *const_cast<float*>(At<float>(kOfResult, offsets, top + row, left + column)) = sum / shared.totals[row];
      });
    });
  }

  int64_t rows, keys, depth, width;
  Divider tiles_down, tiles_across;
  Walk<kTensors, kBatchAxes> batch = {};
  Strided tensors[kTensors] = {};
  ScoreStep kinds[kMostSteps] = {};  // Those that are unused are kSoftmax.
  float numbers[kMostSteps] = {};
};

}  // namespace

bool TryTiledAttention(KernelContext& k, const AttentionProblem& problem, const Matrices& result) {
  constexpr int64_t kSide = TiledAttention::kSide;
  if (!problem.after.empty() || problem.before.size() > kMostSteps) return false;
  const int batch_rank = problem.scores.size() - 2;
  const int64_t rows = problem.scores[batch_rank];
  TiledAttention kernel = {rows,
                           problem.scores.back(),
                           problem.depth,
                           problem.width,
                           Divider((rows + kSide - 1) / kSide),
                           Divider((problem.width + kSide - 1) / kSide)};
  std::array<const Matrices*, kTensors> all = {&problem.q, &problem.k, &problem.v, &result};
  std::ranges::fill(kernel.kinds, ScoreStep::kSoftmax);
  for (size_t i = 0; i < problem.before.size(); ++i) {
    kernel.kinds[i] = problem.before[i].kind;
    kernel.numbers[i] = problem.before[i].number;
    if (TakesOperand(kernel.kinds[i])) all[kOfFirstStep + i] = &problem.before[i].operand;
  }
  for (int i = 0; i < kTensors; ++i) {
    if (all[i]) kernel.tensors[i] = {all[i]->data, all[i]->strides[batch_rank], all[i]->strides.back()};
  }
  for (int axis = batch_rank - 1; axis >= 0; --axis) {
    std::array<int64_t, kTensors> strides = {};
    for (int i = 0; i < kTensors; ++i) strides[i] = all[i] ? all[i]->strides[axis] : 0;
    if (!kernel.batch.AddOuterAxis(problem.scores[axis], strides)) return false;
  }
  ForEachBlock(GpuOf(k), kernel.batch.size() * kernel.tiles_down.value() * kernel.tiles_across.value(), kernel);
  return true;
}

}  // namespace sluice::internal::gpu
