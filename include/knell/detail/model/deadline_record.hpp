// The state machine of a ledger's record. It applies the rule in state.hpp, and adds event ids, grace, the
// last check and reminders. Everything here is pure. The fields are part of the stored format.
//
// Invariant: reminders and the last check are owed only while the record is pending.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

constexpr trigger trigger_of(state outcome) noexcept {
  if (outcome == state::settled) return trigger::settled;
  return outcome == state::cancelled ? trigger::cancelled : trigger::expired;
}

struct refusal {
  std::string event_id;
  bool late = false;  // false if the verdict was `conflict`

  [[nodiscard]] verdict answer() const noexcept { return late ? verdict::late : verdict::conflict; }

  static void fields(auto& archive, auto& self) { archive(self.event_id, self.late); }
  friend bool operator==(const refusal&, const refusal&) = default;
};

// Makes the note (see effect_spec) which says that this reminder is skipped if its time has already passed
// when it is armed.
inline effect_spec skip_note(std::string reminder) { return {trigger::last_check, std::move(reminder)}; }

class deadline_record {
 public:
  static constexpr std::string_view kind = "ledger";
  static constexpr std::array states{knell::state::pending, knell::state::settled, knell::state::cancelled,
                                     knell::state::expired};

  knell::state state = knell::state::pending;
  time_point due;
  time_point opened_at;
  duration grace{};
  bool needs_check = false;
  std::uint32_t arming = 0;  // how often the deadline has moved; it is the number in its reminders' task ids
  std::string event_id;
  std::optional<time_point> decided_at;  // for a settled record, when the payment happened
  std::vector<refusal> refused;          // an element's index is the number in its refund's task id
  outbox owed;

  static void fields(auto& archive, auto& self) {
    archive(self.opened_at, self.grace, self.needs_check, self.arming, self.event_id, self.decided_at,
            self.refused, self.owed);
  }
  friend bool operator==(const deadline_record&, const deadline_record&) = default;

  static deadline_record open(incarnation id, time_point due, duration grace, bool needs_check,
                              const transition_context& here) {
    deadline_record made;
    made.due = due;
    made.opened_at = round_down(here.now);
    made.grace = round_up(grace);
    made.needs_check = needs_check;
    made.owed = {id, {here.effects.begin(), here.effects.end()}};
    made.arm_reminders(here);
    return made;
  }

  verdict settle(std::string_view id, time_point happened_at, const transition_context& here) {
    lapse(here);
    if (id == event_id) return verdict::duplicate;
    const auto earlier = std::ranges::find(refused, id, &refusal::event_id);
    if (earlier != refused.end()) return earlier->answer();

    const time_point paid_at = (std::min)(happened_at, here.now);
    const verdict answer = transition({state, due}, {action::settle}, paid_at).answer;
    if (answer == verdict::won) {
      event_id = id;
      decide(knell::state::settled, here.now, here);
      decided_at = round_down(paid_at);
      return answer;
    }
    owed.raise(trigger::refused, refused.size(), here.now, here);
    refused.push_back({std::string(id), answer == verdict::late});
    return refused.back().answer();
  }

  // This and reschedule() use the verdict of transition() but ignore its next state. During the grace period
  // a request is `late`, but the record must not expire yet.
  verdict cancel(const transition_context& here) {
    lapse(here);
    const verdict answer = transition({state, due}, {action::cancel}, here.now).answer;
    if (answer == verdict::won) decide(knell::state::cancelled, here.now, here);
    return answer;
  }

  verdict reschedule(time_point to, std::optional<time_point> expected, const transition_context& here) {
    lapse(here);
    const verdict answer = transition({state, due}, {action::reschedule, to}, here.now).answer;
    if (answer != verdict::won) return answer;
    if (expected && *expected != due) return verdict::conflict;
    move(to, here);
    return answer;
  }

  // Only gives the verdict; the caller replaces the payload. The payload may change whenever the due time
  // may.
  verdict amend(bool is_same, const transition_context& here) {
    const verdict answer = reschedule(due, std::nullopt, here);
    return answer == verdict::duplicate && !is_same ? verdict::won : answer;
  }

  // Moves the deadline without consulting transition(), so that the last check can extend a deadline that has
  // passed.
  void move(time_point to, const transition_context& here) {
    due = to;
    ++arming;
    owed.drop(trigger::last_check);  // a check for the old deadline may be owed if the clock has gone back
    adopt_reminders(here);
    arm_reminders(here);
  }

  void lapse(const transition_context& here) {
    if (!needs_check && has_run_out(here.now)) expire(here);
  }

  // The effects are dated from the expiry time and not from now, so that the record keeps its place in a
  // backlog whoever finds the expiry.
  void expire(const transition_context& here) {
    if (!is_final()) decide(knell::state::expired, (std::min)(expiry(), here.now), here);
  }

  // Applies a payment that the last check found. If the payment does not settle the record, the record
  // expires.
  void found_paid(std::string_view id, time_point happened_at, const transition_context& here) {
    static_cast<void>(settle(id, happened_at, here));
    expire(here);
  }

  void ask_at(time_point time) { owed.add({trigger::last_check, 0, {}}, time); }

  void tend(const transition_context& here) {
    lapse(here);
    if (is_final()) return;
    adopt_reminders(here);
    if (is_due(due, here.now)) owed.drop(trigger::reminder);
    if (has_run_out(here.now)) ask_at(expiry());
  }

  void abandon(trigger on, const transition_context& here) {
    if (on == trigger::last_check) expire(here);
  }

  // Neither a reminder nor the last check is brought forward to before its own time.
  bool hurry(time_point now) {
    return owed.hurry(now, [&](const task_id& id) {
      if (id.on == trigger::last_check) return !has_run_out(now);
      return id.on == trigger::reminder && std::ranges::any_of(owed.declared, [&](const effect_spec& each) {
               return each.on == id.on && each.name == id.name && time_of(each) > now;
             });
    });
  }

  [[nodiscard]] time_point next_lapse() const {
    return is_final() || owed.has(trigger::last_check) ? time_point(never) : expiry();
  }

  [[nodiscard]] time_point expiry() const noexcept { return round_up(saturating_add(due, grace)); }
  [[nodiscard]] std::size_t lapses() const noexcept { return state == knell::state::expired ? 1 : 0; }
  [[nodiscard]] bool is_final() const noexcept { return state != knell::state::pending; }

  [[nodiscard]] bool wants_reminders() const {
    return !is_final() && std::ranges::count(owed.declared, trigger::reminder, &effect_spec::on) == 0;
  }

  [[nodiscard]] bool has_run_out(time_point now) const noexcept {
    return !is_final() && is_due(expiry(), now);
  }

 private:
  [[nodiscard]] time_point time_of(const effect_spec& reminder) const noexcept {
    return round_up(saturating_add(due, -reminder.lead));
  }

  static bool is_skipped_if_late(const effect_spec& reminder, std::span<const effect_spec> among) {
    return std::ranges::count(among, skip_note(reminder.name)) > 0;
  }

  void decide(knell::state outcome, time_point at, const transition_context& here) {
    state = outcome;
    decided_at = round_down(at);
    owed.drop(trigger::reminder);
    owed.drop(trigger::last_check);
    owed.raise(trigger_of(outcome), 0, at, here);
  }

  // A reminder whose time has passed is ready at once, unless it was declared with late_reminder::skip.
  void arm(const effect_spec& reminder, time_point now) {
    const time_point time = time_of(reminder);
    if (due == never || (time < round_down(now) && is_skipped_if_late(reminder, owed.declared))) return;
    owed.add({trigger::reminder, arming, reminder.name}, (std::max)(time, round_down(now)));
  }

  void arm_reminders(const transition_context& here) {
    owed.drop(trigger::reminder);
    for (const effect_spec& each : owed.declared) {
      if (each.on == trigger::reminder) arm(each, here.now);
    }
  }

  void adopt_reminders(const transition_context& here) {
    for (const effect_spec& ours : here.effects) {
      const auto same = [&](const effect_spec& theirs) {
        return theirs.on == ours.on && theirs.name == ours.name;
      };
      if (ours.on != trigger::reminder || std::ranges::any_of(owed.declared, same)) continue;
      owed.declared.push_back(ours);
      if (is_skipped_if_late(ours, here.effects)) owed.declared.push_back(skip_note(ours.name));
      arm(ours, here.now);
    }
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
