#include "sluice/elements.h"

#include <cmath>
#include <cstdlib>
#include <cstring>

#include <vector>
#include "core/memory_limit.h"
#include "sluice/error.h"

namespace sluice {
namespace {

constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr uint32_t kExponentGap = (127 - 15) << 23;  // Between the biases of float and half.

// Drops the low `bits` of `value`, rounding to nearest even.
uint32_t RoundShift(uint32_t value, int bits) { return (value + (1U << (bits - 1)) - 1 + (value >> bits & 1)) >> bits; }

// The low two bits of a TF_TString tell its form. The rest of its first field is the size.
enum Form : uint8_t { kSmall = 0, kLarge = 1, kOffset = 2, kView = 3 };
constexpr size_t kSmallCapacity = 22;
static_assert(std::endian::native == std::endian::little);

char* AsPointer(uint64_t word) { return std::bit_cast<char*>(word); }

// Resources may hold each other in a chain of any length, so one that is freed by another waits for its turn.
void Delete(Resource* resource) {
  thread_local std::vector<Resource*>* waiting = nullptr;
  if (waiting) return waiting->push_back(resource);
  std::vector<Resource*> others;
  waiting = &others;
  delete resource;
  while (!others.empty()) {
    resource = others.back();
    others.pop_back();
    delete resource;
  }
  waiting = nullptr;
}

}  // namespace

Half::Half(float value) {
  const uint32_t magnitude = std::bit_cast<uint32_t>(std::fabs(value));
  if (magnitude > kFloatInfinity) {
    bits = 0x7e00;
  } else if (std::fabs(value) >= 0x1p16F) {
    bits = 0x7c00;
  } else if (std::fabs(value) < 0x1p-14F) {
    bits = static_cast<uint16_t>(std::nearbyint(std::fabs(value) * 0x1p24F));
  } else {
    bits = static_cast<uint16_t>(RoundShift(magnitude - kExponentGap, 13));
  }
  if (std::signbit(value)) bits |= 0x8000;
}

Half::operator float() const {
  const uint32_t magnitude = bits & 0x7fffU;
  float result = std::bit_cast<float>((magnitude << 13) + kExponentGap);
  if (magnitude < 0x0400) result = static_cast<float>(magnitude) * 0x1p-24F;                 // Subnormal.
  if (magnitude >= 0x7c00) result = std::bit_cast<float>(magnitude << 13 | kFloatInfinity);  // Or NaN.
  return bits & 0x8000 ? -result : result;
}

BFloat16::BFloat16(float value)
    : bits(std::isnan(value) ? 0x7fc0 : static_cast<uint16_t>(RoundShift(std::bit_cast<uint32_t>(value), 16))) {}

String::~String() {
  if ((words_[0] & 3) != kLarge) return;
  internal::MemoryLimit::Return(words_[1]);
  std::free(AsPointer(words_[2]));
}

std::string_view String::view() const {
  const char* self = reinterpret_cast<const char*>(words_);
  switch (words_[0] & 3) {
    case kSmall: return {self + 1, (words_[0] & 0xff) >> 2};
    case kLarge: return {AsPointer(words_[2]), words_[0] >> 2};
    case kOffset: return {self + (words_[0] >> 32), (words_[0] & 0xffffffff) >> 2};
    default: return {AsPointer(words_[1]), words_[0] >> 2};
  }
}

String& String::operator=(std::string_view text) {
  String fresh;  // `text` may point into this string.
  char* to = reinterpret_cast<char*>(fresh.words_) + 1;
  if (text.size() <= kSmallCapacity) {
    fresh.words_[0] = text.size() << 2 | kSmall;
  } else {
    internal::MemoryLimit::Take(text.size());
    to = static_cast<char*>(std::malloc(text.size() + 1));  // A C client may free it.
    if (!to) throw ResourceExhausted("no memory for a string of ", text.size(), " bytes");
    fresh.words_[0] = text.size() << 2 | kLarge;
    fresh.words_[1] = text.size();
    fresh.words_[2] = std::bit_cast<uint64_t>(to);
  }
  to[text.copy(to, text.size())] = '\0';
  std::swap(words_, fresh.words_);
  return *this;
}

Handle::~Handle() {
  if (resource_ && resource_->holders_.fetch_sub(1, std::memory_order_acq_rel) == 1) Delete(resource_);
}

}  // namespace sluice
