// A set of flags that a thread sleeps on and that other threads raise.
//
// Threads: thread-safe. One thread waits.
#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq {

class waker {
 public:
  struct flags {
    bool woken = false;    // the pollable's next wake-up may have moved
    bool urged = false;    // there is work now
    bool stopped = false;  // unlike the others, wait() never lowers this flag
  };

  void raise(bool flags::* flag) {
    const std::scoped_lock lock(mutex_);
    if (!std::exchange(raised_.*flag, true)) changed_.notify_one();
  }

  // Waits up to `most` for a flag, then returns the raised flags and lowers all but `stopped`. `woken` cannot
  // end the wait before `least` has passed.
  flags wait(duration most, duration least = {}) {
    std::unique_lock lock(mutex_);
    if (least > duration::zero())
      changed_.wait_for(lock, least, [this] { return raised_.urged || raised_.stopped; });
    if (most > least) {
      changed_.wait_for(lock, most - least,
                        [this] { return raised_.woken || raised_.urged || raised_.stopped; });
    }
    return std::exchange(raised_, {.stopped = raised_.stopped});
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  flags raised_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::rabbitmq
