// Seeded makers of plain values and of odd ones, for the property tests and the graph fuzzer.
#pragma once

#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "graph/schema/op_def.h"

namespace sluice {

// Gives the same draws with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t Below(int64_t count) { return static_cast<int64_t>(engine_() % count); }
  bool OneIn(int count) { return Below(count) == 0; }
  double Uniform() { return static_cast<double>(Below(1 << 24)) / (1 << 24); }
  template <typename T>
  T Among(std::initializer_list<T> items) {
    return items.begin()[Below(std::ssize(items))];
  }
  template <typename T>
  const T& Among(const std::vector<T>& items) {
    return items[Below(std::ssize(items))];
  }

 private:
  std::mt19937_64 engine_;
};

// The value of an environment variable, for runs that are longer or other than CI's.
int64_t Setting(const char* name, int64_t otherwise);

// Small images, sounds, records and the like, as ops decode them.
const std::vector<std::string>& EncodedSamples();

// What an op might well accept. Most sizes are `size`, so that they agree by chance.
Dims PlainDims(Dice& dice, int64_t size);
Tensor PlainTensor(Dice& dice, DType dtype, const Shape& shape, int64_t size);
AttrValue PlainAttr(Dice& dice, const internal::AttrDef& attr, int64_t size);
DType AnyType(Dice& dice);

// `value`, with one thing about it made extreme.
Tensor OddTensor(Dice& dice, const Tensor& value);
AttrValue OddAttr(Dice& dice, const AttrValue& value);
int64_t OddSize(Dice& dice);
std::string OddText(Dice& dice, std::string text);

// The elements of `value`, repeated or cut to fit `dims`. It stays as it is if that would make it large.
Tensor Resized(const Tensor& value, const Dims& dims);

}  // namespace sluice
