#include "graph/schema/op_def.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "io/text.h"

namespace sluice::internal {
namespace {

using Kind = AttrValue::Kind;

// Splits a spec into words, quoted strings and punctuation.
class Reader {
 public:
  explicit Reader(std::string_view spec) : spec_(spec), rest_(spec) {}

  bool Take(std::string_view token) {
    if (!Next().starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void Expect(std::string_view token) {
    if (!Take(token)) throw Unreadable();
  }
  void ExpectEnd() {
    if (!Next().empty()) throw Unreadable();
  }
  bool AtQuote() { return Next().starts_with('\'') || rest_.starts_with('"'); }

  std::string_view Word() {
    const auto in_word = [](unsigned char c) {
      return std::isalnum(c) || c == '_' || c == '.' || c == '-' || c == '+';
    };
    Next();
    const size_t length = std::ranges::find_if_not(rest_, in_word) - rest_.begin();
    if (length == 0) throw Unreadable();
    return Cut(length);
  }
  std::string Quoted() {
    const size_t end = AtQuote() ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) throw Unreadable();
    return std::string(Cut(end + 1).substr(1, end - 1));
  }
  template <typename T>
  T Number() {
    const std::string_view word = Word();
    T value = 0;
    if (std::from_chars(word.begin(), word.end(), value).ptr != word.end()) throw Unreadable();
    return value;
  }
  DType Type() {
    std::string word(Word());
    if (word.starts_with("DT_")) word = Lower(word.substr(3));
    const DType type = ParseDType(word);
    if (type == DType::kInvalid && word != "invalid") throw Unreadable();
    return type;
  }
  template <typename Read>
  auto List(Read read) {
    std::vector<decltype(read())> values;
    for (Expect("["); !Take("]"); Take(",")) values.push_back(read());
    return values;
  }

  Error Unreadable() const { return InvalidArgument("can't read the op spec \"", spec_, "\" at \"", rest_, "\""); }

 private:
  std::string_view Next() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_;
  }
  std::string_view Cut(size_t length) {
    const std::string_view head = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return head;
  }

  std::string_view spec_, rest_;
};

// Adds the type, or the group of types, that `word` names.
bool AddTypes(std::string_view word, std::vector<DType>& types) {
  const size_t before = types.size();
  for (int number = 1; SizeOf(static_cast<DType>(number)) > 0; ++number) {
    const auto t = static_cast<DType>(number);
    const bool real = IsFloating(t) || IsInteger(t);
    if ((word == "numbertype" && (real || IsComplex(t))) || (word == "realnumbertype" && real) ||
        (word == "floattype" && IsFloating(t)) || (word == "complextype" && IsComplex(t)) ||
        (word == "inttype" && IsInteger(t)) || (word == "quantizedtype" && IsPlain(t) && StorageType(t) != t)) {
      types.push_back(t);
    }
  }
  if (const DType type = ParseDType(word); type != DType::kInvalid) types.push_back(type);
  return types.size() > before;
}

void ReadKind(Reader& in, AttrDef& attr) {
  if (in.Take("{")) {
    attr.kind = in.AtQuote() ? Kind::kString : Kind::kType;
    for (; !in.Take("}"); in.Take(",")) {
      if (attr.kind == Kind::kString) {
        attr.allowed_strings.push_back(in.Quoted());
      } else if (!AddTypes(in.Word(), attr.allowed_types)) {
        throw in.Unreadable();
      }
    }
    return;
  }
  static constexpr std::pair<std::string_view, Kind> kKinds[] = {
      {"int", Kind::kInt},       {"float", Kind::kFloat}, {"bool", Kind::kBool},     {"type", Kind::kType},
      {"string", Kind::kString}, {"shape", Kind::kShape}, {"tensor", Kind::kTensor}, {"func", Kind::kOpaque}};
  const std::string_view word = in.Word();
  const auto* found = std::ranges::find(kKinds, word, &std::pair<std::string_view, Kind>::first);
  attr.kind = found != std::end(kKinds) ? found->second : Kind::kType;
  if (found == std::end(kKinds) && !AddTypes(word, attr.allowed_types)) throw in.Unreadable();
}

AttrValue ReadDefault(Reader& in, const AttrDef& attr) {
  const auto one_or_many = [&](auto read) { return attr.is_list ? AttrValue(in.List(read)) : AttrValue(read()); };
  const auto integer = [&] { return in.Number<int64_t>(); };
  if (attr.is_list && in.Take("[]")) return EmptyList(attr.kind);
  switch (attr.kind) {
    case Kind::kInt: return one_or_many(integer);
    case Kind::kFloat: return one_or_many([&] { return in.Number<float>(); });
    case Kind::kBool: return one_or_many([&] { return in.Word() == "true"; });
    case Kind::kType: return one_or_many([&] { return in.Type(); });
    case Kind::kString: return one_or_many([&] { return in.Quoted(); });
    case Kind::kShape:
      return one_or_many([&] { return in.Take("?") ? PartialShape::Unknown() : PartialShape(Dims(in.List(integer))); });
    default: throw in.Unreadable();
  }
}

}  // namespace

const AttrDef* OpDef::FindAttr(std::string_view attr) const {
  const auto found = std::ranges::find(attrs, attr, &AttrDef::name);
  return found == attrs.end() ? nullptr : &*found;
}

ArgDef ParseArgDef(std::string_view spec) {
  Reader in(spec);
  ArgDef arg{.name = std::string(in.Word())};
  in.Expect(":");
  arg.is_ref = in.Take("Ref(");
  std::string_view word = in.Word();
  if (in.Take("*")) arg.count_attr = std::exchange(word, in.Word());
  arg.type = ParseDType(word);
  if (arg.type == DType::kInvalid) arg.type_attr = word;
  if (arg.is_ref) in.Expect(")");
  in.ExpectEnd();
  return arg;
}

AttrDef ParseAttrDef(std::string_view spec) {
  Reader in(spec);
  AttrDef attr{.name = std::string(in.Word())};
  in.Expect(":");
  attr.is_list = in.Take("list(");
  ReadKind(in, attr);
  if (attr.is_list) in.Expect(")");
  if (in.Take(">=")) attr.minimum = in.Number<int64_t>();
  if (in.Take("=")) attr.default_value = ReadDefault(in, attr);
  in.ExpectEnd();
  return attr;
}

AttrValue EmptyList(Kind kind) {
  switch (kind) {
    case Kind::kFloat: return std::vector<float>();
    case Kind::kBool: return std::vector<bool>();
    case Kind::kType: return std::vector<DType>();
    case Kind::kString: return std::vector<std::string>();
    case Kind::kShape: return std::vector<PartialShape>();
    case Kind::kTensor: return std::vector<Tensor>();
    default: return Dims();
  }
}

}  // namespace sluice::internal
