// --distributed. Without it there is one rank, and these do next to nothing. Every rank must make the same calls.
#pragma once

#include <functional>
#include <optional>

#include "cli/evaluator.h"
#include "cli/train_state.h"
#include "sluice/distributed.h"

namespace sluice::cli {

// Runs `work` as one of the ranks, of which only the first prints. If it throws, this says why and ends them all.
void RunAsRank(const std::function<void(const Ranks&)>& work);
// Says so if a launcher started several processes that are about to train apart.
void NoteIfLaunched();

int Rank();
int RankCount();
// This rank's part of its machine's CPUs.
int ThreadsOfRank();

// These throw kInvalidArgument, naming the difference. Paths may differ, and so may what only concerns speed.
void CheckSameOptions(const CommonFlags& common, const TrainFlags& flags);
void CheckSameModel(const OpenModel& model);
void CheckSameInputs(const Feeds& feeds, const std::optional<Data>& data);

bool AnyRank(const std::string& what, bool mine);
// For each rank, what it gave.
std::vector<std::vector<double>> Exchange(const std::string& what, const std::vector<double>& mine);
// The first that isn't empty.
std::string FirstText(const std::string& what, const std::string& mine);

// This rank's share of the batch at `begin`, with the size of the whole batch. It also sets the rank's weight.
Batch ReadShare(const Data& data, const Dataset& examples, int64_t begin, int64_t batch_size);

// The ranks take whole batches, so the means are one process's.
std::vector<double> EvaluateOnRanks(const Evaluator& evaluator, const Dataset& examples, int64_t batch_size,
                                    size_t metrics);

// Returns rank 0's position, and moves the random streams to where its are.
Position ShareProgress(Session& session, const Position& position);
// Whether every variable has the same bits on every rank.
bool RanksAgree(const Session& session);

}  // namespace sluice::cli
