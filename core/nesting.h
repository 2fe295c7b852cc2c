#pragma once

#include "core/limits.h"
#include "sluice/error.h"

namespace sluice::internal {

// One level of a walk through variants, which a loop can nest deeply enough to overflow the stack.
class Nesting {
 public:
  Nesting() {
    if (depth_ >= kMaxVariantNesting) {
      throw InvalidArgument("lists and optionals are nested deeper than the limit of ", kMaxVariantNesting);
    }
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  static inline thread_local int depth_ = 0;
};

}  // namespace sluice::internal
