// The record of a job and its whole chain of offers, so that accept, decline, timeout and withdrawal race on
// one compare-and-set. Everything here is pure. The fields are part of the stored format.
//
// Invariant: a pick is owed exactly while it is searching, and `offered` effects only while that offer
// stands. No contractor appears twice among `contractor` and `tried`.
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
#include <knell/job.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The two enumerations list these six in the same order.
constexpr trigger trigger_of(offer_event event) noexcept {
  return static_cast<trigger>(static_cast<int>(trigger::offered) + static_cast<int>(event));
}
static_assert(trigger_of(offer_event::withdrawn) == trigger::withdrawn);

struct ended_offer {
  std::string contractor;
  bool declined = false;  // or else missed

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
  std::vector<ended_offer> tried;  // its size when an offer is made numbers that offer's events
  outbox owed;

  static void fields(auto& archive, auto& self) {
    archive(self.opened_at, self.offered_at, self.contractor, self.tried, self.owed);
  }
  friend bool operator==(const offer_record&, const offer_record&) = default;

  static offer_record open(incarnation id, const transition_context& here) {
    offer_record made;
    made.opened_at = round_down(here.now);
    made.owed = {id, {here.effects.begin(), here.effects.end()}};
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

  // The two answers to a pick.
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
    if (is_due(next_lapse(), here.now)) end_offer(trigger::missed, due, here);
  }

  void tend(const transition_context& here) { lapse(here); }

  void abandon(trigger on, const transition_context& here) {
    if (on == trigger::pick) exhaust(here);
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
