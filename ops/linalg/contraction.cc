#include "ops/linalg/contraction.h"

#include <algorithm>
#include <map>

namespace sluice::internal {
namespace {

// The one stride with which a tensor steps through all of a group, or 0 if there is none.
int64_t EvenStride(const Contraction::Group& group, Contraction::Role role) {
  for (size_t i = 1; i < group.size(); ++i) {
    if (group[i - 1].strides[role] != group[i].strides[role] * group[i].size) return 0;
  }
  return group.empty() ? 1 : group.back().strides[role];
}

}  // namespace

Contraction::Contraction(const Equation& equation, const std::array<Shape, 3>& shapes, bool take_strides) {
  const std::array<std::string, 3> terms = {equation.inputs[0], equation.inputs.size() > 1 ? equation.inputs[1] : "",
                                            equation.output};
  std::map<int64_t, Index> indices;
  for (const Role role : {kA, kB, kC}) {
    const Dims labels = LabelsOf(terms[role], shapes[role].rank()), strides = shapes[role].strides();
    for (int axis = 0; axis < labels.size(); ++axis) {
      if (shapes[role].dim(axis) == 1) continue;
      indices[labels[axis]].size = shapes[role].dim(axis);
      indices[labels[axis]].strides[role] += strides[axis];
    }
  }
  // The columns must be contiguous in C, so B is whichever operand has the last label of the output.
  swapped = std::ranges::any_of(
      indices, [](const auto& entry) { return entry.second.strides[kC] == 1 && entry.second.strides[kB] == 0; });
  for (auto [label, index] : indices) {
    if (swapped) std::swap(index.strides[kA], index.strides[kB]);
    GroupOf(index).push_back(index);
  }
  for (Group* group : {&batch, &rows, &cols, &depth}) {
    const auto order = [](const Index& i) { return std::tuple(i.strides[kC], i.strides[kB], i.strides[kA]); };
    std::ranges::sort(*group, std::greater(), order);
  }
  for (const Role role : {kA, kB, kC}) Arrange(role, take_strides);
}

int64_t Contraction::Extent(const Group& group) {
  int64_t size = 1;
  for (const Index& index : group) size *= index.size;
  return size;
}

Axis Contraction::AxisOf(const Group& group, Role role) { return {Extent(group), EvenStride(group, role)}; }

int64_t Contraction::Offset(Role role, int64_t item) const {
  int64_t offset = 0;
  for (auto index = batch.rbegin(); index != batch.rend(); item /= index++->size) {
    offset += item % index->size * index->strides[role];
  }
  return offset;
}

Contraction::Group& Contraction::GroupOf(const Index& index) {
  const auto [in_a, in_b, in_c] = index.strides;
  if (!in_c) return depth;
  if (in_a && in_b) return batch;
  return in_a ? rows : cols;
}

void Contraction::Arrange(Role role, bool take_strides) {
  Group &outer = role == kB ? depth : rows, &inner = role == kA ? depth : cols;
  const int64_t outer_stride = EvenStride(outer, role), inner_stride = EvenStride(inner, role);
  const bool fits = outer_stride && inner_stride && (inner_stride == 1 || (role != kC && outer_stride == 1));
  if (take_strides && fits) return;
  Dims sizes;
  Layout layout;
  for (const Group* group : {&batch, &outer, &inner}) {
    for (const Index& index : *group) {
      sizes.push_back(index.size);
      layout.strides.push_back(index.strides[role]);
    }
  }
  const Layout dense{Shape(sizes).strides()};
  if (dense.strides == layout.strides) return;
  copies[role] = role == kC ? StridedCopy(sizes, dense, layout) : StridedCopy(sizes, layout, dense);
  copy_sizes[role] = Shape(sizes).size();
  int axis = 0;
  for (Group* group : {&batch, &outer, &inner}) {
    for (Index& index : *group) index.strides[role] = dense.strides[axis++];
  }
}

}  // namespace sluice::internal
