// A thread that calls a function at an interval of real time, for as long as this object lives.
//
// Threads: `mutex_` guards `stopped_`. The function must not throw.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include <knell/clock.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class heartbeat {
 public:
  heartbeat(duration interval, std::function<void()> beat)
      : thread_([this, interval, act = std::move(beat)] {
          while (pause(interval)) act();
        }) {}
  heartbeat(const heartbeat&) = delete;
  heartbeat& operator=(const heartbeat&) = delete;

  ~heartbeat() {
    {
      const std::scoped_lock lock(mutex_);
      stopped_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

 private:
  // False once stopped.
  bool pause(duration interval) {
    std::unique_lock lock(mutex_);
    return !changed_.wait_for(lock, interval, [this] { return stopped_; });
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopped_ = false;
  std::thread thread_;  // last, since it uses the rest
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
