// How a scheduler's threads synchronise. The test that explores every interleaving substitutes its own
// atomics and threads through KNELL_DETAIL_ATOMIC, so that it runs the same code as users do.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// One pause of a thread that waits for another. It spins, then yields, and then sleeps briefly, so the other
// thread never has to wake it, and a long wait does not keep a core busy.
struct spin_wait {
  static constexpr unsigned spins = 256;
  static constexpr unsigned yields = 128;

  static void pause(unsigned tries) noexcept {
    if (tries < spins) {
      relax();
    } else if (tries < spins + yields) {
      std::this_thread::yield();
    } else {
      const real_pause real(time_hold::kind::spin);
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
};

#ifdef KNELL_DETAIL_ATOMIC

template <class T>
using atomic = KNELL_DETAIL_ATOMIC::atomic<T>;
using KNELL_DETAIL_ATOMIC::await_change;
using KNELL_DETAIL_ATOMIC::this_thread;

#else

template <class T>
using atomic = std::atomic<T>;

template <class T>
void await_change(const atomic<T>& watched, T from) noexcept {
  for (unsigned tries = 0; watched.load(std::memory_order_acquire) == from; ++tries) spin_wait::pause(tries);
}

inline std::thread::id this_thread() noexcept { return std::this_thread::get_id(); }

#endif

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
