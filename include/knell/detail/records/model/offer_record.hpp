// The state machine of a job. One record holds the job and all its offers, so that an accept, a decline, a
// timeout and a withdrawal race on one compare-and-set. Everything here is pure. The fields are part of the
// stored format.
//
// Invariants: a pick is owed exactly while the job is searching, and `offered` effects are owed only while
// their offer is open. A contractor is asked again only if every earlier offer to them has ended as
// `forgiven`.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/model/attempts.hpp>
#include <knell/detail/records/model/history.hpp>
#include <knell/detail/records/model/outbox.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/job.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// This relies on `trigger` listing the six offer events in the same order as `offer_event`.
constexpr trigger trigger_of(offer_event event) noexcept {
  return static_cast<trigger>(static_cast<int>(trigger::offered) + static_cast<int>(event));
}
static_assert(trigger_of(offer_event::withdrawn) == trigger::withdrawn);

enum class ending {
  missed,
  declined,
  released,
  unannounced,  // it ran out before its announcement had succeeded
  forgiven,     // as `unannounced`, and the contractor may be picked again
};
constexpr ending last_of(ending /*any*/) noexcept { return ending::forgiven; }

struct ended_offer {
  std::string contractor;
  ending how = ending::missed;

  [[nodiscard]] bool was_announced() const noexcept { return how < ending::unannounced; }
  [[nodiscard]] bool ran_out() const noexcept { return how == ending::missed || !was_announced(); }

  static void fields(auto& archive, auto& self) { archive(self.contractor, self.how); }
  friend bool operator==(const ended_offer&, const ended_offer&) = default;
};

class offer_record : public record_base {
 public:
  static constexpr std::string_view kind = "offers";
  static constexpr std::array states{job_state::searching, job_state::offered, job_state::accepted,
                                     job_state::exhausted, job_state::withdrawn};

  job_state state = job_state::searching;
  time_point due = never;
  time_point searching_since;  // when the job was opened, or its last contractor backed out
  time_point offered_at = never;
  std::string contractor;
  // An offer's events are numbered with the size of this when the offer was made.
  std::vector<ended_offer> tried;
  int unannounced_in_a_row = 0;
  bool is_announcement_dropped = false;  // for the offer that is open
  bool is_suspended =
      false;  // the search is paused or parked through no fault of the job's, and has no limit

  static void fields(auto& archive, auto& self) {
    archive(self.opened_at, self.searching_since, self.offered_at, self.contractor, self.tried, self.owed,
            self.past);
    if (archive.format >= 3)
      archive(self.unannounced_in_a_row, self.is_announcement_dropped, self.is_suspended);
  }
  friend bool operator==(const offer_record&, const offer_record&) = default;

  static offer_record open(incarnation id, const transition_context& here) {
    offer_record made;
    made.opened_at = made.searching_since = round_down(here.now);
    made.owed = {id};
    made.search(here.now, timing::prompt);
    return made;
  }

  // Gives the verdict on opening the job's key again.
  verdict reopen(bool is_same, const transition_context& here) {
    lapse(here);
    if (state == job_state::exhausted) return verdict::late;
    return is_same && !is_final() ? verdict::duplicate : verdict::conflict;
  }

  verdict accept(std::string_view who, const transition_context& here) {
    lapse(here);
    if (const ended_offer* const earlier = offer_to(who))
      return earlier->ran_out() ? verdict::late : verdict::conflict;
    if (who != contractor || state == job_state::withdrawn) return verdict::conflict;
    if (state == job_state::accepted) return verdict::duplicate;
    close(job_state::accepted, trigger::accepted, here);
    return verdict::won;
  }

  verdict decline(std::string_view who, const transition_context& here) {
    lapse(here);
    if (const ended_offer* const earlier = offer_to(who))
      return earlier->ran_out() ? verdict::late : verdict::duplicate;
    if (who != contractor || state != job_state::offered) return verdict::conflict;
    end_offer(ending::declined, here.now);
    return verdict::won;
  }

  verdict withdraw(const transition_context& here) {
    lapse(here);
    if (state == job_state::accepted) return verdict::conflict;
    if (state == job_state::exhausted) return verdict::late;
    if (state == job_state::withdrawn) return verdict::duplicate;
    close(job_state::withdrawn, trigger::withdrawn, here);
    return verdict::won;
  }

  verdict release(std::string_view who, const transition_context& here) {
    lapse(here);
    if (const ended_offer* const earlier = offer_to(who))
      return earlier->how == ending::released ? verdict::duplicate : verdict::conflict;
    if (who != contractor || state != job_state::accepted) return verdict::conflict;
    searching_since = round_down(here.now);
    overtake(trigger::accepted, here.now);
    end_offer(ending::released, here.now);
    return verdict::won;
  }

  // pick_at(), offer() and find_nobody() apply the three possible answers to a pick.
  void pick_at(time_point time) { search(time, timing::scheduled); }

  void offer(std::string to, duration window, const transition_context& here) {
    state = job_state::offered;
    contractor = std::move(to);
    offered_at = round_down(here.now);
    due = stored_after(here.now, window);
    is_announcement_dropped = false;
    owed.drop(trigger::pick);
    // An offer that is made again has another window, and must not be taken for a repeat of its announcement.
    raise(trigger::offered, tried.size(), here.now, hash_of(contractor, due));
  }

  void find_nobody(const transition_context& here) { forgive() ? pick_at(here.now) : exhaust(here); }

  // Leaves the search to an operator, because its offers reach nobody.
  void park(const transition_context& here) {
    forgive();
    pick_at(here.now);
    is_suspended = true;
    task& pick = owed.tasks.back();
    pick.attempts = std::exchange(unannounced_in_a_row, 0);
    fail_attempt(pick, std::to_string(pick.attempts) + " offers in a row could not be announced", true);
    note_failure(pick, here.now);
  }

  void exhaust(const transition_context& here) { close(job_state::exhausted, trigger::exhausted, here); }

  // Unlike lapse(), this may be given a time in the past, since it does not restart the search from there.
  void lapse_offer(const transition_context& here) {
    if (state != job_state::offered || !is_due(expiry(here.rules), here.now)) return;
    const bool is_untold = is_announcement_dropped || owed.awaits(trigger::offered, here.rules);
    end_offer(is_untold ? ending::unannounced : ending::missed, expiry(here.rules));
  }

  void lapse(const transition_context& here) {
    lapse_offer(here);
    if (state != job_state::searching) return;
    const bool is_paused = here.rules.holds_back(trigger::pick, {});
    if (is_suspended && !is_paused && !is_pick_parked()) {
      is_suspended = false;
      searching_since = round_down(here.now);
    }
    if (!is_due(search_end(here.rules), here.now)) return;
    is_suspended = is_paused;
    if (!is_suspended) exhaust(here);
  }

  void follow_rules(const transition_context& here) { owed.follow_renames(here.rules); }

  void tend(const transition_context& here) {
    lapse(here);
    follow_rules(here);
  }

  // The announcement has found that the contractor cannot be reached.
  void decline_for_them(time_point at) { end_offer(ending::declined, at); }
  void end_task(const task_id& id) { owed.remove(id); }

  void abandon(trigger on, const transition_context& here) {
    if (on == trigger::pick) exhaust(here);
    if (on == trigger::offered) is_announcement_dropped = true;
  }

  bool hurry(const transition_context& here) {
    return owed.hurry(here.now, [](const task& /*any*/) { return false; });
  }

  // Returns the last offer to this contractor, if it has ended.
  [[nodiscard]] const ended_offer* offer_to(std::string_view who) const {
    const auto found = std::ranges::find(tried.rbegin(), tried.rend(), who, &ended_offer::contractor);
    return found == tried.rend() || who == contractor ? nullptr : &*found;
  }

  [[nodiscard]] std::size_t announced_offers() const {
    return static_cast<std::size_t>(std::ranges::count_if(tried, &ended_offer::was_announced));
  }

  [[nodiscard]] const std::string& contractor_of(const task_id& effect) const {
    return effect.number < tried.size() ? tried[effect.number].contractor : contractor;
  }

  [[nodiscard]] time_point expiry(const topic_rules& rules) const noexcept {
    return rules.outage.excuse(due);
  }
  [[nodiscard]] time_point next_lapse(const topic_rules& rules) const noexcept {
    if (state == job_state::searching) return search_end(rules);
    return state == job_state::offered ? expiry(rules) : time_point(never);
  }

  [[nodiscard]] std::size_t lapses() const {
    return static_cast<std::size_t>(std::ranges::count(tried, ending::missed, &ended_offer::how));
  }

  [[nodiscard]] bool is_final() const noexcept {
    return state != job_state::searching && state != job_state::offered;
  }

 private:
  [[nodiscard]] time_point search_end(const topic_rules& rules) const noexcept {
    const std::optional<duration> limit =
        rules.max_search || !owed.inherited ? rules.max_search : owed.inherited->max_search;
    if (!limit || is_suspended) return never;
    return rules.outage.excuse(round_up(saturating_add(searching_since, *limit)));
  }

  [[nodiscard]] bool is_pick_parked() const {
    return std::ranges::any_of(
        owed.tasks, [](const task& each) { return each.id.on == trigger::pick && each.is == phase::parked; });
  }

  // Returns whether there was anybody to forgive.
  bool forgive() noexcept {
    bool has_forgiven = false;
    for (ended_offer& each : tried) {
      if (each.how != ending::unannounced) continue;
      each.how = ending::forgiven;
      has_forgiven = true;
    }
    return has_forgiven;
  }

  void search(time_point since, timing when) {
    state = job_state::searching;
    owed.add({trigger::pick, static_cast<std::uint32_t>(tried.size()), {}}, round_down(since), when);
  }

  void end_offer(ending how, time_point at) {
    owed.drop(trigger::offered);
    if (how == ending::unannounced) {
      past.keep({deed::unannounced, at, {trigger::offered, static_cast<std::uint32_t>(tried.size()), {}}},
                opened_at);
      searching_since = saturating_add(searching_since, time_until(at, offered_at));
      ++unannounced_in_a_row;
    } else {
      raise(how == ending::missed ? trigger::missed : trigger::declined, tried.size(), at,
            hash_of(contractor));
      unannounced_in_a_row = 0;
    }
    tried.push_back({std::exchange(contractor, {}), how});
    offered_at = due = never;
    search(at, tried.back().ran_out() ? timing::scheduled : timing::prompt);
  }

  void close(job_state outcome, trigger raised, const transition_context& here) {
    state = outcome;
    owed.drop(trigger::offered);
    owed.drop(trigger::pick);
    raise(raised, tried.size(), here.now,
          hash_of(outcome == job_state::accepted ? contractor : std::string()));
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
