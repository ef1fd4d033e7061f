// The state machine of a job. One record holds the job and all its offers, so that an accept, a decline, a
// timeout and a withdrawal race on one compare-and-set. Everything here is pure. The fields are part of the
// stored format.
//
// Invariants: a pick is owed exactly while the job is searching, and `offered` effects are owed only while
// their offer is open. No contractor appears twice among `contractor` and `tried`.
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
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/model/history.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/model/topic_rules.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/job.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// This relies on `trigger` listing the six offer events in the same order as `offer_event`.
constexpr trigger trigger_of(offer_event event) noexcept {
  return static_cast<trigger>(static_cast<int>(trigger::offered) + static_cast<int>(event));
}
static_assert(trigger_of(offer_event::withdrawn) == trigger::withdrawn);

enum class ending { missed, declined, released };
constexpr ending last_of(ending /*any*/) noexcept { return ending::released; }

struct ended_offer {
  std::string contractor;
  ending how = ending::missed;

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

  static void fields(auto& archive, auto& self) {
    archive(self.opened_at, self.searching_since, self.offered_at, self.contractor, self.tried, self.owed,
            self.past);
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
      return earlier->how == ending::missed ? verdict::late : verdict::conflict;
    if (who != contractor || state == job_state::withdrawn) return verdict::conflict;
    if (state == job_state::accepted) return verdict::duplicate;
    close(job_state::accepted, trigger::accepted, here);
    return verdict::won;
  }

  verdict decline(std::string_view who, const transition_context& here) {
    lapse(here);
    if (const ended_offer* const earlier = offer_to(who))
      return earlier->how == ending::missed ? verdict::late : verdict::duplicate;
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
    end_offer(ending::released, here.now);
    return verdict::won;
  }

  // pick_at(), offer() and exhaust() apply the three possible answers to a pick.
  void pick_at(time_point time) { search(time, timing::scheduled); }

  void offer(std::string to, duration window, const transition_context& here) {
    state = job_state::offered;
    contractor = std::move(to);
    offered_at = round_down(here.now);
    due = stored_after(here.now, window);
    owed.drop(trigger::pick);
    raise(trigger::offered, tried.size(), here.now);
  }

  void exhaust(const transition_context& here) { close(job_state::exhausted, trigger::exhausted, here); }

  void lapse(const transition_context& here) {
    if (state == job_state::offered && is_due(due, here.now)) end_offer(ending::missed, due);
    if (state == job_state::searching && is_due(search_end(here.rules), here.now)) exhaust(here);
  }

  static void follow_rules(const transition_context& /*here*/) noexcept {}
  void tend(const transition_context& here) { lapse(here); }
  void end_task(const task_id& id) { owed.remove(id); }

  void abandon(trigger on, const transition_context& here) {
    if (on == trigger::pick) exhaust(here);
  }

  bool hurry(const transition_context& here) {
    return owed.hurry(here.now, [](const task& /*any*/) { return false; });
  }

  [[nodiscard]] const ended_offer* offer_to(std::string_view who) const {
    const auto found = std::ranges::find(tried, who, &ended_offer::contractor);
    return found == tried.end() ? nullptr : &*found;
  }

  [[nodiscard]] const std::string& contractor_of(const task_id& effect) const {
    return effect.number < tried.size() ? tried[effect.number].contractor : contractor;
  }

  [[nodiscard]] time_point expiry(const topic_rules& /*rules*/) const noexcept { return due; }
  [[nodiscard]] time_point next_lapse(const topic_rules& rules) const noexcept {
    if (state == job_state::searching) return search_end(rules);
    return state == job_state::offered ? due : time_point(never);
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
    return limit ? round_up(saturating_add(searching_since, *limit)) : time_point(never);
  }

  void search(time_point since, timing when) {
    state = job_state::searching;
    owed.add({trigger::pick, static_cast<std::uint32_t>(tried.size()), {}}, round_down(since), when);
  }

  void end_offer(ending how, time_point at) {
    const bool is_missed = how == ending::missed;
    owed.drop(trigger::offered);
    raise(is_missed ? trigger::missed : trigger::declined, tried.size(), at);
    tried.push_back({std::exchange(contractor, {}), how});
    offered_at = due = never;
    search(at, is_missed ? timing::scheduled : timing::prompt);
  }

  void close(job_state outcome, trigger raised, const transition_context& here) {
    state = outcome;
    owed.drop(trigger::offered);
    owed.drop(trigger::pick);
    raise(raised, tried.size(), here.now);
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
