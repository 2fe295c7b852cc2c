// --optimizer, --optimizer-option and --lr-schedule.
#include <algorithm>

#include "cli/inputs.h"
#include "cli/objective.h"
#include "io/text.h"
#include "sluice/ops/math.h"
#include "sluice/ops/state.h"
#include "sluice/train.h"

namespace sluice::cli {
namespace {

// Each optimizer reads the keys that it has, so what is left over is a mistake.
class OptionReader {
 public:
  explicit OptionReader(const Strings& options) {
    for (const auto& [key, text] : ParseAssignments(options)) {
      const std::optional<double> number = text == "true" ? 1 : text == "false" ? 0 : internal::ParseReal(text);
      if (key.empty() || !number) throw UsageError(StrCat("--optimizer-option takes KEY=NUMBER, not '", text, "'"));
      given_[key] = *number;
    }
  }

  template <typename T>
  void Read(const std::string& key, T& value) {
    known_.push_back(key);
    if (const auto entry = given_.extract(key)) value = static_cast<T>(entry.mapped());
  }

  void CheckAllRead(const std::string& optimizer) const {
    if (given_.empty()) return;
    throw UsageError(StrCat(optimizer, " has no option '", given_.begin()->first, "'; it has ",
                            known_.empty() ? "none" : internal::JoinNames(known_)));
  }

 private:
  std::map<std::string, double> given_;
  Strings known_;
};

std::string NameOf(const TrainFlags& flags) { return flags.optimizer.empty() ? "adam" : flags.optimizer; }

std::unique_ptr<train::Optimizer> MakeOptimizer(const std::string& name, const Input& rate, OptionReader& reader) {
  if (name == "sgd") return std::make_unique<train::GradientDescent>(rate);
  if (name == "momentum") {
    train::MomentumOptions options;
    reader.Read("momentum", options.momentum);
    reader.Read("nesterov", options.nesterov);
    return std::make_unique<train::Momentum>(rate, options);
  }
  if (name == "rmsprop") {
    train::RMSPropOptions options;
    reader.Read("decay", options.decay);
    reader.Read("momentum", options.momentum);
    reader.Read("epsilon", options.epsilon);
    reader.Read("centered", options.centered);
    return std::make_unique<train::RMSProp>(rate, options);
  }
  if (name == "adagrad") {
    train::AdagradOptions options;
    reader.Read("initial_accumulator", options.initial_accumulator);
    return std::make_unique<train::Adagrad>(rate, options);
  }
  train::AdamOptions options;
  reader.Read("beta1", options.beta1);
  reader.Read("beta2", options.beta2);
  reader.Read("epsilon", options.epsilon);
  reader.Read("lazy", options.lazy);
  if (name == "adam") return std::make_unique<train::Adam>(rate, options);
  double weight_decay = 0.004;
  reader.Read("weight_decay", weight_decay);
  return std::make_unique<train::AdamW>(rate, weight_decay, options);
}

// One factor of the learning rate, such as "exponential:1000:0.9".
struct Schedule {
  explicit Schedule(const std::string& text) {
    const Strings words = internal::SplitAt(text, ':');
    kind = words[0];
    if (words.size() > 1) steps = internal::ParseInteger(words[1]).value_or(0);
    if (words.size() > 2) rate = internal::ParseReal(words[2]).value_or(0);
    const bool fits = kind == "cosine" || kind == "linear"      ? words.size() <= 2
                      : kind == "exponential" || kind == "step" ? words.size() == 3
                                                                : kind == "warmup" && words.size() == 2;
    if (fits && steps.value_or(1) > 0 && rate > 0) return;
    throw UsageError(StrCat("--lr-schedule takes constant, cosine[:STEPS], linear[:STEPS], exponential:STEPS:RATE, ",
                            "step:STEPS:RATE and warmup:STEPS, not '", text, "'"));
  }

  Output Factor(const Scope& s, const Variable& step, int64_t total_steps) const {
    const int64_t length = steps.value_or(total_steps);
    if (kind == "cosine") return train::CosineDecay(s, step, 1, length);
    if (kind == "linear") return train::PolynomialDecay(s, step, 1, length);
    if (kind == "warmup") return train::Warmup(s, step, 1.0, length);
    return train::ExponentialDecay(s, step, 1, length, rate, /*staircase=*/kind == "step");
  }

  std::string kind;
  std::optional<int64_t> steps;
  double rate = 1;
};

std::vector<Schedule> SchedulesOf(const TrainFlags& flags) {
  std::vector<Schedule> schedules;
  for (const std::string& text : internal::SplitAt(flags.lr_schedule, ',')) {
    if (!text.empty() && text != "constant") schedules.emplace_back(text);
  }
  return schedules;
}

}  // namespace

void CheckOptimizerFlags(const TrainFlags& flags) {
  OptionReader reader(flags.optimizer_options);
  MakeOptimizer(NameOf(flags), 0.0, reader);
  reader.CheckAllRead(NameOf(flags));
  SchedulesOf(flags);
}

Operation AddNewOptimizer(const Scope& s, const TrainFlags& flags, int64_t total_steps, Output loss,
                          const std::vector<Variable>& variables) {
  train::MinimizeOptions options{.aggregation = flags.aggregation.value_or(Aggregation::kAddN),
                                 .variables = variables,
                                 .clip_norm = flags.clip_norm};
  const std::string name = NameOf(flags);
  Input rate = flags.lr.value_or(name.starts_with("adam") || name == "rmsprop" ? 1e-3 : 1e-2);
  if (const std::vector<Schedule> schedules = SchedulesOf(flags); !schedules.empty()) {
    // A count of its own, since the model's global step may be far along already.
    const Scope in = s.Nested("lr_schedule");
    options.global_step = ops::Variable(in.WithName("step"), Tensor::Scalar(int64_t{0}), {.trainable = false});
    for (const Schedule& schedule : schedules)
      rate = ops::Mul(in, rate, schedule.Factor(in, options.global_step, total_steps));
  }
  OptionReader reader(flags.optimizer_options);
  return MakeOptimizer(name, rate, reader)->Minimize(s, loss, options);
}

}  // namespace sluice::cli
