// The element types that C++ lacks.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace sluice {

// IEEE 754 binary16. It only stores: arithmetic goes through float.
struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value);  // Rounds to nearest even.
  operator float() const;
};

// The upper half of a float. It only stores: arithmetic goes through float.
struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value);  // Rounds to nearest even.
  operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// A byte string with the layout of TensorFlow's TF_TString, so that C clients can read it in place.
// All-zero bytes are the empty string.
class String {
 public:
  String() = default;
  String(std::string_view text) { *this = text; }
  String(const std::string& text) : String(std::string_view(text)) {}
  String(const char* text) : String(std::string_view(text)) {}
  String(const String& other) : String(other.view()) {}
  ~String();

  String& operator=(std::string_view text);
  String& operator=(const std::string& text) { return *this = std::string_view(text); }
  String& operator=(const char* text) { return *this = std::string_view(text); }
  String& operator=(const String& other) { return *this = other.view(); }

  std::string_view view() const;
  operator std::string_view() const { return view(); }
  const char* data() const { return view().data(); }
  size_t size() const { return view().size(); }
  bool empty() const { return size() == 0; }

  friend bool operator==(const String& a, const String& b) { return a.view() == b.view(); }
  friend auto operator<=>(const String& a, const String& b) { return a.view() <=> b.view(); }

 private:
  uint64_t words_[3] = {};
};

// Something that ops share by handle: a variable, a TensorArray, a table, a tensor list.
class Resource {
 public:
  Resource() = default;
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  // What it is, for messages: "variable 'dense/kernel'".
  virtual std::string Describe() const = 0;

 private:
  friend class Handle;
  std::atomic<int> holders_ = 0;
};

// A counted pointer to a Resource: the element of resource and variant tensors. All-zero bytes are null.
class Handle {
 public:
  Handle() = default;
  Handle(const Handle& other) : Handle(other.resource_) {}
  Handle(Handle&& other) noexcept : resource_(std::exchange(other.resource_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(resource_, other.resource_);
    return *this;
  }
  ~Handle();

  template <typename T, typename... Args>
  static Handle Make(Args&&... args) {
    return Handle(new T(std::forward<Args>(args)...));
  }

  Resource* get() const { return resource_; }
  explicit operator bool() const { return resource_ != nullptr; }
  bool unique() const { return resource_ && resource_->holders_.load(std::memory_order_acquire) == 1; }

 private:
  explicit Handle(Resource* resource) : resource_(resource) {
    if (resource_) resource_->holders_.fetch_add(1, std::memory_order_relaxed);
  }

  Resource* resource_ = nullptr;
};

}  // namespace sluice
