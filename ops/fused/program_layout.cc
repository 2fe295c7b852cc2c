#include "ops/fused/program_layout.h"

#include <algorithm>

namespace sluice::internal {
namespace {

// A tile holds whole rows if they are reduced, and a few such tiles must fit the second-level cache.
constexpr int64_t kLongestReducedRow = 1 << 15;

}  // namespace

ProgramLayout::ProgramLayout(const std::vector<ProgramStep>& steps, const std::vector<PartialShape>& shapes,
                             bool has_parts) {
  values.reserve(shapes.size());
  roles.reserve(steps.size());
  for (const PartialShape& shape : shapes) values.push_back({shape.ToShape()});
  const Shape full =
      std::ranges::max(values, {}, [](const Value& v) { return std::pair(v.shape.size(), v.shape.rank()); }).shape;
  const bool has_elements = std::ranges::all_of(values, [](const Value& v) { return v.shape.size() > 0; });
  // Parts of inputs lie evenly only along the last axis.
  if (has_elements && has_parts && full.rank() > 0 && TryMatrix(steps, full, full.rank() - 1)) return;
  for (int split = 0; has_elements && split <= full.rank(); ++split) {
    if (TryMatrix(steps, full, split)) return;
  }
  roles.assign(steps.size(), Role::kWhole);
}

bool ProgramLayout::ReadInPlace(const std::vector<ProgramStep>& steps, const InputPart& part) {
  for (size_t i = 0; i < steps.size(); ++i) {
    if (roles[i] != Role::kEachElement && std::ranges::count(steps[i].operands(), part.input) > 0) return false;
  }
  Value& value = values[part.input];
  if (cols != part.count || cols == 1 || value.step != 1) return false;
  if (value.row_step != 0) value.row_step = part.length;
  return true;
}

bool ProgramLayout::Has(Role role) const { return std::ranges::count(roles, role) > 0; }

// Makes the axes before `split` the rows.
bool ProgramLayout::TryMatrix(const std::vector<ProgramStep>& steps, const Shape& full, int split) {
  const int inputs = static_cast<int>(values.size() - steps.size()), trailing_axes = full.rank() - split;
  rows = full.size(0, split);
  cols = full.size(split, full.rank());
  roles.clear();
  const auto role_of = [&](int value) { return value < inputs ? Role::kWhole : roles[value - inputs]; };
  const auto is_tiled = [&](int value) { return role_of(value) != Role::kWhole; };
  const auto can_be_read = [&](int value) {
    const bool lost_axes = role_of(value) == Role::kReducesRows && !steps[value - inputs].reducing->keep_dims;
    return role_of(value) != Role::kReducesColumns && !lost_axes && Place(values[value], trailing_axes);
  };
  for (const ProgramStep& step : steps) {
    Value& result = values[inputs + roles.size()];
    const bool is_full = (step.reducing ? values[step.operands()[0]] : result).shape.size() == full.size();
    if (!is_full && std::ranges::none_of(step.operands(), is_tiled)) {
      roles.push_back(Role::kWhole);
      continue;
    }
    if (!std::ranges::all_of(step.operands(), can_be_read)) return false;
    if (step.reducing) {
      const Role role = is_full ? RoleOfReduction(step, trailing_axes) : Role::kWhole;
      if (role == Role::kWhole) return false;
      roles.push_back(role);
      result.step = 0;
      result.row_step = rows == 1 ? 0 : 1;
    } else {
      if (!Place(result, trailing_axes) || (!is_full && (result.step != 0 || result.shape.size() != rows)))
        return false;
      roles.push_back(is_full ? Role::kEachElement : Role::kEachRow);
    }
  }
  return true;
}

bool ProgramLayout::Place(Value& value, int trailing_axes) const {
  const int rank = value.shape.rank(), split = std::max(0, rank - trailing_axes);
  const int64_t own_rows = value.shape.size(0, split), own_cols = value.shape.size(split, rank);
  value.step = own_cols == 1 ? 0 : 1;
  value.row_step = own_rows == 1 ? 0 : own_cols;
  return (own_rows == 1 || own_rows == rows) && (own_cols == 1 || own_cols == cols);
}

// kWhole if it is neither kind.
ProgramLayout::Role ProgramLayout::RoleOfReduction(const ProgramStep& step, int trailing_axes) const {
  const Shape& shape = values[step.operands()[0]].shape;
  const Dims reduced = ReducedAxes(step.reducing->axes, shape.rank());
  bool along_rows = cols <= kLongestReducedRow, down_columns = true;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape.dim(axis) == 1) continue;
    const bool fits_rows = (axis >= shape.rank() - trailing_axes) == (reduced[axis] != 0);
    along_rows &= fits_rows;
    down_columns &= !fits_rows;
  }
  if (along_rows) return Role::kReducesRows;
  return down_columns ? Role::kReducesColumns : Role::kWhole;
}

}  // namespace sluice::internal
