// The manual's listings are parts of programs that the build compiles.
#include "io/file.h"
#include "io/text.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

TEST(Listings, ComeFromTheExamples) {
  for (const auto& [page, example] : {std::pair("tutorial.md", "tutorial.cc"),
                                      {"adding_an_op.md", "plugin/soft_shrink.cc"},
                                      {"../README.md", "fit_a_line.cc"}}) {
    const std::string source = internal::ReadFile(StrCat(SLUICE_DOCS "/../examples/", example));
    int listed = 0;
    bool inside = false;
    for (const std::string& line : internal::SplitAt(internal::ReadFile(StrCat(SLUICE_DOCS "/", page)), '\n')) {
      if (line.starts_with("```")) {
        inside = line == "```cpp";
      } else if (inside) {
        EXPECT_NE(source.find(line), std::string::npos) << page << ": " << line;
        ++listed;
      }
    }
    EXPECT_GT(listed, 10) << page;
  }
}

}  // namespace
}  // namespace sluice
