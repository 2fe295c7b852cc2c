#include "cli/train_state.h"

#include <algorithm>
#include <filesystem>

#include "cli/terminal.h"
#include "core/copy.h"
#include "io/checkpoint/paths.h"
#include "io/file.h"

namespace sluice::cli {
namespace {

// These tensors lie beside the variables in a checkpoint, where TensorFlow passes over them.
constexpr const char* kPositionKey = "sluice/position";  // Step, epoch, example, and the number of the first step.
constexpr const char* kOrderKey = "sluice/data_order";
constexpr std::string_view kRandomKeys = "sluice/random/";

}  // namespace

Snapshot::Snapshot(const Session& session, Position position)
    : position_(position), variables_(session.graph()->variables()), random_positions_(session.RandomPositions()) {
  std::erase_if(variables_, [&](const Variable& variable) { return !session.IsInitialized(variable); });
  for (const Variable& variable : variables_) values_.push_back(session.GetVariable(variable));
}

void Snapshot::Restore(Session& session) const {
  for (size_t i = 0; i < variables_.size(); ++i) session.SetVariable(variables_[i], values_[i].Clone());
  RewindRandom(session, random_positions_);
}

void RewindRandom(Session& session, std::map<std::string, uint64_t> positions) {
  for (const auto& [node, position] : session.RandomPositions()) positions.emplace(node, 0);
  session.SetRandomPositions(positions);
}

Strings NotFinite(const Session& session) {
  Strings names;
  for (const Variable& variable : session.graph()->variables()) {
    if (!IsFloating(variable.dtype()) || !session.IsInitialized(variable)) continue;
    if (!internal::AllFinite(session.GetVariable(variable))) names.push_back(variable.name());
  }
  return names;
}

bool InSameFolder(const std::string& file, const std::string& folder) {
  std::error_code absent;
  return std::filesystem::equivalent(internal::JoinPath(internal::FolderOf(file), "."), folder, absent);
}

std::optional<std::string> TrainFolder::Latest(const TrainFlags& flags) {
  if (!flags.resume) return std::nullopt;
  if (internal::IsFile(internal::JoinPath(flags.save, "checkpoint"))) return internal::FindCheckpoint(flags.save);
  Note(StrCat("'", flags.save, "' has no checkpoint to resume from, so training starts at the beginning"));
  return std::nullopt;
}

TrainFolder::TrainFolder(OpenModel& model, const TrainFlags& flags, Dims order)
    : model_(model), flags_(flags), order_(std::move(order)) {
  internal::MakeFolders(flags.save);
  // New checkpoints must not take the names of those that they go on from.
  const std::string& source = model.impl().checkpoint;
  if (!source.empty() && InSameFolder(source, flags.save))
    first_number_ = std::max<int64_t>(0, internal::StepOf(source));
}

Position TrainFolder::Resume(const std::string& prefix) {
  const auto checkpoint = internal::CheckpointReader::Open(prefix);
  const Dims numbers = checkpoint->Find(kPositionKey) ? checkpoint->Read(kPositionKey).ToInts() : Dims();
  if (numbers.size() != 4 || std::ranges::min(numbers) < 0) {
    throw InvalidArgument("`sluice train` did not write '", prefix,
                          "', so there is no run to resume; to go on from its ",
                          "weights, give it as the model or as --checkpoint");
  }
  try {
    model_.impl().RestoreFrom(*checkpoint, /*every_variable=*/true);
  } catch (const Error& error) {
    throw error.WithContext("--resume needs the model and the flags of the run that it continues");
  }
  std::map<std::string, uint64_t> random;
  for (const auto& [key, entry] : checkpoint->entries()) {
    if (key.starts_with(kRandomKeys)) random[key.substr(kRandomKeys.size())] = checkpoint->Read(key).scalar<int64_t>();
  }
  model_.session().SetRandomPositions(random);
  if (checkpoint->Read(kOrderKey).ToInts() != order_) {
    Note("the data, --batch, --seed or shuffling differ from the saved run's, so the examples come in another order");
  }
  first_number_ = numbers[3];
  continues_ = true;
  latest_ = prefix;
  return {numbers[0], numbers[1], numbers[2]};
}

void TrainFolder::Prepare() { graph_.emplace(model_.session(), model_.impl().info, flags_.save); }

void TrainFolder::Save(const Position& position) {
  const Session& session = model_.session();
  std::vector<internal::SavedTensor> tensors = graph_->Tensors(session);
  tensors.push_back({kPositionKey, Tensor::Of({position.step, position.epoch, position.example, first_number_})});
  tensors.push_back({kOrderKey, Tensor::OfInts(DType::kInt64, order_)});
  for (const auto& [node, drawn] : session.RandomPositions()) {
    if (drawn > 0) tensors.push_back({StrCat(kRandomKeys, node), Tensor::Scalar(static_cast<int64_t>(drawn))});
  }
  // The `checkpoint` file names it only once all its files are whole.
  const std::string prefix = internal::JoinPath(flags_.save, StrCat("model.ckpt-", first_number_ + position.step));
  internal::WriteBundle(prefix, tensors);
  internal::WriteFile(prefix + ".meta", graph_->meta);
  std::exchange(continues_, true) ? internal::RecordCheckpoint(prefix, flags_.keep)
                                  : internal::RecordFirstCheckpoint(prefix);
  latest_ = prefix;
}

}  // namespace sluice::cli
