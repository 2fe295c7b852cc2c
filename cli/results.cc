#include "cli/results.h"

#include <unistd.h>

#include <filesystem>

#include "cli/json.h"
#include "cli/terminal.h"

namespace sluice::cli {
namespace {

// Such as /dev/stdout, or what a shell makes of >(gzip).
bool IsStream(const std::filesystem::path& path) {
  std::error_code absent;
  return path.parent_path() == "/dev" || path.parent_path() == "/dev/fd" || std::filesystem::is_fifo(path, absent);
}

void PrintRows(std::string_view text) {
  if (::isatty(STDOUT_FILENO) != 0) {
    Print(text);
  } else {
    PrintRaw(text);
  }
}

std::string Heading(const std::string& name, DType dtype, const Shape& shape) {
  return StrCat(sluice::Printable(name), ": ", dtype, " ", shape);
}

Json Described(DType dtype, const Shape& shape) {
  return Json::Object().Set("dtype", ToString(dtype)).Set("shape", PartialShape(shape));
}

void PrintValues(const Strings& names, const std::vector<Tensor>& values, bool json) {
  constexpr int64_t kMostPrinted = 1000;  // A screenful or two. --json and -o give them all.
  Json all = Json::Object();
  for (size_t i = 0; i < names.size(); ++i) {
    const Tensor& value = values[i];
    if (json) {
      all.Set(names[i], Described(value.dtype(), value.shape()).Set("values", Json::Values(value)));
    } else {
      Print(StrCat(Heading(names[i], value.dtype(), value.shape()), "\n", FormatValues(value, kMostPrinted), "\n"));
    }
  }
  if (json) PrintRaw(all.Line());
}

void PrintWritten(const std::vector<WrittenTensor>& written, bool json) {
  Json all = Json::Object();
  for (const auto& [name, dtype, shape, file] : written) {
    if (json) {
      all.Set(name, Described(dtype, shape).Set("file", file));
    } else {
      Print(StrCat(Heading(name, dtype, shape), " in ", file, "\n"));
    }
  }
  if (json) PrintRaw(all.Line());
}

}  // namespace

void CheckOutputFlag(const RunFlags& flags) {
  try {
    if (!IsTable(FormatOfResults(flags.out)) || !flags.inputs.data.empty()) return;
  } catch (const Error& error) {
    throw UsageError(StrCat("-o: ", error.message()));
  }
  throw UsageError("without --data, -o takes an .npz, an .npy, a .tfrecord or a folder; --json prints JSON");
}

void WriteResults(const Strings& names, const std::vector<Tensor>& values, const std::string& out, bool json) {
  if (out.empty()) return PrintValues(names, values, json);
  PrintWritten(WriteTensors(out, names, values), json);
}

RowWriter OpenRows(const Strings& names, const std::string& out, bool json) {
  const ResultFormat of_streams = json ? ResultFormat::kJsonLines : ResultFormat::kCsv;
  if (out.empty()) return {PrintRows, of_streams, names};
  const ResultFormat named = FormatOfResults(out);
  return {out, named == ResultFormat::kFolder && IsStream(out) ? of_streams : named, names};
}

void FinishRows(RowWriter& rows, const std::string& out, bool json) {
  const std::vector<WrittenTensor> written = rows.Finish();
  if (out.empty() || IsStream(out)) return;
  if (!IsTable(FormatOfResults(out))) return PrintWritten(written, json);
  if (json) return PrintRaw(Json::Object().Set("file", out).Set("rows", rows.rows()).Line());
  Print(StrCat("wrote ", Plural(rows.rows(), "row"), " to ", out, "\n"));
}

}  // namespace sluice::cli
