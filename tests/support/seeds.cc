#include "tests/support/seeds.h"

#include <cstdlib>
#include <fstream>

#include "io/file.h"

namespace sluice {
namespace {

const char* SeedFolder() { return std::getenv("SLUICE_FUZZ_SEEDS"); }

}  // namespace

void SaveSeed(std::string_view target, std::string_view bytes) {
  constexpr size_t kLargest = 16 << 10;
  if (!SeedFolder() || bytes.size() > kLargest) return;
  const std::string folder = StrCat(SeedFolder(), "/", target);
  internal::MakeFolders(folder);
  std::ofstream(StrCat(folder, "/", std::hash<std::string_view>()(bytes)), std::ios::binary) << bytes;
}

void SaveSeed(const Graph& graph) {
  try {
    if (SeedFolder()) SaveSeed("graph", graph.ToGraphDef());
  } catch (const Error&) {
    return;  // Not every constant has a stored form.
  }
}

}  // namespace sluice
