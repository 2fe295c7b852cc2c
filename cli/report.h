// What `sluice inspect` prints.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "cli/json.h"
#include "sluice/inspect.h"

namespace sluice::cli {

// The same facts for people and for programs.
class Report {
 public:
  using Rows = std::vector<Strings>;
  static constexpr size_t kMostRows = 40;  // A screenful.

  void Line(const std::string& text) { text_ += text + '\n'; }
  // A table, unless it is empty.
  void Section(const std::string& title, Rows rows, size_t limit = kMostRows);
  void Set(std::string_view key, const Json& value) { json_.Set(key, value); }
  void Print(bool json) const;

 private:
  std::string text_;
  Json json_ = Json::Object();
};

// Its name, dtype and shape, as Json::Describe gives a tensor's.
Json DescribeStored(const std::string& name, DType dtype, const PartialShape& shape);

// Returns how the run that it ends with is placed, if there are devices to choose from or `fetches` names the run.
RunPlacement DescribeModel(const Model& model, const CommonFlags& flags, const Strings& fetches, Report& report);

}  // namespace sluice::cli
