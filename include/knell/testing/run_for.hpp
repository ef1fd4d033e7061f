// Runs a stretch of a test's time, stopping the clock at each wake-up on the way. The clock is a manual_clock
// or a virtual_time.
//
// Threads: the sources are polled on the caller's thread.
#pragma once

#include <concepts>
#include <cstddef>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/testing/manual_pace.hpp>
#include <knell/detail/testing/runner.hpp>
#include <knell/state.hpp>
#include <knell/testing/manual_clock.hpp>

namespace knell::inline KNELL_DETAIL_ABI::testing {

// Moves `clock` forward by `span`. At each wake-up up to and including the end, polls every source until
// nothing can run, so a handler sees `now() == due`. A source is a pollable on this clock, or an io_context.
// If that is told to stop(), this returns at once. Returns the sum of what the polls returned.
//
// Throws what a handler of a scheduler with no on_error throws. Throws std::invalid_argument for a negative
// span or a pollable on another clock, and std::runtime_error if time cannot move on.
std::size_t run_for(const detail::test_clock auto& clock, detail::saturating_duration span,
                    detail::runnable auto&... sources) {
  detail::runner runner(clock, sources...);
  runner.run(span.get(), [] { return false; });
  return runner.ran();
}

// Like run_for, but stops the clock as soon as `is_done` holds while nothing can run. Returns false if that
// has not happened within `limit`.
bool run_until(const detail::test_clock auto& clock, detail::saturating_duration limit,
               std::predicate auto is_done, detail::runnable auto&... sources) {
  return detail::runner(clock, sources...).run(limit.get(), is_done);
}

// Runs what is ready now, and then moves the clock to the next thing that is due and runs that. Returns false
// if there is none.
bool run_next(const detail::test_clock auto& clock, detail::runnable auto&... sources) {
  return detail::runner(clock, sources...).run_next();
}

}  // namespace knell::inline KNELL_DETAIL_ABI::testing
