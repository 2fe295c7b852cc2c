// How the values of an _ElementProgram lie over one matrix, for one set of shapes.
//
// The largest value counts as that matrix. The steps that work on it, and all that follow from them, run a tile at a
// time. Each of their operands must be the whole matrix, a row, a column or a scalar, and each reduction must be along
// the rows or down the columns. The other steps run first and whole, as all do if there is no such matrix.
#pragma once

#include "ops/fused/program_steps.h"

namespace sluice::internal {

struct ProgramLayout {
  enum class Role : uint8_t {
    kWhole,
    kEachElement,
    kEachRow,        // Element-wise, on one value for each row.
    kReducesRows,    // To one value for each row.
    kReducesColumns  // To one for each column, which is complete only after the last tile.
  };

  struct Value {
    Shape shape;
    int64_t step = 1, row_step = 0;  // If a tiled step reads or makes it.
  };

  // `shapes` are those of all the values.
  ProgramLayout(const std::vector<ProgramStep>& steps, const std::vector<PartialShape>& shapes, bool has_parts);

  // Whether a part of an input can be read where it lies. If so, it is placed so.
  bool ReadInPlace(const std::vector<ProgramStep>& steps, const InputPart& part);
  bool Has(Role role) const;

  std::vector<Value> values;
  std::vector<Role> roles;  // By step.
  int64_t rows = 1, cols = 1;

 private:
  bool TryMatrix(const std::vector<ProgramStep>& steps, const Shape& full, int split);
  bool Place(Value& value, int trailing_axes) const;
  Role RoleOfReduction(const ProgramStep& step, int trailing_axes) const;
};

}  // namespace sluice::internal
