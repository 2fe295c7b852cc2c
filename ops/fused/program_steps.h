// The steps of an _ElementProgram: element-wise ops and reductions, of float32, float64 and bool.
//
// Values are numbered: the inputs first, then the result of each step. Step i applies `ops[i]` to the next few of
// `operands`. A reduction takes its next few numbers from `reductions`: keep_dims, a count, and so many axes.
// A cast makes the next type of `casts`, and any other step works in the type of its last operand.
// An input may stand for a part of its tensor, which `parts` gives as four numbers: the input, the first of its places
// along the last axis and their count, and the length that the axis must have.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/math/loops.h"
#include "ops/math/reduce.h"

namespace sluice::internal {

inline constexpr int kMostProgramValues = 96;

struct ProgramStep {
  struct Reducing {
    Reduction reduction;
    bool is_mean = false, keep_dims = false;
    Dims axes;
  };

  // None unless `op` is Sum, Mean, Max or Min.
  static std::optional<Reducing> ReducingOf(std::string_view op);

  std::span<const int> operands() const { return std::span(operand_values).first(reducing ? 1 : function.arity()); }
  DType result_type() const { return function.result_type(); }

  ElementFunction function;  // Of a reduction, that which combines two partial results.
  bool broadcasts = false;   // Otherwise its operands have one shape.
  std::optional<Reducing> reducing;
  std::array<int, kMaxOperands> operand_values = {};
};

// Throws kInvalidArgument if the attributes make no program.
std::vector<ProgramStep> ReadSteps(const Attrs& attrs);

// As Node::Describe would the node that it stands for.
std::string DescribeStep(const Attrs& attrs, size_t step);

struct InputPart {
  int input;
  int64_t first, count, length;
};
std::vector<InputPart> ReadParts(const Attrs& attrs);

// Cuts the shapes of the inputs to their parts, and extends them to those of all the values. An error names the node
// that the step stands for.
void InferSteps(const Attrs& attrs, const std::vector<ProgramStep>& steps, std::vector<PartialShape>& shapes);

}  // namespace sluice::internal
