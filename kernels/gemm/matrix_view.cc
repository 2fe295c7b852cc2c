#include "kernels/gemm/matrix_view.h"

#include <algorithm>

namespace sluice::internal {

Range Range::Part(int64_t index, int64_t parts, int64_t grain) const {
  if (parts == 1) return *this;
  const int64_t units = CeilDiv(size(), grain);
  const auto cut = [&](int64_t i) { return std::min(end, begin + units * i / parts * grain); };
  return {cut(index), cut(index + 1)};
}

Axis::Axis(Digit outer, Digit middle, Digit inner) {
  int last = 2;
  digits_[last] = inner;
  for (const Digit& digit : {middle, outer}) {
    Digit& below = digits_[last];
    if (digit.count == 1) continue;
    if (below.count == 1) {
      below = digit;
    } else if (digit.stride == below.count * below.stride) {
      below.count *= digit.count;
    } else {
      digits_[--last] = digit;
    }
  }
}

void Axis::Offsets(Range range, int64_t* offsets) const {
  const auto [outer, middle, inner] = digits_;
  int64_t i = 0, j = 0, k = range.begin;
  if (k >= inner.count && range.size() > 0) {
    j = k / inner.count;
    k %= inner.count;
    i = j / middle.count;
    j %= middle.count;
  }
  for (int64_t left = range.size(); left > 0; k = 0) {
    const int64_t count = std::min(left, inner.count - k);
    int64_t offset = i * outer.stride + j * middle.stride + k * inner.stride;
    for (int64_t n = 0; n < count; ++n, offset += inner.stride) *offsets++ = offset;
    left -= count;
    if (++j == middle.count) {
      j = 0;
      ++i;
    }
  }
}

}  // namespace sluice::internal
