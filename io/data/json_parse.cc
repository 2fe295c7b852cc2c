#include "io/data/json_parse.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <vector>

#include "sluice/error.h"

namespace sluice::internal {
namespace {

using Json = nlohmann::json;

// The length of the string or the comment that `text` begins with, or else 0.
size_t OpaqueLength(std::string_view text) {
  if (text.starts_with("//")) return std::min(text.find_first_of("\r\n"), text.size());
  if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size() - 2) + 2;
  if (!text.starts_with('"')) return 0;
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

// The library's parser knows only standard JSON, so it is shown each number that is not finite as a null.
class StandardText {
 public:
  explicit StandardText(std::string_view text) : text_(text) {
    if (text.find("NaN") == std::string_view::npos && text.find("Infinity") == std::string_view::npos) return;
    while (!text.empty()) {
      if (TakeWord(text)) continue;
      const size_t length = std::max<size_t>(OpaqueLength(text), 1);
      rewritten_ += text.substr(0, length);
      text.remove_prefix(length);
    }
    text_ = rewritten_;
  }
  StandardText(const StandardText&) = delete;
  StandardText& operator=(const StandardText&) = delete;

  const char* begin() const { return text_.data(); }
  const char* end() const { return text_.data() + text_.size(); }

  // What the text's next null stands for.
  Json TakeNull() {
    if (nulls_.empty()) return nullptr;
    Json value = std::move(nulls_.front());
    nulls_.pop_front();
    return value;
  }

 private:
  bool TakeWord(std::string_view& text) {
    using Limits = std::numeric_limits<double>;
    static const std::pair<std::string_view, Json> kWords[] = {{"null", nullptr},
                                                               {"NaN", Limits::quiet_NaN()},
                                                               {"Infinity", Limits::infinity()},
                                                               {"-Infinity", -Limits::infinity()}};
    for (const auto& [word, value] : kWords) {
      if (!text.starts_with(word)) continue;
      text.remove_prefix(word.size());
      rewritten_ += "null";
      nulls_.push_back(value);
      return true;
    }
    return false;
  }

  std::string_view text_;
  std::string rewritten_;
  std::deque<Json> nulls_;
};

// Builds the value from the parser's events. The library's own builder would keep only the last of a repeated key.
class Builder final : public nlohmann::json_sax<Json> {
 public:
  explicit Builder(StandardText& text) : text_(text) {}

  bool null() override { return Add(text_.TakeNull()); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(number_integer_t value) override { return Add(value); }
  bool number_unsigned(number_unsigned_t value) override { return Add(value); }
  bool number_float(number_float_t value, const string_t& /*spelling*/) override { return Add(value); }
  bool string(string_t& value) override { return Add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return Open(Json::object()); }
  bool end_object() override { return Close(); }
  bool start_array(size_t /*size*/) override { return Open(Json::array()); }
  bool end_array() override { return Close(); }

  bool key(string_t& key) override {
    const auto [entry, is_new] = open_.back()->get_ref<Json::object_t&>().try_emplace(key);
    if (!is_new) problem = StrCat("has the key '", key, "' twice");
    member_ = &entry->second;
    return is_new;
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    constexpr size_t kLongest = 200;                // It may quote a whole string.
    const std::string_view message = error.what();  // It begins with a code in brackets.
    problem = StrCat("is not valid JSON: ", message.substr(message.find("] ") + 2, kLongest));
    return false;
  }

  Json root;
  std::string problem;

 private:
  Json& NextPlace() {
    if (open_.empty()) return root;
    return open_.back()->is_array() ? open_.back()->emplace_back() : *member_;
  }

  bool Add(Json value) {
    NextPlace() = std::move(value);
    return true;
  }

  bool Open(Json container) {
    Json& place = NextPlace();
    place = std::move(container);
    open_.push_back(&place);
    return true;
  }

  bool Close() {
    open_.pop_back();
    return true;
  }

  StandardText& text_;
  std::vector<Json*> open_;  // The lists and objects that are not yet closed, innermost last.
  Json* member_ = nullptr;   // The value of the latest key.
};

}  // namespace

Json ParseJson(std::string_view text, const std::function<std::string()>& place) {
  StandardText standard(text);
  Builder builder(standard);
  if (!Json::sax_parse(standard.begin(), standard.end(), &builder, Json::input_format_t::json, /*strict=*/true,
                       /*ignore_comments=*/true)) {
    throw InvalidArgument(place(), " ", builder.problem);
  }
  return std::move(builder.root);
}

bool IsJson(std::string_view text) {
  const StandardText standard(text);
  return Json::accept(standard.begin(), standard.end(), /*ignore_comments=*/true);
}

}  // namespace sluice::internal
