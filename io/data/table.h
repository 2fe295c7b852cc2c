#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "io/file.h"
#include "sluice/data.h"

namespace sluice::internal {

// A file of examples with named parts: a CSV file's columns, the keys of JSON objects, or the arrays of an .npz.
class Table : public std::enable_shared_from_this<Table> {
 public:
  Table() = default;
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;
  virtual ~Table() = default;

  // Every one that any example has. Empty if the file doesn't name its parts.
  virtual const std::vector<std::string>& fields() = 0;
  virtual int64_t size() = 0;
  // How many examples these fields have. Throws kInvalidArgument if they differ, as an .npz's arrays may.
  int64_t SizeOf(const std::vector<std::string>& fields);
  // Several fields lie side by side along a last axis, and no fields means the whole file. Throws kNotFound, listing
  // the fields that there are.
  virtual std::shared_ptr<DataSource> Select(const std::vector<std::string>& fields, DType dtype) = 0;
  // The same all at once, which may be a scalar.
  virtual Tensor ReadAll(const std::vector<std::string>& fields, DType dtype);
  // One field of one example, or no tensor where the file leaves it empty.
  virtual Tensor Cell(int64_t row, const std::string& field, DType dtype);
  // Where an example is, for an error: "line 7 of 't.csv'".
  virtual std::string PlaceOf(int64_t row) = 0;

 protected:
  virtual int64_t SizeOfField(const std::string& /*field*/) { return size(); }

 private:
  std::map<std::string, std::shared_ptr<DataSource>> columns_;
};

// The field that is spelled as `name` is, or else the one that differs from it only in letter case and is not itself
// among `named`. Null if there is none. Throws kInvalidArgument if several fit.
const std::string* MatchField(const std::vector<std::string>& fields, const std::string& name,
                              const std::vector<std::string>& named = {});

// A file's extension in lower case, from before any ".gz".
std::string DataExtension(const std::string& path);

// Null for a file of any other kind, but for a pipe, which is an error. `named` are fields that the caller expects,
// which settles whether a doubtful first row is a header.
std::shared_ptr<Table> OpenTable(const std::string& path, const std::vector<std::string>& named);
std::shared_ptr<Table> OpenTable(InputFile file, const std::vector<std::string>& named);
std::shared_ptr<Table> OpenCsv(std::shared_ptr<const InputFile> file, const std::vector<std::string>& named);
// One JSON value, or one a line.
std::shared_ptr<Table> OpenJson(std::shared_ptr<const InputFile> file, const std::vector<std::string>& named);
// A number, a bool, or a JSON list. Returns no tensor if `text` is none of those.
Tensor ParseLiteral(const std::string& text, DType dtype);

// Every example of a source. Throws kInvalidArgument if their shapes differ.
Tensor ReadEveryRow(DataSource& source, DType dtype_if_empty);

}  // namespace sluice::internal
