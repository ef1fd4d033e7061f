// Reads the rows that are due, of every kind of work.
//
// Threads: the caller holds the worker's commit mutex, except for next_wake(), which is thread-safe.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/entropy.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/topic/lanes.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/store_refusals.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/completer.hpp>
#include <knell/detail/records/worker/search.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class due_reader {
 public:
  due_reader(topic_context& at, const worker_setup& setup, const completer& writes) noexcept
      : at_(at), setup_(setup), writes_(writes) {}

  // When the clock steps ahead, every lease seems to have run out. Its holder renews it by its steady clock,
  // so a worker that has seen the step gives the holders time for that.
  void note_time(moment now) {
    if (last_ && time_until(now.wall, last_->to_wall(now.steady)) > setup_.longest_in_queue())
      spares_leases_until_ = saturating_add(now.steady, longest_lease_.load() / 2);
    last_ = now;
  }

  // A poll must end even if handlers and other instances keep making records due. So it takes only the rows
  // that were due when it began, and beside them any prompt rows that have come since. If the clock goes
  // back, rows that are no longer due are left alone.
  claim read(search& pass, std::size_t size) {
    const bool is_first = !std::exchange(pass.has_read, true);
    due_terms terms{{}, 0, worker_setup::most_bytes_read / busy_kinds(), pass.skips_locked};
    for (bool reads_apart = true;; reads_apart = false) {
      terms.limit = ((size + busy_kinds() - 1) / busy_kinds()) + pass.passed_over.size();
      const time_point due_by = (std::min)(pass.began, at_.now());
      std::vector<std::vector<row>> found = read_stretches(terms, due_by, reads_apart);
      std::size_t passed = 0;
      for (std::vector<row>& rows : found)
        passed += std::erase_if(rows, [&](const row& each) { return pass.was_passed_over(each); });
      mend_leases(pass, found);
      if (fold_refusals(pass, found, passed)) continue;

      has_more_ = has_more_ || !found[work::older_edition].empty() || !found[work::newer_edition].empty();
      claim page = dealer_.deal(found, size);
      has_more_ = has_more_ || dealer_.has_left_some;
      const time_point now = at_.now();
      const auto is_newer = [&](const row& each) { return each.wake_at > pass.began && each.wake_at <= now; };
      if (!is_first && page.chores.empty() && std::ranges::all_of(page.rows, is_newer) && !page.rows.empty())
        return {};
      is_stuck_ = page.empty() && (passed > 0 || pass.skips_locked);
      if (!page.empty() || !has_more_) return page;
      terms.most_bytes += worker_setup::most_bytes_read;
    }
  }

  // Whether the last page was limited by its size.
  [[nodiscard]] bool has_more() const noexcept { return has_more_; }

  void took(const claim& page) {
    spread_ = page.refused >= costly_race ? most_spread : spread_ - (std::min)(spread_, std::size_t{1});
    dealer_.took(page);
  }

  // If the due rows could not be claimed, for example because they are locked, this returns a time slightly
  // in the future so that the caller does not spin.
  time_point next_wake(moment now) {
    at_.await_announcements();
    std::vector<time_point> times = read_due_times(at_, use::changing, now.wall, leases_end_by(now.wall));
    for (const auto& [kind, until] : pauses())
      times[kind] = until > now.steady ? (std::max)(times[kind], now.to_wall(until)) : times[kind];
    const time_point wake = (std::ranges::min)(times);
    return is_stuck_ && wake <= now.wall ? saturating_add(now.wall, worker_setup::stuck_pause) : wake;
  }

 private:
  static constexpr std::size_t costly_race =
      32;  // losing this many rows of a page makes the reads spread out
  static constexpr std::size_t most_spread = 16;

  [[nodiscard]] std::size_t busy_kinds() const noexcept {
    return (std::max)(static_cast<std::size_t>(std::ranges::count(is_busy_, true)), std::size_t{1});
  }

  // The kinds of work that may be paused, and until when on the steady clock.
  [[nodiscard]] std::array<std::pair<work::kind, time_point>, 2> pauses() const noexcept {
    return {{{work::lapsed_lease, spares_leases_until_},
             {work::erasure, saturating_add(writes_.erase_failed_at(), setup_.lease())}}};
  }

  // The margin is for an estimate of the server's clock, which lags.
  static time_point latest_end(duration lease, time_point now) noexcept {
    return round_up(
        saturating_add(saturating_add(now, lease), std::chrono::ceil<duration>(std::chrono::seconds(1))));
  }

  [[nodiscard]] time_point leases_end_by(time_point now) const noexcept {
    return latest_end(longest_lease_, now);
  }

  // If every instance read the head of a backlog, they would all claim the same rows and only one would win.
  // So after losing such a race, an instance reads one of the first few pages at random, and gradually
  // returns to the head.
  std::vector<std::vector<row>> read_stretches(due_terms terms, time_point due_by, bool reads_apart) {
    const std::size_t offset =
        reads_apart && spread_ > 0 ? terms.limit * static_cast<std::size_t>(random_bits() % spread_) : 0;
    for (;;) {
      const shared_rules known = at_.rules();
      work_stretches all = due_stretches(*known, round_down(due_by), leases_end_by(at_.now()));
      for (const auto& [kind, until] : pauses()) all[kind] = until > at_.steady_now() ? no_rows : all[kind];
      for (std::size_t kind = 0; kind < work::kinds; ++kind) all[kind].offset = is_busy_[kind] ? offset : 0;
      terms.stretches = all;
      auto [found, rules] =
          at_.ask(use::changing, [&](topic_ref& topic) { return at_.storage->due(topic, terms); });
      if (rules->revision != known->revision) continue;

      note_backlog(found, terms);
      for (const std::size_t kind : {work::older_edition, work::newer_edition}) {
        if (!found[kind].empty()) merge_lanes(found[kind], all[kind], terms);
      }
      return std::move(found);
    }
  }

  // `rows` are the first of a stretch of many lanes. This replaces them with the earliest of all those lanes,
  // so that what is due in one does not wait behind what is not due in another.
  void merge_lanes(std::vector<row>& rows, stretch rest, due_terms terms) {
    rest.offset = 0;
    terms.stretches = {&rest, 1};
    for (lane last = rows.back().in; last < rest.last;) {
      rest.first = lane{static_cast<std::int32_t>(last) + 1};
      std::vector<row> more =
          at_.ask(use::changing, [&](topic_ref& topic) { return at_.storage->due(topic, terms); })
              .result.front();
      if (more.empty()) return;
      last = (std::max)(more.back().in, rest.first);
      std::ranges::move(more, std::back_inserter(rows));
      // A list's sort is stable, and Clang 19 finds a deprecated call in libstdc++ 12's stable_sort.
      std::list<row> sorted(std::make_move_iterator(rows.begin()), std::make_move_iterator(rows.end()));
      sorted.sort([](const row& one, const row& other) { return one.wake_at < other.wake_at; });
      std::ranges::move(sorted, rows.begin());
      rows.resize((std::min)(rows.size(), terms.limit));
    }
  }

  // Takes the notes of refusals out of `found`, and folds them. Returns whether any is no longer due, in
  // which case its record may be. A corrupt note stays in `found`, to be set aside.
  bool fold_refusals(search& pass, std::vector<std::vector<row>>& found, std::size_t& passed) {
    bool has_moved = false;
    for (std::vector<row>& rows : found) {
      passed += std::erase_if(rows, [&](const row& each) {
        const std::optional<refusal_note> note = refusal_note::in(each);
        if (!note) return false;
        const bool is_settled = settle_note(at_, each, *note);
        if (!is_settled) pass.passed_over[each.key] = each.version;
        has_moved = has_moved || is_settled;
        return true;
      });
    }
    return has_moved;
  }

  void note_backlog(const std::vector<std::vector<row>>& found, const due_terms& terms) {
    has_more_ = false;
    for (std::size_t kind = 0; kind < work::kinds; ++kind) {
      std::size_t bytes = 0;
      for (const row& each : found[kind]) bytes += bytes_of(each);
      const bool was_apart = terms.stretches[kind].offset > 0;
      is_busy_[kind] = found[kind].size() == terms.limit || bytes >= terms.most_bytes;
      has_more_ = has_more_ || is_busy_[kind] || was_apart;
      if (was_apart && found[kind].empty()) spread_ /= 2;
    }
  }

  // Takes out of `found` the leases that have not run out. One that ends too far ahead is made to end a lease
  // from now, and one that format 1 left is moved to its lane. Their holders merge that as they would a
  // request.
  void mend_leases(search& pass, std::vector<std::vector<row>>& found) {
    const time_point now = at_.now();
    std::vector<row> mended;
    for (const std::size_t kind : {work::older_edition, work::distant_lease}) {
      std::erase_if(found[kind], [&](const row& each) {
        if (each.lease == lease_id::none) return false;
        const std::optional<any_record> record = decode_unchecked(at_.place.kind, each);
        const duration lease = record ? record->owed().lease : duration::zero();
        longest_lease_ = (std::max)(longest_lease_.load(), lease);
        const time_point end = stored_after(now, lease > duration::zero() ? lease : setup_.lease());
        if (each.in == lane::leased && each.wake_at < latest_end(lease, now)) return true;
        row& next = mended.emplace_back(each);
        next.in = lane::leased;
        next.wake_at = (std::min)(each.wake_at, end);
        pass.passed_over[each.key] = each.version;
        return true;
      });
    }
    if (mended.empty()) return;
    at_.ask(use::changing, [&](topic_ref& topic) {
      return at_.storage->write(topic, pointers_to(mended), if_locked::skip);
    });
    has_more_ = true;
  }

  topic_context& at_;
  const worker_setup& setup_;
  const completer& writes_;
  dealer dealer_;
  std::array<bool, work::kinds> is_busy_{};  // the last read of this kind was limited by its size
  std::size_t spread_ = 0;                   // how many pages from the head the next read may start
  bool has_more_ = false;
  std::optional<moment> last_;
  std::atomic<duration> longest_lease_{setup_.lease()};  // of this instance and those that it has met
  std::atomic<time_point> spares_leases_until_{(time_point::min)()};
  std::atomic<bool> is_stuck_{false};  // the last read found only rows that could not be claimed
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
