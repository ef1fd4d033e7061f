// A mutex for holds of well under a microsecond. With std::mutex, two busy threads spend most of their time
// putting each other to sleep and waking each other, and even one thread pays for an atomic to unlock.
//
// A waiter spins, then yields, then naps. So nobody has to be woken, and a long hold burns no core.
// Threads: thread-safe. Unlocking is the last access, so the next holder may destroy it.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include <knell/detail/scheduler/atomic.hpp>
#include <knell/detail/util/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class spin_mutex {
 public:
  void lock() noexcept {
    if (held_.exchange(true, std::memory_order_acquire)) wait_and_lock();
  }

  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  static constexpr unsigned spins = 256;
  static constexpr unsigned yields = 16;
  static constexpr std::chrono::microseconds nap{50};

  KNELL_DETAIL_NEVER_INLINE void wait_and_lock() noexcept {
    for (unsigned tries = 0;
         held_.load(std::memory_order_relaxed) || held_.exchange(true, std::memory_order_acquire); ++tries) {
      if (tries < spins) {
        relax();
      } else if (tries < spins + yields) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(nap);
      }
    }
  }

  atomic<bool> held_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
