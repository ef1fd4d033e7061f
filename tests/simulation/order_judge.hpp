// Holds a ledger to docs/ledger.md: each commit against the clock, and each answer against the commits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <knell/detail/records/model/deadline_record.hpp>
#include <knell/record.hpp>

#include "simulation/judge.hpp"

namespace simulation {

struct payment {
  std::string id;
  time_point made_at;
  bool webhook_has_time;
};

struct order_notes {
  std::vector<payment> payments;           // all that the provider has taken
  std::map<std::string, verdict> answers;  // by event id; `won` stands for `duplicate` too
  std::optional<duration> grace;           // the topic's when it was opened
  time_point earliest_due = knell::never;
  time_point outcome_stored_at;
  const process* expired_by = nullptr;  // if its worker did that
  std::set<time_point> dues;            // all that it has had
  std::set<time_point> extensions;      // that the last check has answered with
  bool check_is_over = false;           // it has been answered, or dropped
};

class order_judge final : public judge<knell::detail::deadline_record, order_notes> {
 public:
  using judge::judge;

  void settled(const std::string& key, const payment& made, verdict answer, bool existed) {
    const std::string& id = made.id;
    if (const book* const held = open_book(key); held != nullptr && existed && answer == verdict::unknown) {
      world.count("a payment is left to the last check");
      world.expect(
          !made.webhook_has_time && topic.has_ever_checked && world.high_water() >= held->earliest_due, key,
          "only an overdue payment with no time is left to the last check");
      return;
    }
    book* const page = answered(key, "settle", answer, existed);
    if (page == nullptr) return;
    const verdict lasting = succeeded(answer) ? verdict::won : answer;
    world.expect(page->answers.try_emplace(id, lasting).first->second == lasting, key,
                 "an event id has one answer");
    const deadline_record& stored = page->record();
    const bool is_refused = std::ranges::count(stored.refused, id, &knell::detail::refusal::event_id) == 1;
    world.expect(succeeded(answer) == (stored.event_id == id) && succeeded(answer) != is_refused, key,
                 "a payment is stored as it was answered");
  }

  void was_late(const std::string& key, time_point called_at) {
    const book* const page = open_book(key);
    if (page == nullptr || world.script.faults.clock_step != 0) return;
    world.expect(called_at >= page->earliest_due || page->expired_by != world.current().from, key,
                 "a worker does not expire a key for which its instance has a payment that came in time");
  }

  void cancelled(const std::string& key, verdict answer, bool existed) {
    if (const book* const page = answered(key, "cancel", answer, existed)) {
      check_refusal(key, *page, answer);
      world.expect(!succeeded(answer) || page->record().state == state::cancelled, key,
                   "a cancel that holds is stored");
    }
  }

  void rescheduled(const std::string& key, time_point due, std::optional<time_point> expected, verdict answer,
                   bool existed) {
    const book* const page = answered(key, "", answer, existed);
    if (page == nullptr) return;
    world.expect(!succeeded(answer) || page->dues.contains(due), key, "a reschedule that holds is stored");
    if (expected && answer == verdict::won) {
      world.count("a conditional reschedule wins");
      world.expect(page->dues.contains(*expected), key, "a deadline moves only from where it was expected");
    }
    const bool was_elsewhere = expected && page->dues.size() > page->dues.count(*expected);
    if (answer != verdict::conflict || !was_elsewhere) check_refusal(key, *page, answer);
  }

  void amended(const std::string& key, const std::string& payload, verdict answer, bool existed) {
    if (const book* const page = answered(key, "", answer, existed)) {
      check_refusal(key, *page, answer);
      world.expect(!succeeded(answer) || page->payloads.contains(payload), key,
                   "an amend that holds is stored");
    }
  }

  void waited(const std::string& key, std::optional<knell::state> outcome, time_point since, bool existed) {
    const book* const page = open_book(key);
    if (page == nullptr) return;
    world.expect(outcome || !existed, key, "a wait finds a stored key");
    if (!outcome || !page->stored) return;
    world.say("a wait for ", key, " ends as ", *outcome);
    if (outcome != state::pending) {
      world.count("a wait is told the outcome");
      world.expect(outcome == page->record().state, key, "a wait ends with the stored outcome");
    }
    const bool is_timely = world.now() <= std::max(since, page->outcome_stored_at) + plan::max_idle + 1s;
    world.expect(!world.script.punctual || world.storm_is_over || !page->record().is_final() || is_timely,
                 key, "a wait ends within max_idle of the outcome");
  }

  void found(const std::string& key, const std::optional<knell::record>& shown, bool existed) {
    const book* const page = open_book(key);
    if (page == nullptr) return;
    world.expect(shown || !existed, key, "a stored key is found");
    if (!shown) return;
    // A read registers nothing, but allows for what its instance is about to.
    const role& is = *world.current().is;
    const bool is_overdue =
        world.current().earliest >= shown->due + std::max(shown->grace, is.grace.value_or(0s)) &&
        !topic.has_ever_checked && !is.checks;
    world.expect(shown->state == state::pending ? !is_overdue : shown->state == page->record().state, key,
                 "a read shows the stored outcome, and nothing overdue as pending");
  }

  void asked(const std::string& key, time_point due) {
    const book* const page = open_book(key);
    world.expect(page == nullptr || world.high_water() >= due + page->grace.value_or(0s), key,
                 "the last check is not early");
  }

  void reminded(const std::string& key, time_point due) {
    world.expect(world.high_water() >= due - plan::reminder_lead, key, "a reminder is not early");
  }

 private:
  using deadline_record = knell::detail::deadline_record;
  using state = knell::state;

  void check_refusal(const std::string& key, const book& page, verdict answer) {
    const state stored = page.record().state;
    world.expect(answer != verdict::late || world.high_water() >= page.earliest_due, key,
                 "nothing is late early");
    world.expect(answer != verdict::conflict || stored == state::settled || stored == state::cancelled, key,
                 "a conflict is with a request that won");
  }

  void changed(const std::string& key, book& page, const deadline_record& before,
               const deadline_record& after, const caller& by) override {
    if (!page.grace) page.grace = topic.rules.grace;
    if (after.owed.lease == duration::zero()) check_reminder(key, after, by);
    page.earliest_due = std::min(page.earliest_due, after.due);
    page.owed.allow("reminder", std::to_string(after.due.time_since_epoch().count()));
    // A reminder that is dropped at the deadline starts afresh if the clock then goes back.
    for (const knell::detail::task& owed : before.owed.tasks) {
      if (owed.id.on == knell::detail::trigger::reminder && world.high_water() >= before.due)
        page.owed.retried(before.owed.idempotency_key(owed));
    }
    for (const knell::detail::task& owed : after.owed.tasks) {
      if (owed.id.on == knell::detail::trigger::reminder && after.due != before.due)
        page.owed.retried(after.owed.idempotency_key(owed));
    }
    page.dues.insert(after.due);
    if (after.due != before.due) {
      const bool is_extension = after.due > before.due && page.extensions.contains(after.due);
      world.expect(!before.is_final() && (by.earliest < before.due || is_extension), key,
                   "a deadline moves only before it is due, or by its last check");
      if (by.earliest >= before.due) world.count("a last check gives more time");
    }
    if (!before.is_final() && after.is_final()) {
      page.outcome_stored_at = world.now();
      if (after.state == state::expired && by.key.empty()) page.expired_by = by.from;
      check_outcome(key, page, before, after, by);
      page.owed.raise(to_string(after.state), after.event_id);
    }
    world.expect(!before.is_final() || after.event_id == before.event_id, key, "one payment settles a key");
    world.expect(after.refused.size() >= before.refused.size(), key, "a refusal is never forgotten");
    for (std::size_t i = before.refused.size(); i < after.refused.size(); ++i) {
      const payment& lost = payment_of(page, after.refused[i].event_id);
      const bool was_in_time = by.latest < after.due || !lost.webhook_has_time || lost.made_at < after.due;
      world.expect(after.is_final() || !was_in_time, key, "a payment in time is not refused");
      world.expect(lost.id != after.event_id, key, "the payment that won is not refunded");
      page.owed.raise("refused", lost.id);
    }
  }

  void check_reminder(const std::string& key, const deadline_record& after, const caller& by) {
    if (after.is_final() || !topic.has("nudge") || by.latest > after.due - plan::reminder_lead) return;
    world.expect(after.owed.has(knell::detail::trigger::reminder) || !after.reminded.empty(), key,
                 "the topic's reminder reaches what is pending");
  }

  void check_outcome(const std::string& key, const book& page, const deadline_record& before,
                     const deadline_record& after, const caller& by) {
    const time_point least_expiry = after.due + page.grace.value_or(0s);
    const time_point expiry = std::max(least_expiry, after.due + topic.rules.grace);
    const bool checks = topic.has("last_check") || before.owed.has(knell::detail::trigger::last_check);
    if (after.state == state::expired) {
      world.expect(checks ? world.high_water() >= least_expiry : by.latest >= expiry, key,
                   "nothing expires early");
      world.expect(!checks || page.check_is_over, key, "nothing expires before its last check has answered");
    } else if (after.state == state::cancelled) {
      world.expect(by.earliest < after.due, key, "a cancel wins only before the deadline");
    } else {
      const payment& paid = payment_of(page, after.event_id);
      const bool was_in_time = std::min(paid.made_at, by.earliest) < after.due;
      const bool was_heard_in_time = by.earliest < expiry;
      world.expect(paid.webhook_has_time ? was_in_time && (checks || was_heard_in_time)
                                         : was_heard_in_time || (was_in_time && page.check_is_over),
                   key, "only a payment in time wins");
      if (by.earliest >= after.due) world.count("a payment wins by grace or the last check");
    }
  }

  static const payment& payment_of(const book& page, const std::string& id) {
    return *std::ranges::find(page.payments, id, &payment::id);
  }
};

}  // namespace simulation
