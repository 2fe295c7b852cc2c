#include "train/trainer/team.h"

#include <algorithm>

#include "distributed/world/world.h"
#include "io/coding.h"

namespace sluice::internal {
namespace {

// What a rank tells the others of its share of a batch, in one number.
struct Share {
  static Share From(int64_t number) { return {number >> 32, static_cast<uint32_t>(number)}; }
  int64_t number() const { return examples << 32 | shapes; }

  int64_t examples;
  uint32_t shapes;  // A digest.
};

uint32_t DigestOfExampleShapes(const DataBatch& batch) {
  uint32_t digest = 0;
  for (const Tensor& value : batch.values) digest = Crc32c(ToString(PartialShape(value.shape()).Slice(1)), digest);
  return digest;
}

}  // namespace

void Team::CheckSameOptions(const std::vector<Fact>& options) const {
  if (size_ > 1) CheckRanksAgree("options", options);
}

void Team::CheckSameModel(const Model& model) const {
  if (size_ == 1) return;
  CheckRanksHaveSameGraph(*model.graph());
  const bool has_gpu = model.session().devices().back().find("GPU") != std::string::npos;
  CheckRanksAgree("devices", {{"the device", has_gpu ? "a GPU" : "the CPU"}});
}

void Team::CheckSameInputs(const FixedFeeds& feeds, const std::optional<BoundData>& data) const {
  if (size_ == 1) return;
  std::vector<Fact> facts = {{"the number of examples", StrCat(data ? data->all().size() : 0)}};
  const std::vector<Tensor> first = data ? data->all().Batch(0, 1) : std::vector<Tensor>();
  for (size_t i = 0; i < first.size(); ++i) {
    facts.push_back(
        {StrCat("the first example for '", ShortName(data->inputs()[i]), "'"), Fingerprint(first[i].Row(0))});
  }
  for (size_t i = 0; i < feeds.inputs.size(); ++i) {
    facts.push_back({StrCat("the value fed to '", ShortName(feeds.inputs[i]), "'"), Fingerprint(feeds.values[i])});
  }
  CheckRanksAgree("data", facts);
}

bool Team::Any(const std::string& what, bool mine) const {
  return size_ == 1 ? mine : std::ranges::max(World::Get().Meet(what, mine)) > 0;
}

std::vector<std::vector<double>> Team::Exchange(const std::string& what, const std::vector<double>& mine) const {
  if (size_ == 1) return {mine};
  World& world = World::Get();
  const int64_t width = std::ssize(mine);
  Tensor all(DType::kDouble, {size_, width});
  std::ranges::copy(mine, all.mutable_values<double>().begin() + rank_ * width);
  all = world.Gather(std::move(all), world.Meet(StrCat(what, ", with ", width, " numbers"), width));
  std::vector<std::vector<double>> rows;
  for (int rank = 0; rank < size_; ++rank) {
    const std::span<const double> row = all.values<double>().subspan(rank * width, width);
    rows.emplace_back(row.begin(), row.end());
  }
  return rows;
}

std::string Team::FirstText(const std::string& what, const std::string& mine) const {
  if (size_ == 1) return mine;
  const std::vector<std::string> all = World::Get().GatherText(what, mine);
  const auto found = std::ranges::find_if_not(all, &std::string::empty);
  return found == all.end() ? "" : *found;
}

DataBatch Team::ReadShare(const BoundData& data, const Dataset& examples, int64_t begin, int64_t batch_size) const {
  if (size_ == 1) return data.Read(examples, begin);
  const int64_t count = std::min(batch_size, examples.size() - begin);
  const auto portion = [&](int rank) { return PortionOf(count, rank, size_); };
  const Portion mine = portion(rank_).size() > 0 ? portion(rank_) : Portion{0, 1};
  DataBatch batch = data.Read(examples.Slice(begin + mine.begin, begin + mine.end), 0);

  // As in one process, the batch ends at the first example of another shape.
  const Share read{batch.size, data.is_fixed() ? 0 : DigestOfExampleShapes(batch)};
  const Dims told = World::Get().Meet("the start of a step", read.number());
  int64_t own = 0;
  batch.size = 0;
  for (int rank = 0; rank < size_ && batch.size == portion(rank).begin && batch.size < count; ++rank) {
    const Share share = Share::From(told[rank]);
    if (share.shapes != Share::From(told[0]).shapes) break;
    batch.size += share.examples;
    if (rank == rank_) own = share.examples;
  }
  World::Get().share = static_cast<double>(own) / static_cast<double>(batch.size);
  return batch;
}

std::vector<double> Team::Evaluate(const Evaluator& evaluator, const Dataset& examples, int64_t batch_size) const {
  const auto [first, last] = PortionOf((examples.size() - 1) / batch_size + 1, rank_, size_);
  const Dataset mine =
      examples.Slice(std::min(examples.size(), first * batch_size), std::min(examples.size(), last * batch_size));
  std::vector<double> means = evaluator.Run(mine), whole(means.size());
  for (double& mean : means) mean *= static_cast<double>(mine.size()) / static_cast<double>(examples.size());
  for (const std::vector<double>& part : Exchange("validation", means))
    std::ranges::transform(whole, part, whole.begin(), std::plus());
  return whole;
}

Position Team::StartTogether(Session& session, const Position& position) const {
  if (size_ == 1) return position;
  ranks_->Synchronize(session);
  const auto from_first = [](const Tensor& mine) {
    return World::Get().FromFirstRank("the broadcast of the run's progress", mine);
  };
  const std::map<std::string, uint64_t> own = session.RandomPositions();
  Tensor names(DType::kString, {std::ssize(own)});
  Dims drawn;
  for (const auto& [node, count] : own) {
    names.mutable_values<String>()[drawn.size()] = node;
    drawn.push_back(static_cast<int64_t>(count));
  }
  names = from_first(names);
  drawn = from_first(Tensor::OfInts(DType::kInt64, drawn)).ToInts();
  std::map<std::string, uint64_t> streams;
  for (int i = 0; i < drawn.size(); ++i) streams[std::string(names.values<String>()[i].view())] = drawn[i];
  RewindRandom(session, streams);
  const Dims numbers = from_first(Tensor::Of({position.step, position.epoch, position.example})).ToInts();
  return {numbers[0], numbers[1], numbers[2]};
}

bool Team::Agrees(const Session& session) const {
  if (size_ == 1) return true;
  uint32_t digest = 0;
  for (const Variable& variable : session.graph()->variables()) {
    if (session.IsInitialized(variable)) digest = Crc32c(Fingerprint(session.GetVariable(variable)), digest);
  }
  const Dims digests = World::Get().Meet("a comparison of the variables", digest);
  return std::ranges::count(digests, digest) == digests.size();
}

}  // namespace sluice::internal
