#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "io/file.h"

namespace sluice::internal {

class Table;

bool HasImageExtension(const std::string& path);

// Opens a file, or what it holds if it is gzipped. Throws kInvalidArgument if it is compressed in another way.
InputFile OpenDataFile(const std::string& path);
// Whether its content, whatever its name, is that of an image, an array or records.
bool IsBinaryData(const InputFile& file);

// While one lives, the sources that this thread opens share a table if they name fields of the same file, which is then
// parsed once for them all.
class SharedTables {
 public:
  SharedTables();
  SharedTables(const SharedTables&) = delete;
  SharedTables& operator=(const SharedTables&) = delete;
  ~SharedTables();

  // Null unless the file is open already, and has just these fields.
  static std::shared_ptr<Table> Find(const std::string& path, const std::vector<std::string>& fields);
  static void Add(const std::string& path, std::shared_ptr<Table> table);

 private:
  struct Shared {
    std::shared_ptr<Table> table;
    std::set<std::string> fields;  // Filled when it is first asked for again.
  };

  SharedTables* outer_;
  std::map<std::string, Shared> tables_;
};

// The file or folder that a source names. Empty for a literal.
std::string FileOfSource(const std::string& source);

// Whether a source, as ReadTensor takes it, is an image file or a folder of them.
bool IsImageSource(const std::string& source);

}  // namespace sluice::internal
