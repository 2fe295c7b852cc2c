#pragma once

#include <string>

#include "io/file.h"

namespace sluice::internal {

bool HasImageExtension(const std::string& path);

// Opens a file, or what it holds if it is gzipped. Throws kInvalidArgument if it is compressed in another way.
InputFile OpenDataFile(const std::string& path);
// Whether its content, whatever its name, is that of an image, an array or records.
bool IsBinaryData(const InputFile& file);

// The file or folder that a source names. Empty for a literal.
std::string FileOfSource(const std::string& source);

// Whether a source, as ReadTensor takes it, is an image file or a folder of them.
bool IsImageSource(const std::string& source);

}  // namespace sluice::internal
