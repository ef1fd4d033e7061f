// One attempt of one task, from the write that counts it to the write that stores its result.
//
// Threads: the worker's mutex guards all of it but `stop`.
#pragma once

#include <exception>
#include <optional>
#include <string>

#include <knell/clock.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/worker/handlers.hpp>
#include <knell/detail/worker/stop_state.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class leased_record;

// Where one driver stands with its worker. A bare poll has none.
struct driver_status {
  bool has_threads = false;  // its blocking handlers run on threads other than the one that polls
  bool turning = false;
  bool stopped = false;
  bool ending = false;  // it is being destroyed
};

struct run_result {
  using outcome = attempt_report::outcome;

  outcome is = outcome::stopped;
  bool ran = true;  // false if the handler was never called
  std::string error{};
  std::exception_ptr cause{};
  amendment answer{};
  duration pause{};  // of one that is postponed
  time_point at{};
};

struct task_run {
  enum class stage {
    queued,
    running,   // a blocking handler that has timed out has its result already
    answered,  // a pick that keeps its slot for the announcement of its offer
    over,
  };

  task_run(leased_record* record, const task& counted, const task_handler& by, bool suspect)
      : of(record), id(counted.id), attempt(counted.attempts), handler(by), is_suspect(suspect) {}

  leased_record* const of;  // valid until it is over
  const task_id id;
  const int attempt;
  const task_handler& handler;
  const bool is_suspect;

  stage is = stage::queued;
  time_point start_by{};
  time_point since{};                     // when it started
  const driver_status* driver = nullptr;  // that started it
  bool is_inline = false;                 // it blocks the thread that polls
  bool hang_is_reported = false;
  std::optional<run_result> result{};
  bool result_is_stored = false;
  stop_state stop{};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
