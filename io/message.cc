#include "io/message.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/message.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>
#include <unistd.h>

#include <climits>

#include "core/limits.h"
#include "io/file.h"
#include "io/neighbours.h"
#include "io/text.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

namespace pb = google::protobuf;

// Resolves the type in an Any, which files spell "tensorflow.X" or "tensorflow.serving.X", to our X.
class AnyFinder : public pb::TextFormat::Finder {
 public:
  const pb::Descriptor* FindAnyType(const pb::Message& /*message*/, const std::string& /*prefix*/,
                                    const std::string& name) const override {
    const std::string ours = name.starts_with("tensorflow.") ? "sluice.proto" + name.substr(name.rfind('.')) : name;
    return pb::DescriptorPool::generated_pool()->FindMessageTypeByName(ours);
  }
};

struct FirstError : pb::io::ErrorCollector {
  void AddError(int line, int column, const std::string& message) override {
    if (text.empty()) text = StrCat("line ", line + 1, ", column ", column + 1, ": ", message);
  }
  std::string text;
};

// Returns what is wrong with the text, or nothing.
std::string ParseText(std::string_view text, pb::Message& message) {
  const AnyFinder finder;
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.SetFinder(&finder);
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(kMaxMessageNesting);
  pb::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  if (parser.Parse(&stream, &message)) return "";
  return error.text.empty() ? "it does not parse" : error.text;
}

}  // namespace

bool TryParseBinary(std::string_view bytes, pb::Message& message) {
  CheckNeighbours();
  const pb::LogSilencer quiet;
  return bytes.size() <= INT_MAX && message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

bool TryParseBinary(const InputFile& file, pb::Message& message) {
  constexpr int kBufferBytes = 1 << 16;
  CheckNeighbours();
  if (file.size() > INT_MAX || ::lseek(file.descriptor(), 0, SEEK_SET) != 0) return false;
  const pb::LogSilencer quiet;
  pb::io::FileInputStream stream(file.descriptor(), kBufferBytes);
  return message.ParseFromZeroCopyStream(&stream) && stream.GetErrno() == 0;
}

void ParseMessage(std::string_view bytes, pb::Message& message, std::string_view what) {
  CheckNeighbours();
  if (bytes.size() > INT_MAX) throw InvalidArgument(what, " is over protobuf's limit of 2 GiB for one message");
  if (!LooksLikeText(bytes)) {
    if (TryParseBinary(bytes, message)) return;
    throw InvalidArgument(what, " is not a valid ", message.GetDescriptor()->name(),
                          ": it is truncated, damaged, nested deeper than the limit of ", kMaxMessageNesting,
                          ", or something else");
  }
  const std::string converted = HasByteOrderMark(bytes) ? ToUtf8(bytes, what) : "";
  const std::string_view text = HasByteOrderMark(bytes) ? converted : bytes;
  const pb::LogSilencer quiet;
  const std::string problem = ParseText(text, message);
  if (problem.empty()) return;
  // A short binary message can be all printable. Text, read as binary, leaves unknown fields.
  if (TryParseBinary(bytes, message) && message.GetReflection()->GetUnknownFields(message).empty()) return;
  throw InvalidArgument(what, " is not a valid ", message.GetDescriptor()->name(), " in text form: ", problem);
}

std::string ToBinary(const pb::Message& message) {
  const size_t size = message.ByteSizeLong();
  if (size > INT_MAX) {
    throw ResourceExhausted("a ", message.GetDescriptor()->name(), " of ", size, " bytes is over protobuf's limit of ",
                            "2 GiB; keep large weights in variables and a checkpoint");
  }
  const pb::LogSilencer quiet;
  std::string bytes(size, '\0');
  pb::io::ArrayOutputStream stream(bytes.data(), static_cast<int>(size));
  pb::io::CodedOutputStream coded(&stream);
  coded.SetSerializationDeterministic(true);
  message.SerializeWithCachedSizes(&coded);
  coded.Trim();
  return bytes;
}

std::string ToText(const pb::Message& message) {
  const pb::LogSilencer quiet;
  pb::TextFormat::Printer printer;
  printer.SetHideUnknownFields(true);  // They would print as bare numbers, which no parser takes back.
  std::string text;
  printer.PrintToString(message, &text);
  return text;
}

bool IsTextMessagePath(const std::string& path) {
  const std::string extension = LowerExtension(path);
  return extension == ".pbtxt" || extension == ".prototxt" || extension == ".txt";
}

void WriteMessage(const std::string& path, const pb::Message& message) {
  WriteFile(path, IsTextMessagePath(path) ? ToText(message) : ToBinary(message));
}

}  // namespace sluice::internal
