// One record under a worker's lease. It holds the record as last seen in the store, and the runs whose
// results the worker has to add to it.
//
// Each write is drafted afresh from those two. So if a request changes the record in the meantime, the worker
// merges by reloading and drafting again, and a result that is already in the store is not applied twice.
// Everything here is pure.
//
// Threads: the monitor's mutex guards every leased_record.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/model/attempts.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/model/task_planner.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/detail/worker/claim_budget.hpp>
#include <knell/detail/worker/task_run.hpp>
#include <knell/detail/worker/worker_rules.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// A planned write of one record, and the changes that the worker must make once the store has accepted it.
struct lease_draft {
  enum class fate { keep, release, erase, set_aside };

  leased_record* of;
  row next;  // the row to write, without its payload
  time_point at;
  std::optional<any_record> record{};
  fate then = fate::set_aside;
  std::vector<task_run*> applied{};  // the runs whose results this write stores
  // The runs that had ended when the write was drafted, and can be forgotten after it. A run that ends later
  // needs another write.
  std::vector<task_run*> spent{};
  std::vector<std::shared_ptr<task_run>> begun{};
  admission refusal = admission::granted;  // why a task that is ready was not begun
  time_point turn_at = never;              // when to look again at the tasks that were not begun
  std::vector<task_id> lacking{};
  bool offer_was_untold = false;
};

class leased_record {
 public:
  enum class standing {
    claiming,  // no write by this worker is known to have been accepted
    held,
    gone,  // released or lost; the record is kept only so that a running task cannot start twice
  };

  leased_record(row found, lease_id ours, const worker_rules& rules) : key(found.key), lease(ours) {
    reload(std::move(found), rules);
  }

  const std::string key;
  const lease_id lease;
  standing is = standing::claiming;
  std::shared_ptr<const std::string> payload;
  std::optional<any_record> record;  // as it is in the store; empty if the row is corrupt
  std::vector<std::shared_ptr<task_run>> runs;
  std::vector<task_id> tried;  // the tasks that have started during this lease
  time_point written_at{};
  time_point turn_at = never;
  std::optional<time_point> locked_at;
  bool is_in_doubt = false;  // a write has failed, but the store may have applied it
  bool may_be_released = false;

  [[nodiscard]] row_version version() const noexcept { return stored_.version; }

  [[nodiscard]] row identity() const { return {key, stored_.version, stored_.lease, stored_.wake_at}; }
  [[nodiscard]] std::size_t bytes() const noexcept { return payload->size() + stored_.body.size(); }

  [[nodiscard]] bool has(task_run::stage wanted) const {
    return std::ranges::any_of(runs, [wanted](const auto& run) { return run->is == wanted; });
  }

  // The time of the oldest result that is not stored, or `never`.
  [[nodiscard]] time_point unsaved_since() const noexcept {
    time_point oldest = is_in_doubt ? written_at : time_point(never);
    for (const auto& run : runs) {
      if (run->result && !run->result_is_stored) oldest = (std::min)(oldest, run->result->at);
      if (run->is == task_run::stage::over && run->result_is_stored) oldest = (std::min)(oldest, written_at);
    }
    return oldest;
  }

  [[nodiscard]] time_point next_lapse() const { return record ? record->next_lapse() : time_point(never); }

  void reload(row found, const worker_rules& rules) {
    record = decode(rules.topic.kind, found);
    payload = std::make_shared<const std::string>(std::exchange(found.payload, {}));
    stored_ = std::move(found);
  }

  // Plans the next write of this record. If `budget` is null, the write begins no task, and a pick's answer
  // is left for a later commit that can also begin the `offered` effect.
  lease_draft draft(const worker_rules& rules, claim_budget* budget, time_point now) {
    lease_draft made{this, stored_, now, record};
    if (!made.record) {
      made.next.parked = true;
      file(made.next, lease_id::none, {never, want::nothing});
      return made;
    }
    any_record& after = *made.record;
    const transition_context here{now, rules.declared.effects()};
    take_results(made, after, rules.options.retry, here, budget != nullptr);
    const bool was_untold = after.owed().has(trigger::offered);
    after.tend(here);
    made.offer_was_untold = was_untold && !after.owed().has(trigger::offered);
    after.owed().see(here);
    recover(after, rules);
    plan(made, after, rules, budget);
    update_retention(after, rules.options.retention.get(), now);

    if (after != record) encode(after, *payload, made.next);
    if (!made.begun.empty() || has(task_run::stage::queued) || has(task_run::stage::running) ||
        (budget == nullptr && has(task_run::stage::answered))) {
      made.then = lease_draft::fate::keep;
      file(made.next, lease, {stored_after(now, rules.lease()), want::nothing});
    } else {
      const bool is_spent = is_due(after.owed().erase_at.value_or(never), now);
      made.then = is_spent ? lease_draft::fate::erase : lease_draft::fate::release;
      file(made.next, lease_id::none, next_wake_up(after, now, &rules.declared));
    }
    return made;
  }

  // Called once the store has accepted the write. The caller must add the runs in `written.begun` to `runs`.
  void accept(lease_draft& written, row_version version) {
    stored_ = std::move(written.next);
    stored_.version = version;
    record = std::move(written.record);
    is = written.then == lease_draft::fate::keep ? standing::held : standing::gone;
    written_at = written.at;
    turn_at = written.turn_at;
    locked_at.reset();
    is_in_doubt = may_be_released = false;
    if (!written.begun.empty()) ++rounds_;
    for (task_run* const run : written.applied) run->result_is_stored = true;
    std::erase_if(runs, [&](const auto& run) { return std::ranges::count(written.spent, run.get()) > 0; });
  }

 private:
  // The most writes under one lease that may begin tasks. A handler could otherwise keep making more work for
  // its own record forever. Work beyond the limit goes back to the topic's queue.
  static constexpr int most_rounds = 64;

  static void file(row& next, lease_id under, wake_up wake) noexcept {
    next.lease = under;
    next.wake_at = wake.at;
    next.wants = wake.wants;
  }

  [[nodiscard]] bool is_in_flight(const task_id& id) const {
    return std::ranges::any_of(
        runs, [&](const auto& run) { return run->is != task_run::stage::over && run->id == id; });
  }

  void take_results(lease_draft& made, any_record& into, const retry_policy& policy,
                    const transition_context& here, bool can_announce) const {
    for (const auto& run : runs) {
      if (!run->result || (run->is == task_run::stage::answered && !can_announce)) continue;
      if (run->is != task_run::stage::running) made.spent.push_back(run.get());
      if (run->result_is_stored) continue;
      made.applied.push_back(run.get());
      task* const owed = into.owed().find(run->id);
      if (owed == nullptr || owed->is != phase::running || owed->attempts != run->attempt) continue;
      take_result(*run->result, *owed, into, policy, here);
    }
  }

  static void take_result(const run_result& result, task& owed, any_record& into, const retry_policy& policy,
                          const transition_context& here) {
    using enum run_result::outcome;
    if (result.is == done) {
      into.owed().remove(task_id(owed.id));
      if (result.answer) result.answer(into, here);
    } else if (result.is == stopped || result.is == postponed) {
      refund_attempt(owed);
      if (result.is == postponed) put_off(owed, result.at, result.pause);
    } else {
      fail_attempt(owed, result.error, result.is == given_up || owed.attempts >= policy.max_attempts);
      put_off(owed, result.at, pause_after(owed.attempts, policy, into.owed().idempotency_key(owed.id)));
    }
  }

  // Handles the tasks that are marked as running but have no run here. Under this worker's lease, such a task
  // was counted by a write whose reply was lost, so its attempt is refunded. Otherwise another worker was
  // interrupted while running it.
  void recover(any_record& after, const worker_rules& rules) const {
    for (task& owed : after.owed().tasks) {
      if (owed.is != phase::running || is_in_flight(owed.id) || !rules.declared.can_run(owed)) continue;
      stored_.lease == lease ? refund_attempt(owed) : recover_attempt(owed, rules.options.retry);
    }
  }

  // A task is not retried under the same lease, so that its retry goes to the back of the topic's queue. The
  // exception is when another running task keeps the record leased anyway.
  [[nodiscard]] bool may_begin(const task_id& id, const worker_rules& rules, time_point now) const {
    duration longest = duration(-1);
    for (const auto& run : runs) {
      if (run->is == task_run::stage::running) longest = (std::max)(longest, time_until(now, run->since));
    }
    if (longest >= rules.lease()) return true;
    return rounds_ < most_rounds && (longest >= duration::zero() || std::ranges::count(tried, id) == 0);
  }

  // Returns the tasks in the order in which to begin them: `offered` effects first, and then the tasks with
  // the fewest attempts.
  std::vector<task*> waiting_tasks(any_record& after) const {
    std::vector<task*> waiting;
    for (task& owed : after.owed().tasks) {
      if (owed.is == phase::parked || is_in_flight(owed.id)) continue;
      const auto rank = [](const task* each) {
        return std::pair(each->id.on != trigger::offered, each->attempts);
      };
      waiting.insert(std::ranges::upper_bound(waiting, rank(&owed), {}, rank), &owed);
    }
    return waiting;
  }

  void plan(lease_draft& made, any_record& after, const worker_rules& rules, claim_budget* budget) {
    const retry_policy& policy = rules.options.retry;
    for (task* const owed : waiting_tasks(after)) {
      const task_handler* const handler = rules.declared.find(owed->id.on, owed->id.name);
      const bool ready = is_due(owed->ready_at, made.at);
      if (handler == nullptr && ready) made.lacking.push_back(owed->id);
      if (handler == nullptr || !may_begin(owed->id, rules, made.at)) continue;
      if (!ready || budget == nullptr) {
        made.turn_at = (std::min)(made.turn_at, owed->ready_at);
        continue;
      }
      const bool has_picks_slot =
          made.begun.empty() && owed->id.on == trigger::offered && has(task_run::stage::answered);
      const admission answer =
          has_picks_slot ? admission::granted
                         : budget->admit(*owed, policy, handler->blocking != nullptr, !made.begun.empty());
      if (answer != admission::granted) {
        made.refusal = answer;
        made.turn_at = (std::min)(made.turn_at, saturating_add(made.at, rules.horizon()));
        continue;
      }
      const bool suspect = is_suspect(*owed, policy);
      begin_attempt(*owed, policy);
      made.begun.push_back(std::make_shared<task_run>(this, *owed, *handler, suspect));
    }
  }

  row stored_;  // without its payload
  int rounds_ = 0;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
