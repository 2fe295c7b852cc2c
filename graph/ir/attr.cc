#include "sluice/attr.h"

#include <algorithm>
#include <bit>

#include "core/copy.h"
#include "graph/functions/function.h"
#include "graph/ir/attr_visit.h"

namespace sluice {
namespace {

std::string KindName(AttrValue::Kind kind, bool list) {
  static constexpr const char* kNames[] = {"int", "float", "bool", "type", "string", "shape", "tensor", "func"};
  const char* name = kNames[static_cast<int>(kind)];
  return list ? StrCat("list(", name, ")") : name;
}

template <typename T>
bool Same(const T& a, const T& b) {
  if constexpr (internal::IsAttrList<T>) {
    return std::ranges::equal(a, b, Same<typename T::value_type>);
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return internal::Identical(a, b);
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b);
  } else if constexpr (std::is_same_v<T, AttrValue::Opaque>) {
    return a.bytes == b.bytes;
  } else {
    return a == b;
  }
}

template <typename T>
std::string Format(const T& value) {
  if constexpr (internal::IsAttrList<T>) {
    std::string text;
    for (const typename T::value_type& item : value) text += StrCat(text.empty() ? "" : ", ", Format(item));
    return StrCat('[', text, ']');
  } else if constexpr (std::is_same_v<T, std::string>) {
    return StrCat('"', value, '"');
  } else if constexpr (std::is_same_v<T, AttrValue::Opaque>) {
    std::string names;
    for (const internal::Callee& callee : internal::CalleesOf(value))
      names += (names.empty() ? "" : ", ") + callee.name;
    return names.empty() ? StrCat('<', value.bytes.size(), " bytes>") : names;
  } else {
    return StrCat(value);
  }
}

}  // namespace

template <typename T>
void AttrValue::Box(T value) {
  kind_ = KindOf(&value);
  is_list_ = kIsList<T>;
  boxed_ = std::make_shared<const T>(std::move(value));
}

AttrValue::AttrValue(const char* value) : AttrValue(std::string(value)) {}
AttrValue::AttrValue(std::string_view value) : AttrValue(std::string(value)) {}
AttrValue::AttrValue(std::string value) { Box(std::move(value)); }
AttrValue::AttrValue(const Shape& value) : AttrValue(PartialShape(value)) {}
AttrValue::AttrValue(PartialShape value) { Box(std::move(value)); }
AttrValue::AttrValue(Tensor value) { Box(std::move(value)); }
AttrValue::AttrValue(Opaque value) { Box(std::move(value)); }
AttrValue::AttrValue(Dims values) { Box(std::move(values)); }
AttrValue::AttrValue(const std::vector<int64_t>& values) : AttrValue(Dims(values)) {}
AttrValue::AttrValue(std::vector<float> values) { Box(std::move(values)); }
AttrValue::AttrValue(std::vector<bool> values) { Box(std::move(values)); }
AttrValue::AttrValue(std::vector<DType> values) { Box(std::move(values)); }
AttrValue::AttrValue(std::vector<std::string> values) { Box(std::move(values)); }
AttrValue::AttrValue(std::vector<PartialShape> values) { Box(std::move(values)); }
AttrValue::AttrValue(std::vector<Tensor> values) { Box(std::move(values)); }

size_t AttrValue::list_size() const {
  size_t size = 0;
  internal::Visit(*this, [&]<typename T>(const T& value) {
    if constexpr (kIsList<T>) size = value.size();
  });
  return size;
}

void AttrValue::ThrowWrongKind(Kind kind, bool list) const {
  throw InvalidArgument("wanted an attribute of kind ", KindName(kind, list), ", but found the ",
                        KindName(kind_, is_list_), " ", *this);
}

bool operator==(const AttrValue& a, const AttrValue& b) {
  bool same = false;
  internal::Visit(a, [&]<typename T>(const T& value) { same = b.is<T>() && Same(value, b.get<T>()); });
  return same;
}

std::string ToString(const AttrValue& value) {
  std::string text;
  internal::Visit(value, [&](const auto& held) { text = Format(held); });
  return text;
}

Attrs::Entry::Entry(std::string_view name, AttrValue value)
    : name(name), value(std::move(value)), hash(AttrName(name).hash()) {}

Attrs::Attrs() = default;
Attrs::Attrs(std::initializer_list<Entry> entries) : entries_(entries) {}
Attrs::Attrs(const Attrs& other) = default;
Attrs::Attrs(Attrs&& other) noexcept = default;
Attrs& Attrs::operator=(const Attrs& other) = default;
Attrs& Attrs::operator=(Attrs&& other) noexcept = default;
Attrs::~Attrs() = default;

Attrs& Attrs::Set(std::string_view name, AttrValue value) {
  if (const auto found = std::ranges::find(entries_, name, &Entry::name); found != entries_.end()) {
    found->value = std::move(value);
  } else {
    entries_.emplace_back(name, std::move(value));
  }
  return *this;
}

void Attrs::Erase(AttrName name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.hash == name.hash(); });
}

void Attrs::ThrowMissing(AttrName name) { throw InvalidArgument("the attribute '", name.name(), "' is missing"); }

bool operator==(const Attrs& a, const Attrs& b) {
  return a.size() == b.size() && std::ranges::all_of(a, [&](const Attrs::Entry& entry) {
           const AttrValue* other = b.Find(entry.name);
           return other && *other == entry.value;
         });
}

}  // namespace sluice
