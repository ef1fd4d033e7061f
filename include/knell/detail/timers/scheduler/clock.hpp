// The clock of a scheduler, and the translation between its times and the user's.
//
// The default clock never steps, so a pending deadline keeps its remaining time. The user's times are those
// of the wall clock, which differ from it by the sum of the wall clock's steps. A clock that the user injects
// needs no translation.
//
// Threads: thread-safe. `mutex_` keeps two threads from measuring the steps at once.
#pragma once

#include <atomic>
#include <chrono>
#include <ctime>
#include <mutex>
#include <optional>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/time_limit.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class scheduler_clock {
 public:
  explicit scheduler_clock(const any_clock* injected)
      : injected_(injected != nullptr ? std::optional(*injected) : std::nullopt),
        is_manual_(injected_ && access::elapsed(*injected_)),
        start_(injected_ ? injected_->now() : std::chrono::system_clock::now()) {}

  [[nodiscard]] bool is_default() const noexcept { return !injected_; }
  [[nodiscard]] bool is_manual() const noexcept { return is_manual_; }
  [[nodiscard]] time_point start() const noexcept { return start_; }
  [[nodiscard]] time_point now() const { return injected_ ? injected_->now() : default_now(); }

  // A timer's times are steady_clock's. An injected clock is shifted to agree with that clock at the start.
  [[nodiscard]] steady_time steady_now() const {
    return injected_ ? to_steady(injected_->now()) : std::chrono::steady_clock::now();
  }
  [[nodiscard]] steady_time to_steady(time_point time) const noexcept {
    return translated(time, start_, steady_start_);
  }
  [[nodiscard]] time_point from_steady(steady_time time) const noexcept {
    return translated(time, steady_start_, start_);
  }

  [[nodiscard]] time_point from_user(time_point time) const { return shifted(time, -steps()); }
  [[nodiscard]] time_point to_user(time_point time) const { return shifted(time, steps()); }

 private:
  // Two readings of the clocks never agree exactly. A smaller difference is ignored, so that a time reads
  // back as it was given.
  static constexpr std::chrono::milliseconds least_step{1};

  template <class From, class To>
  static To translated(From time, From origin, To new_origin) noexcept {
    if (time == (From::max)()) return (To::max)();
    return saturating_add(new_origin,
                          saturating_ceil<typename To::duration>(saturating_difference(time, origin)));
  }

  [[nodiscard]] time_point default_now() const noexcept {
    return start_ + std::chrono::duration_cast<duration>(std::chrono::steady_clock::now() - steady_start_);
  }

  static time_point shifted(time_point time, duration by) noexcept {
    return by == duration::zero() || time == never ? time : saturating_add(time, by);
  }

  // This is cheap to read, and changes every few milliseconds and at each step.
  static std::chrono::nanoseconds wall_tick() noexcept {
#ifdef CLOCK_REALTIME_COARSE
    timespec time{};
    clock_gettime(CLOCK_REALTIME_COARSE, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
#else
    return std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now().time_since_epoch());
#endif
  }

  [[nodiscard]] duration steps() const {
    if (injected_) return {};
    if (wall_tick() != measured_at_.load(std::memory_order_acquire)) measure();
    return steps_.load(std::memory_order_relaxed);
  }

  KNELL_DETAIL_NEVER_INLINE void measure() const {
    const std::scoped_lock lock(mutex_);
    const std::chrono::nanoseconds tick = wall_tick();
    // The thread may be descheduled between the readings, so they only give bounds.
    const time_point before = default_now();
    const time_point wall = std::chrono::system_clock::now();
    const duration least = wall - default_now();
    const duration known = steps_.load(std::memory_order_relaxed);
    if (known < least - least_step || known > wall - before + least_step)
      steps_.store(least, std::memory_order_relaxed);
    measured_at_.store(tick, std::memory_order_release);
  }

  std::optional<any_clock> injected_;
  bool is_manual_;
  time_point start_;
  steady_time steady_start_ = std::chrono::steady_clock::now();
  mutable std::mutex mutex_;
  mutable std::atomic<duration> steps_{duration::zero()};
  mutable std::atomic<std::chrono::nanoseconds> measured_at_{std::chrono::nanoseconds::zero()};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
