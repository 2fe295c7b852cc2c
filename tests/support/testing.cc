#include "tests/support/testing.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <random>

namespace sluice {
namespace {

using ::testing::MatchResultListener;

// The index of the first element that differs, or -1.
int64_t FirstDifference(const Tensor& got, const Tensor& wanted, double tolerance) {
  const DType dtype = wanted.dtype();
  if (IsFloating(dtype) || IsComplex(dtype)) {
    const Tensor a = got.Cast(DType::kComplex128), b = wanted.Cast(DType::kComplex128);
    for (int64_t i = 0; i < a.size(); ++i) {
      const auto x = a.values<std::complex<double>>()[i], y = b.values<std::complex<double>>()[i];
      const bool both_nan = std::isnan(std::abs(x)) && std::isnan(std::abs(y));
      const bool close = std::isfinite(std::abs(y)) && std::abs(x - y) <= tolerance * std::max(1.0, std::abs(y));
      if (x != y && !both_nan && !close) return i;
    }
    return -1;
  }
  const size_t width = SizeOf(dtype);
  for (int64_t i = 0; i < got.size(); ++i) {
    const bool same = dtype == DType::kString
                          ? got.values<String>()[i] == wanted.values<String>()[i]
                          : std::memcmp(static_cast<const char*>(got.data()) + i * width,
                                        static_cast<const char*>(wanted.data()) + i * width, width) == 0;
    if (!same) return i;
  }
  return -1;
}

class TensorMatcher : public ::testing::MatcherInterface<const Tensor&> {
 public:
  TensorMatcher(Tensor wanted, double tolerance) : wanted_(std::move(wanted)), tolerance_(tolerance) {}

  void DescribeTo(std::ostream* out) const override { *out << "is " << ToString(wanted_); }
  bool MatchAndExplain(const Tensor& got, MatchResultListener* why) const override {
    if (got.dtype() != wanted_.dtype() || got.shape() != wanted_.shape()) return false;
    const int64_t i = FirstDifference(got, wanted_, tolerance_);
    if (i < 0) return true;
    *why << "whose element " << i << " is " << FormatValues(got.View(i, {})) << ", not "
         << FormatValues(wanted_.View(i, {}));
    return false;
  }

 private:
  Tensor wanted_;
  double tolerance_;
};

class ErrorMatcher : public ::testing::MatcherInterface<std::function<void()>> {
 public:
  ErrorMatcher(Code code, ::testing::Matcher<std::string> message) : code_(code), message_(std::move(message)) {}

  void DescribeTo(std::ostream* out) const override {
    *out << "throws " << ToString(code_) << " with a message that ";
    message_.DescribeTo(out);
  }
  bool MatchAndExplain(std::function<void()> action, MatchResultListener* why) const override {
    try {
      action();
    } catch (const Error& error) {
      *why << "which throws " << error.what();
      return error.code() == code_ && message_.Matches(std::string(error.message()));
    }
    *why << "which throws nothing";
    return false;
  }

 private:
  Code code_;
  ::testing::Matcher<std::string> message_;
};

}  // namespace

void PrintTo(const Tensor& tensor, std::ostream* out) { *out << ToString(tensor); }
void PrintTo(const Shape& shape, std::ostream* out) { *out << ToString(shape); }
void PrintTo(const PartialShape& shape, std::ostream* out) { *out << ToString(shape); }

::testing::Matcher<const Tensor&> IsTensor(Tensor wanted, double tolerance) {
  return ::testing::MakeMatcher(new TensorMatcher(std::move(wanted), tolerance));
}

::testing::Matcher<std::function<void()>> ThrowsError(Code code, ::testing::Matcher<std::string> message) {
  return ::testing::MakeMatcher(new ErrorMatcher(code, std::move(message)));
}

Tensor RandomTensor(DType dtype, const Shape& shape, uint32_t seed, double low, double high) {
  std::mt19937 random(seed);
  const auto draw = [&] { return low + (high - low) * std::ldexp(random(), -32); };
  Tensor result(IsComplex(dtype) ? DType::kComplex128 : DType::kDouble, shape);
  if (IsComplex(dtype)) {
    for (std::complex<double>& z : result.mutable_values<std::complex<double>>()) z = {draw(), draw()};
  } else {
    std::ranges::generate(result.mutable_values<double>(), draw);
  }
  return result.Cast(dtype);
}

int CountOps(const Graph& graph, std::string_view op) {
  return static_cast<int>(std::ranges::count(graph.operations(), op, &Operation::type));
}

ScratchFolder::ScratchFolder() : path_(std::filesystem::temp_directory_path() / "sluice-test-XXXXXX") {
  if (!mkdtemp(path_.data())) throw Internal("can't make the folder ", path_);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace sluice
