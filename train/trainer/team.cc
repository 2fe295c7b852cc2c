#include "cli/train_ranks.h"

#include <algorithm>
#include <csignal>

#include "cli/terminal.h"
#include "distributed/steps/agreement.h"
#include "distributed/world/world.h"
#include "io/coding.h"
#include "io/text.h"

namespace sluice::cli {
namespace {

using internal::Fact;
using internal::World;

[[noreturn]] void EndAllRanks(const std::string& cause, int status) {
  // A mistake that they all share is for the first to report, and it then ends this one.
  std::signal(SIGTERM, SIG_DFL);
  if (Rank() > 0) std::this_thread::sleep_for(std::chrono::seconds(1));
  Mute(false);
  Note(StrCat("rank ", Rank(), ": ", cause));
  World::Get().Abort(status);
}

std::string Shown(const std::string& text) { return text.empty() ? "not given" : text; }
std::string Shown(const Strings& texts) { return Shown(internal::JoinNames(texts, SIZE_MAX)); }
std::string Shown(bool given) { return given ? "given" : "not given"; }
std::string Shown(int64_t count) { return count == 0 ? "not given" : StrCat(count); }
std::string Shown(double number) { return number == 0 ? "not given" : StrCat(number); }

}  // namespace

void RunAsRank(const std::function<void(const Ranks&)>& work) {
  const Ranks ranks;
  if (ranks.size() == 1) return work(ranks);
  Mute(ranks.rank() > 0);
  try {
    work(ranks);
    FlushResults();
  } catch (const UsageError& error) {
    EndAllRanks(error.what(), 2);
  } catch (const std::bad_alloc&) {
    EndAllRanks("RESOURCE_EXHAUSTED: out of memory", 1);
  } catch (const std::exception& error) {
    EndAllRanks(error.what(), 1);
  }
}

void NoteIfLaunched() {
  if (const int count = internal::LaunchedProcesses(); count > 1) {
    Note(StrCat("this is one of ", count, " processes, which train apart; to make them one job, add --distributed"));
  }
}

int Rank() { return World::Get().place().rank; }
int RankCount() { return World::Get().place().size; }

int ThreadsOfRank() {
  const int each = static_cast<int>(std::thread::hardware_concurrency()) / World::Get().place().local_size;
  return std::clamp(each, 1, ThreadPool().size());
}

void CheckSameOptions(const CommonFlags& common, const TrainFlags& flags) {
  constexpr const char* kAggregations[] = {"add_n", "tree", "accumulate_n"};
  internal::CheckRanksAgree(
      "options", {{"--batch", Shown(flags.inputs.batch)},
                  {"--image", Shown(flags.inputs.images)},
                  {"--epochs", Shown(flags.epochs)},
                  {"--steps", Shown(flags.steps)},
                  {"--no-shuffle", Shown(flags.no_shuffle)},
                  {"--drop-remainder", Shown(flags.drop_remainder)},
                  {"--loss", Shown(flags.loss)},
                  {"--output", Shown(flags.output)},
                  {"--loss-fn", Shown(flags.loss_fn)},
                  {"--loss-reduction", Shown(flags.loss_reduction)},
                  {"--new-head", Shown(flags.new_head)},
                  {"--optimizer", Shown(flags.optimizer)},
                  {"--lr", flags.lr ? StrCat(*flags.lr) : Shown(false)},
                  {"--optimizer-option", Shown(flags.optimizer_options)},
                  {"--lr-schedule", Shown(flags.lr_schedule)},
                  {"--clip-norm", Shown(flags.clip_norm)},
                  {"--aggregation", kAggregations[static_cast<int>(flags.aggregation.value_or(Aggregation::kAddN))]},
                  {"--train-op", Shown(flags.train_op)},
                  {"--train-vars", Shown(flags.train_vars)},
                  {"--unfreeze", Shown(flags.unfreeze)},
                  {"--reinit", Shown(flags.reinit)},
                  {"--metric", Shown(flags.metrics)},
                  {"--val-data", Shown(!flags.val_data.empty())},
                  {"--val-split", Shown(flags.val_split)},
                  {"--save", Shown(!flags.save.empty())},
                  {"--save-every", Shown(flags.save_every)},
                  {"--resume", Shown(flags.resume)},
                  {"--signature", Shown(common.signature)},
                  {"--tags", Shown(common.tags)},
                  {"--seed", StrCat(common.seed.value_or(0))},
                  {"--tf32", Shown(common.tf32)},
                  {"--no-optimize", Shown(common.no_optimize)}});
}

void CheckSameModel(const OpenModel& model) {
  if (RankCount() == 1) return;
  internal::CheckRanksHaveSameGraph(model.graph());
  const bool has_gpu = model.session().devices().back().find("GPU") != std::string::npos;
  internal::CheckRanksAgree("devices", {{"the device", has_gpu ? "a GPU" : "the CPU"}});
}

void CheckSameInputs(const Feeds& feeds, const std::optional<Data>& data) {
  if (RankCount() == 1) return;
  std::vector<Fact> facts = {{"the number of examples", StrCat(data ? data->all().size() : 0)}};
  const std::vector<Tensor> first = data ? data->all().Batch(0, 1) : std::vector<Tensor>();
  for (size_t i = 0; i < first.size(); ++i) {
    facts.push_back(
        {StrCat("the first example for '", ShortName(data->inputs()[i]), "'"), internal::Fingerprint(first[i].Row(0))});
  }
  for (size_t i = 0; i < feeds.inputs.size(); ++i) {
    facts.push_back(
        {StrCat("the value fed to '", ShortName(feeds.inputs[i]), "'"), internal::Fingerprint(feeds.values[i])});
  }
  internal::CheckRanksAgree("data", facts);
}

bool AnyRank(const std::string& what, bool mine) {
  return RankCount() == 1 ? mine : std::ranges::max(World::Get().Meet(what, mine)) > 0;
}

std::vector<std::vector<double>> Exchange(const std::string& what, const std::vector<double>& mine) {
  if (RankCount() == 1) return {mine};
  World& world = World::Get();
  const int64_t width = std::ssize(mine);
  Tensor all(DType::kDouble, {RankCount(), width});
  std::ranges::copy(mine, all.mutable_values<double>().begin() + Rank() * width);
  all = world.Gather(std::move(all), world.Meet(StrCat(what, ", with ", width, " numbers"), width));
  std::vector<std::vector<double>> rows(RankCount());
  for (auto next = all.values<double>().begin(); std::vector<double> & row : rows)
    row.assign(next, next + width), next += width;
  return rows;
}

std::string FirstText(const std::string& what, const std::string& mine) {
  const Strings all = World::Get().GatherText(what, mine);
  const auto found = std::ranges::find_if_not(all, &std::string::empty);
  return found == all.end() ? "" : *found;
}

Batch ReadShare(const Data& data, const Dataset& examples, int64_t begin, int64_t batch_size) {
  const int64_t count = std::min(batch_size, examples.size() - begin);
  const auto portion = [&](int rank) { return internal::PortionOf(count, rank, RankCount()); };
  const internal::Portion mine = portion(Rank()).size() > 0 ? portion(Rank()) : internal::Portion{0, 1};
  Batch batch = data.Read(examples.Slice(begin + mine.begin, begin + mine.end), 0);

  // As in one process, the batch ends at the first example of another shape. Each rank tells how many it read, and
  // below that a digest of their shapes.
  uint32_t digest = 0;
  for (const Tensor& value : data.is_fixed() ? std::vector<Tensor>() : batch.values) {
    digest = internal::Crc32c(ToString(PartialShape(value.shape()).Slice(1)), digest);
  }
  const Dims told = World::Get().Meet("the start of a step", batch.size << 32 | digest);
  int64_t own = 0;
  batch.size = 0;
  for (int rank = 0; rank < RankCount() && batch.size == portion(rank).begin && batch.size < count; ++rank) {
    if (static_cast<uint32_t>(told[rank]) != static_cast<uint32_t>(told[0])) break;
    batch.size += told[rank] >> 32;
    if (rank == Rank()) own = told[rank] >> 32;
  }
  World::Get().share = static_cast<double>(own) / static_cast<double>(batch.size);
  return batch;
}

std::vector<double> EvaluateOnRanks(const Evaluator& evaluator, const Dataset& examples, int64_t batch_size,
                                    size_t metrics) {
  const auto [first, last] = internal::PortionOf((examples.size() - 1) / batch_size + 1, Rank(), RankCount());
  const Dataset mine =
      examples.Slice(std::min(examples.size(), first * batch_size), std::min(examples.size(), last * batch_size));
  std::vector<double> means = evaluator.Run(mine), whole(metrics);
  means.resize(metrics);  // A rank with no batch has none.
  for (double& mean : means) mean *= static_cast<double>(mine.size()) / static_cast<double>(examples.size());
  for (const std::vector<double>& part : Exchange("validation", means))
    std::ranges::transform(whole, part, whole.begin(), std::plus());
  return whole;
}

Position ShareProgress(Session& session, const Position& position) {
  const std::string what = "the broadcast of the run's progress";
  const std::map<std::string, uint64_t> own = session.RandomPositions();
  Dims numbers = {position.step, position.epoch, position.example};
  Tensor names(DType::kString, {std::ssize(own)});
  for (int i = 0; const auto& [node, drawn] : own) {
    names.mutable_values<String>()[i++] = node;
    numbers.push_back(static_cast<int64_t>(drawn));
  }
  names = World::Get().FromFirstRank(what, names);
  numbers = World::Get().FromFirstRank(what, Tensor::OfInts(DType::kInt64, numbers)).ToInts();
  std::map<std::string, uint64_t> streams;
  for (int i = 3; const String& node : names.values<String>()) streams[std::string(node.view())] = numbers[i++];
  RewindRandom(session, streams);
  return {numbers[0], numbers[1], numbers[2]};
}

bool RanksAgree(const Session& session) {
  uint32_t digest = 0;
  for (const Variable& variable : session.graph()->variables()) {
    if (session.IsInitialized(variable))
      digest = internal::Crc32c(internal::Fingerprint(session.GetVariable(variable)), digest);
  }
  const Dims digests = World::Get().Meet("a comparison of the variables", digest);
  return std::ranges::count(digests, digest) == digests.size();
}

}  // namespace sluice::cli
