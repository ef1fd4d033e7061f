// Shares a worker's limits with the other instances. It reserves starts in each rate's log just before the
// commit that claims them, reports them afterwards, and adds a hold to the topic's rules.
//
// Threads: the caller holds the worker's commit mutex.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/entropy.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/format/rate_log.hpp>
#include <knell/detail/records/model/task_planner.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/limiter.hpp>
#include <knell/detail/records/worker/monitor.hpp>
#include <knell/detail/records/worker/search.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class limit_keeper {
 public:
  limit_keeper(topic_context& at, const worker_setup& setup, monitor& shared) noexcept
      : at_(at), setup_(setup), shared_(shared) {}

  // Gets the permits for the records that the worker holds, and for the page.
  void reserve(const driver_status* driver, const claim& page) {
    const shared_rules rules = at_.rules();
    if (std::ranges::none_of(rules->limits, &effect_limit::starts)) return;
    const draft_terms terms{at_.both_now(), rules};
    std::vector<task> ready;
    for (const row& each : page.rows) {
      for (task& owed : ready_tasks(decode_unchecked(at_.place.kind, each), terms.here())) {
        if (!page.yields_to.contains(name_of(owed.id))) ready.push_back(std::move(owed));
      }
    }
    const auto demand = shared_.with([&](worker_state& state) { return state.demand(driver, ready, terms); });
    for (const auto& [name, wanted] : demand) exchange(name, wanted);
  }

  // Reports the starts of each reservation that has no more to come.
  void report() {
    for (const std::string& name : shared_.with([](worker_state& state) { return state.runs.unreported(); }))
      exchange(name, 0);
  }

  void tell_holds() {
    const auto untold = shared_.with([](worker_state& state) { return state.runs.untold_holds(); });
    if (untold.empty()) return;
    const moment now = at_.both_now();
    at_.revise([&](rule_book& book) {
      if (book.custody != custody::here) return false;
      for (const auto& [name, until] : untold)
        book.throttle({name, round_down(now.wall), round_up((std::max)(now.to_wall(until), now.wall))});
      return true;
    });
    at_.refresh();
    shared_.with([&](worker_state& state) {
      for (const auto& [name, until] : untold) {
        name_limiter& each = state.runs.limits.names.at(name);
        each.is_untold = time_until(each.held.until, until) > throttle::shortest;
      }
    });
  }

 private:
  static constexpr int most_tries = 8;

  void exchange(const std::string& name, std::size_t wanted) {
    for (int tries = 0; tries < most_tries; ++tries) {
      if (try_exchange(name, wanted)) return;
    }
    shared_.with([&](worker_state& state) {
      name_limiter& each = state.runs.limits.names.at(name);
      each.ask_at = each.report_at = saturating_add(at_.steady_now(), worker_setup::locked_pause);
    });
  }

  // If the write fails, the log may have the new reservation, and get the same starts again. Either only
  // makes it stricter.
  bool try_exchange(const std::string& name, std::size_t wanted) {
    const std::string key = rate_log::key_of(name);
    const std::string_view asked = key;
    const auto loaded = at_.ask(
        use::changing, [&](topic_ref& topic) { return at_.storage.load(topic, {&asked, 1}, intent::read); });
    const std::optional<row>& found = loaded.result.rows.front();
    const moment now = at_.both_now();
    const duration lead = round_up(setup_.renewal_interval());
    rate_log::entry reserved{stored_after(now.wall, lead), lead, 0, random_id()};
    const name_limiter ours = shared_.with([&](worker_state& state) {
      state.runs.follow({now, loaded.rules});
      reserved.count = state.runs.unused_permits(name);
      return state.runs.limits.names.at(name);
    });

    // What a corrupt log held is unknown, so it counts as full.
    const std::optional<rate_log> stored = found ? rate_log::in(*found) : rate_log();
    rate_log log = stored.value_or(rate_log{{{round_up(now.wall), {}, ours.rule.starts}}});
    const bool is_step_recent = time_until(now.steady, ours.stepped_at) - setup_.lease() < ours.rule.per;
    log.move_to(now.wall, is_step_recent ? ours.step : duration::zero(), ours.rule);
    log.cancel(ours.reservation);
    for (const time_point each : ours.starts) log.note_start(now.to_wall(each), ours.rule);
    const std::size_t granted = log.reserve(reserved, wanted, ours.rule);
    const bool has_changed = log != stored;
    if (has_changed && !write(log.to_row(name, found ? found->version : row_version::none), *loaded.rules))
      return false;

    shared_.with([&](worker_state& state) {
      name_limiter& each = state.runs.limits.names.at(name);
      each.permits = granted;
      if (wanted > 0) each.hoped_for = 8 + (2 * granted) + static_cast<std::size_t>(log.free(ours.rule));
      each.permits_end = saturating_add(now.steady, setup_.renewal_interval());
      each.reservation = reserved.count + granted > 0 ? reserved.reservation : 0;
      each.starts.erase(each.starts.begin(), each.starts.begin() + std::ssize(ours.starts));
      if (has_changed) each.step -= ours.step;
      each.ask_at = now.to_steady(log.next_chance(now.wall, ours.rule));
    });
    return true;
  }

  bool write(const row& next, const known_rules& rules) {
    topic_ref topic{at_.place, rules.revision};
    const row* const one = &next;
    return at_.storage->write(topic, {&one, 1}, if_locked::skip).front() != row_version::none;
  }

  topic_context& at_;
  const worker_setup& setup_;
  monitor& shared_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
