#pragma once

#include "ops/random/distributions.h"

namespace sluice::internal {

// Numbers drawn one at a time from a stream, using the words that TensorFlow's SimplePhilox does.
class Draws {
 public:
  explicit Draws(Philox from) : words_(from) {}

  // In [0, 1).
  float Float() {
    const uint32_t word = words_.Next();
    return Uniform<float>(&word);
  }
  double Double() {
    const uint32_t words[] = {words_.Next(), words_.Next()};
    return Uniform<double>(words);
  }

  // In [0, count), where `count` is a positive uint32_t or uint64_t. Drawing again makes each just as likely.
  template <std::unsigned_integral T>
  T Below(T count) {
    const T too_low = std::has_single_bit(count) ? 0 : std::numeric_limits<T>::max() % count + 1;
    while (true) {
      T bits = words_.Next();
      if constexpr (sizeof(T) == 8) bits |= T{words_.Next()} << 32;
      if (bits >= too_low) return bits % count;
    }
  }

 private:
  WordStream words_;
};

}  // namespace sluice::internal
