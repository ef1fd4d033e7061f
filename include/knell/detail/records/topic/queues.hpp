// Reads the queues in which records wait for the effects that have limits. want.hpp says how they are stored.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/task_planner.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/want.hpp>
#include <knell/statistics.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Calls `visit` with the rows of each queue that no worker holds, oldest first, and the tasks that each has
// ready. It goes on to the next queue when `visit` returns false, so the rest of a queue costs nothing.
void walk_queues(topic_context& at, use purpose,
                 const std::predicate<const row&, std::vector<task>> auto& visit) {
  constexpr std::size_t first_page = 8;
  if (at.rules(purpose)->limits.empty()) return;
  for (const std::string_view letter : want::queue_letters) {
    const selection which = queues_starting(letter);
    std::string after;
    std::string left;
    for (std::size_t limit = first_page;;) {
      const auto [rows, rules] =
          at.ask(purpose, [&](topic_ref& topic) { return at.storage->scan(topic, which, after, limit); });
      const transition_context here{at.now(), *rules};
      for (const row& each : rows) {
        if (queue_of(each) == left || each.lease != lease_id::none) continue;
        if (!visit(each, ready_tasks(decode_unchecked(at.place.kind, each), here))) left = queue_of(each);
      }
      if (rows.size() < limit) break;
      const bool goes_on = queue_of(rows.back()) != left;
      after = goes_on ? position_of(which, rows.back()) : queues_starting(left).state + ' ';
      limit = goes_on ? (std::min)(8 * limit, std::size_t{512}) : first_page;
    }
  }
}

inline void read_limits(topic_context& at, statistics& figures) {
  const shared_rules rules = at.rules(use::looking);
  const time_point now = at.now();
  for (const effect_limit& each : rules->limits) {
    const throttling* const held = rules->throttling_of(each.name);
    limit_statistics& shown =
        figures.limits.emplace_back(limit_statistics{each.name, each.concurrency, each.starts, each.per});
    if (held != nullptr) shown.throttled_for = time_until(held->until, now);
  }
  walk_queues(at, use::looking, [&](const row& oldest, const std::vector<task>& ready) {
    const std::size_t count = at.ask(use::looking, [&](topic_ref& topic) {
                                  return at.storage->count(topic, queues_starting(queue_of(oldest)));
                                }).result;
    for (limit_statistics& each : figures.limits) {
      const auto owed = std::ranges::find(ready, each.name, [](const task& one) { return name_of(one.id); });
      if (owed == ready.end()) continue;
      each.waiting_records += count;
      each.longest_wait = (std::max)(each.longest_wait, time_until(now, owed->ready_at));
      // What waits for a rate or a provider is not overdue, because more workers would not help.
      const throttling* const held = rules->throttling_of(each.name);
      const duration overdue =
          time_until(now, held != nullptr ? (std::max)(held->until, owed->ready_at) : owed->ready_at);
      if (each.starts == 0) figures.oldest_overdue = (std::max)(figures.oldest_overdue, overdue);
    }
    return false;
  });
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
