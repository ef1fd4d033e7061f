// A mutex for critical sections of well under a microsecond. With std::mutex, two busy threads spend most of
// their time putting each other to sleep and waking each other, and even a single thread pays for an atomic
// read-modify-write to unlock.
//
// Threads: thread-safe. unlock() does not touch the mutex after releasing it, so the next holder may destroy
// it.
#pragma once

#include <atomic>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/timers/scheduler/atomic.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class spin_mutex {
 public:
  KNELL_DETAIL_ALWAYS_INLINE void lock() noexcept {
    if (held_.exchange(true, std::memory_order_acquire)) wait_and_lock();
  }

  void unlock() noexcept { held_.store(false, std::memory_order_release); }

  // Lets a waiter take the mutex between the steps of a long job. A plain unlock() and lock() would not do
  // that, because the holder would take the mutex again before a waiter noticed that it was free.
  void let_others_in() noexcept {
    unlock();
    for (unsigned tries = 0; is_overdue_.load(std::memory_order_relaxed) && tries < longest_courtesy; ++tries)
      spin_wait::pause(tries);
    lock();
  }

 private:
  static constexpr unsigned patience = 32;
  static constexpr unsigned longest_courtesy = spin_wait::spins + spin_wait::yields + 4;

  KNELL_DETAIL_NEVER_INLINE void wait_and_lock() noexcept {
    unsigned tries = 0;
    for (; held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire);
         ++tries) {
      if (tries >= patience && !is_overdue_.load(std::memory_order_relaxed))
        is_overdue_.store(true, std::memory_order_relaxed);
      spin_wait::pause(tries);
    }
    if (tries > patience) is_overdue_.store(false, std::memory_order_relaxed);
  }

  atomic<bool> held_{false};
  std::atomic<bool> is_overdue_{false};  // a hint that somebody has waited for a while
};

// The compiler does not always inline a std::scoped_lock, and the call shows in the time of a wait.
class spin_guard {
 public:
  KNELL_DETAIL_ALWAYS_INLINE explicit spin_guard(spin_mutex& mutex) noexcept : mutex_(mutex) {
    mutex_.lock();
  }
  spin_guard(const spin_guard&) = delete;
  spin_guard& operator=(const spin_guard&) = delete;
  ~spin_guard() { mutex_.unlock(); }

 private:
  spin_mutex& mutex_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
