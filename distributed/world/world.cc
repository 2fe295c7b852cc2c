#include "distributed/world/world.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>

#include "core/float_mode.h"
#include "sluice/attr.h"
#include "sluice/dispatch.h"

namespace sluice::internal {
namespace {

using namespace std::chrono_literals;

// A rank sums this much at a time, so that the terms are still in its cache.
constexpr int64_t kSliceBytes = 512 << 10;
// A caller that waits spins at first, and then naps. The helper thread shares a core with the computation, so it naps
// between all its looks, and for longer while they find nothing done.
constexpr auto kLongestSpin = 20ms;
constexpr auto kNap = 100us, kLongestNap = 800us;

// What a rank says at a meeting.
struct Header {
  uint64_t digest = 0;  // Of the whole of `what`.
  int64_t count = 0;
  double weight = 0;
  char what[168] = {};  // Its start, for an error. The whole header is then three cache lines.
};

// With one rank, every part is where it belongs already.
class Alone final : public MpiModule {
 public:
  Place Join(std::function<void()>) override { return {}; }
  void Leave() override {}
  void Abort(int) override {}
  bool AllowsThreads() const override { return false; }
  void StartAllGather(void*, Parts) override {}
  void StartAllToAll(const void*, Parts, void*, Parts) override {}
  void StartBroadcast(void*, int, int) override {}
  bool IsDone() override { return true; }
} alone;

// Ranges that lie one after another.
struct Layout {
  template <typename SizeOf>
  void Set(int ranks, SizeOf size_of) {
    sizes.resize(ranks);
    offsets.resize(ranks);
    for (int r = 0; r < ranks; ++r) sizes[r] = static_cast<int>(size_of(r));
    std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
  }
  Parts parts() const { return {sizes, offsets}; }

  std::vector<int> sizes, offsets;
};

// Overwrites `own` with the weighted sum of every rank's terms, in the order of the ranks. `others` holds the rest.
template <typename T>
void AddTerms(T* own, const T* others, int64_t size, int rank, std::span<const Header> headers) {
  using Wide = ComputeType<T>;
  constexpr int64_t kBlock = 256;  // The partial sums stay in the first-level cache.
  const auto add = [&](int64_t at, auto count) {
    Wide sum[kBlock] = {};
    for (int r = 0; r < std::ssize(headers); ++r) {
      if (headers[r].weight == 0) continue;
      const T* terms = r == rank ? own + at : others + (r - (r > rank)) * size + at;
      const Wide weight = std::is_integral_v<T> ? Wide{1} : static_cast<Wide>(headers[r].weight);
      for (int64_t i = 0; i < count; ++i) sum[i] += weight * Wide(terms[i]);
    }
    for (int64_t i = 0; i < count; ++i) own[at + i] = T(sum[i]);
  };
  int64_t at = 0;
  for (; at + kBlock <= size; at += kBlock) add(at, std::integral_constant<int64_t, kBlock>());  // Vectorised.
  add(at, size - at);
}

}  // namespace

int LaunchedProcesses() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const char* count = std::getenv(name)) return std::atoi(count);
  }
  return 1;
}

class World::Transfer {
 public:
  char* bytes() { return static_cast<char*>(values.mutable_data()); }

  Tensor values;
  // Each starts at most one of MPI's collectives, and the next runs when that is done.
  std::deque<std::function<void()>> stages;
  std::vector<Header> headers;
  Layout sent, received;
  std::exception_ptr failure;
  bool done = false;
};

World::World() : mpi_(&alone) {}

World& World::Get() {
  static World* const world = new World;  // Never destroyed, since its thread may outlive static objects.
  return *world;
}

void World::Join() {
  const std::lock_guard guard(mutex_);
  if (mpi_ != &alone) throw FailedPrecondition("this process has joined the other ranks already");
  MpiModule& mpi = LoadMpiModule();
  const Place place = mpi.Join([this] { OnFinalize(); });
  if (place.size == 1 && LaunchedProcesses() > 1) {
    throw FailedPrecondition("the launcher started ", LaunchedProcesses(), " processes, but MPI sees only this one. ",
                             "Use the mpirun of the MPI library that sluice was built with, or `srun --mpi=pmix`.");
  }
  mpi_ = &mpi;
  place_ = place;
  share = 1.0 / place.size;
  if (place.size > 1 && mpi.AllowsThreads())
    helper_ = std::jthread([this](const std::stop_token& stop) { KeepAdvancing(stop); });
}

void World::Disconnect(bool failed) {
  // A rank that has more to do is told so by each meeting that it comes to, until it leaves too.
  for (bool all_left = false; !failed && !all_left;) {
    try {
      Meet("the end of its work");
      all_left = true;
    } catch (const Error& error) {
      failed = error.code() != Code::kInvalidArgument;
    }
  }
  helper_ = {};
  const std::lock_guard guard(mutex_);
  if (!queue_.empty()) abandoned_.emplace_back(queue_.front(), std::move(received_));
  if (!failed) mpi_->Leave();
  queue_.clear();
  mpi_ = &alone;
}

void World::OnFinalize() {
  if (mpi_ == &alone) return;  // It has let go after a failure.
  Disconnect(/*failed=*/false);
  const std::lock_guard guard(mutex_);
  finalized_ = true;
}

void World::Leave(bool failed) {
  if (!finalized_) Disconnect(failed);
  const std::lock_guard guard(mutex_);
  place_ = {};
  share = 1;
  out_of_step_ = false;
  finalized_ = false;
}

void World::Abort(int status) {
  const std::lock_guard guard(mutex_);
  mpi_->Abort(status);
  std::_Exit(status);
}

std::shared_ptr<World::Transfer> World::NewTransfer(Tensor values) const {
  auto transfer = std::make_shared<Transfer>();
  transfer->values = std::move(values);
  return transfer;
}

void World::AddMeeting(Transfer& transfer, const std::string& what, int64_t count, double weight) {
  transfer.headers.resize(place_.size);
  Header& mine = transfer.headers[place_.rank] = {AttrName(what).hash(), count, weight};
  what.copy(mine.what, sizeof mine.what - 1);
  transfer.stages.emplace_back([this, &transfer] {
    transfer.sent.Set(place_.size, [](int) { return sizeof(Header); });
    mpi_->StartAllGather(transfer.headers.data(), transfer.sent.parts());
  });
  transfer.stages.emplace_back([&transfer] {
    const std::vector<Header>& all = transfer.headers;
    const auto odd = std::ranges::find_if(all, [&](const Header& other) { return other.digest != all[0].digest; });
    if (odd == all.end()) return;
    transfer.failure = std::make_exception_ptr(
        InvalidArgument("the ranks must run the same collectives in the same order, but rank 0 has come to ",
                        all[0].what, " and rank ", odd - all.begin(), " to ", odd->what));
  });
}

// Each rank sums one slice and hands it round. MPI's own all-reduce promises neither the same bits on every rank nor an
// order of summation, and it knows no weights and no 16-bit floats.
void World::AddSum(Transfer& transfer, int64_t begin, int64_t end) {
  const int ranks = place_.size, rank = place_.rank;
  const int64_t width = SizeOf(transfer.values.dtype());
  const auto slice = [=](int r) { return ((end - begin) * (r + 1) / ranks - (end - begin) * r / ranks) * width; };
  transfer.stages.emplace_back([=, this, &transfer] {
    transfer.sent.Set(ranks, slice);
    transfer.sent.sizes[rank] = 0;
    transfer.received.Set(ranks, [&](int r) { return r == rank ? 0 : slice(rank); });
    const int64_t needed = slice(rank) * (ranks - 1);
    if (!received_ || received_.size() < needed) received_ = Tensor(DType::kUInt8, {needed});
    mpi_->StartAllToAll(transfer.bytes() + begin * width, transfer.sent.parts(), received_.mutable_data(),
                        transfer.received.parts());
  });
  transfer.stages.emplace_back([=, this, &transfer] {
    transfer.sent.Set(ranks, slice);
    char* const start = transfer.bytes() + begin * width;
    const FlushSubnormals flush;
    Dispatch<FloatTypes::With<int32_t, int64_t>>(transfer.values.dtype(), [&]<typename T>() {
      AddTerms(reinterpret_cast<T*>(start + transfer.sent.offsets[rank]), static_cast<const T*>(received_.data()),
               slice(rank) / width, rank, transfer.headers);
    });
    mpi_->StartAllGather(start, transfer.sent.parts());
  });
}

std::shared_ptr<World::Transfer> World::StartSum(const std::string& what, Tensor values, double weight) {
  const int64_t size = values.size();
  const int64_t step = std::min<int64_t>(kSliceBytes * place_.size, INT_MAX) / SizeOf(values.dtype());
  auto transfer = NewTransfer(std::move(values));
  AddMeeting(*transfer, what, 0, weight);
  for (int64_t begin = 0; begin < size; begin += step) AddSum(*transfer, begin, std::min(size, begin + step));
  Enqueue(transfer);
  has_work_.notify_one();
  return transfer;
}

Dims World::Meet(const std::string& what, int64_t count, const Poll& poll) {
  const auto transfer = NewTransfer({});
  AddMeeting(*transfer, what, count, 0);
  Run(transfer, poll);
  Dims counts;
  for (const Header& header : transfer->headers) counts.push_back(header.count);
  return counts;
}

Tensor World::Gather(Tensor all, const Dims& counts, const Poll& poll) {
  if (all.byte_size() > INT_MAX) {
    throw Unimplemented("MPI can gather less than 2 GiB at once, but the ranks have ", all.byte_size(), " bytes");
  }
  const auto transfer = NewTransfer(std::move(all));
  transfer->sent.Set(place_.size, [&](int r) { return counts[r] * SizeOf(transfer->values.dtype()); });
  transfer->stages.emplace_back([this, &t = *transfer] { mpi_->StartAllGather(t.bytes(), t.sent.parts()); });
  return Run(transfer, poll);
}

Tensor World::Broadcast(Tensor values, int root, const Poll& poll) {
  constexpr size_t kMostBytes = 1 << 30;  // MPI counts in ints.
  const size_t bytes = values.byte_size();
  const auto transfer = NewTransfer(std::move(values));
  for (size_t at = 0; at < bytes; at += kMostBytes) {
    transfer->stages.emplace_back([=, this, &t = *transfer] {
      mpi_->StartBroadcast(t.bytes() + at, static_cast<int>(std::min(kMostBytes, bytes - at)), root);
    });
  }
  return Run(transfer, poll);
}

std::vector<std::string> World::GatherText(const std::string& what, std::string_view mine) {
  const Dims sizes = Meet(what, std::ssize(mine));
  std::vector<int64_t> starts(sizes.size() + 1);
  std::inclusive_scan(sizes.begin(), sizes.end(), starts.begin() + 1);
  Tensor all(DType::kUInt8, {starts.back()});
  mine.copy(static_cast<char*>(all.mutable_data()) + starts[place_.rank], mine.size());
  all = Gather(std::move(all), sizes);
  std::vector<std::string> texts(sizes.size());
  for (int r = 0; r < sizes.size(); ++r) texts[r].assign(static_cast<const char*>(all.data()) + starts[r], sizes[r]);
  return texts;
}

Tensor World::FromFirstRank(const std::string& what, const Tensor& value) {
  const bool is_first = place_.rank == 0;
  Dims form;  // Its sizes, and then its type.
  if (is_first && value) {
    form = value.shape().dims();
    form.push_back(static_cast<int64_t>(value.dtype()));
  }
  const int64_t length = Meet(what, form.size())[0];
  if (length == 0) return {};
  form = Broadcast(is_first ? Tensor::OfInts(DType::kInt64, form) : Tensor(DType::kInt64, {length}), 0).ToInts();
  const auto dtype = static_cast<DType>(form.back());
  form.erase(form.size() - 1);
  if (IsPlain(dtype)) return Broadcast(is_first ? value : Tensor(dtype, form), 0);
  if (dtype != DType::kString) throw Unimplemented("a tensor of ", dtype, " can't go from one rank to another");

  Tensor strings = is_first ? value.Clone() : Tensor(dtype, form);
  for (String& text : strings.mutable_values<String>()) text = GatherText(what, text.view())[0];
  return strings;
}

Tensor World::Run(const std::shared_ptr<Transfer>& transfer, const Poll& poll) {
  Enqueue(transfer);
  return Wait(*transfer, poll);
}

void World::Enqueue(const std::shared_ptr<Transfer>& transfer) {
  const std::lock_guard guard(mutex_);
  if (finalized_ && place_.size > 1)
    throw FailedPrecondition("the program has called MPI_Finalize, so this rank can no longer reach the others");
  if (out_of_step_) throw Error(Code::kAborted, "the ranks are out of step, since an earlier collective was cut short");
  queue_.push_back(transfer);
  Advance();
}

bool World::Advance() {
  bool moved = false;
  try {
    for (; !queue_.empty() && !out_of_step_ && mpi_->IsDone(); moved = true) {
      Transfer& transfer = *queue_.front();
      if (transfer.stages.empty() || transfer.failure) {
        transfer.done = true;
        queue_.pop_front();
      } else {
        transfer.stages.front()();
        transfer.stages.pop_front();
      }
    }
  } catch (...) {
    out_of_step_ = true;
    for (const auto& transfer : queue_) transfer->failure = std::current_exception();
  }
  return moved;
}

Tensor World::Wait(Transfer& transfer, const Poll& poll) {
  const auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  ++waiters_;
  try {
    for (Advance(); !transfer.done && !out_of_step_; Advance()) {
      if (poll) poll();
      lock.unlock();
      if (std::chrono::steady_clock::now() - start < kLongestSpin) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(kNap);
      }
      lock.lock();
    }
  } catch (...) {
    out_of_step_ = true;
    transfer.failure = std::current_exception();
  }
  if (--waiters_ == 0 && !queue_.empty()) has_work_.notify_one();
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (!transfer.done) throw Error(Code::kAborted, "another collective was cut short while this one waited");
  return std::move(transfer.values);
}

void World::KeepAdvancing(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto is_needed = [&] { return !queue_.empty() && waiters_ == 0 && !out_of_step_; };
  for (auto nap = kNap; has_work_.wait(lock, stop, is_needed) && !stop.stop_requested();) {
    nap = Advance() ? kNap : std::min(2 * nap, kLongestNap);
    lock.unlock();
    std::this_thread::sleep_for(nap);
    lock.lock();
  }
}

}  // namespace sluice::internal
