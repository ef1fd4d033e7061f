// Runs a stretch of virtual time, stopping the clock at each wake-up on the way.
//
// Threads: everything runs on the caller's thread.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <stdexcept>

#include <knell/clock.hpp>
#include <knell/detail/util/no_limit.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/pollable.hpp>
#include <knell/state.hpp>
#include <knell/testing/manual_clock.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail {

// Matches asio::io_context by its members, so that this header need not include Asio.
template <class Loop>
concept event_loop = requires(Loop& loop) {
  loop.restart();
  { loop.poll_one() } -> std::convertible_to<std::size_t>;
};

template <class Source>
concept runnable = pollable<Source> || event_loop<Source>;

template <runnable Source>
std::size_t run_ready(Source& source) {
  if constexpr (pollable<Source>) {
    return source.poll(no_limit);
  } else {
    // io_context::poll() would never return if a handler kept posting itself, so handlers run one at a time.
    // An io_context stops when it runs out of work, so it has to be restarted.
    constexpr std::size_t slice = 1024;
    std::size_t ran = 0;
    source.restart();
    while (ran < slice && source.poll_one() != 0) ++ran;
    source.restart();
    return ran;
  }
}

template <runnable Source>
time_point wake_of([[maybe_unused]] Source& source) {
  if constexpr (pollable<Source>) return source.next_wake().value_or(never);
  return never;
}

template <runnable Source>
bool reads([[maybe_unused]] Source& source, [[maybe_unused]] const testing::manual_clock& clock) {
  if constexpr (pollable<Source>) return source.now() == clock.now();
  return true;
}

// Polls the sources until none has work, and throws if that never happens. The limit on follow-up handlers
// grows with the first round, so that every handler of a large burst may have follow-ups of its own.
std::size_t run_until_idle(runnable auto&... sources) {
  constexpr std::size_t follow_ups = 1'000'000;
  constexpr std::size_t follow_ups_each = 16;
  const auto round = [&] {
    std::size_t ran = 0;
    ((ran += run_ready(sources)), ...);
    return ran;
  };
  std::size_t total = round();
  const std::size_t most = total + follow_ups + (follow_ups_each * total);
  for (std::size_t ran = total; ran != 0;) {
    ran = round();
    total += ran;
    if (total > most) {
      fail<std::runtime_error>(
          "knell: run_for cannot move on: a handler re-arms forever with no delay "
          "(over a million follow-up handlers ran at one instant)");
    }
  }
  return total;
}

}  // namespace detail

namespace testing {

// Moves `clock` forward by `span`. At each wake-up up to and including the end, polls every source until all
// are idle, so a handler sees `now() == due`. A source is a pollable on this clock, or an io_context.
// Returns the sum of what the polls returned.
//
// Throws std::invalid_argument for a negative span or a pollable on another clock, and std::runtime_error if
// handlers keep re-arming with no delay.
std::size_t run_for(const manual_clock& clock, detail::saturating_duration span,
                    detail::runnable auto&... sources) {
  if (span.get() < duration::zero()) {
    detail::fail<std::invalid_argument>(
        "knell: run_for was given a negative span; to go back, set() the clock");
  }
  if (!(detail::reads(sources, clock) && ...)) {
    detail::fail<std::invalid_argument>(
        "knell: run_for was given a pollable that was not built on this clock");
  }
  const time_point end = detail::saturating_add(clock.now(), span.get());
  // Asking makes every ledger register its effects before any of them takes an outcome up.
  (detail::wake_of(sources), ...);
  std::size_t ran = detail::run_until_idle(sources...);
  for (;;) {
    const time_point wake = (std::min)({time_point(never), detail::wake_of(sources)...});
    if (clock.now() >= end && !detail::is_due(wake, end)) return ran;
    clock.set((std::max)(clock.now(), (std::min)(wake, end)));
    ran += detail::run_until_idle(sources...);
  }
}

}  // namespace testing
}  // namespace knell::inline KNELL_DETAIL_ABI
