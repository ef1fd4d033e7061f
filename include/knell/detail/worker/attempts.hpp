// A task's attempts: beginning one, backing off after a failure, parking. Everything here is pure.
//
// Attempts are counted for a whole batch before any runs, so a crash charges the innocent too. Hence a task
// that was interrupted runs alone from then on, and so does every last attempt: only its own crash can park
// it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/state.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

constexpr bool is_ready(const task& owed, time_point now) noexcept {
  return owed.is != phase::parked && is_due(owed.ready_at, now);
}

constexpr bool must_run_alone(const task& owed, const retry_policy& policy) noexcept {
  return owed.alone || owed.attempts >= policy.max_attempts - 1;
}

constexpr duration pause_after(int attempts, const retry_policy& policy) noexcept {
  const duration most = policy.max_delay.get();
  duration pause = policy.first_delay.get();
  for (int i = 1; i < attempts && pause < most; ++i) pause = pause > most / 2 ? most : 2 * pause;
  return pause;
}

inline void begin_attempt(task& owed, const retry_policy& policy) noexcept {
  owed.alone = must_run_alone(owed, policy);
  owed.is = phase::running;
  if (owed.attempts < (std::numeric_limits<int>::max)()) ++owed.attempts;
}

inline void fail_attempt(task& owed, std::string_view error, const retry_policy& policy, time_point now) {
  constexpr std::size_t longest_error = 256;
  owed.error = error.substr(0, longest_error);
  owed.is = owed.attempts >= policy.max_attempts ? phase::parked : phase::waiting;
  owed.ready_at = stored_after(now, pause_after(owed.attempts, policy));
}

// For a task found running by a worker that did not begin it. The lease was its back-off.
inline void recover_attempt(task& owed, const retry_policy& policy) {
  owed.error = "the worker died or stalled during the attempt";
  owed.is = owed.alone && owed.attempts >= policy.max_attempts ? phase::parked : phase::waiting;
  owed.alone = true;
}

// An operator's retry: a fresh set of attempts, under the same idempotency key.
inline void unpark(task& owed, time_point now) noexcept {
  owed.is = phase::waiting;
  owed.attempts = 0;
  owed.ready_at = round_down(now);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
