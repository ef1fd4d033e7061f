// Polls a pollable from one thread of its own, which sleeps until the next wake-up.
//
// Threads: `mutex_` guards the two flags and is never held while polling.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/loop_thread.hpp>
#include <knell/detail/driver/poll_step.hpp>
#include <knell/pollable.hpp>

namespace knell::inline v1 {
namespace detail {

class thread_loop final : public driver_base {
 public:
  explicit thread_loop(pollable auto& source) : step_(source, *this) {}

  void run() {
    bool going = true;
    while (going) going = pause(step_.turn());
  }

  void wake() override { raise(woken_); }
  void stop() { raise(stopped_); }
  void release() noexcept { step_.release(); }

 private:
  void raise(bool& flag) {
    const std::scoped_lock lock(mutex_);
    flag = true;
    changed_.notify_one();
  }

  // False once stopped.
  bool pause(std::optional<duration> sleep) {
    std::unique_lock lock(mutex_);
    const auto roused = [this] { return woken_ || stopped_; };
    if (!sleep) {
      changed_.wait(lock, roused);
    } else if (*sleep > duration::zero()) {
      changed_.wait_for(lock, *sleep, roused);
    }
    woken_ = false;
    return !stopped_;
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool stopped_ = false;
  poll_step step_;  // last, since wake() may be called as soon as it exists
};

}  // namespace detail

// The destructor waits for the slice of handlers that is running, unless called from one. What is pending
// stays pending.
class thread_driver {
 public:
  // Throws std::logic_error if `source` has a driver already.
  explicit thread_driver(pollable auto& source) : thread_(std::make_shared<detail::thread_loop>(source)) {}

 private:
  detail::loop_thread<detail::thread_loop> thread_;
};

}  // namespace knell::inline v1
