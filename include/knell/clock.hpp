// Time as knell counts it, and the clock that a program injects at run time.
//
// Threads: a clock given to a scheduler is read from every thread that uses the scheduler or its deadlines.
#pragma once

#include <chrono>
#include <concepts>
#include <functional>
#include <type_traits>

#include <knell/detail/util/saturate.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

using time_point = std::chrono::system_clock::time_point;  // UTC
using duration = time_point::duration;

namespace detail {

// A type of its own, so that `never` serves as a timeout although other time points do not.
struct never_t : time_point {
  constexpr never_t() noexcept : time_point((time_point::max)()) {}
};

// A `duration` parameter. Takes any chrono duration, rounding up and saturating; NaN is an error.
class saturating_duration {
 public:
  constexpr saturating_duration() noexcept = default;
  constexpr saturating_duration(never_t /*never*/) noexcept : value_((duration::max)()) {}
  template <class Rep, class Period>
  constexpr saturating_duration(std::chrono::duration<Rep, Period> span)
      : value_(saturating_ceil<duration>(span)) {}

  [[nodiscard]] constexpr duration get() const noexcept { return value_; }

 private:
  duration value_{};
};

// A `time_point` parameter. Takes any system_clock time point, in the same way.
class saturating_time {
 public:
  template <class Duration>
  constexpr saturating_time(std::chrono::time_point<std::chrono::system_clock, Duration> time)
      : value_(saturating_ceil<duration>(time.time_since_epoch())) {}

  [[nodiscard]] constexpr time_point get() const noexcept { return value_; }

 private:
  time_point value_;
};

template <class Clock>
concept tells_time = requires(const Clock& clock) {
  { clock.now() } -> std::convertible_to<time_point>;
};

}  // namespace detail

// The largest time, and the largest timeout. A deadline that is due `never` does not expire.
inline constexpr detail::never_t never{};

// UTC read once, at construction, then moved by steady_clock: a step of the wall clock changes nothing.
// Copies agree with one another.
class monotonic_clock {
 public:
  [[nodiscard]] time_point now() const noexcept {
    return utc_start_ + std::chrono::duration_cast<duration>(std::chrono::steady_clock::now() - start_);
  }

 private:
  time_point utc_start_ = std::chrono::system_clock::now();
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Holds, by value, any copyable object with `time_point now() const`.
class any_clock {
 public:
  // Copyability is asserted rather than required: for a type that has now() and is built from an any_clock,
  // as a scheduler is, that requirement would depend on itself.
  template <detail::tells_time Clock>
  any_clock(const Clock& clock) : read_([clock] { return detail::saturating_time(clock.now()).get(); }) {
    static_assert(std::is_copy_constructible_v<Clock>,
                  "knell: a clock is held by value, so it must be copyable");
  }

  // There is no move, so there is no empty state.
  any_clock(const any_clock&) = default;
  any_clock& operator=(const any_clock&) = default;
  ~any_clock() = default;

  [[nodiscard]] time_point now() const { return read_(); }

 private:
  std::function<time_point()> read_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI
