// The kernels behind a Device's own calls.
#include "gpu/kernels/kernel_table.h"
#include "gpu/launch/launch.h"
#include "gpu/launch/walk.h"
#include "gpu/runtime/diagnosis.h"
#include "gpu/tasks/chain.h"
#include "gpu/tasks/task.h"
#include "ops/math/formulas.h"

namespace sluice::internal::gpu {
namespace {

constexpr int kAxes = 6;

// Reads and writes whole lines of memory, by way of a square in shared memory.
template <typename T>
struct Transposition {
  static constexpr int kSide = 32, kThreads = 256;
  struct Shared {
    T square[kSide][kSide + 1];  // The spare column puts a column's elements in different banks.
  };

  SLUICE_DEVICE void operator()(Block<kThreads> block, Shared& shared) const {
    const int64_t square = block.index / squares_across;
    const int64_t across = block.index % squares_across * kSide, down = square % squares_down * kSide;
    const auto at = outer.Offsets(square / squares_down);
    block.Threads([&](int thread) {
      for (int i = thread % kSide, j = thread / kSide; j < kSide; j += kThreads / kSide) {
        if (down + i < read.size && across + j < written.size)
          shared.square[j][i] = from[at[0] + down + i + (across + j) * written.from];
      }
    });
    block.Threads([&](int thread) {
      for (int j = thread % kSide, i = thread / kSide; i < kSide; i += kThreads / kSide) {
        if (down + i < read.size && across + j < written.size)
          to[at[1] + across + j + (down + i) * read.to] = shared.square[j][i];
      }
    });
  }

  const T* from;
  T* to;
  BoxAxis read, written;  // Those along which neighbours are read, and written.
  Divider squares_across, squares_down;
  Walk<2, kAxes> outer;
};

template <typename T>
bool TryTransposing(Gpu& gpu, std::span<const BoxAxis> axes, const T* from, T* to) {
  constexpr int64_t kSide = Transposition<T>::kSide, kShortest = 8;
  const auto read = std::ranges::find(axes, 1, &BoxAxis::from), written = std::ranges::find(axes, 1, &BoxAxis::to);
  if (read == axes.end() || written == axes.end() || read == written || std::min(read->size, written->size) < kShortest)
    return false;
  Transposition<T> kernel = {from,
                             to,
                             *read,
                             *written,
                             Divider((written->size + kSide - 1) / kSide),
                             Divider((read->size + kSide - 1) / kSide)};
  for (const BoxAxis& axis : axes) {
    if (&axis != &*read && &axis != &*written) kernel.outer.AddOuterAxis(axis.size, {axis.from, axis.to});
  }
  ForEachBlock(gpu, kernel.squares_across.value() * kernel.squares_down.value() * kernel.outer.size(), kernel);
  return true;
}

template <typename T>
void CopyBoxOf(Gpu& gpu, std::span<const BoxAxis> axes, const T* from, T* to) {
  if (axes.size() > kAxes) {
    const BoxAxis outer = axes.back();
    for (int64_t i = 0; i < outer.size; ++i) {
      CopyBoxOf(gpu, axes.first(axes.size() - 1), from + i * outer.from, to + i * outer.to);
    }
    return;
  }
  if (TryTransposing(gpu, axes, from, to)) return;
  Walk<2, kAxes> walk;
  for (const BoxAxis& axis : axes) walk.AddOuterAxis(axis.size, {axis.from, axis.to});
  ForEach(
      gpu, walk.size(), SLUICE_KERNEL(int64_t i) {
        const auto at = walk.Offsets(i);
        to[at[1]] = from[at[0]];
      });
}

// Takes neighbours as one wider element, as far as every row's start and length allow. Returns the new width.
size_t Widen(std::vector<BoxAxis>& axes, size_t bytes, const void* from, const void* to) {
  if (axes.empty() || axes[0].from != 1 || axes[0].to != 1) return bytes;
  uint64_t offsets = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | axes[0].size * bytes | 16;
  for (const BoxAxis& axis : std::span(axes).subspan(1)) offsets |= axis.from * bytes | axis.to * bytes;
  const auto factor = static_cast<int64_t>(std::max<size_t>((size_t{1} << std::countr_zero(offsets)) / bytes, 1));
  axes[0].size /= factor;
  for (BoxAxis& axis : std::span(axes).subspan(1)) axis = {axis.size, axis.from / factor, axis.to / factor};
  return bytes * factor;
}

// A load and a store change no bits of a word, whatever it holds.
void CopyByTask(Gpu& gpu, std::span<const BoxAxis> axes, const void* from, void* to) {
  Dims sizes, from_strides, to_strides;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    sizes.push_back(axis->size);
    from_strides.push_back(axis->from);
    to_strides.push_back(axis->to);
  }
  Task task(sizes);
  task.Store(task.Load(DType::kFloat, from_strides, from), DType::kFloat, to_strides, to);
  task.Run(gpu);
}

// The blocks are dealt out evenly between the matrices, which are seldom of very different sizes.
template <typename T>
struct ManyCopies {
  static constexpr int kThreads = 256, kMost = 64;
  struct Shared {};
  struct Part {
    const T* from;
    T* to;
    Divider width;
    int64_t size, from_stride, to_stride;
  };

  SLUICE_DEVICE void operator()(Block<kThreads> block, Shared&) const {
    const Part& part = parts[block.index / blocks_each];
    block.Threads([&](int thread) {
      for (int64_t i = block.index % blocks_each * kThreads + thread; i < part.size;
           i += blocks_each.value() * kThreads) {
        const int64_t row = i / part.width, column = i - row * part.width.value();
        part.to[row * part.to_stride + column] = part.from[row * part.from_stride + column];
      }
    });
  }

  Part parts[kMost];
  Divider blocks_each;
};

template <typename T>
void CopyMany(Gpu& gpu, std::span<const MatrixCopy> copies) {
  constexpr int64_t kWidth = sizeof(T), kEach = 4 * ManyCopies<T>::kThreads;
  while (!copies.empty()) {
    ManyCopies<T> kernel = {};
    int64_t count = 0, largest = 0;
    for (; count < std::ssize(copies) && count < ManyCopies<T>::kMost; ++count) {
      const MatrixCopy& copy = copies[count];
      kernel.parts[count] = {static_cast<const T*>(copy.from), static_cast<T*>(copy.to),  Divider(copy.width / kWidth),
                             copy.width / kWidth * copy.rows,  copy.from_stride / kWidth, copy.to_stride / kWidth};
      largest = std::max(largest, kernel.parts[count].size);
    }
    kernel.blocks_each = Divider((largest + kEach - 1) / kEach);
    ForEachBlock(gpu, count * kernel.blocks_each.value(), kernel);
    copies = copies.subspan(count);
  }
}

template <typename F, typename T>
void Update(Gpu& gpu, T* total, const T* term, int64_t size) {
  ForEach(gpu, size, SLUICE_KERNEL(int64_t i) { total[i] = F()(total[i], term[i]); });
}

}  // namespace

void Gpu::CopyBox(std::span<const BoxAxis> given, size_t element_bytes, const void* from, void* to) {
  std::vector<BoxAxis> axes;
  std::ranges::copy_if(given, std::back_inserter(axes), [](const BoxAxis& axis) { return axis.size != 1; });
  std::ranges::stable_sort(axes, {}, [](const BoxAxis& axis) { return std::abs(axis.to); });
  int64_t size = 1;
  for (const BoxAxis& axis : axes) size *= axis.size;
  if (size == 0) return;
  if (element_bytes == sizeof(float) && size <= task::kLargestSmallTask && axes.size() <= task::kAxes)
    return CopyByTask(*this, axes, from, to);
  DispatchWord(Widen(axes, element_bytes, from, to),
               [&]<typename T>() { CopyBoxOf(*this, axes, static_cast<const T*>(from), static_cast<T*>(to)); });
}

void Gpu::CopyMatrices(std::span<const MatrixCopy> copies) {
  constexpr size_t kFew = 4;  // So many small ones are better as tasks, which can share a launch with others.
  uint64_t offsets = 16;
  int64_t largest = 0;
  for (const MatrixCopy& copy : copies) {
    offsets |= reinterpret_cast<uintptr_t>(copy.from) | reinterpret_cast<uintptr_t>(copy.to) | copy.width |
               copy.from_stride | copy.to_stride;
    largest = std::max(largest, copy.width * copy.rows);
  }
  const size_t word = size_t{1} << std::countr_zero(offsets);
  if (largest == 0) return;
  if (copies.size() <= kFew && word >= 4 && largest / 4 <= task::kLargestSmallTask) {
    for (const MatrixCopy& copy : copies) {
      const BoxAxis axes[] = {{copy.width / 4}, {copy.rows, copy.from_stride / 4, copy.to_stride / 4}};
      CopyByTask(*this, axes, copy.from, copy.to);
    }
  } else if (copies.size() == 1 && copies[0].rows == 1) {
    stream_.Copy(copies[0].to, copies[0].from, copies[0].width, cudaMemcpyDeviceToDevice);
  } else {
    DispatchWord(word, [&]<typename T>() { CopyMany<T>(*this, copies); });
  }
}

void Gpu::FillZeros(void* to, size_t bytes) {
  const auto words = static_cast<int64_t>(bytes / 4);
  if ((bytes | reinterpret_cast<uintptr_t>(to)) % 4 != 0 || words > task::kLargestSmallTask)
    return stream_.Clear(to, bytes);
  Task task({words});
  task.Store(task.Constant(0), DType::kFloat, {1}, to);
  task.Run(*this);
}

void Gpu::Accumulate(Tensor& total, const Tensor& term, bool subtracts) {
  if (IsTaskFloat(total.dtype())) {
    Task task({total.size()});
    const Task::Value so_far = task.Load(total.dtype(), {1}, total.data()),
                      more = task.Load(term.dtype(), {1}, term.data());
    task.Store(task.Apply(subtracts ? Task::Op::kSub : Task::Op::kAdd, so_far, more), total.dtype(), {1},
               total.mutable_data());
    return task.Run(*this);
  }
  Dispatch<TypeList<double, int32_t, int64_t>>(total.dtype(), [&]<typename T>() {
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
