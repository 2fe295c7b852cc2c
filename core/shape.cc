#include "sluice/shape.h"

#include <algorithm>
#include <climits>

#include "core/memory_limit.h"
#include "sluice/error.h"

namespace sluice {
namespace {

int64_t Multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) throw InvalidArgument("the size ", a, " * ", b, " overflows");
  return product;
}

void CheckRank(int64_t rank) {
  if (rank > kMaxRank) throw InvalidArgument("a rank of ", rank, " is over the limit of ", kMaxRank);
}

int InRange(int axis, int rank, const PartialShape& shape) {
  if (axis < -rank || axis >= rank) throw InvalidArgument("axis ", axis, " is out of range for shape ", shape);
  return axis < 0 ? axis + rank : axis;
}

template <typename As>
std::string Bracketed(const Dims& dims) {
  std::string text;
  for (const int64_t size : dims) text += StrCat(text.empty() ? "" : ",", As(size));
  return StrCat("[", text, "]");
}

}  // namespace

Dims::Dims(std::span<const int64_t> values) { append(values); }

void Dims::Reserve(size_t capacity) {
  if (capacity <= capacity_) return;
  if (capacity > INT_MAX) throw ResourceExhausted("a list of ", capacity, " integers is too long");
  internal::MemoryLimit::Check(static_cast<int64_t>(capacity), sizeof(int64_t));
  auto* grown = new int64_t[capacity];
  std::copy(begin(), end(), grown);
  Free();
  storage_.heap = grown;
  capacity_ = static_cast<int>(capacity);
}

void Dims::Assign(const Dims& other) {
  if (this == &other) return;
  size_ = 0;
  append(other);
}

void Dims::resize(size_t count, int64_t value) {
  Reserve(count);
  for (size_t i = size_; i < count; ++i) data()[i] = value;
  size_ = static_cast<int>(count);
}

void Dims::append(std::span<const int64_t> values) {
  if (size_ + values.size() > capacity_) Reserve(size_ + std::max<size_t>(size_, values.size()));
  std::ranges::copy(values, end());
  size_ += static_cast<int>(values.size());
}

void Dims::insert(int at, int64_t value) {
  push_back(value);
  std::rotate(begin() + at, end() - 1, end());
}

void Dims::erase(int at) {
  std::copy(begin() + at + 1, end(), begin() + at);
  pop_back();
}

Shape::Shape(Dims dims) : dims_(std::move(dims)) {
  CheckRank(rank());
  // Zeros are left out of the check, so that no product of some of the sizes overflows either.
  int64_t nonzero = 1;
  for (const int64_t size : dims_) {
    if (size < 0) throw InvalidArgument("the shape ", dims_, " has a negative size");
    if (size > 0 && __builtin_mul_overflow(nonzero, size, &nonzero)) {
      throw InvalidArgument("the shape ", dims_, " has too many elements");
    }
    size_ *= size;
  }
}

int64_t Shape::size(int begin, int end) const {
  int64_t product = 1;
  for (int axis = begin; axis < end; ++axis) product *= dims_[axis];
  return product;
}

Dims Shape::strides() const {
  Dims strides(rank(), 1);
  for (int axis = rank() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * dims_[axis];
  return strides;
}

Dim operator+(Dim a, Dim b) {
  if (!a.known() || !b.known()) return {};
  int64_t sum = 0;
  if (__builtin_add_overflow(a.value(), b.value(), &sum)) throw InvalidArgument("the size ", a, " + ", b, " overflows");
  return sum;
}

Dim operator-(Dim a, Dim b) {
  if (!a.known() || !b.known()) return {};
  if (a.value() < b.value()) throw InvalidArgument("the size ", a, " - ", b, " is negative");
  return a.value() - b.value();
}

Dim operator*(Dim a, Dim b) {
  if (a.Is(0) || b.Is(0)) return 0;
  return a.known() && b.known() ? Dim(Multiply(a.value(), b.value())) : Dim();
}

Dim operator/(Dim a, Dim b) {
  if (b.Is(0)) throw InvalidArgument("the size ", a, " can't be divided by 0");
  return a.known() && b.known() ? Dim(a.value() / b.value()) : Dim();
}

PartialShape::PartialShape(Dims dims) : dims_(std::move(dims)) {
  CheckRank(dims_.size());
  for (int64_t& size : dims_) size = std::max<int64_t>(size, -1);
}

PartialShape::PartialShape(std::initializer_list<Dim> dims) {
  for (const Dim size : dims) dims_.push_back(size.value());
}

PartialShape PartialShape::Unknown() {
  PartialShape shape;
  shape.has_rank_ = false;
  return shape;
}

PartialShape PartialShape::OfRank(int64_t rank) {
  CheckRank(rank);
  return rank < 0 ? Unknown() : PartialShape(Dims(rank, -1));
}

Dim PartialShape::dim(int axis) const { return has_rank_ ? Dim(dims_[InRange(axis, rank(), *this)]) : Dim(); }

Dim PartialShape::size() const {
  if (!has_rank_) return {};
  Dim product = 1;
  for (const int64_t size : dims_) product = product * size;
  return product;
}

bool PartialShape::IsFullyKnown() const { return has_rank_ && std::ranges::find(dims_, -1) == dims_.end(); }

bool PartialShape::CouldBe(const PartialShape& other) const {
  if (!has_rank_ || !other.has_rank_) return true;
  return std::ranges::equal(dims_, other.dims_, [](Dim a, Dim b) { return a.CouldBe(b); });
}

Shape PartialShape::ToShape() const {
  if (!IsFullyKnown()) throw InvalidArgument("the shape must be fully known, but is ", *this);
  return dims_;
}

PartialShape PartialShape::WithDim(int axis, Dim size) const {
  PartialShape result = *this;
  if (has_rank_) result.dims_[InRange(axis, rank(), *this)] = size.value();
  return result;
}

PartialShape PartialShape::WithoutDim(int axis) const {
  PartialShape result = *this;
  if (has_rank_) result.dims_.erase(InRange(axis, rank(), *this));
  return result;
}

PartialShape PartialShape::WithNewDim(int axis, Dim size) const {
  PartialShape result = *this;
  if (has_rank_) result.dims_.insert(InRange(axis, rank() + 1, *this), size.value());
  CheckRank(result.rank());
  return result;
}

PartialShape PartialShape::Slice(int begin, int end) const {
  if (!has_rank_) return *this;
  const auto clamp = [&](int axis) { return std::clamp(axis < 0 ? axis + rank() : axis, 0, rank()); };
  return Dims(std::span(dims_.begin() + clamp(begin), dims_.begin() + std::max(clamp(begin), clamp(end))));
}

PartialShape PartialShape::Concat(const PartialShape& other) const {
  if (!has_rank_ || !other.has_rank_) return Unknown();
  Dims dims = dims_;
  dims.append(other.dims_);
  return dims;
}

PartialShape PartialShape::Relax(const PartialShape& other) const {
  if (rank() != other.rank()) return Unknown();
  PartialShape result = *this;
  for (int axis = 0; axis < rank(); ++axis) {
    if (dims_[axis] != other.dims_[axis]) result.dims_[axis] = -1;
  }
  return result;
}

std::string ToString(const Dims& dims) { return Bracketed<int64_t>(dims); }
std::string ToString(const Shape& shape) { return ToString(shape.dims()); }
std::string ToString(const PartialShape& shape) {
  return shape.has_rank() ? Bracketed<Dim>(shape.dims()) : "<unknown>";
}
std::string ToString(Dim dim) { return dim.known() ? StrCat(dim.value()) : "?"; }

}  // namespace sluice
