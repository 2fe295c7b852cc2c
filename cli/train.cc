#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "cli/evaluator.h"
#include "cli/json.h"
#include "cli/train_ranks.h"
#include "cli/train_steps.h"
#include "io/text.h"

namespace sluice::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Metrics = std::vector<double>;

volatile std::sig_atomic_t signalled = 0;

// The first signal asks for a save. A second one has its usual effect.
void CatchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { signalled = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
}

// A pattern takes the constants that look like weights. Scalars and batch statistics have to be named in full.
class Unfreezer {
 public:
  explicit Unfreezer(const Strings& patterns) : patterns_(patterns), unused_(patterns) {}

  bool operator()(const std::string& name, int rank) {
    const bool weights =
        rank > 0 && name.find("moving_") == std::string::npos && name.find("running_") == std::string::npos;
    const auto takes = [&](const std::string& pattern) {
      return pattern == name || (weights && internal::GlobMatch(pattern, name));
    };
    std::erase_if(unused_, takes);
    return std::ranges::any_of(patterns_, takes);
  }

  void CheckAllUsed() const {
    if (!unused_.empty()) throw NotFound("--unfreeze '", unused_[0], "' matches no constant that holds float weights");
  }

 private:
  Strings patterns_, unused_;
};

class Trainer {
 public:
  // Only the first rank has a folder, and something to `resume`. `ranks` is null unless there are others.
  Trainer(OpenModel& model, const CommonFlags& common, const TrainFlags& flags, const Ranks* ranks,
          const std::optional<std::string>& resume, bool graph_is_resumed)
      : model_(model),
        flags_(flags),
        objective_(model, common, flags, graph_is_resumed),
        stepper_(model, objective_, flags, *common.seed) {
    PrepareValidation();
    if (!flags.save.empty() && Rank() == 0) folder_.emplace(model, flags, stepper_.order());
    if (resume) position_ = folder_->Resume(*resume);
    const bool had_weights = !model.impl().checkpoint.empty() || !flags.unfreeze.empty() || flags.new_head > 0;
    if (!resume && !flags.reinit && !had_weights) Note("the model has no weights, so its initialisers are run");
    model.LoadWeights(/*restore=*/false);
    if (folder_) {
      folder_->Prepare();
      events_.emplace(flags.save);
      events_->AddGraph(model.graph().ToGraphDef());
    }
    if (ranks) {
      ranks->Synchronize(model.session());
      position_ = ShareProgress(model.session(), position_);
      stepper_.ShareAmongRanks();
    }
    not_finite_at_first_ = NotFinite(model.session());
  }

  void Run() {
    if (stepper_.IsFinished(position_)) {
      return Note(StrCat("the saved run has taken ", Plural(position_.step, "step"), " already; to go on, raise --",
                         flags_.steps > 0 ? "steps" : "epochs", ", which counts from its start"));
    }
    CatchInterrupts();
    const int64_t first_step = position_.step;
    Progress progress(stepper_.total_steps(), first_step);
    for (bool last = false; !last;) {
      TakeSnapshotIfDue();
      const int64_t epoch = position_.epoch;
      const int64_t examples = Step();
      progress.Advance(position_.step, examples);
      interrupted_ = AnyRank("the end of a step", signalled != 0);
      last = stepper_.IsFinished(position_) || interrupted_;
      // Short epochs come too fast to read, or to validate after each.
      const int64_t epochs_a_report =
          1 + stepper_.total_steps() / std::max<int64_t>(1, stepper_.steps_per_epoch()) / 101;
      const bool reports = last || (position_.epoch != epoch && position_.epoch % epochs_a_report == 0);
      const bool kept =
          reports || (flags_.log_every > 0 ? position_.step % flags_.log_every == 0 : position_.step - first_step <= 5);
      if (kept || progress.IsDue()) {
        const std::string epoch_text = stepper_.data() ? StrCat("  epoch ", epoch + 1) : "";
        progress.Show(StrCat("step ", position_.step, "/", stepper_.total_steps(), epoch_text, Describe(latest_)),
                      kept);
      }
      if (!flags_.save.empty() && (last || (flags_.save_every > 0 && position_.step % flags_.save_every == 0))) Save();
      if (reports && !interrupted_) Validate();
    }
    examples_per_second_ = progress.examples_per_second();
    ranks_agree_ = RankCount() == 1 || RanksAgree(model_.session());
    if (!ranks_agree_) Note("the ranks' variables have drifted apart, as they may on unlike CPUs; rank 0's are saved");
    if (interrupted_)
      Note(StrCat("interrupted after step ", position_.step, folder_ ? "; --resume goes on from there" : ""));
  }

  void Report(bool json) const {
    const std::string checkpoint = folder_ ? folder_->latest() : "";
    if (json) {
      Json peaks = Json::Object();
      for (const auto& [device, bytes] : peak_bytes_) peaks.Set(device, bytes);
      return PrintRaw(Json::Object()
                          .Set("steps", position_.step)
                          .Set("epochs", position_.epoch)
                          .Set("loss", objective_.has_loss() && !latest_.empty() ? Json(latest_[0]) : Json())
                          .Set("metrics", ToJson(latest_))
                          .Set("validation", ToJson(validated_))
                          .Set("examples_per_second", examples_per_second_)
                          .Set("peak_bytes", peaks)
                          .Set("checkpoint", checkpoint.empty() ? Json() : Json(checkpoint))
                          .Set("interrupted", interrupted_)
                          .Set("ranks", RankCount())
                          .Set("ranks_agree", ranks_agree_)
                          .Line());
    }
    Print(StrCat("step ", position_.step, Describe(latest_), "\n"));
    if (!validated_.empty()) Print(StrCat("validation", Describe(validated_), "\n"));
    for (const auto& [device, bytes] : peak_bytes_) {
      Print(StrCat("peak memory of a step on ", device, ": ", FormatBytes(static_cast<double>(bytes)), "\n"));
    }
    if (!checkpoint.empty()) Print(StrCat("saved ", checkpoint, "\n"));
  }

 private:
  void PrepareValidation() {
    if (flags_.val_data.empty() && !stepper_.held_back()) return;
    if (objective_.metrics().empty()) throw InvalidArgument("there is nothing to validate; pass --loss or --metric");
    val_feeds_.emplace(model_, flags_.inputs, flags_.val_feeds);
    if (!flags_.val_data.empty()) {
      InputFlags inputs = flags_.inputs;
      inputs.data = flags_.val_data;
      val_data_.emplace(model_, WithLabels(inputs, objective_, flags_.val_labels),
                        model_.anatomy().InputsOf(NodesOf(objective_.metrics()), val_feeds_->inputs));
    }
    CheckSameInputs(*val_feeds_, val_data_);
    evaluator_.emplace(model_, *val_feeds_, val_data_ ? *val_data_ : *stepper_.data(), objective_.metrics());
  }

  // Returns how many examples it took.
  int64_t Step() {
    RunMetadata metadata;
    RunOptions options = model_.run_options();
    options.metadata = &metadata;
    Stepper::Result result;
    try {
      result = stepper_.Step(position_, options);
    } catch (const Error& error) {
      throw error.WithContext(StrCat("step ", position_.step + 1));
    }
    latest_ = std::move(result.metrics);
    if (objective_.has_loss() && !std::isfinite(latest_[0]))
      Diverged(std::isnan(latest_[0]) ? "the loss is NaN" : "the loss is infinite");
    for (const auto& [device, bytes] : metadata.peak_bytes) peak_bytes_[device] = std::max(peak_bytes_[device], bytes);
    constexpr int64_t kMostEvents = 20000;
    if (position_.step % (1 + stepper_.total_steps() / kMostEvents) == 0) AddEvent("", latest_);
    return result.examples;
  }

  // The step that shows a NaN has spoilt the variables, so finding its cause takes going back to before it.
  // Copying is kept to a hundredth of the time.
  void TakeSnapshotIfDue() {
    const Clock::time_point start = Clock::now();
    if (!AnyRank("the choice of a snapshot", Rank() == 0 && start >= next_snapshot_)) return;
    if (NotFinite(model_.session()) == not_finite_at_first_) {
      snapshot_.reset();  // Frees it first.
      snapshot_.emplace(model_.session(), position_);
    }
    next_snapshot_ = start + 100 * (Clock::now() - start);
  }

  [[noreturn]] void Diverged(std::string_view symptom) {
    const std::string cause = stepper_.Diagnose(*snapshot_, position_.step);
    const bool saved = folder_ && !folder_->latest().empty();
    throw InvalidArgument("training stopped at step ", position_.step, ", as ", symptom, ". Of NaNs and infinities, ",
                          cause, saved ? StrCat("\nThe last good checkpoint is '", folder_->latest(), "'.") : "");
  }

  void Save() {
    if (NotFinite(model_.session()) != not_finite_at_first_) Diverged("a variable is no longer finite");
    if (folder_) folder_->Save(position_);
  }

  // Leaves no mark on the random streams, so that training goes the same way wherever it is stopped.
  void Validate() {
    if (!evaluator_) return;
    const std::map<std::string, uint64_t> positions = model_.session().RandomPositions();
    const Data& data = val_data_ ? *val_data_ : *stepper_.data();
    validated_ = EvaluateOnRanks(*evaluator_, val_data_ ? data.all() : *stepper_.held_back(), data.batch_size(),
                                 objective_.metrics().size());
    RewindRandom(model_.session(), positions);
    Log(StrCat("step ", position_.step, "  validation", Describe(validated_)));
    AddEvent("validation/", validated_);
  }

  void AddEvent(const std::string& prefix, const Metrics& values) {
    if (!events_ || values.empty()) return;
    std::map<std::string, float> scalars;
    for (size_t i = 0; i < values.size(); ++i)
      scalars[prefix + objective_.metrics()[i].name] = static_cast<float>(values[i]);
    events_->AddScalars(position_.step, scalars);
  }

  std::string Describe(const Metrics& values) const {
    std::string text;
    for (size_t i = 0; i < values.size(); ++i)
      text += fmt::format("  {} {:#.5g}", objective_.metrics()[i].name, values[i]);
    return text;
  }

  Json ToJson(const Metrics& values) const {
    Json json = Json::Object();
    for (size_t i = 0; i < values.size(); ++i) json.Set(objective_.metrics()[i].name, values[i]);
    return json;
  }

  OpenModel& model_;
  const TrainFlags& flags_;
  Objective objective_;
  Stepper stepper_;
  Position position_;
  Metrics latest_, validated_;
  std::map<std::string, size_t> peak_bytes_;
  double examples_per_second_ = 0;
  bool interrupted_ = false, ranks_agree_ = true;

  std::optional<Feeds> val_feeds_;
  std::optional<Data> val_data_;
  std::optional<Evaluator> evaluator_;

  std::optional<TrainFolder> folder_;
  std::optional<EventWriter> events_;

  Strings not_finite_at_first_;  // Some variables, such as a best loss so far, start at infinity.
  std::optional<Snapshot> snapshot_;
  Clock::time_point next_snapshot_;
};

void TrainAsOneOf(const Ranks* ranks, CommonFlags common, TrainFlags flags) {
  CheckTrainFlags(flags);
  common.seed = common.seed.value_or(0);  // A run repeats unless it is told otherwise.
  if (ranks) {
    CheckSameOptions(common, flags);
    flags.inputs.ranks = ranks->size();
    if (common.threads == 0) common.threads = ThreadsOfRank();
  }
  Unfreezer unfreezer(flags.unfreeze);
  OpenModel model(common,
                  flags.unfreeze.empty() ? nullptr : std::function<bool(const std::string&, int)>(std::ref(unfreezer)));
  CheckSameModel(model);
  const std::optional<std::string> resume = Rank() == 0 ? TrainFolder::Latest(flags) : std::nullopt;
  const bool resumes = AnyRank("the search for a checkpoint", resume.has_value());
  const bool graph_is_resumed =
      AnyRank("the search for a saved graph",
              resume && internal::BaseName(model.impl().graph_file).starts_with("model.ckpt-") &&
                  InSameFolder(model.impl().graph_file, flags.save));
  if (!graph_is_resumed) unfreezer.CheckAllUsed();
  if (!resumes && !flags.reinit) model.impl().Restore();  // Before there are new variables for it to lack.
  Trainer trainer(model, common, flags, ranks, resume, graph_is_resumed);
  trainer.Run();
  trainer.Report(common.json);
}

}  // namespace

void Train(const CommonFlags& common, const TrainFlags& flags) {
  if (flags.distributed) {
    return RunAsRank([&](const Ranks& ranks) { TrainAsOneOf(ranks.size() > 1 ? &ranks : nullptr, common, flags); });
  }
  NoteIfLaunched();
  TrainAsOneOf(nullptr, common, flags);
}

}  // namespace sluice::cli
