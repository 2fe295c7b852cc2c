#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "ops/random/philox.h"
#include "sluice/kernel.h"

namespace sluice::internal {

// Tuples of tensors that pass from one run to another. Any thread may use it. A call that has to wait does so on its
// own thread, calling `poll` every few milliseconds, which may throw.
class Queue final : public Resource {
 public:
  using Tuple = std::vector<Tensor>;
  using Poll = FunctionRef<void()>;

  enum class Order : uint8_t { kFirstIn, kRandom, kPriority };  // The lowest first component has priority.
  struct Options {
    friend bool operator==(const Options&, const Options&) = default;

    Order order;
    std::vector<DType> types;
    std::vector<PartialShape> shapes;  // Empty if they are free.
    int64_t capacity;
    int64_t reserve;  // How many stay behind while it is open, so that there are some to choose among.
  };

  Queue(std::string name, Options options, Philox random)
      : name_(std::move(name)), options_(std::move(options)), random_(random) {}

  std::string Describe() const override { return StrCat("queue '", name_, "'"); }
  const Options& options() const { return options_; }
  int64_t size() const;
  bool is_closed() const;

  // Throws kCancelled if it is closed.
  void Put(std::vector<Tuple> tuples, Poll poll);
  // Once it is closed, throws kOutOfRange if fewer than `least` are left. On any failure it keeps what it had.
  std::vector<Tuple> Take(int64_t count, int64_t least, Poll poll);
  void Close(bool cancel_waiting_puts);

 private:
  class Turn;

  void Wait(std::unique_lock<std::mutex>& lock, Poll poll);
  void Insert(Tuple tuple, bool at_front);
  Tuple RemoveNext();

  const std::string name_;
  const Options options_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Tuple> tuples_;
  std::deque<const Turn*> putting_, taking_;  // Calls are served whole, in the order that they came.
  WordStream random_;
  bool closed_ = false, cancelled_ = false;
};

}  // namespace sluice::internal
