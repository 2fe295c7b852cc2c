#include "ops/parsing/example_reader.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "io/coding.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

Error Malformed() { return InvalidArgument("it isn't a serialized tf.Example"); }

bool EndsVarint(char byte) { return static_cast<uint8_t>(byte) < 0x80; }

// Nearly every tag and length is one byte, which needs no decoder.
uint64_t TakeNumber(std::string_view& bytes) {
  if (!bytes.empty() && EndsVarint(bytes.front())) [[likely]] {
    const uint64_t value = bytes.front();
    bytes.remove_prefix(1);
    return value;
  }
  if (const std::optional<uint64_t> value = TakeVarint(bytes)) return *value;
  throw Malformed();
}

// Returns how many varints `bytes` holds, and unless `out` is null, writes them to it.
int64_t ReadVarints(std::string_view bytes, int64_t* out) {
  if (bytes.size() > INT_MAX || (!bytes.empty() && !EndsVarint(bytes.back()))) throw Malformed();
  if (!out) return std::ranges::count_if(bytes, EndsVarint);
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  int64_t count = 0;
  for (uint64_t value = 0; stream.CurrentPosition() < std::ssize(bytes); ++count) {
    if (!stream.ReadVarint64(&value)) throw Malformed();
    out[count] = static_cast<int64_t>(value);
  }
  return count;
}

// Calls `visit` with the number, wire type and bytes of each field of a message.
template <typename Visit>
void ForEachField(std::string_view message, Visit visit) {
  while (!message.empty()) {
    const uint64_t tag = TakeNumber(message), type = tag & 7;
    uint64_t size = type == kFixed32 ? 4 : 8;
    if (type == kVarint) {
      std::string_view rest = message;
      TakeNumber(rest);
      size = message.size() - rest.size();
    } else if (type == kDelimited) {
      size = TakeNumber(message);
    } else if (type != kFixed32 && type != kFixed64) {
      throw Malformed();
    }
    if (size > message.size() || tag >> 3 == 0) throw Malformed();
    visit(tag >> 3, static_cast<WireType>(type), message.substr(0, size));
    message.remove_prefix(size);
  }
}

template <typename Visit>
void ForEachMessage(std::string_view message, Visit visit) {
  ForEachField(message, [&](uint64_t number, WireType type, std::string_view bytes) {
    if (type == kDelimited) visit(number, bytes);
  });
}

// The names and values of the map that a record keeps in the field `wanted`.
template <typename Visit>
void ForEachEntry(std::string_view record, uint64_t wanted, Visit visit) {
  ForEachMessage(record, [&](uint64_t number, std::string_view map) {
    if (number != wanted) return;
    ForEachMessage(map, [&](uint64_t field, std::string_view entry) {
      if (field != 1) return;
      std::string_view name, value;
      ForEachMessage(entry, [&](uint64_t part, std::string_view bytes) {
        if (part == 1) name = bytes;
        if (part == 2) value = bytes;
      });
      visit(name, value);
    });
  });
}

Feature ReadFeature(std::string_view bytes) {
  constexpr DType kListTypes[] = {DType::kString, DType::kFloat, DType::kInt64};
  Feature feature;
  ForEachMessage(bytes, [&](uint64_t number, std::string_view list) {
    if (number <= std::size(kListTypes)) feature = {kListTypes[number - 1], list};
  });
  return feature;
}

}  // namespace

// Numbers come packed or a field each, and either way the bytes are a run of values.
int64_t Feature::Read(void* out) const {
  int64_t count = 0;
  ForEachField(list, [&](uint64_t number, WireType type, std::string_view bytes) {
    if (number != 1) return;
    if (dtype == DType::kString && type == kDelimited) {
      if (out) static_cast<String*>(out)[count] = bytes;
      ++count;
    } else if (dtype == DType::kFloat && (type == kDelimited || type == kFixed32) &&
               bytes.size() % sizeof(float) == 0) {
      if (out) std::memcpy(static_cast<float*>(out) + count, bytes.data(), bytes.size());
      count += static_cast<int64_t>(bytes.size() / sizeof(float));
    } else if (dtype == DType::kInt64 && (type == kDelimited || type == kVarint)) {
      count += ReadVarints(bytes, out ? static_cast<int64_t*>(out) + count : nullptr);
    } else {
      throw Malformed();
    }
  });
  return count;
}

void ForEachFeature(std::string_view example, FunctionRef<void(std::string_view, Feature)> visit) {
  ForEachEntry(example, 1, [&](std::string_view name, std::string_view value) { visit(name, ReadFeature(value)); });
}

std::optional<std::vector<Feature>> FindFeatureList(std::string_view example, std::string_view name) {
  std::optional<std::vector<Feature>> steps;
  ForEachEntry(example, 2, [&](std::string_view key, std::string_view list) {
    if (key != name) return;
    steps.emplace();
    ForEachMessage(list, [&](uint64_t number, std::string_view step) {
      if (number == 1) steps->push_back(ReadFeature(step));
    });
  });
  return steps;
}

}  // namespace sluice::internal
