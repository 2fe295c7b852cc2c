#include "ops/parsing/example_reader.h"

#include <google/protobuf/io/coded_stream.h>

#include <climits>
#include <cstring>

#include "sluice/error.h"

namespace sluice::internal {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

Error Malformed() { return InvalidArgument("it isn't a serialized tf.Example"); }

using google::protobuf::io::CodedInputStream;

CodedInputStream StreamOf(std::string_view bytes) {
  if (bytes.size() > INT_MAX) throw Malformed();
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size()));
}

uint64_t ReadVarint(CodedInputStream& stream) {
  uint64_t value = 0;
  if (!stream.ReadVarint64(&value)) throw Malformed();
  return value;
}

// Calls `visit` with the number, wire type and bytes of each field of a message.
template <typename Visit>
void ForEachField(std::string_view message, Visit visit) {
  CodedInputStream stream = StreamOf(message);
  while (stream.CurrentPosition() < std::ssize(message)) {
    const uint64_t tag = ReadVarint(stream), number = tag >> 3;
    const auto type = static_cast<WireType>(tag & 7);
    const uint64_t length = type == kDelimited ? ReadVarint(stream) : 0;
    const int begin = stream.CurrentPosition();
    uint64_t skipped = 0;
    bool is_whole = false;
    switch (type) {
      case kVarint: is_whole = stream.ReadVarint64(&skipped); break;
      case kDelimited: is_whole = length <= INT_MAX && stream.Skip(static_cast<int>(length)); break;
      case kFixed32: is_whole = stream.Skip(sizeof(uint32_t)); break;
      case kFixed64: is_whole = stream.Skip(sizeof(uint64_t)); break;
    }
    if (!is_whole || number == 0) throw Malformed();
    visit(number, type, message.substr(begin, stream.CurrentPosition() - begin));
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
      for (CodedInputStream stream = StreamOf(bytes); stream.CurrentPosition() < std::ssize(bytes); ++count) {
        const uint64_t value = ReadVarint(stream);
        if (out) static_cast<int64_t*>(out)[count] = static_cast<int64_t>(value);
      }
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
