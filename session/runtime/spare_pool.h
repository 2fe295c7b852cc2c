#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/spin_lock.h"

namespace sluice::internal {

// Objects that one run at a time may use, kept for the next. There are as many as there were ever runs at once.
template <typename T>
class SparePool {
 public:
  struct Returner {
    void operator()(T* object) const noexcept {
      const std::lock_guard guard(pool->lock_);
      pool->spares_.emplace_back(object);
    }
    SparePool* pool;
  };
  using Loan = std::unique_ptr<T, Returner>;

  // `make` returns a std::unique_ptr to a new one.
  template <typename Make>
  Loan Borrow(const Make& make) {
    std::unique_lock guard(lock_);
    if (spares_.empty()) {
      spares_.reserve(++made_);  // So that giving one back can't fail.
      guard.unlock();
      return Loan(make().release(), {this});
    }
    Loan loan(spares_.back().release(), {this});
    spares_.pop_back();
    return loan;
  }

 private:
  SpinLock lock_;
  std::vector<std::unique_ptr<T>> spares_;
  size_t made_ = 0;
};

}  // namespace sluice::internal
