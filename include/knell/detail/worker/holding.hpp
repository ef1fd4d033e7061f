// One record under a worker's lease: what the store last had, and what the worker has to add to it.
//
// A write is drawn up afresh from those two each time. So when a request has come between, merging is
// reloading and drawing it up again; and a result that is in the store already is not applied twice.
// Threads: one owner; the shift locks.
#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/worker/attempts.hpp>
#include <knell/detail/worker/handlers.hpp>
#include <knell/detail/worker/task_planner.hpp>
#include <knell/state.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// What a write is for. Each stores the results so far, and renews the lease unless it gives the record back.
enum class step {
  renew,
  begin_together,  // begin the tasks that may share a batch
  begin_any,       // this record is the only one in flight
};

struct attempt_result {
  task_id id;
  int attempt;
  std::optional<std::string> error;
  amendment answer;
};

struct lease_draft {
  enum class fate { keep, release, erase, set_aside };

  fate then = fate::keep;
  any_record record = deadline_record();
  std::vector<task_id> begun{};
  std::optional<int> alone_attempts{};  // of the task that waits to run alone
  std::vector<task_id> lacking{};
  std::vector<task> newly_parked{};
};

class holding {
 public:
  using draft = lease_draft;
  using fate = typename draft::fate;

  holding(std::string_view kind, row found)
      : stored(std::move(found)), record(decode(kind, stored)), kind_(kind) {}

  row stored;  // its version is the store's; its other fields are those of the last draft
  std::optional<any_record> record;  // as it is in the store; empty if that is corrupt
  std::vector<attempt_result> results;
  std::optional<int> alone_attempts;
  bool held = true;
  int rounds = 0;

  void reload(row found) {
    stored = std::move(found);
    record = decode(kind_, stored);
  }

  // Also fills in `stored`, ready to be written.
  draft draw_up(step purpose, lease_id lease, const handlers& ours, const worker_options& options,
                time_point now) {
    if (!record) {
      stored.parked = true;
      file(lease_id::none, {never, want::nothing});
      return {fate::set_aside};
    }
    draft next{fate::keep, *record};
    take_results(next.record, options.retry, {now, ours.effects()});
    if (purpose != step::renew) plan(next, purpose, ours, options.retry, now);
    note_parked(next, *record);

    update_retention(next.record, options.retention.get(), now);
    const bool is_spent = is_due(next.record.owed().erase_at.value_or(never), now);
    if (next.then == fate::release && is_spent) next.then = fate::erase;
    encode(next.record, stored.payload, stored);
    if (next.then == fate::keep) {
      file(lease, {stored_after(now, options.lease.get()), want::nothing});
    } else {
      file(lease_id::none, next_wake_up(next.record, now, &ours));
    }
    return next;
  }

 private:
  // A handler can make more work for its own record without end. What is left over waits for the next poll.
  static constexpr int most_rounds = 64;
  std::string_view kind_;

  void file(lease_id lease, wake_up next) noexcept {
    stored.lease = lease;
    stored.wake_at = next.at;
    stored.wants = next.wants;
  }

  void take_results(any_record& into, const retry_policy& policy, const transition_context& here) const {
    for (const attempt_result& result : results) {
      task* const owed = into.owed().find(result.id);
      if (owed == nullptr || owed->is != phase::running || owed->attempts != result.attempt) continue;
      if (result.error) {
        fail_attempt(*owed, *result.error, policy, here.now);
        continue;
      }
      into.owed().remove(result.id);
      if (result.answer) result.answer(into, here);
    }
  }

  void plan(draft& next, step purpose, const handlers& ours, const retry_policy& policy,
            time_point now) const {
    review(next.record, ours, policy, now);
    task_plan ready = plan_tasks(next.record, ours, policy, now);
    next.lacking = std::move(ready.lacking);
    if (rounds >= most_rounds || (ready.together.empty() && ready.alone == nullptr)) {
      next.then = fate::release;
      return;
    }
    if (ready.together.empty() && purpose == step::begin_any) ready.together.push_back(ready.alone);
    if (ready.together.empty()) next.alone_attempts = ready.alone->attempts;
    for (task* const owed : ready.together) {
      begin_attempt(*owed, policy);
      next.begun.push_back(owed->id);
    }
  }

  static void note_parked(draft& next, any_record& before) {
    for (const task& owed : next.record.owed().tasks) {
      if (owed.is != phase::parked) continue;
      const task* const was = before.owed().find(owed.id);
      if (was != nullptr && was->is != phase::parked) next.newly_parked.push_back(owed);
    }
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
