#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

// Nothing here prints. `what` names the bytes in errors: a quoted path, or a phrase such as "the session's config".
namespace sluice::internal {

class InputFile;

// Parses binary or text, whichever `bytes` holds. Throws kInvalidArgument, with the line of a mistake in text.
// Unknown fields are kept from binary. In text they are mistakes, as they are to TensorFlow.
void ParseMessage(std::string_view bytes, google::protobuf::Message& message, std::string_view what);
bool TryParseBinary(std::string_view bytes, google::protobuf::Message& message);
// Reads as it parses, so that the file is never in memory beside the message.
bool TryParseBinary(const InputFile& file, google::protobuf::Message& message);

// Equal messages give equal bytes. Throws kResourceExhausted past protobuf's limit of 2 GiB.
std::string ToBinary(const google::protobuf::Message& message);
std::string ToText(const google::protobuf::Message& message);

// Writes text if the path ends in .pbtxt, .prototxt or .txt, and otherwise binary.
void WriteMessage(const std::string& path, const google::protobuf::Message& message);
bool IsTextMessagePath(const std::string& path);

}  // namespace sluice::internal
