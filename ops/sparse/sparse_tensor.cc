#include "ops/sparse/sparse_tensor.h"

#include <algorithm>
#include <numeric>

#include "core/copy.h"

namespace sluice::internal {

Sparse::Sparse(const Tensor& indices, Tensor values, const Tensor& shape)
    : values_(std::move(values)), shape_(shape.ToInts()) {
  if (values_.rank() != 1 || shape.rank() != 1 || indices.shape() != Shape{size(), rank()}) {
    throw InvalidArgument("indices of shape ", indices.shape(), ", values of shape ", values_.shape(),
                          " and a shape of shape ", shape.shape(), " don't make a sparse tensor");
  }
  if (rank() > kMaxRank || std::ranges::any_of(shape_, [](int64_t n) { return n < 0; })) {
    throw InvalidArgument("a sparse tensor can't have shape ", FormatValues(shape));
  }
  const Dims all = indices.ToInts();
  indices_.assign(all.begin(), all.end());
}

void Sparse::CheckBounds() const {
  const auto within = [](int64_t index, int64_t limit) { return index >= 0 && index < limit; };
  for (int64_t i = 0; i < size(); ++i) {
    if (std::ranges::equal((*this)[i], shape_, within)) continue;
    throw InvalidArgument("the indices ", Dims((*this)[i]), " are outside the shape ", shape_);
  }
}

void Sparse::CheckOrder() const {
  for (int64_t i = 1; i < size(); ++i) {
    const std::strong_ordering order = Compare((*this)[i - 1], (*this)[i]);
    if (order >= 0)
      throw InvalidArgument("the indices ", Dims((*this)[i]), order == 0 ? " repeat" : " are out of order");
  }
}

std::vector<int64_t> Sparse::Sorted() const {
  std::vector<int64_t> order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return Compare((*this)[a], (*this)[b]) < 0; });
  return order;
}

std::strong_ordering Compare(Coordinates a, Coordinates b) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
}

int64_t OffsetOf(Coordinates coordinates, const Shape& shape) {
  int64_t offset = 0;
  for (int axis = 0; const int64_t size : shape.dims()) {
    const int64_t at = coordinates[axis++];
    if (at < 0 || at >= size) [[unlikely]]
      throw InvalidArgument("the indices ", Dims(coordinates), " are outside the shape ", shape);
    offset = offset * size + at;
  }
  return offset;
}

Tensor Picked(KernelContext& k, const Tensor& from, std::span<const int64_t> places) {
  Tensor picked = k.Allocate(from.dtype(), {std::ssize(places)});
  FillZeros(picked);
  for (int64_t i = 0; i < picked.size(); ++i) {
    if (places[i] >= 0) CopyElements(from, places[i], picked, i, 1);
  }
  return picked;
}

void SparseWriter::Add(Coordinates coordinates, const Tensor& values, int64_t place) {
  entries_.push_back({indices_.size(), &values, place});
  indices_.insert(indices_.end(), coordinates.begin(), coordinates.end());
}

void SparseWriter::Sort() {
  const auto coordinates = [&](const Entry& entry) { return Coordinates(indices_).subspan(entry.first, rank_); };
  std::ranges::stable_sort(entries_, [](Coordinates a, Coordinates b) { return Compare(a, b) < 0; }, coordinates);
}

void SparseWriter::Write(KernelContext& k, int indices, int values) const {
  const int64_t count = std::ssize(entries_);
  int64_t* next = k.output(indices, {count, rank_}).mutable_values<int64_t>().data();
  Tensor& out = k.output(values, {count});
  for (int64_t i = 0; i < count; ++i) {
    next = std::copy_n(indices_.data() + entries_[i].first, rank_, next);
    CopyElements(*entries_[i].values, entries_[i].place, out, i, 1);
  }
}

Dim SparseInput(const ShapeContext& c, int first, int step) {
  const PartialShape indices = c.InputOfRank(first, 2);
  c.Merge(indices.dim(0), c.InputOfRank(first + step, 1).dim(0));
  return c.Merge(indices.dim(1), c.InputOfRank(first + 2 * step, 1).dim(0));
}

void SetSparseOutput(ShapeContext& c, Dim count, Dim rank, int first, int step) {
  c.set_output(first, {count, rank});
  c.set_output(first + step, {count});
  if (first + 2 * step < c.num_outputs()) c.set_output(first + 2 * step, {rank});
}

}  // namespace sluice::internal
