// Finds the records that need this instance, a batch at a time, and runs a shift on each batch.
//
// Threads: thread-safe; a handler may poll too. `mutex_` guards the members after it, and is taken before a
// shift's own.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/detail/worker/entropy.hpp>
#include <knell/detail/worker/heartbeat.hpp>
#include <knell/detail/worker/shift.hpp>
#include <knell/detail/worker/task_planner.hpp>
#include <knell/detail/worker/worker_context.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class poller {
 public:
  explicit poller(worker_context& at) noexcept : at_(at) {}

  std::size_t poll(std::size_t limit) {
    if (at_.storage.in_transaction()) {
      fail<std::logic_error>(
          "knell: poll() was called inside an open transaction, whose rollback could not undo an effect");
    }
    at_.declared.seal();
    std::size_t done = work_due(limit);
    const std::size_t claimed = done;
    if (!at_.declared.empty()) done += work_wanting(selection::mark::wants_handler, limit - done);
    if (at_.declared.remind()) done += work_wanting(selection::mark::wants_reminders, limit - done);

    const std::scoped_lock lock(mutex_);
    more_wanting_ = done == limit && done > claimed;
    passed_over_ = done == 0 ? overdue_ : std::nullopt;
    return done;
  }

  // Without a driver there is no `max_idle` in it, or virtual time would have to stop every second.
  std::optional<time_point> next_wake() {
    const std::optional<time_point> work = next_work();
    if (!at_.driven()) return work;
    return (std::min)(work.value_or(never), saturating_add(at_.now(), at_.options.max_idle.get()));
  }

  std::optional<time_point> next_work() {
    const time_point now = at_.now();
    const std::optional<time_point> wake = at_.stored_wake(now);
    const bool driven = at_.driven();
    const std::scoped_lock lock(mutex_);
    if (more_wanting_) return (std::min)(wake.value_or(never), now);
    if (!driven) return wake;

    // A claim skips a row that somebody's transaction has locked, and the driver must not spin on it.
    overdue_ = wake && is_due(*wake, now) ? wake : std::nullopt;
    const bool is_locked = overdue_ && overdue_ == passed_over_;
    return is_locked ? saturating_add(now, locked_row_pause) : wake;
  }

  void keep_alive() {
    const std::scoped_lock lock(mutex_);
    for (shift* const each : shifts_) each->keep_alive();
  }

 private:
  static constexpr duration locked_row_pause = std::chrono::milliseconds(20);

  // It ends although handlers and other threads go on making records due: it takes only what was due when it
  // began, and stops unless that queue gets shorter. If the clock goes back, what is no longer due is left,
  // or it would be claimed and given back without end.
  std::size_t work_due(std::size_t limit) {
    const time_point began = at_.now();
    std::size_t done = 0;
    while (done < limit) {
      keep_alive();  // or this instance could take over from itself
      const std::size_t made_due = at_.made_due();
      const time_point now = at_.now();
      const claim_terms terms{(std::min)(began, now), (std::min)(limit - done, at_.options.batch_size),
                              new_lease(), stored_after(now, at_.options.lease.get())};
      const std::size_t claimed = work(terms.lease, at_.storage.claim(at_.place, terms));
      done += claimed;
      if (claimed < terms.limit || at_.made_due() - made_due >= claimed) break;
    }
    return done;
  }

  // Goes through the rows that others left wanting, from where the last poll stopped. A whole page that it
  // cannot help with ends this poll's search, so that many such rows slow no poll down.
  std::size_t work_wanting(selection::mark mark, std::size_t limit) {
    std::string cursor = exchange_cursor(mark, {});
    const scope_exit remember([&] { exchange_cursor(mark, std::move(cursor)); });
    bool began_at_first = cursor.empty();
    std::size_t done = 0;
    while (done < limit) {
      const std::size_t taken = work(new_lease(), take_page(mark, cursor, limit - done));
      done += taken;
      if (cursor.empty() ? std::exchange(began_at_first, true) : taken == 0) break;
    }
    return done;
  }

  // Moves `cursor` past what it has looked at. At the end, that is back to empty.
  std::vector<row> take_page(selection::mark mark, std::string& cursor, std::size_t limit) {
    std::vector<row> found = at_.storage.scan(at_.place, {mark}, cursor, at_.options.batch_size);
    const time_point now = at_.now();
    std::vector<row> taken;
    for (row& each : found) {
      if (taken.size() == limit) return taken;
      cursor = each.key;
      if (each.lease != lease_id::none) continue;
      const std::optional<any_record> record = decode(at_.place.kind, each);
      if (!record || can_help(*record, at_.declared, now)) taken.push_back(std::move(each));
    }
    if (found.size() < at_.options.batch_size) cursor.clear();
    return taken;
  }

  std::string exchange_cursor(selection::mark mark, std::string cursor) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(cursors_[mark], std::move(cursor));
  }

  std::size_t work(lease_id lease, std::vector<row> rows) {
    const std::size_t count = rows.size();
    if (count == 0) return 0;
    shift turn(at_, lease, std::move(rows));
    if (!turn.begin_round()) return count;

    enlist(turn);
    const scope_exit leave([&] { discharge(turn); });
    // Only a driver's user has agreed to a thread, and a borrowed connection is not for a second one.
    std::optional<heartbeat> pulse;
    if (at_.driven() && !at_.storage.borrowed()) {
      const duration interval =
          (std::max)(at_.options.lease.get() / 4, duration(std::chrono::milliseconds(1)));
      pulse.emplace(interval, [&] { at_.port.errors.report(attempt([&] { turn.keep_alive(); })); });
    }
    turn.run_round();
    while (turn.begin_round()) turn.run_round();
    return count;
  }

  void enlist(shift& turn) {
    const std::scoped_lock lock(mutex_);
    shifts_.push_back(&turn);
  }

  void discharge(shift& turn) {
    const std::scoped_lock lock(mutex_);
    std::erase(shifts_, &turn);
  }

  worker_context& at_;
  std::mutex mutex_;
  std::vector<shift*> shifts_;
  std::map<selection::mark, std::string> cursors_;
  bool more_wanting_ = false;              // the last poll reached its limit among rows with no wake-up
  std::optional<time_point> overdue_;      // the last wake-up that a driver was given, if it had come
  std::optional<time_point> passed_over_;  // that one, if the poll after it found nothing
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
