// The attributes of a node.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sluice/tensor.h"

namespace sluice {

// An attribute's name in source code. It is hashed at compile time, so a kernel compares no strings to find it.
class AttrName {
 public:
  consteval AttrName(const char* literal) : AttrName(std::string_view(literal)) {}
  constexpr AttrName(std::string_view name) : name_(name) {
    for (const char c : name) hash_ = (hash_ ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  }
  AttrName(const std::string& name) : AttrName(std::string_view(name)) {}

  std::string_view name() const { return name_; }
  uint64_t hash() const { return hash_; }

 private:
  std::string_view name_;
  uint64_t hash_ = 0xcbf29ce484222325;
};

// An immutable attribute value. Copies are cheap.
class AttrValue {
 public:
  // A serialized AttrValue message that sluice carries along without reading it.
  struct Opaque {
    std::string bytes;
  };
  enum class Kind : uint8_t { kInt, kFloat, kBool, kType, kString, kShape, kTensor, kOpaque };

  template <std::integral T>
  AttrValue(T value) : kind_(Kind::kInt), scalar_{.i = static_cast<int64_t>(value)} {}
  AttrValue(double value) : kind_(Kind::kFloat), scalar_{.f = static_cast<float>(value)} {}
  AttrValue(bool value) : kind_(Kind::kBool), scalar_{.b = value} {}
  AttrValue(DType value) : kind_(Kind::kType), scalar_{.type = value} {}
  AttrValue(const char* value);
  AttrValue(std::string_view value);
  AttrValue(std::string value);
  AttrValue(const Shape& value);
  AttrValue(PartialShape value);
  AttrValue(Tensor value);
  AttrValue(Opaque value);
  AttrValue(Dims values);
  AttrValue(const std::vector<int64_t>& values);
  AttrValue(std::vector<float> values);
  AttrValue(std::vector<bool> values);
  AttrValue(std::vector<DType> values);
  AttrValue(std::vector<std::string> values);
  AttrValue(std::vector<PartialShape> values);
  AttrValue(std::vector<Tensor> values);

  Kind kind() const { return kind_; }
  bool is_list() const { return is_list_; }
  size_t list_size() const;

  // T is int64_t, float, bool, DType, std::string, PartialShape, Tensor or Opaque; Dims for a list of integers; or a
  // std::vector of any of the others.
  template <typename T>
  bool is() const {
    return kind_ == KindOf(static_cast<const T*>(nullptr)) && is_list_ == kIsList<T>;
  }
  // Throws kInvalidArgument if it holds something else.
  template <typename T>
  const T& get() const {
    if (!is<T>()) [[unlikely]]
      ThrowWrongKind(KindOf(static_cast<const T*>(nullptr)), kIsList<T>);
    return *static_cast<const T*>(boxed_ ? boxed_.get() : &scalar_);
  }

  friend bool operator==(const AttrValue& a, const AttrValue& b);

 private:
  static constexpr Kind KindOf(const int64_t*) { return Kind::kInt; }
  static constexpr Kind KindOf(const Dims*) { return Kind::kInt; }
  static constexpr Kind KindOf(const float*) { return Kind::kFloat; }
  static constexpr Kind KindOf(const bool*) { return Kind::kBool; }
  static constexpr Kind KindOf(const DType*) { return Kind::kType; }
  static constexpr Kind KindOf(const std::string*) { return Kind::kString; }
  static constexpr Kind KindOf(const PartialShape*) { return Kind::kShape; }
  static constexpr Kind KindOf(const Tensor*) { return Kind::kTensor; }
  static constexpr Kind KindOf(const Opaque*) { return Kind::kOpaque; }
  template <typename T>
    requires(!std::is_same_v<T, int64_t>)
  static constexpr Kind KindOf(const std::vector<T>*) {
    return KindOf(static_cast<const T*>(nullptr));
  }
  template <typename T>
  static constexpr bool kIsList = !std::is_same_v<T, std::string> && requires { typename T::value_type; };

  template <typename T>
  void Box(T value);
  [[noreturn]] void ThrowWrongKind(Kind kind, bool list) const;

  Kind kind_ = Kind::kInt;
  bool is_list_ = false;
  union {
    int64_t i;
    float f;
    bool b;
    DType type;
  } scalar_ = {};
  std::shared_ptr<const void> boxed_;
};

std::string ToString(const AttrValue& value);

// Attributes by name: `{{"axis", 1}, {"padding", "SAME"}}`.
class Attrs {
 public:
  struct Entry {
    Entry(std::string_view name, AttrValue value);
    std::string name;
    AttrValue value;
    uint64_t hash;
  };

  Attrs();
  Attrs(std::initializer_list<Entry> entries);
  Attrs(const Attrs& other);
  Attrs(Attrs&& other) noexcept;
  Attrs& operator=(const Attrs& other);
  Attrs& operator=(Attrs&& other) noexcept;
  ~Attrs();

  // Null if there is none.
  const AttrValue* Find(AttrName name) const {
    for (const Entry& entry : entries_) {
      if (entry.hash == name.hash()) return &entry.value;
    }
    return nullptr;
  }
  // Throws kInvalidArgument if it is missing or holds something else.
  template <typename T>
  const T& Get(AttrName name) const {
    const AttrValue* value = Find(name);
    if (!value) [[unlikely]]
      ThrowMissing(name);
    return value->get<T>();
  }
  template <typename T>
  T GetOr(AttrName name, T otherwise) const {
    const AttrValue* value = Find(name);
    return value ? value->get<T>() : otherwise;
  }
  Attrs& Set(std::string_view name, AttrValue value);
  void Erase(AttrName name);

  size_t size() const { return entries_.size(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  friend bool operator==(const Attrs& a, const Attrs& b);

 private:
  [[noreturn]] static void ThrowMissing(AttrName name);

  std::vector<Entry> entries_;
};

}  // namespace sluice
