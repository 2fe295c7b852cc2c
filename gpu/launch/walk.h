// How kernels find their elements.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "core/host_device.h"
#include "sluice/error.h"

namespace sluice::internal::gpu {

// Divides by multiplying, where both numbers fit in 31 bits. A GPU has no instruction to divide integers.
class Divider {
 public:
  Divider() = default;
  explicit Divider(int64_t divisor) : divisor_(std::max<int64_t>(divisor, 1)) {
    if (divisor_ > INT32_MAX) return;
    shift_ = std::bit_width(static_cast<uint32_t>(divisor_ - 1));
    factor_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - divisor_) << 32) / divisor_ + 1);
  }

  SLUICE_HOST_DEVICE int64_t value() const { return divisor_; }
  SLUICE_HOST_DEVICE friend int64_t operator/(int64_t n, const Divider& by) {
    if ((n | by.divisor_) > INT32_MAX) return n / by.divisor_;
    const auto small = static_cast<uint32_t>(n);
    return (static_cast<uint32_t>(uint64_t{small} * by.factor_ >> 32) + small) >> by.shift_;
  }
  SLUICE_HOST_DEVICE friend int64_t operator%(int64_t n, const Divider& by) { return n - n / by * by.divisor_; }

 private:
  int64_t divisor_ = 1;
  uint32_t factor_ = 1, shift_ = 0;
};

// Turns an index into a box into an offset in each of several tensors.
template <int kOperands, int kMostAxes>
class Walk {
 public:
  using Strides = std::array<int64_t, kOperands>;

  // Axes go in from the innermost. Returns false if there is no room for another.
  bool AddOuterAxis(int64_t size, const Strides& strides) {
    if (size == 1) return true;
    bool continues = rank_ > 0;
    for (int i = 0; i < kOperands && continues; ++i)
      continues = strides[i] == strides_[rank_ - 1][i] * sizes_[rank_ - 1].value();
    if (continues) {
      sizes_[rank_ - 1] = Divider(sizes_[rank_ - 1].value() * size);
    } else if (rank_ < kMostAxes) {
      sizes_[rank_] = Divider(size);
      strides_[rank_++] = strides;
    } else {
      return false;
    }
    size_ *= size;
    return true;
  }

  int64_t size() const { return size_; }

  SLUICE_HOST_DEVICE Strides Offsets(int64_t index) const {
    Strides offsets = {};
    for (int axis = 0; axis < kMostAxes; ++axis) {
      // The outermost axis, often the only one, needs no division.
      const bool is_last = axis + 1 >= rank_;
      const int64_t position = is_last ? index : index % sizes_[axis];
      for (int i = 0; i < kOperands; ++i) offsets[i] += position * strides_[axis][i];
      if (is_last) break;
      index = index / sizes_[axis];
    }
    return offsets;
  }

 private:
  int rank_ = 0;
  int64_t size_ = 1;
  Divider sizes_[kMostAxes] = {};
  Strides strides_[kMostAxes] = {};
};

struct alignas(16) DoubleWord {
  uint64_t halves[2];
};

// Calls `f.template operator()<T>()` with a T of `bytes`, for kernels that only move elements.
template <typename F>
void DispatchWord(size_t bytes, F f) {
  switch (bytes) {
    case 1: return f.template operator()<uint8_t>();
    case 2: return f.template operator()<uint16_t>();
    case 4: return f.template operator()<uint32_t>();
    case 8: return f.template operator()<uint64_t>();
    case 16: return f.template operator()<DoubleWord>();
    default: throw Internal("a GPU can't move elements of ", bytes, " bytes");
  }
}

}  // namespace sluice::internal::gpu
