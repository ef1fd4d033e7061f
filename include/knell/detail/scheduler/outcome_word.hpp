// A deadline's state and due time in one atomic word, so that one compare-and-set decides between any two
// requests.
//
// While the deadline is pending the word is its due time. Three values stand for the final states instead.
// They are instants in the year 1677 (with nanoseconds), far from min() and max(), which programs do use;
// representable() rounds a due time up past them. The word is the whole of what the rule decides on, so
// reading the same value twice (ABA) is harmless.
//
// Threads: thread-safe. Acquire and release let whoever sees an outcome see what its winner did before.
#pragma once

#include <atomic>
#include <chrono>

#include <knell/clock.hpp>
#include <knell/detail/scheduler/atomic.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class outcome_word {
 public:
  static constexpr time_point representable(time_point due) noexcept {
    return is_mark(due) ? mark(state::expired) + duration(1) : due;
  }

  // Before the deadline is shared.
  void open(time_point due) noexcept { word_.store(due, std::memory_order_relaxed); }

  [[nodiscard]] knell::state state() const noexcept {
    return decode(word_.load(std::memory_order_acquire)).state;
  }

  struct result {
    verdict answer;
    knell::state state;  // after the request
    bool decided;        // by this very call: it alone took the deadline out of `pending`
    bool moved;          // this call gave it another due time
  };

  // Applies the rule. A reschedule's time must be representable().
  KNELL_DETAIL_ALWAYS_INLINE result apply(request asked, time_point now) noexcept {
    time_point seen = word_.load(std::memory_order_acquire);
    for (;;) {
      const standing before = decode(seen);
      const auto [answer, after] = transition(before, asked, now);
      if (after == before) return {answer, after.state, false, false};
      const bool final = after.state != state::pending;
      if (word_.compare_exchange_weak(seen, final ? mark(after.state) : after.due, std::memory_order_acq_rel,
                                      std::memory_order_acquire)) {
        return {answer, after.state, final, !final};
      }
    }
  }

 private:
  static constexpr time_point marks_base = (time_point::min)() + duration(0x6b6e656c6c);

  static constexpr time_point mark(knell::state final) noexcept {
    return marks_base + duration(static_cast<int>(final));
  }
  static constexpr bool is_mark(time_point word) noexcept {
    return word > marks_base && word <= mark(state::expired);
  }

  // The rule ignores the due time of a decided deadline.
  static constexpr standing decode(time_point word) noexcept {
    if (!is_mark(word)) return {state::pending, word};
    return {static_cast<knell::state>((word - marks_base).count()), never};
  }

  atomic<time_point> word_{never};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
