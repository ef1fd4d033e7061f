// One attempt of one task, from the write that counts it to the write that stores its result.
// Its times are on the steady clock.
//
// Threads: the monitor's mutex guards every member except `stop`.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <string>

#include <knell/clock.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/records/model/outbox.hpp>
#include <knell/detail/records/types/stop_state.hpp>
#include <knell/detail/records/worker/handlers.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class leased_record;

// The state of one driver, as its worker sees it. A direct call to poll() passes null in place of this. The
// first four members never change.
struct driver_status {
  bool has_threads = false;  // its blocking handlers run on threads other than the one that polls
  // A turn stores the results of this many finished records or more in a second commit, while it claims
  // others.
  std::size_t overlaps_from = no_limit;
  std::function<void(const std::function<void()>&, const std::function<void()>&)> side_by_side{};
  poster begins{};  // if set, asynchronous handlers are started through it
  bool turning = false;
  bool stopped = false;
  bool ending = false;  // the driver is being destroyed
};

struct run_result {
  using outcome = attempt_report::outcome;

  outcome is = outcome::stopped;
  bool ran = true;  // false if the handler was never called
  std::string error{};
  std::exception_ptr cause{};
  amendment answer{};
  duration pause{};         // for a postponed attempt, how long to wait
  bool holds_name = false;  // so must every effect of its name
  time_point at{};
  // The handler has called complete() and returned. Its next write shows whether its transaction committed,
  // and the attempt is reported only then.
  bool is_in_doubt = false;
  bool saw_stop = false;

  // What such a result becomes if the task is still owed.
  [[nodiscard]] run_result rolled_back() const {
    if (saw_stop) return {.at = at};
    return {.is = outcome::failed,
            .error = "it returned, but the transaction in which it called complete() was not committed",
            .at = at};
  }
};

// The slots that some names share, or that one name has to itself.
struct slot_pool {
  std::size_t own = 0;  // how many, or 0 for the shared slots
  std::size_t active = 0;
  std::size_t waiting = 0;
  std::size_t low_mark = 0;
  std::optional<duration> pace{};  // a moving average of how long a run takes

  [[nodiscard]] bool is_low() const noexcept { return waiting <= low_mark; }
};

struct task_run {
  enum class stage {
    queued,
    running,   // a blocking handler that has timed out stays here, although it already has a result
    answered,  // a pick has answered, and keeps its slot for the `offered` effect that follows
    over,
  };

  task_run(leased_record* record, const task& counted, const task_handler& by, bool suspect)
      : of(record), id(counted.id), attempt(counted.attempts), handler(by), is_suspect(suspect) {}

  leased_record* const of;  // valid until the run is over
  const task_id id;
  const int attempt;
  const task_handler& handler;
  const bool is_suspect;

  stage is = stage::queued;
  slot_pool* pool = nullptr;               // set when it is queued
  std::optional<time_point> permit_end{};  // if its name has a rate, until its handler is called
  time_point start_by{};
  time_point since{};                     // when the run started
  const driver_status* driver = nullptr;  // the driver that started the run
  bool is_inline = false;                 // the run blocks the thread that polls
  bool has_outlasted_lease = false;
  std::optional<run_result> result{};
  bool result_is_stored = false;
  stop_state stop{};

  // Such a run takes a slot only from runs of its own name. One that blocks the polling thread cannot be
  // passed.
  [[nodiscard]] bool is_hung() const noexcept {
    return is == stage::running && has_outlasted_lease && !is_inline && pool->own == 0;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
