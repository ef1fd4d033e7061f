// All of a wheel's records as one queue, by time and then arrival, in memory bounded by its capacity.
//
// Invariants:
//  - A record goes to the overdue queue if `horizon_` has reached its time, and otherwise to the levels. The
//    horizon only rises while any record is held, so of two equal times the one in the levels came first.
//  - At most `most_records_` are held, live and stale together. Each new one past `sweep_from_` sweeps one
//    chunk, which drops stale records far faster than they can come, and never all at once.
// Threads: one owner.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include <knell/detail/util/access.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/wheel/chunk_pool.hpp>
#include <knell/detail/wheel/overdue_queue.hpp>
#include <knell/detail/wheel/record.hpp>
#include <knell/detail/wheel/slot_levels.hpp>
#include <knell/detail/wheel/timer_table.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class record_queue {
 public:
  // The horizon starts just short of `start`, so that timers due at the start take the fast path.
  explicit record_queue(time_key start) noexcept
      : horizon_(start == time_key::lowest ? start : time_key{static_cast<std::uint64_t>(start) - 1}),
        levels_(start) {}

  // How many live records there is room for.
  [[nodiscard]] std::size_t most_live() const noexcept { return most_live_; }

  // A lap of the sweep may find nothing stale until its end, and one record comes for each chunk swept.
  static constexpr std::size_t records_for(std::size_t live) noexcept {
    return sweep_from(live) + (sweep_from(live) / (chunk::capacity - 3)) + 1;
  }

  [[nodiscard]] time_key earliest() const noexcept {
    return (std::min)(levels_.earliest(), overdue_.earliest());
  }

  void reserve(std::size_t live) {
    if (live <= most_live_) return;
    levels_.reserve(records_for(live));
    overdue_.reserve_more(overdue_headroom);
    most_live_ = live;
    most_records_ = records_for(live);
    sweep_from_ = sweep_from(live);
  }

  // Makes room for one more record, due then.
  KNELL_DETAIL_ALWAYS_INLINE void prepare(time_key due, timer_table& timers) {
    if (due <= horizon_) overdue_.reserve_more(1);
    if (timers.records() >= sweep_from_) sweep(timers);
  }

  // Requires prepare().
  KNELL_DETAIL_ALWAYS_INLINE void push(timer_record record) noexcept {
    if (record.due <= horizon_) {
      overdue_.push(record);
    } else {
      levels_.push(record);
    }
  }

  // Once in four billion reschedules. It first drops every stale record: the rest of this lap, and a whole
  // one.
  KNELL_DETAIL_NEVER_INLINE void restart_stamps(timer_table& timers) noexcept {
    for (int laps = 0; laps < 2;) laps += sweep_step(timers) ? 0 : 1;
    levels_.clear_stamps();
    overdue_.clear_stamps();
    timers.restart_stamps();
  }

  // Until the next round, front(now) shows only records that were pushed before this call.
  void begin_round(time_key now, const timer_table& timers) noexcept {
    if (timers.records() == 0) {
      levels_.restart(now);
      horizon_ = now;
    }
    horizon_ = (std::max)(horizon_, now);
    overdue_.admit();
  }

  void end_round(time_key now, timer_table& timers) noexcept { levels_.look_ahead(now, timers); }

  struct place {
    const timer_record* record;  // null if nothing is due
    bool overdue;
  };

  // The first live record that is due by `now`. It stays in place until the queue is next changed.
  KNELL_DETAIL_ALWAYS_INLINE place front(time_key now, timer_table& timers,
                                         std::invocable<timer_record> auto soon) noexcept {
    const timer_record* const timely = levels_.front(now, timers, soon);
    const timer_record* const overdue = overdue_.front(now, timers);
    if (overdue != nullptr && (timely == nullptr || overdue->due < timely->due)) return {overdue, true};
    return {timely, false};
  }

  void pop(place first, timer_table& timers) noexcept {
    timers.drop(first.record->index);
    if (first.overdue) {
      overdue_.pop();
    } else {
      levels_.pop();
    }
  }

 private:
  friend inspector;

  static constexpr std::size_t overdue_headroom = 64;

  // More stale records make sweeping cheaper, and cost memory, which a small wheel has to spare.
  static constexpr std::size_t sweep_from(std::size_t live) noexcept {
    return live + (std::max)(live / 6, std::min<std::size_t>(live, 16384));
  }

  // False at the end of a lap.
  bool sweep_step(timer_table& timers) noexcept {
    if (levels_.sweep(timers)) return true;
    overdue_.sweep(timers);
    return false;
  }

  KNELL_DETAIL_NEVER_INLINE void sweep(timer_table& timers) noexcept {
    sweep_step(timers);
    while (timers.records() == most_records_) sweep_step(timers);
  }

  std::size_t most_live_ = 0;
  std::size_t sweep_from_ = 0;
  std::size_t most_records_ = 0;
  time_key horizon_;
  overdue_queue overdue_;
  slot_levels levels_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
