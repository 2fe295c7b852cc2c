// Learns to translate dates, "7 march 1984" into "1984-03-07", letter by letter. Two stacks of three GRUs are joined by
// a learned mix over time, and train with Adam and accumulate-N.
// Usage: translator [--large]    --large takes a few steps at 1024 units by 128 letters, and reports their memory.
#include <sluice/sluice.h>

#include <cstdio>
#include <random>

using namespace sluice;

namespace {

struct Size {
  int units, letters, batch, steps;
};
constexpr Size kSmall = {64, 18, 32, 1200}, kLarge = {1024, 128, 2, 3};
constexpr std::string_view kAlphabet = " ,-/0123456789abcdefghijklmnopqrstuvwxyz";

// Dates as people write them and in ISO form, padded with spaces: each is [count, letters] of places in kAlphabet.
std::pair<Tensor, Tensor> MakeDates(std::mt19937& random, int count, int letters) {
  static constexpr std::string_view kMonths[] = {"january", "february", "march",     "april",   "may",      "june",
                                                 "july",    "august",   "september", "october", "november", "december"};
  std::vector<int32_t> written, iso;
  const auto append = [&](std::string text, std::vector<int32_t>& to) {
    text.resize(letters, ' ');
    for (const char letter : text) to.push_back(static_cast<int32_t>(kAlphabet.find(letter)));
  };
  const auto two_digits = [](uint64_t n) { return StrCat(n / 10, n % 10); };
  for (int i = 0; i < count; ++i) {
    const uint64_t year = 1900 + random() % 200, month = random() % 12, day = 1 + random() % 28;
    const std::string forms[] = {StrCat(day, ' ', kMonths[month], ' ', year),
                                 StrCat(kMonths[month].substr(0, 3), ' ', day, ", ", year),
                                 StrCat(month + 1, '/', day, '/', year)};
    append(forms[random() % 3], written);
    append(StrCat(year, '-', two_digits(month + 1), '-', two_digits(day)), iso);
  }
  return {Tensor::Adopt(std::move(written), {count, letters}), Tensor::Adopt(std::move(iso), {count, letters})};
}

std::string Spell(const Tensor& places) {
  std::string text;
  for (const int32_t place : places.values<int32_t>()) text += kAlphabet[place];
  return text.erase(text.find_last_not_of(' ') + 1);
}

// Each layer adds to its input, which lets a deep stack learn from the first step.
Output ThreeGRUs(const Scope& s, Output x, int units) {
  for (int layer = 0; layer < 3; ++layer) x = x + nn::GRU(s, units)(x).outputs;
  return x;
}

}  // namespace

int main(int argc, char** argv) try {
  const bool large = argc > 1 && std::string_view(argv[1]) == "--large";
  const Size size = large ? kLarge : kSmall;

  Scope s;
  s.graph()->set_seed(1);
  const Output written = ops::Placeholder(s.WithName("written"), DType::kInt32, {-1, size.letters});
  const Output iso = ops::Placeholder(s.WithName("iso"), DType::kInt32, {-1, size.letters});

  const Output letters = nn::Embedding(s, kAlphabet.size(), size.units, nn::Normal(1))(written);
  const Output encoded = ThreeGRUs(s.Nested("encoder"), letters, size.units);
  const Variable mix =
      ops::Variable(s.WithName("mix"), nn::GlorotUniform()(s, {size.letters, size.letters}, DType::kFloat));
  const Output decoded = ThreeGRUs(s.Nested("decoder"), ops::BatchMatMul(s, mix, encoded), size.units);
  const Output logits = nn::Dense(s, kAlphabet.size())(decoded);

  const Output loss = ops::Mean(s, nn::SparseCrossEntropy(s, logits, iso));
  const Output guess = ops::ArgMax(s, logits, -1, DType::kInt32);
  const Output all_right = ops::Mean(s, ops::Cast(s, ops::All(s, ops::Equal(s, guess, iso), 1), DType::kFloat));

  std::mt19937 random(1);
  const auto [dates, answers] = MakeDates(random, size.batch * size.steps, size.letters);
  const auto report = [&](const train::StepReport& step) {
    if (large || step.step % 200 == 0) std::printf("step %4ld: loss %.4f\n", step.step, step.metrics[0].value);
    std::fflush(stdout);
  };
  Model model(s.graph());
  train::Trainer trainer(model, {.data = {{written, dates}, {iso, answers}}, .batch = size.batch},
                         {.loss = loss,
                          .lr = large ? 1e-4 : 5e-3,
                          .lr_schedule = {{train::Schedule::Kind::kCosine}},
                          .clip_norm = 1,
                          .aggregation = Aggregation::kAccumulateN,
                          .on_step = report});
  std::printf("a step's peak: %.1f MiB\n", static_cast<double>(trainer.Run().peak_bytes.begin()->second) / (1 << 20));
  if (large) return 0;

  const auto [from, to] = MakeDates(random, 1000, size.letters);
  const std::vector<Tensor> results = model.session().Run({{written, from}, {iso, to}}, {guess, all_right});
  for (int i = 0; i < 5; ++i) std::printf("%20s -> %s\n", Spell(from.Row(i)).c_str(), Spell(results[0].Row(i)).c_str());
  std::printf("%.1f%% of 1000 fresh dates are right in every letter\n", 100 * results[1].scalar<float>());
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
