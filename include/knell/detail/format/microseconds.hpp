// Stored times are whole microseconds, which every store keeps exactly. `never` stays `never`.
#pragma once

#include <chrono>

#include <knell/clock.hpp>
#include <knell/detail/util/saturate.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Rounds up. What would round past the end of the range is the largest value.
constexpr std::chrono::microseconds to_stored(duration span) noexcept {
  constexpr auto most = std::chrono::floor<std::chrono::microseconds>((duration::max)());
  return span > most ? (std::chrono::microseconds::max)() : saturating_ceil<std::chrono::microseconds>(span);
}

// What lies before the range is its first whole microsecond, so that it is stored again as it was read.
constexpr duration from_stored(std::chrono::microseconds span) noexcept {
  constexpr auto least = std::chrono::ceil<std::chrono::microseconds>((duration::min)());
  return saturating_ceil<duration>(span < least ? least : span);
}

constexpr duration round_up(duration span) noexcept { return from_stored(to_stored(span)); }
constexpr time_point round_up(time_point time) noexcept {
  return time_point(round_up(time.time_since_epoch()));
}

constexpr time_point round_down(time_point time) noexcept {
  return time_point(from_stored(std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch())));
}

// `span` after `start`, and never sooner. If the span is not positive, that time has come at `start`.
constexpr time_point stored_after(time_point start, duration span) noexcept {
  const time_point exact = saturating_add(start, span);
  return span > duration::zero() ? round_up(exact) : round_down(exact);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
