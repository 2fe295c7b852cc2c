// The inner loops of element-wise ops: plain functions over spans, which kernels call on whole tensors, on rows or on
// tiles, and may chain.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "sluice/attr.h"

namespace sluice::internal {

inline constexpr int kMaxOperands = 3;

// `rows` runs of `count` results, which lie one after another at `out`. That may be just where an operand lies.
struct LoopArgs {
  struct Source {
    const void* data = nullptr;
    int64_t step = 1;      // 0 repeats one element along the row.
    int64_t row_step = 0;  // In elements.
  };

  std::array<Source, kMaxOperands> in;
  void* out = nullptr;
  int64_t count = 0;
  int64_t rows = 1;
  // What a vector loop fetches into the cache meanwhile, an element for each result, or null.
  const void* ahead = nullptr;
  float parameter = 0;  // LeakyRelu's slope, or the width of a shifted integer.
};

using Loop = void (*)(const LoopArgs&);

// The type that loops compute `dtype` in. Few types have loops of their own, which keeps the library small.
constexpr DType WideType(DType dtype) {
  switch (StorageType(dtype)) {
    case DType::kHalf:
    case DType::kBFloat16: return DType::kFloat;
    case DType::kInt8:
    case DType::kInt16:
    case DType::kUInt8:
    case DType::kUInt16: return DType::kInt32;
    case DType::kUInt32: return DType::kInt64;
    case DType::kComplex64: return DType::kComplex128;
    default: return StorageType(dtype);
  }
}

// What an element-wise op does to one element type.
class ElementFunction {
 public:
  // Loops are costed, and work is split, in blocks of this many elements.
  static constexpr int64_t kBlock = 16;

  // Null unless `op` is element-wise and takes `dtype`, which for Select is the type of the values.
  static std::optional<ElementFunction> Find(std::string_view op, DType dtype, const Attrs& attrs = {});
  // The same, but throws kUnimplemented.
  static ElementFunction Of(std::string_view op, DType dtype, const Attrs& attrs = {});
  // Cast, between numbers and bools.
  static std::optional<ElementFunction> FindCast(DType from, DType to);

  int arity() const { return arity_; }
  DType operand_type(int i) const { return i == 0 ? first_type_ : type_; }
  DType result_type() const { return result_type_; }
  int64_t block_cycles() const { return block_cycles_; }

  // Throws kInvalidArgument for operands that have no result, as in an integer division by zero.
  void operator()(LoopArgs& args) const {
    args.parameter = parameter_;
    if (in_tiles_) return RunInTiles(args);
    if (args.rows >= kManyRows) return RunManyRows(args);
    loop_(args);
  }
  // For two operands that are plain runs.
  void operator()(const void* x, const void* y, void* out, int64_t count) const {
    LoopArgs args{.in = {{{x}, {y}}}, .out = out, .count = count};
    (*this)(args);
  }

 private:
  static constexpr int64_t kManyRows = 32;

  void Convert(const LoopArgs& args) const;
  void RunInTiles(const LoopArgs& args) const;
  void RunManyRows(const LoopArgs& args) const;
  template <typename T>
  void JoinRows(const LoopArgs& args) const;
  template <typename T>
  void SpreadRows(const LoopArgs& args) const;

  Loop loop_ = nullptr;  // Null for a cast that has no loop of its own.
  float parameter_ = 0;
  int block_cycles_ = 0;
  int arity_ = 1;
  DType first_type_ = DType::kInvalid, type_ = DType::kInvalid, result_type_ = DType::kInvalid;
  bool in_tiles_ = false;  // Elements are converted on their way to and from the loop.
};

}  // namespace sluice::internal
