// Which stretches of a topic's lanes hold work, and since when that work has been due. Everything here is
// pure.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <span>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The kinds of work, between which a worker takes turns.
namespace work {
enum kind : std::size_t {
  prompt,
  timed,
  lapsed_lease,
  // The rest are chores, which run no handler.
  erasure,
  older_edition,  // timed rows that other rules have scheduled, and that must be scheduled anew
  newer_edition,  // the same, after the topic's row has been reset
  distant_lease,  // a lease that ends too far ahead, because the clock has been put back
  kinds,
};
}  // namespace work

using work_stretches = std::array<stretch, work::kinds>;

inline constexpr stretch no_rows{lane::leased, lane::leased, (time_point::min)(), (time_point::min)()};

// Returns the stretches of the work that is due by `time`. No lease should end after `leases_end_by`.
inline work_stretches due_stretches(const topic_rules& rules, time_point time,
                                    time_point leases_end_by = never) {
  constexpr time_point first = (time_point::min)();
  const lane timed = timed_lane(rules.edition);
  const time_point finished_by = time == never ? time : saturating_add(time, -rules.retention);
  return {{{lane::prompt, lane::prompt},
           {timed, timed, first, time},
           {lane::leased, lane::leased, first, time},
           rules.retention == (duration::max)() ? no_rows
                                                : stretch{lane::finished, lane::finished, first, finished_by},
           {lane::timed, timed_lane(rules.edition - 1)},
           {timed_lane(rules.edition + 1), lane::last},
           leases_end_by == never ? no_rows : stretch{lane::leased, lane::leased, leases_end_by}}};
}

// Moves a stretch past a page of its rows. A row that has been written may have changed its place among those
// with the same wake-up, so only the others are counted as passed.
inline void pass_page(stretch& rest, std::span<const row> page,
                      const std::predicate<std::size_t> auto& was_written) {
  if (page.empty()) return;
  if (page.back().wake_at != rest.since) rest.offset = 0;
  rest.since = page.back().wake_at;
  for (std::size_t i = 0; i < page.size(); ++i)
    rest.offset += page[i].wake_at == rest.since && !was_written(i) ? 1U : 0U;
}

// Returns when work of this kind is due, given the `wake_at` of its first row.
inline time_point due_time(std::size_t kind, time_point wake, const transition_context& here) noexcept {
  if (kind == work::timed && wake == dormant) return never;
  if (wake == never || kind == work::timed || kind == work::lapsed_lease) return wake;
  return kind == work::erasure ? saturating_add(wake, here.rules.retention) : (std::min)(wake, here.now);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
