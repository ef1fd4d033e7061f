// Chrono arithmetic that rounds up and stops at the ends of the range, where std::chrono would overflow.
#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <limits>
#include <ratio>
#include <stdexcept>
#include <type_traits>

#include <knell/detail/base/platform.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

template <class To, std::integral Rep, class Period>
constexpr To saturating_ceil(std::chrono::duration<Rep, Period> from) noexcept {
  using factor = std::ratio_divide<Period, typename To::period>;
  using magnitude = std::common_type_t<std::make_unsigned_t<Rep>, std::uintmax_t>;
  constexpr auto num = static_cast<magnitude>(factor::num);
  constexpr auto den = static_cast<magnitude>(factor::den);
  constexpr auto most = static_cast<magnitude>((To::max)().count());
  static_assert(num < (std::numeric_limits<magnitude>::max)() / den, "knell: this period is too irregular");

  const bool negative = from < from.zero();
  const auto bits = static_cast<magnitude>(+from.count());
  const magnitude size = negative ? 0 - bits : bits;
  const To limit = negative ? (To::min)() : (To::max)();

  if (size / den > most / num) return limit;
  const magnitude whole = size / den * num;
  const magnitude part = ((size % den * num) + (negative ? 0 : den - 1)) / den;
  if (part > most - whole) return limit;
  const To result{static_cast<typename To::rep>(whole + part)};
  return negative ? -result : result;
}

template <class To, std::floating_point Rep, class Period>
constexpr To saturating_ceil(std::chrono::duration<Rep, Period> from) {
  using real = std::common_type_t<Rep, double>;
  using rep = typename To::rep;
  constexpr auto least = static_cast<real>((To::min)().count());
  const real ticks = std::chrono::duration<real, typename To::period>(from).count();
  if (ticks >= static_cast<real>((To::max)().count())) return (To::max)();
  if (ticks <= least) return (To::min)();
  if (ticks > least) {
    const auto truncated = static_cast<rep>(ticks);
    return To{static_cast<real>(truncated) < ticks ? truncated + 1 : truncated};
  }
  fail<std::invalid_argument>("knell: a time or duration is not a number (NaN)");
}

// The largest duration stands for "forever", so it reaches the largest time from any start.
template <class Clock, class Duration>
constexpr auto saturating_add(std::chrono::time_point<Clock, Duration> start, Duration span) noexcept {
  using point = std::chrono::time_point<Clock, Duration>;
  if (span == (Duration::max)()) return (point::max)();
  if (span > Duration::zero() && start > (point::max)() - span) return (point::max)();
  if (span < Duration::zero() && start < (point::min)() - span) return (point::min)();
  return start + span;
}

// Returns the time from `now` until `then`, or zero if `then` is not in the future.
template <class Clock, class Duration>
constexpr Duration time_until(std::chrono::time_point<Clock, Duration> then,
                              std::chrono::time_point<Clock, Duration> now) noexcept {
  if (then <= now) return Duration::zero();
  const bool overflows = now.time_since_epoch() < Duration::zero() && then > now + (Duration::max)();
  return overflows ? (Duration::max)() : then - now;
}

template <class Clock, class Duration>
constexpr Duration saturating_difference(std::chrono::time_point<Clock, Duration> time,
                                         std::chrono::time_point<Clock, Duration> origin) noexcept {
  return time_until(time, origin) - time_until(origin, time);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
