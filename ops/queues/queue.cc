#include "ops/queues/queue.h"

#include <algorithm>

namespace sluice::internal {

// A place in a line, which is made and given up with the queue locked.
class Queue::Turn {
 public:
  Turn(Queue& queue, std::deque<const Turn*>& line) : queue_(queue), line_(line) { line.push_back(this); }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    std::erase(line_, this);
    queue_.changed_.notify_all();
  }

  bool is_first() const { return line_.front() == this; }

 private:
  Queue& queue_;
  std::deque<const Turn*>& line_;
};

int64_t Queue::size() const {
  const std::lock_guard guard(mutex_);
  return std::ssize(tuples_);
}

bool Queue::is_closed() const {
  const std::lock_guard guard(mutex_);
  return closed_;
}

void Queue::Wait(std::unique_lock<std::mutex>& lock, Poll poll) {
  constexpr std::chrono::milliseconds kPollInterval(2);
  changed_.wait_for(lock, kPollInterval);
  poll();
}

void Queue::Insert(Tuple tuple, bool at_front) {
  auto place = at_front ? tuples_.begin() : tuples_.end();
  if (options_.order == Order::kPriority) {
    place =
        std::ranges::upper_bound(tuples_, tuple[0].ToInt(), {}, [](const Tuple& other) { return other[0].ToInt(); });
  }
  tuples_.insert(place, std::move(tuple));
  changed_.notify_all();
}

Queue::Tuple Queue::RemoveNext() {
  const bool shuffles = options_.order == Order::kRandom;
  if (shuffles) std::swap(tuples_[random_.Next() % tuples_.size()], tuples_.back());
  Tuple tuple = std::move(shuffles ? tuples_.back() : tuples_.front());
  if (shuffles) {
    tuples_.pop_back();
  } else {
    tuples_.pop_front();
  }
  changed_.notify_all();
  return tuple;
}

void Queue::Put(std::vector<Tuple> tuples, Poll poll) {
  std::unique_lock lock(mutex_);
  if (closed_ && !tuples.empty()) throw Cancelled(Describe(), " is closed");
  const Turn turn(*this, putting_);
  for (Tuple& tuple : tuples) {
    while (!cancelled_ && (!turn.is_first() || std::ssize(tuples_) >= options_.capacity)) Wait(lock, poll);
    if (cancelled_) throw Cancelled(Describe(), " is closed");
    Insert(std::move(tuple), /*at_front=*/false);
  }
}

std::vector<Queue::Tuple> Queue::Take(int64_t count, int64_t least, Poll poll) {
  std::unique_lock lock(mutex_);
  const Turn turn(*this, taking_);
  std::vector<Tuple> taken;
  try {
    while (std::ssize(taken) < count) {
      const bool ended = closed_ && putting_.empty();
      if (turn.is_first() && std::ssize(tuples_) > (closed_ ? 0 : options_.reserve)) {
        taken.push_back(RemoveNext());
      } else if (!turn.is_first() || !ended) {
        Wait(lock, poll);
      } else if (std::ssize(taken) >= least) {
        break;
      } else {
        throw OutOfRange(Describe(), " is closed, and has ", taken.size(), " of the ", count, " elements asked for");
      }
    }
  } catch (const Error&) {
    for (; !taken.empty(); taken.pop_back()) Insert(std::move(taken.back()), /*at_front=*/true);
    throw;
  }
  return taken;
}

void Queue::Close(bool cancel_waiting_puts) {
  const std::lock_guard guard(mutex_);
  closed_ = true;
  cancelled_ |= cancel_waiting_puts;
  changed_.notify_all();
}

}  // namespace sluice::internal
