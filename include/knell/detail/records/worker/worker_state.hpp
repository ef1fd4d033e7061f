// The worker's state machine. It is told what the store and the handlers did, and answers with what to write
// and when it next needs a poll. It does no I/O and reads no clock. Its times are on the steady clock.
//
// Invariants: a handler starts only after the store has accepted the write that counts its attempt. A result
// stays here until the store has accepted it, or the lease is known to be lost.
//
// Threads: the monitor's mutex guards the state. Only one commit at a time is between draft() and settle(),
// and only those two functions remove records, so a draft's pointers stay valid while the store is called. A
// second commit may meanwhile write the records that are set apart, which those functions do not touch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/topic/metrics.hpp>
#include <knell/detail/records/worker/leased_record.hpp>
#include <knell/detail/records/worker/run_queue.hpp>
#include <knell/detail/records/worker/search.hpp>
#include <knell/detail/records/worker/worker_reports.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Describes the caller that makes a commit. Only a poll may begin tasks, because only a poll is sure to start
// them afterwards.
struct writer {
  bool polls = false;
  const driver_status* driver = nullptr;

  [[nodiscard]] bool may_begin() const noexcept { return polls && (driver == nullptr || !driver->stopped); }
};

class worker_state {
 public:
  worker_state(const worker_setup& setup, metrics& counters) noexcept
      : reports(setup, counters), runs(setup, reports), setup_(setup) {}

  worker_reports reports;
  run_queue runs;

  [[nodiscard]] bool empty() const noexcept { return keys_.empty(); }
  [[nodiscard]] bool has_unsaved() const noexcept { return results_at() != never || !apart_.empty(); }
  [[nodiscard]] bool is_worn(time_point now) const noexcept { return is_due(worn_at_, now); }

  // A running total of the records that were claimed and then released without running anything.
  [[nodiscard]] std::size_t given_back() const noexcept { return given_back_; }

  // When a lease needs renewing, or a result has waited long enough for others to share its commit.
  [[nodiscard]] time_point next_write() const noexcept {
    return (std::min)(next_write_, saturating_add(runs.first_result(), setup_.horizon()));
  }

  // When a poll next has something to do for the records that the worker holds.
  time_point next_turn(const driver_status* driver, time_point now) {
    if (runs.next(driver) != nullptr || runs.has_answer()) return now;
    time_point next =
        (std::min)({runs.next_tick(), next_write(), runs.next_report(), next_deferred(driver, now)});
    if (!runs.has_waiting()) next = (std::min)(next, results_at());
    if (turn_at_ < next && runs.budget(driver, now).shared.slots > 0) next = turn_at_;
    return (std::max)(next, now);
  }

  // Whether a result is unsaved because another transaction had its row locked.
  [[nodiscard]] bool is_locked_out() const {
    return std::ranges::any_of(records_, [](const leased_record& each) {
      return each.locked_at && each.is != leased_record::standing::gone && each.unsaved_since() != never;
    });
  }

  // Whether a driver's turn should commit although it claims nothing.
  bool wants_commit(const driver_status* driver, time_point now) {
    return runs.has_answer() || is_due(next_write(), now) || (has_unsaved() && !runs.has_waiting()) ||
           is_due(next_deferred(driver, now), now) ||
           (is_due(turn_at_, now) && runs.budget(driver, now).shared.slots > 0);
  }

  // Returns the budget for new claims if it is worth reading the store for more work, and otherwise nothing.
  // It is worth it when a slot is free, or the run queue has drained to half of its target length.
  std::optional<claim_budget> room(const driver_status* driver, time_point now) {
    claim_budget left = budget(driver, now);
    if (left.shared.slots == 0 && (!runs.is_low() || oldest_needs_slot_)) left.shared.queue = 0;
    return !left.empty() && writer{true, driver}.may_begin() ? std::optional(std::move(left)) : std::nullopt;
  }

  // Returns how many permits each name that has a rate could use, for the held records and then for
  // `offered`.
  std::map<std::string, std::size_t> demand(const driver_status* driver, const std::vector<task>& offered,
                                            const draft_terms& terms) {
    runs.follow(terms);
    std::map<std::string, std::size_t> wanted;
    claim_budget left = budget(driver, terms.now.steady).at_best(terms.now.steady);
    const auto add = [&](const std::vector<task>& ready) {
      for (const task& each : ready) {
        const name_limiter* const limited = runs.limits.find(name_of(each.id));
        if (left.admits(each, setup_) && limited != nullptr && limited->has_rate())
          ++wanted[limited->rule.name];
      }
    };
    for (const leased_record& each : records_) {
      if (is_deferring(each)) add(each.deferred);
    }
    add(offered);
    return wanted;
  }

  // Sets the finished records apart until rejoin(), if there are at least `least`. A record is set apart only
  // once. So if that commit fails, the next claims share a commit with its result, and fail with it.
  std::vector<leased_record*> set_apart(std::size_t least) {
    if (records_.size() < least) return {};
    std::vector<leased_record*> chosen;
    for (leased_record& each : records_) {
      if (!each.was_set_apart && each.is_finished()) chosen.push_back(&each);
    }
    if (chosen.size() < least) return {};
    auto place = records_.begin();
    for (leased_record* const each : chosen) {
      while (&*place != each) ++place;
      each->was_set_apart = true;
      apart_.splice(apart_.end(), records_, place++);
    }
    return chosen;
  }

  void rejoin() noexcept {
    records_.splice(records_.begin(), apart_);
    settle();
  }

  // Drafts writes for the held records that need one, and then claims for as many rows of `offered` as there
  // is room for.
  std::vector<lease_draft> draft(const writer& by, claim& offered, const draft_terms& terms) {
    const time_point now = terms.now.steady;
    runs.follow(terms);
    settle();
    claim_budget left = budget(by.driver, now);
    std::vector<lease_draft> drafts;
    drafts.reserve(records_.size() + offered.rows.size() + offered.chores.size());
    for (leased_record& each : records_) {
      if (each.is == leased_record::standing::gone) continue;
      const bool has_turn = by.may_begin() && ((left.shared.slots > 0 && is_due(each.turn_at, now)) ||
                                               can_begin(each.deferred, left));
      if (has_turn || each.unsaved_since() != never ||
          is_due((std::min)(worn_at(each), each.lapse_at), now)) {
        drafts.push_back(each.draft(setup_, by.may_begin() ? &left : nullptr, terms, runs.stalled()));
      }
    }
    if (!by.may_begin()) return drafts;
    if (!offered.rows.empty()) admit(offered, left, drafts, terms);
    for (row& found : offered.chores) {
      leased_record* const added = add(found, offered);
      if (added == nullptr) continue;
      added->is_chore = true;
      drafts.push_back(added->draft(setup_, nullptr, terms, runs.stalled()));
    }
    return drafts;
  }

  // Applies the outcome of a write. `versions` has `none` for each draft that the store refused. Returns the
  // records to load again or, if the topic's rules had changed, to draft again.
  std::vector<leased_record*> written(const writer& by, std::span<lease_draft> drafts,
                                      std::span<const row_version> versions, claim& offered,
                                      bool rules_changed, time_point now) {
    std::vector<leased_record*> refused;
    for (std::size_t i = 0; i < drafts.size(); ++i) {
      leased_record& each = *drafts[i].of;
      const bool is_offered = each.is == leased_record::standing::claiming && !each.is_in_doubt;
      if (versions[i] != row_version::none) {
        if (is_offered) ++offered.taken;
        accept(drafts[i], versions[i], now);
      } else if (is_offered && !rules_changed) {
        ++offered.refused;
        offered.passed_over.push_back(each.identity());
      } else {
        refused.push_back(&each);
      }
    }
    runs.withdraw_held(now);
    if (by.driver != nullptr && by.driver->stopped)
      runs.withdraw([](const task_run& /*any*/) { return true; }, now);
    return refused;
  }

  void write_failed(std::span<const lease_draft> drafts, bool may_have_written, time_point now) {
    for (const lease_draft& failed : drafts) {
      leased_record& each = *failed.of;
      each.is_in_doubt = each.is_in_doubt || may_have_written;
      each.may_be_released =
          each.may_be_released || (may_have_written && failed.then != lease_draft::fate::keep);
      signal_if_lapsed(each, now);
    }
  }

  std::vector<lease_draft> redraft(const writer& by, std::span<leased_record* const> refused,
                                   const draft_terms& terms) {
    runs.follow(terms);
    claim_budget left = budget(by.driver, terms.now.steady);
    std::vector<lease_draft> drafts;
    for (leased_record* const each : refused)
      drafts.push_back(each->draft(setup_, by.may_begin() ? &left : nullptr, terms, runs.stalled()));
    return drafts;
  }

  // Takes the reloaded rows of refused writes, and drafts again the records that this worker still holds. If
  // a row's version has not changed, its write was refused because the row is locked.
  std::vector<lease_draft> reloaded(const writer& by, std::span<leased_record* const> refused,
                                    std::span<std::optional<row>> rows, const draft_terms& terms) {
    const time_point now = terms.now.steady;
    std::vector<leased_record*> held;
    for (std::size_t i = 0; i < refused.size(); ++i) {
      leased_record& each = *refused[i];
      std::optional<row>& found = rows[i];
      if (found && found->version == each.version()) {
        each.locked_at = now;
        for (const auto& run : each.runs) runs.discard_answer(*run, now);
        signal_if_lapsed(each, now);
      } else if (found && found->lease == each.lease) {
        each.reload(std::move(*found), setup_);
        each.is_in_doubt = true;  // so that it is drafted again even if this commit fails
        held.push_back(&each);
      } else {
        if (each.is == leased_record::standing::held && !each.may_be_released) reports.lost(each);
        let_go(each, now);
      }
    }
    return redraft(by, held, terms);
  }

  // Forgets the records that this worker no longer holds, and works out when the rest need a write.
  void settle() noexcept {
    records_.remove_if([this](const leased_record& each) {
      const bool is_unclaimed = each.is == leased_record::standing::claiming && !each.is_in_doubt;
      const bool is_spent = each.is == leased_record::standing::gone && !each.has(task_run::stage::running);
      return (is_unclaimed || is_spent) && keys_.erase(each.key) > 0;
    });
    runs.forget_results();
    runs.plan_tick();
    next_write_ = results_at_ = turn_at_ = worn_at_ = never;
    bytes_ = 0;
    defers_ = false;
    for (const leased_record& each : records_) {
      defers_ = defers_ || is_deferring(each);
      bytes_ += each.bytes();
      if (each.is != leased_record::standing::gone) schedule(each);
    }
  }

 private:
  [[nodiscard]] time_point results_at() const noexcept {
    return (std::min)(results_at_, runs.first_result());
  }

  // From this time on, any commit also renews the record's lease, so that a renewal seldom needs a commit of
  // its own.
  [[nodiscard]] time_point worn_at(const leased_record& each) const noexcept {
    return saturating_add(each.written_at, setup_.longest_in_queue());
  }

  claim_budget budget(const driver_status* driver, time_point now) {
    claim_budget left = runs.budget(driver, now);
    if (bytes_ < 2 * worker_setup::most_bytes_read) return left;
    left.shared.queue = 0;
    for (name_budget& each : left.names) {
      if (each.own) each.own->queue = 0;
    }
    return left;
  }

  // Whether a record that is held for another task's sake has one that waits for a limit.
  static bool is_deferring(const leased_record& each) noexcept {
    return each.is == leased_record::standing::held && !each.locked_at && !each.deferred.empty();
  }

  [[nodiscard]] bool can_begin(const std::vector<task>& ready, const claim_budget& left) const {
    return std::ranges::any_of(ready,
                               [&](const task& each) { return claim_budget(left).admits(each, setup_); });
  }

  time_point next_deferred(const driver_status* driver, time_point now) {
    time_point next = never;
    if (!defers_ || !runs.limits.is_here) return next;
    const claim_budget left = budget(driver, now);
    for (const leased_record& each : records_) {
      if (is_deferring(each)) next = (std::min)(next, left.opens_at(each.deferred, setup_));
    }
    return next;
  }

  void schedule(const leased_record& each) noexcept {
    const time_point floor =
        each.locked_at ? saturating_add(*each.locked_at, worker_setup::locked_pause) : (time_point::min)();
    const time_point unsaved = each.unsaved_since();
    const time_point due = (std::min)({saturating_add(each.written_at, setup_.renewal_interval()),
                                       each.lapse_at, saturating_add(unsaved, setup_.horizon())});
    next_write_ = (std::min)(next_write_, (std::max)(due, floor));
    results_at_ = (std::min)(results_at_, (std::max)(unsaved, floor));
    turn_at_ = (std::min)(turn_at_, (std::max)(each.turn_at, floor));
    worn_at_ = (std::min)(worn_at_, worn_at(each));
  }

  // Returns null if this worker has the record already.
  leased_record* add(row& found, claim& offered) {
    if (keys_.contains(found.key)) {
      offered.passed_over.push_back({found.key, found.version});
      return nullptr;
    }
    leased_record& added = records_.emplace_back(std::move(found), offered.lease, setup_);
    keys_.insert(added.key);
    return &added;
  }

  // Drafts claims for the offered rows in order. It stops at the first row for which there is no room, so
  // that a later row does not overtake an older one.
  void admit(claim& offered, claim_budget& left, std::vector<lease_draft>& drafts, const draft_terms& terms) {
    oldest_needs_slot_ = false;
    for (; offered.looked_at < offered.rows.size(); ++offered.looked_at) {
      leased_record* const added = add(offered.rows[offered.looked_at], offered);
      if (added == nullptr) continue;
      lease_draft made = added->draft(setup_, &left, terms, runs.stalled());
      const bool goes_ahead = !made.begun.empty() || made.refusal == admission::granted;
      if (goes_ahead && !added->is_left_waiting(made)) {
        drafts.push_back(std::move(made));
      } else if (goes_ahead || made.refusal == admission::suspect) {
        offered.passed_over.push_back(added->identity());
      } else {
        oldest_needs_slot_ = made.refusal == admission::needs_slot;
        return;
      }
    }
  }

  void accept(lease_draft& taken, row_version version, time_point now) {
    leased_record& each = *taken.of;
    reports.written(taken);
    if (each.is == leased_record::standing::held && taken.then != lease_draft::fate::keep &&
        each.tried.empty())
      ++given_back_;
    for (task_run* const run : taken.applied) {
      if (run->is == task_run::stage::answered) runs.end(*run, now);
    }
    each.accept(taken, version);
    if (each.is == leased_record::standing::gone && !each.runs.empty()) let_go(each, now);
    // The second bound applies after a slow commit, which has already used up some of the lease.
    const time_point start_by = (std::min)(saturating_add(now, setup_.longest_in_queue()),
                                           saturating_add(taken.terms.now.steady, setup_.lease() / 2));
    for (auto& run : taken.begun) runs.push(each.runs.emplace_back(std::move(run)), start_by);
  }

  void let_go(leased_record& each, time_point now) {
    each.is = leased_record::standing::gone;
    const auto is_its = [&](const task_run& run) { return run.of == &each; };
    if (each.has(task_run::stage::queued)) runs.withdraw(is_its, now);
    for (const auto& run : each.runs) {
      run->stop.request();
      reports.resolved(*run, false);
      runs.discard_answer(*run, now);
    }
  }

  // Raises the stop signal of the record's runs if its lease has run out, because another worker may have
  // taken the record by now.
  void signal_if_lapsed(const leased_record& each, time_point now) const noexcept {
    if (!is_due(saturating_add(each.written_at, setup_.lease()), now)) return;
    for (const auto& run : each.runs) run->stop.request();
  }

  const worker_setup& setup_;
  std::list<leased_record> records_;  // in the order in which they were claimed
  std::list<leased_record> apart_;
  std::unordered_set<std::string_view> keys_;  // of both lists
  bool oldest_needs_slot_ = false;
  std::size_t given_back_ = 0;

  // These are as of the last settle().
  std::size_t bytes_ = 0;
  bool defers_ = false;
  time_point next_write_ = never;
  time_point results_at_ = never;
  time_point turn_at_ = never;
  time_point worn_at_ = never;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
