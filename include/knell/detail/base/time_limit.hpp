// How long a call to a server may still take, in real time.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <condition_variable>
#include <mutex>
#include <thread>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

using steady_time = std::chrono::steady_clock::time_point;

class time_limit {
 public:
  explicit time_limit(duration span) noexcept
      : end_(saturating_add(std::chrono::steady_clock::now(), saturating_ceil<steady_time::duration>(span))) {
  }

  [[nodiscard]] steady_time end() const noexcept { return end_; }
  [[nodiscard]] bool reached() const noexcept { return std::chrono::steady_clock::now() >= end_; }

  [[nodiscard]] duration left() const noexcept {
    return saturating_ceil<duration>(time_until(end_, std::chrono::steady_clock::now()));
  }

 private:
  steady_time end_;
};

// Returns whether `test` became true within the limit. Each wait lasts at most an hour, because the standard
// library may convert the end of a wait to another clock, and a distant end would overflow.
bool wait_within(const time_limit& limit, std::condition_variable& changed,
                 std::unique_lock<std::mutex>& lock, const std::predicate auto& test) {
  while (!test()) {
    if (limit.reached()) return false;
    changed.wait_for(lock, (std::min)(limit.left(), duration(std::chrono::hours(1))));
  }
  return true;
}

// Pauses and calls `again`, until `is_done` holds or `span` has passed.
void retry_until(const std::predicate auto& is_done, duration span, duration pause,
                 const std::invocable auto& again) {
  for (const time_limit limit(span); !is_done() && !limit.reached(); again())
    std::this_thread::sleep_for(pause);
}

// Pauses between tries of something that keeps failing: from 10 ms, doubling up to a second.
class back_off {
 public:
  static constexpr duration least = std::chrono::milliseconds(10);
  static constexpr duration most = std::chrono::seconds(1);

  duration next() noexcept { return last_ = std::clamp(2 * last_, least, most); }
  void reset() noexcept { last_ = duration::zero(); }

 private:
  duration last_{};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
