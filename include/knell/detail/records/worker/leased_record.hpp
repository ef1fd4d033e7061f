// One record under a worker's lease. It holds the record as last seen in the store, and the runs whose
// results the worker has to add to it.
//
// Each write is drafted afresh from those two. So if a request changes the record in the meantime, the worker
// merges by reloading and drafting again, and a result that is already in the store is not applied twice.
// Everything here is pure. The times that it keeps are on the steady clock.
//
// Threads: the monitor's mutex guards every leased_record.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/attempts.hpp>
#include <knell/detail/records/model/outbox.hpp>
#include <knell/detail/records/model/task_planner.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/records/worker/claim_budget.hpp>
#include <knell/detail/records/worker/task_run.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// A planned write of one record, and the changes that the worker must make once the store has accepted it.
struct lease_draft {
  // A draft that is withheld is not sent, and is then treated as if its row were locked.
  enum class fate { keep, release, erase, set_aside, withhold };

  leased_record* of;
  row next;  // the row to write, without its payload
  draft_terms terms;
  std::optional<any_record> record{};
  fate then = fate::set_aside;
  std::vector<task_run*> applied{};      // the runs whose results this write stores
  std::vector<task_run*> rolled_back{};  // those among them whose complete() was not committed
  // The runs that had ended when the write was drafted, and can be forgotten after it. A run that ends later
  // needs another write.
  std::vector<task_run*> spent{};
  std::vector<std::shared_ptr<task_run>> begun{};
  admission refusal = admission::granted;  // why a task that is ready was not begun
  time_point turn_at = never;              // when to look again at the tasks that were not begun
  std::vector<task> lacking{};
  std::vector<task> deferred{};  // the tasks that are ready, and wait for a limit

  std::string too_large{};
};

class leased_record {
 public:
  enum class standing {
    claiming,  // no write by this worker is known to have been accepted
    held,
    gone,  // released or lost; the record is kept only so that a running task cannot start twice
  };

  leased_record(row found, lease_id ours, const worker_setup& setup) : key(found.key), lease(ours) {
    reload(std::move(found), setup);
    if (!record) return;
    for (const task& each : record->owed().tasks) {
      if (each.is == phase::running) left_running_.push_back(attempt_name(*record, each));
    }
  }

  const std::string key;
  const lease_id lease;
  standing is = standing::claiming;
  std::shared_ptr<const std::string> payload;
  std::shared_ptr<const any_record> record;  // as it is in the store; null if the row is corrupt
  std::vector<std::shared_ptr<task_run>> runs;
  std::vector<task_id> tried;  // the tasks that have started during this lease
  std::vector<task> deferred;
  time_point written_at = (time_point::min)();
  time_point turn_at = never;
  time_point lapse_at = never;
  std::optional<time_point> locked_at;
  bool is_in_doubt = false;  // a write has failed, but the store may have applied it
  bool may_be_released = false;
  bool was_set_apart = false;
  bool is_chore = false;  // it is only to be erased or filed anew, and takes no slot

  [[nodiscard]] row_version version() const noexcept { return stored_.version; }

  // Whether a write would only leave the record waiting for a limit, as it is. One that ends an interrupted
  // attempt does more: until it is stored, that task seems to need the slot which the waiting one needs.
  [[nodiscard]] bool is_left_waiting(const lease_draft& by) const {
    const auto running = [](const any_record& of) {
      return std::ranges::count(of.owed().tasks, phase::running, &task::is);
    };
    return !by.deferred.empty() && by.record && running(*by.record) == running(*record) &&
           by.next.in == stored_.in && by.next.wake_at == stored_.wake_at && by.next.state == stored_.state &&
           is_queued(by.next) == is_queued(stored_) && by.begun.empty();
  }

  [[nodiscard]] row identity() const { return {key, stored_.version}; }
  [[nodiscard]] std::size_t bytes() const noexcept { return payload->size() + stored_.body.size(); }

  [[nodiscard]] bool has(task_run::stage wanted) const {
    return std::ranges::any_of(runs, [wanted](const auto& run) { return run->is == wanted; });
  }

  // Whether every effect that the record owed is done, so that its next write would begin nothing.
  [[nodiscard]] bool is_finished() const {
    const auto is_done = [](const std::shared_ptr<task_run>& run) {
      return run->is == task_run::stage::over && run->result &&
             run->result->is == run_result::outcome::done && !is_question(run->id.on);
    };
    return is == standing::held && record && runs.size() == record->owed().tasks.size() &&
           std::ranges::all_of(runs, is_done);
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

  void reload(row found, const worker_setup& setup) {
    record = shared(decode(setup.topic.kind, found));
    payload = std::make_shared<const std::string>(std::exchange(found.payload, {}));
    stored_ = std::move(found);
  }

  // Plans a write that leaves the record for an operator. `too_large` is the store's message, if that is why.
  lease_draft set_aside(const draft_terms& terms, std::string too_large = {}) {
    lease_draft made{this, stored_, terms};
    made.next.lease = lease_id::none;
    made.next.parked = true;
    wake_up{lane::none, never}.file(made.next);
    if (!too_large.empty()) made.next.body.clear();
    made.too_large = std::move(too_large);
    return made;
  }

  // Plans the next write of this record. If `budget` is null, the write begins no task, and a pick's answer
  // is left for a later commit that can also begin the `offered` effect. The tasks of the `stalled` names are
  // left for other workers.
  lease_draft draft(const worker_setup& setup, claim_budget* budget, const draft_terms& terms,
                    std::span<const std::string> stalled) {
    if (!record) return set_aside(terms);
    lease_draft made{this, stored_, terms, *record};
    made.next.lease = lease_id::none;
    claim_budget nothing;
    if (budget != nullptr && terms.topic->custody != custody::here) budget = &nothing;
    if (is_chore) budget = nullptr;
    any_record& after = *made.record;
    outbox& owed = after.owed();
    const transition_context here = terms.here();
    take_results(made, after, setup, budget != nullptr);
    owed.follow_renames(here.rules, [this](const task& each) { return !is_in_flight(each.id); });
    after.tend(here);
    if (setup.declared.takes_up_outcomes() && !is_chore) owed.take_up(here.rules);
    recover(after, setup, here.now);
    if (!is_chore) plan(made, after, setup, budget, stalled);
    note_finish(after, here.now);

    const bool keeps = !made.begun.empty() || has(task_run::stage::queued) || has(task_run::stage::running) ||
                       (budget == nullptr && has(task_run::stage::answered));
    owed.lease = keeps ? round_up(setup.lease()) : duration::zero();
    if (after != *record || !is_current(stored_)) encode(after, *payload, made.next);
    if (keeps) {
      made.then = lease_draft::fate::keep;
      made.next.lease = lease;
      wake_up{lane::leased, stored_after(here.now, setup.lease()), failures_of(owed)}.file(made.next);
    } else {
      made.then = is_due(erasable_at(owed, here.rules), here.now) ? lease_draft::fate::erase
                                                                  : lease_draft::fate::release;
      next_wake_up(after, here, is_chore ? filer{true} : filer{true, &setup.declared, stalled})
          .file(made.next);
    }
    return made;
  }

  // Called once the store has accepted the write. The caller must add the runs in `written.begun` to `runs`.
  void accept(lease_draft& written, row_version version) {
    stored_ = std::move(written.next);
    stored_.version = version;
    record = shared(std::move(written.record));
    is = written.then == lease_draft::fate::keep ? standing::held : standing::gone;
    written_at = written.terms.now.steady;
    lapse_at =
        record ? written.terms.now.to_steady(record->next_lapse(*written.terms.topic)) : time_point(never);
    turn_at = written.turn_at;
    deferred = std::move(written.deferred);
    locked_at.reset();
    is_in_doubt = may_be_released = false;
    if (!written.begun.empty()) ++rounds_;
    for (task_run* const run : written.applied) run->result_is_stored = true;
    for (const auto& run : runs) {
      if (record && is_stale(*run, *record)) run->stop.request();
    }
    std::ranges::sort(written.spent);
    std::erase_if(runs,
                  [&](const auto& run) { return std::ranges::binary_search(written.spent, run.get()); });
  }

 private:
  // The most writes under one lease that may begin tasks. A handler could otherwise keep making more work for
  // its own record forever. Work beyond the limit goes back to the topic's queue.
  static constexpr int most_rounds = 64;

  static std::shared_ptr<const any_record> shared(std::optional<any_record>&& own) {
    return own ? std::make_shared<const any_record>(std::move(*own)) : nullptr;
  }

  static std::string attempt_name(const any_record& of, const task& owed) {
    return of.owed().idempotency_key(owed) + std::to_string(owed.attempts);
  }

  [[nodiscard]] bool is_in_flight(const task_id& id) const {
    return std::ranges::any_of(
        runs, [&](const auto& run) { return run->is != task_run::stage::over && run->id == id; });
  }

  void take_results(lease_draft& made, any_record& into, const worker_setup& setup, bool can_announce) const {
    for (const auto& run : runs) {
      if (!run->result || (run->is == task_run::stage::answered && !can_announce)) continue;
      if (run->is != task_run::stage::running) made.spent.push_back(run.get());
      if (run->result_is_stored) continue;
      made.applied.push_back(run.get());
      // An announcement that ends after its offer has run out has told nobody in time.
      if (run->id.on == trigger::offered)
        into.as<offer_record>().lapse_offer({made.terms.now.to_wall(run->result->at), *made.terms.topic});
      task* const owed = into.owed().find(run->id);
      if (owed == nullptr || owed->is != phase::running || owed->attempts != run->attempt) continue;
      if (run->result->is_in_doubt) made.rolled_back.push_back(run.get());
      take_result(run->result->is_in_doubt ? run->result->rolled_back() : *run->result, *owed, into,
                  setup.retry_of(run->handler), made.terms);
    }
  }

  static void take_result(const run_result& result, task& owed, any_record& into, const retry_policy& policy,
                          const draft_terms& terms) {
    using enum attempt_report::outcome;
    const time_point ended_at = terms.now.to_wall(result.at);
    if (result.is == done) {
      into.end_task(owed, deed::done, ended_at);
      if (result.answer) result.answer(into, terms.here());
    } else if (result.is == stopped || result.is == postponed) {
      refund_attempt(owed);
      if (result.is == postponed) put_off(owed, ended_at, result.pause);
    } else if (result.is == given_up && owed.id.on == trigger::offered) {
      fail_attempt(owed, result.error, false);
      into.common().note_failure(owed, ended_at);
      into.as<offer_record>().decline_for_them(ended_at);
    } else {
      fail_attempt(owed, result.error, result.is == given_up || owed.attempts >= policy.max_attempts);
      into.common().note_failure(owed, ended_at);
      put_off(owed, ended_at, pause_after(owed.attempts, policy, into.owed().idempotency_key(owed)));
    }
  }

  // Handles the tasks that are marked as running but have no run here. If one was running when the record was
  // claimed, another worker was interrupted in it. Otherwise it was counted by a write whose reply was lost,
  // so its attempt is refunded.
  void recover(any_record& after, const worker_setup& setup, time_point now) const {
    for (task& owed : after.owed().tasks) {
      if (owed.is != phase::running || is_in_flight(owed.id)) continue;
      const task_handler* const handler = setup.code.find(owed.id);
      if (handler == nullptr) continue;
      if (std::ranges::count(left_running_, attempt_name(after, owed)) == 0) {
        refund_attempt(owed);
        continue;
      }
      recover_attempt(owed, setup.retry_of(*handler), now);
      after.common().note_failure(owed, now);
    }
  }

  // Whether the run is telling of an acceptance from which the contractor has since backed out.
  static bool is_stale(const task_run& run, const any_record& after) {
    return run.id.on == trigger::accepted && run.is == task_run::stage::running && !run.stop.is_guarded &&
           after.owed().find(run.id) == nullptr;
  }

  // A task is not retried under the same lease, so that its retry goes to the back of the topic's queue. The
  // exception is when another running task keeps the record leased anyway.
  [[nodiscard]] bool may_begin(const task_id& id, any_record& after, const worker_setup& setup,
                               time_point now) const {
    // What follows a release must not be overtaken by what the release has dropped.
    const auto could_overtake = [&](const auto& run) {
      return is_stale(*run, after) && !run->has_outlasted_lease;
    };
    if ((id.on == trigger::accepted || id.on == trigger::declined) &&
        std::ranges::any_of(runs, could_overtake))
      return false;
    duration longest = duration(-1);
    for (const auto& run : runs) {
      if (run->is == task_run::stage::running) longest = (std::max)(longest, time_until(now, run->since));
    }
    if (longest >= setup.lease()) return true;
    return rounds_ < most_rounds && (longest >= duration::zero() || std::ranges::count(tried, id) == 0);
  }

  // Returns the tasks in the order in which to begin them: `offered` effects first, and then the tasks with
  // the fewest attempts.
  std::vector<task*> waiting_tasks(any_record& after, const topic_rules& topic) const {
    std::vector<task*> waiting;
    for (task& owed : after.owed().tasks) {
      if (owed.is == phase::parked || is_in_flight(owed.id) || topic.holds_back(owed.id.on, owed.id.name))
        continue;
      const auto rank = [](const task* each) {
        return std::pair(each->id.on != trigger::offered, each->attempts);
      };
      waiting.insert(std::ranges::upper_bound(waiting, rank(&owed), {}, rank), &owed);
    }
    return waiting;
  }

  void plan(lease_draft& made, any_record& after, const worker_setup& setup, claim_budget* budget,
            std::span<const std::string> stalled) {
    const moment now = made.terms.now;
    for (task* const owed : waiting_tasks(after, *made.terms.topic)) {
      if (owed->is_nameless() || std::ranges::count(stalled, name_of(owed->id)) > 0) continue;
      const task_handler* const handler = setup.code.find(owed->id);
      const bool ready = is_ready(*owed, now.wall);
      if (handler == nullptr && ready) {
        made.lacking.push_back(*owed);
        if (owed->is == phase::waiting) owed->is = phase::unhandled;
      }
      if (handler == nullptr || !may_begin(owed->id, after, setup, now.steady)) continue;
      if (!ready) {
        made.turn_at = (std::min)(made.turn_at, now.to_steady(owed->ready_at));
      } else if (budget != nullptr) {
        try_to_begin(made, *owed, *handler, setup, *budget);
      } else if (made.terms.topic->has_queue(name_of(owed->id))) {
        made.deferred.push_back(*owed);
      } else {
        made.turn_at = now.steady;
      }
    }
  }

  void try_to_begin(lease_draft& made, task& owed, const task_handler& handler, const worker_setup& setup,
                    claim_budget& budget) {
    const retry_policy& policy = setup.retry_of(handler);
    const bool follows_sibling =
        std::ranges::any_of(made.begun, [&](const auto& run) { return !budget.has_own_slots(run->id); });
    const bool has_picks_slot = !follows_sibling && owed.id.on == trigger::offered &&
                                has(task_run::stage::answered) && budget.find(owed.id.name) == nullptr;
    const admission answer = has_picks_slot
                                 ? admission::granted
                                 : budget.admit(owed, policy, handler.blocking != nullptr, follows_sibling);
    if (answer == admission::deferred) {
      made.deferred.push_back(owed);
    } else if (answer != admission::granted) {
      made.refusal = answer;
      made.turn_at = (std::min)(made.turn_at, saturating_add(made.terms.now.steady, setup.horizon()));
    } else {
      const bool suspect = is_suspect(owed, policy);
      begin_attempt(owed, policy);
      made.begun.push_back(std::make_shared<task_run>(this, owed, handler, suspect));
    }
  }

  row stored_;  // without its payload
  int rounds_ = 0;
  std::vector<std::string> left_running_;  // the attempts that were running when the record was claimed
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
