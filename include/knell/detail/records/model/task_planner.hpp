// Works out when a record next needs a worker, in which lane it waits, and which workers can help it.
// Everything here is pure.
//
// If a poller lacks the handler for a task that is due, the task is left out of the row's wake-up time, and
// the row is marked as wanting a handler instead. Leaving the row due would make that poller spin. Postponing
// it could starve the task, because the same poller might postpone it again each time, just before an
// instance that has the handler looked. A task that is paused is left out in the same way.
//
// So is a task whose name has a limit, whoever writes the record. The row then waits in a queue of that name,
// where it costs nothing and is in the way of no other name.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/model/any_record.hpp>
#include <knell/detail/records/model/attempts.hpp>
#include <knell/detail/records/model/outbox.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/want.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct wake_up {
  lane in;
  time_point at;
  want wants{};

  [[nodiscard]] time_point stored_time() const noexcept {
    return in >= lane::timed && at == never ? dormant : at;
  }

  void file(row& stored) const {
    stored.in = in;
    stored.wake_at = stored_time();
    stored.wants = wants.text();
  }
};

// Notes when the record came to be final and to owe nothing. If it owes something again, its retention later
// starts afresh.
inline void note_finish(any_record& record, time_point now) {
  outbox& owed = record.owed();
  if (!record.is_final() || !owed.unseen.empty() || !owed.tasks.empty()) {
    owed.finished_at.reset();
  } else if (!owed.finished_at) {
    owed.finished_at = (std::max)(round_down(now), owed.opened_until.value_or((time_point::min)()));
  }
}

inline time_point kept_until(const outbox& owed) noexcept {
  return owed.inherited ? owed.inherited->kept_until : (time_point::min)();
}

// Returns `never` if the record is not finished.
inline time_point erasable_at(const outbox& owed, const topic_rules& rules) noexcept {
  if (!owed.finished_at || rules.retention == (duration::max)()) return never;
  return (std::max)(saturating_add(*owed.finished_at, rules.retention), kept_until(owed));
}

// Why a worker leaves a task that is ready.
enum class hindrance { none, no_handler, paused, limited };

// Who writes a record. A request leaves a paused task due, because its transaction may commit long after the
// workers have looked for what a resume has freed.
struct filer {
  bool heeds_pauses = false;
  const declaration* poller = nullptr;     // null unless it has looked for a handler for each task
  std::span<const std::string> stalled{};  // in that poller; see run_queue::stalled()

  [[nodiscard]] hindrance lacks(const task_id& id, const topic_rules& rules) const {
    const bool is_paused = rules.holds_back(id.on, id.name);
    if (heeds_pauses && is_paused) return hindrance::paused;
    if (!is_paused && rules.has_queue(name_of(id))) return hindrance::limited;
    if (std::ranges::count(stalled, name_of(id)) > 0) return hindrance::no_handler;
    return poller == nullptr || poller->handles(id.on, id.name) ? hindrance::none : hindrance::no_handler;
  }
};

inline want failures_of(const outbox& owed) {
  return {.recovery = std::ranges::any_of(owed.tasks, is_retrying)};
}

// Gathers what a record's events and tasks need, into one wake-up.
class wake_up_plan {
 public:
  wake_up_plan(const outbox& owed, time_point lapse, const transition_context& here) noexcept
      : owed_(owed), here_(here), timed_(lapse), wants_(failures_of(owed)) {}

  void add(const task_id& id, time_point at, bool is_at_once, hindrance lacks) {
    time_point& earliest = is_at_once ? prompt_ : timed_;
    if (lacks == hindrance::none || (!is_at_once && !is_due(at, here_.now))) {
      earliest = (std::min)(earliest, at);
    } else if (lacks == hindrance::limited) {
      wants_.queued_since = (std::min)({wants_.queued_since, at, here_.now});
      queued_.insert(hash_of(name_of(id), id.number == unseen));
    } else {
      (lacks == hindrance::paused ? wants_.resume : wants_.handler) = true;
      wants_.left += hash_of(id.on, id.name);
    }
  }

  // An event goes straight to the queues of its effects. If it has no others, no worker need see it before.
  void add(const event& happened, hindrance lacks) {
    bool has_limited = false;
    bool has_other = false;
    if (!here_.rules.limits.empty()) {
      owed_.for_each_effect(happened.on, here_.rules, [&](const effect_spec& each) {
        const task_id id{each.on, unseen, each.name};
        const bool is_limited = filer().lacks(id, here_.rules) == hindrance::limited;
        (is_limited ? has_limited : has_other) = true;
        if (is_limited) add(id, happened.at, is_prompt(happened.on), hindrance::limited);
      });
    }
    static const task_id any_event{trigger::pick, 0, "unseen"};  // which no task can be
    if (has_other || !has_limited) add(any_event, happened.at, is_prompt(happened.on), lacks);
  }

  // An open record stays in a lane though it waits for no time, because new rules may give it one.
  [[nodiscard]] wake_up made(bool is_open) const {
    want wants = wants_;
    for (const std::uint64_t each : queued_) wants.left += each;
    if (prompt_ != never) return {lane::prompt, prompt_, wants};
    return {timed_ == never && !is_open ? lane::none : timed_lane(here_.rules.edition), timed_, wants};
  }

 private:
  // What has not been taken up has queues apart, because it will owe an effect that is declared meanwhile.
  static constexpr std::uint32_t unseen = ~std::uint32_t{0};

  const outbox& owed_;
  const transition_context& here_;
  time_point timed_;
  time_point prompt_ = never;
  want wants_;
  std::set<std::uint64_t> queued_;
};

inline wake_up next_wake_up(const any_record& record, const transition_context& here, filer by = {}) {
  const outbox& owed = record.owed();
  if (owed.finished_at && is_due(kept_until(owed), here.now)) return {lane::finished, *owed.finished_at};

  wake_up_plan plan(owed, owed.finished_at ? kept_until(owed) : record.next_lapse(here.rules), here);
  const bool takes_up = by.poller == nullptr || by.poller->takes_up_outcomes();
  for (const event& happened : owed.unseen)
    plan.add(happened, takes_up ? hindrance::none : hindrance::no_handler);
  for (const task& each : owed.tasks) {
    if (each.is != phase::parked)
      plan.add(each.id, each.ready_at, each.when == timing::prompt, by.lacks(each.id, here.rules));
  }
  return plan.made(!record.is_final());
}

// Returns the tasks that a worker could begin if it claimed the record now. A corrupt one has none.
inline std::vector<task> ready_tasks(std::optional<any_record> record, const transition_context& here) {
  if (!record) return {};
  record->owed().follow_renames(here.rules, [](const task& /*any*/) { return true; });
  record->tend(here);
  record->owed().take_up(here.rules);
  std::vector<task> ready = std::move(record->owed().tasks);
  std::erase_if(ready, [&](const task& each) {
    return !is_ready(each, here.now) || here.rules.holds_back(each.id.on, each.id.name);
  });
  return ready;
}

// Whether a poller can do anything that the record is waiting for, if only to move it to a queue.
inline bool can_help(any_record record, const filer& by, const transition_context& here) {
  record.owed().follow_renames(here.rules, [](const task& /*any*/) { return true; });
  return (record.owed().has_news(here.rules) && by.poller->takes_up_outcomes()) ||
         std::ranges::any_of(record.owed().tasks, [&](const task& owed) {
           const hindrance lacks = by.lacks(owed.id, here.rules);
           return is_ready(owed, here.now) && (lacks == hindrance::none || lacks == hindrance::limited);
         });
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
