#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace sluice {

// A list of integers that needs no allocation up to six of them: sizes, strides, axes.
class Dims {
 public:
  using value_type = int64_t;
  using const_iterator = const int64_t*;

  Dims() = default;
  explicit Dims(size_t count, int64_t value = 0) { resize(count, value); }
  Dims(std::span<const int64_t> values);
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  Dims(const std::vector<int64_t>& values) : Dims(std::span(values)) {}
  Dims(const Dims& other) { *this = other; }
  Dims(Dims&& other) noexcept { Take(other); }
  ~Dims() { Free(); }

  Dims& operator=(const Dims& other) {
    if (on_heap() || other.on_heap()) [[unlikely]] {
      Assign(other);
    } else {
      storage_ = other.storage_;
      size_ = other.size_;
    }
    return *this;
  }
  Dims& operator=(Dims&& other) noexcept {
    if (this != &other) {
      Free();
      Take(other);
    }
    return *this;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return on_heap() ? storage_.heap : storage_.local; }
  const int64_t* data() const { return on_heap() ? storage_.heap : storage_.local; }
  int64_t* begin() { return data(); }
  int64_t* end() { return data() + size_; }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + size_; }
  int64_t& operator[](int64_t i) { return data()[i]; }
  int64_t operator[](int64_t i) const { return data()[i]; }
  int64_t& back() { return data()[size_ - 1]; }
  int64_t back() const { return data()[size_ - 1]; }

  void push_back(int64_t value) {
    if (size_ == capacity_) Reserve(2 * static_cast<size_t>(size_));
    data()[size_++] = value;
  }
  void pop_back() { --size_; }
  void resize(size_t count, int64_t value = 0);
  void append(std::span<const int64_t> values);
  void insert(int at, int64_t value);
  void erase(int at);

  friend bool operator==(const Dims& a, const Dims& b) {
    if (a.size_ != b.size_) return false;
    const int64_t *p = a.data(), *q = b.data();
    for (int i = 0; i < a.size_; ++i) {
      if (p[i] != q[i]) return false;
    }
    return true;
  }

 private:
  static constexpr int kLocal = 6;

  bool on_heap() const { return capacity_ > kLocal; }
  void Reserve(size_t capacity);
  void Assign(const Dims& other);
  void Free() noexcept {
    if (on_heap()) [[unlikely]]
      delete[] storage_.heap;
  }
  void Take(Dims& other) noexcept {
    storage_ = other.storage_;
    size_ = other.size_;
    capacity_ = other.capacity_;
    other.size_ = 0;
    other.capacity_ = kLocal;
  }

  union {
    int64_t local[kLocal];
    int64_t* heap;
  } storage_ = {};
  int size_ = 0;
  int capacity_ = kLocal;
};

inline constexpr int kMaxRank = 254;

// The sizes of a tensor. The default is a scalar's.
class Shape {
 public:
  Shape() = default;
  // Throws kInvalidArgument for a negative size, too high a rank, or a product that overflows.
  Shape(Dims dims);
  Shape(std::initializer_list<int64_t> dims) : Shape(Dims(dims)) {}

  int rank() const { return dims_.size(); }
  // A negative `axis` counts from the end. It must be in range.
  int64_t dim(int axis) const { return dims_[axis < 0 ? axis + rank() : axis]; }
  const Dims& dims() const { return dims_; }
  // The number of elements, in all or along the axes [begin, end).
  int64_t size() const { return size_; }
  int64_t size(int begin, int end) const;
  // Elements between neighbours along each axis, in row-major order.
  Dims strides() const;

  friend bool operator==(const Shape& a, const Shape& b) { return a.dims_ == b.dims_; }

 private:
  Dims dims_;
  int64_t size_ = 1;
};

// One size, which may be unknown. Arithmetic on an unknown gives an unknown; overflow and negative results throw.
class Dim {
 public:
  constexpr Dim() = default;
  constexpr Dim(int64_t value) : value_(value < 0 ? -1 : value) {}  // Any negative means unknown.

  bool known() const { return value_ >= 0; }
  int64_t value() const { return value_; }  // -1 if unknown.
  bool CouldBe(Dim other) const { return !known() || !other.known() || value_ == other.value_; }
  bool Is(int64_t value) const { return known() && value_ == value; }

 private:
  int64_t value_ = -1;
};
Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator*(Dim a, Dim b);
Dim operator/(Dim a, Dim b);  // Rounds down.

// What is known of a shape while the graph is built. `PartialShape{}` is a scalar's, and -1 an unknown size.
class PartialShape {
 public:
  PartialShape() = default;
  PartialShape(Dims dims);
  PartialShape(std::initializer_list<Dim> dims);
  PartialShape(const Shape& shape) : dims_(shape.dims()) {}
  static PartialShape Unknown();
  static PartialShape OfRank(int64_t rank);  // Unknown() if `rank` is negative.

  bool has_rank() const { return has_rank_; }
  int rank() const { return has_rank_ ? dims_.size() : -1; }
  // Unknown if the rank is. A negative `axis` counts from the end; one out of range throws kInvalidArgument.
  Dim dim(int axis) const;
  const Dims& dims() const { return dims_; }
  Dim size() const;
  bool IsFullyKnown() const;
  bool CouldBe(const PartialShape& other) const;
  // Throws kInvalidArgument unless it is fully known.
  Shape ToShape() const;

  // Each of these gives an unknown rank for an unknown rank, and counts negative axes from the end.
  PartialShape WithDim(int axis, Dim size) const;
  PartialShape WithoutDim(int axis) const;
  PartialShape WithNewDim(int axis, Dim size) const;  // -1 appends.
  PartialShape Slice(int begin, int end = kMaxRank) const;
  PartialShape Concat(const PartialShape& other) const;
  // The most that is true of both.
  PartialShape Relax(const PartialShape& other) const;

  friend bool operator==(const PartialShape&, const PartialShape&) = default;

 private:
  Dims dims_;
  bool has_rank_ = true;
};

// "[2,3]", with "?" for an unknown size and "<unknown>" for an unknown rank.
std::string ToString(const Dims& dims);
std::string ToString(const Shape& shape);
std::string ToString(const PartialShape& shape);
std::string ToString(Dim dim);

}  // namespace sluice
