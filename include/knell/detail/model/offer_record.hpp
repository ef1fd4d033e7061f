// The state machine of a job. One record holds the job and all its offers, so that an accept, a decline, a
// timeout and a withdrawal race on one compare-and-set. Everything here is pure. The fields are part of the
// stored format.
//
// Invariants: a pick is owed exactly while the job is searching, and `offered` effects are owed only while
// their offer is open. No contractor appears twice among `contractor` and `tried`.
//
// This record's notes (see effect_spec) have the trigger `pick`. A note with no name holds the time limit of
// the search in `lead`. A note with a name says that this contractor backed out, `lead` after the job was
// opened; that is negative if the clock had gone back.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/job.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// This relies on `trigger` listing the six offer events in the same order as `offer_event`.
constexpr trigger trigger_of(offer_event event) noexcept {
  return static_cast<trigger>(static_cast<int>(trigger::offered) + static_cast<int>(event));
}
static_assert(trigger_of(offer_event::withdrawn) == trigger::withdrawn);

struct ended_offer {
  std::string contractor;
  bool declined = false;  // true if the contractor declined or backed out, false if they missed the offer

  static void fields(auto& archive, auto& self) { archive(self.contractor, self.declined); }
  friend bool operator==(const ended_offer&, const ended_offer&) = default;
};

class offer_record {
 public:
  static constexpr std::string_view kind = "offers";
  static constexpr std::array states{job_state::searching, job_state::offered, job_state::accepted,
                                     job_state::exhausted, job_state::withdrawn};

  job_state state = job_state::searching;
  time_point due = never;
  time_point opened_at;
  time_point offered_at = never;
  std::string contractor;
  // An offer's events are numbered with the size of this when the offer was made.
  std::vector<ended_offer> tried;
  outbox owed;

  static void fields(auto& archive, auto& self) {
    archive(self.opened_at, self.offered_at, self.contractor, self.tried, self.owed);
  }
  friend bool operator==(const offer_record&, const offer_record&) = default;

  static offer_record open(incarnation id, duration max_search, const transition_context& here) {
    offer_record made;
    made.opened_at = round_down(here.now);
    made.owed = {id, {here.effects.begin(), here.effects.end()}};
    made.limit_search(max_search);
    made.search(here.now);
    return made;
  }

  verdict accept(std::string_view who, const transition_context& here) {
    lapse(here);
    if (const ended_offer* const past = offer_to(who))
      return past->declined ? verdict::conflict : verdict::late;
    if (who != contractor || state == job_state::withdrawn) return verdict::conflict;
    if (state == job_state::accepted) return verdict::duplicate;
    close(job_state::accepted, trigger::accepted, here);
    return verdict::won;
  }

  verdict decline(std::string_view who, const transition_context& here) {
    lapse(here);
    if (const ended_offer* const past = offer_to(who))
      return past->declined ? verdict::duplicate : verdict::late;
    if (who != contractor || state != job_state::offered) return verdict::conflict;
    end_offer(trigger::declined, here.now, here);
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
    if (note_of(who) != nullptr) return verdict::duplicate;
    if (who != contractor || state != job_state::accepted) return verdict::conflict;
    const time_point now = round_down(here.now);
    const duration since_opening = now < opened_at ? -time_until(opened_at, now) : time_until(now, opened_at);
    owed.declared.push_back({trigger::pick, contractor, since_opening});
    end_offer(trigger::declined, here.now, here);
    return verdict::won;
  }

  // Sets the time limit of the search, unless the record already has one.
  void limit_search(duration most) {
    if (most != (duration::max)() && note_of({}) == nullptr)
      owed.declared.push_back({trigger::pick, {}, round_up(most)});
  }

  // pick_at(), offer() and exhaust() apply the three possible answers to a pick.
  void pick_at(time_point time) { search(time); }

  void offer(std::string to, duration window, const transition_context& here) {
    state = job_state::offered;
    contractor = std::move(to);
    offered_at = round_down(here.now);
    due = stored_after(here.now, window);
    owed.drop(trigger::pick);
    owed.raise(trigger::offered, tried.size(), here.now, here);
  }

  void exhaust(const transition_context& here) { close(job_state::exhausted, trigger::exhausted, here); }

  void lapse(const transition_context& here) {
    if (state == job_state::offered && is_due(due, here.now)) end_offer(trigger::missed, due, here);
    if (state == job_state::searching && is_due(search_end(), here.now)) exhaust(here);
  }

  void tend(const transition_context& here) { lapse(here); }

  void abandon(trigger on, const transition_context& here) {
    if (on == trigger::pick) exhaust(here);
  }

  bool hurry(time_point now) {
    return owed.hurry(now, [](const task_id& /*any*/) { return false; });
  }

  [[nodiscard]] const ended_offer* offer_to(std::string_view who) const {
    const auto found = std::ranges::find(tried, who, &ended_offer::contractor);
    return found == tried.end() ? nullptr : &*found;
  }

  [[nodiscard]] const std::string& contractor_of(const task_id& effect) const {
    return effect.number < tried.size() ? tried[effect.number].contractor : contractor;
  }

  [[nodiscard]] time_point expiry() const noexcept { return due; }
  [[nodiscard]] time_point next_lapse() const noexcept {
    if (state == job_state::searching) return search_end();
    return state == job_state::offered ? due : time_point(never);
  }

  [[nodiscard]] std::size_t lapses() const {
    return static_cast<std::size_t>(std::ranges::count(tried, false, &ended_offer::declined));
  }

  [[nodiscard]] bool is_final() const noexcept {
    return state != job_state::searching && state != job_state::offered;
  }

  [[nodiscard]] static bool wants_reminders() noexcept { return false; }

 private:
  [[nodiscard]] const effect_spec* note_of(std::string_view name) const noexcept {
    const auto found = std::ranges::find_if(owed.declared, [name](const effect_spec& each) {
      return each.on == trigger::pick && each.name == name;
    });
    return found == owed.declared.end() ? nullptr : &*found;
  }

  // A search starts when the job is opened, and anew when somebody backs out.
  [[nodiscard]] time_point search_end() const noexcept {
    const effect_spec* const limit = note_of({});
    if (limit == nullptr) return never;
    time_point start = opened_at;
    for (const effect_spec& each : owed.declared) {
      if (each.on == trigger::pick && &each != limit) start = saturating_add(opened_at, each.lead);
    }
    return round_up(saturating_add(start, limit->lead));
  }

  void search(time_point since) {
    state = job_state::searching;
    owed.add({trigger::pick, static_cast<std::uint32_t>(tried.size()), {}}, round_down(since));
  }

  void end_offer(trigger how, time_point at, const transition_context& here) {
    owed.drop(trigger::offered);
    owed.raise(how, tried.size(), at, here);
    tried.push_back({std::exchange(contractor, {}), how == trigger::declined});
    offered_at = due = never;
    search(at);
  }

  void close(job_state outcome, trigger raised, const transition_context& here) {
    state = outcome;
    owed.drop(trigger::offered);
    owed.drop(trigger::pick);
    owed.raise(raised, tried.size(), here.now, here);
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
