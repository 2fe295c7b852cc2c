#pragma once

#include <memory>
#include <string>
#include <vector>

#include "io/data/array_file.h"
#include "io/data/table.h"

struct zip;

namespace sluice::internal {

// NumPy's zip archive of .npy files, compressed or not.
class NpzFile {
 public:
  static bool Recognizes(const InputFile& file);  // Any zip archive.
  explicit NpzFile(const std::string& path);

  const std::vector<std::string>& keys() const { return keys_; }
  // Unpacks one array to a temporary file. Throws kNotFound, listing the keys.
  ArrayFile Open(const std::string& key) const;

 private:
  std::string path_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<std::string> keys_;
};

// Its arrays, as the fields of a table.
std::shared_ptr<Table> OpenNpz(const std::string& path);

}  // namespace sluice::internal
