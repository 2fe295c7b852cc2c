#pragma once

#include <string>
#include <string_view>

namespace sluice::internal {

// Finds the name that the user most likely meant, among those that it is shown.
class Suggestion {
 public:
  explicit Suggestion(std::string_view wanted) : wanted_(wanted) {}

  void Consider(std::string_view candidate);
  // "; did you mean 'x'?", or nothing if no candidate came close.
  std::string Hint() const;

 private:
  std::string wanted_, best_;
  size_t best_distance_ = std::string::npos;
};

}  // namespace sluice::internal
