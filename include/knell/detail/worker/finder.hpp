// Reads the rows that a poll may claim. There are three kinds: rows that are due, oldest first; rows that
// another instance skipped because it had no handler for them; and rows that have no reminders yet. The last
// two kinds are called wanting rows. The finder reads a page of each kind in turn.
//
// Threads: the caller holds the worker's commit mutex, except for next_wake(), which is thread-safe.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/model/task_planner.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/topic_context.hpp>
#include <knell/detail/util/entropy.hpp>
#include <knell/detail/util/no_limit.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/detail/worker/worker_rules.hpp>
#include <knell/detail/worker/worker_state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// The progress of one poll. A driver reuses one search from turn to turn.
struct search {
  enum stage : std::size_t { wanting_handler, due, wanting_reminders, stages };

  std::size_t left = no_limit;  // how many more records the poll's limit allows
  std::array<bool, stages> is_open{};
  std::size_t at = wanting_handler;
  time_point began{};
  time_point looked_for_wants = (time_point::min)();
  std::map<std::string, row_version> passed_over{};
  bool skips_locked = false;  // the store refused a whole page, so more locked rows may follow

  // read_due() resets these after each whole batch of due records. `taken` counts the records claimed since
  // then, and `made_due` is the value that topic_context::made_due() had then.
  std::size_t taken = 0;
  std::size_t made_due = 0;
};

class finder {
 public:
  explicit finder(topic_context& at) noexcept : at_(at) {}

  // Starts a poll. Looking for wanting rows costs two reads, so a busy worker does it only at intervals, or
  // when a hint says that there are some.
  void begin(search& pass, std::size_t limit, bool is_idle, time_point now) {
    const duration interval = (std::min)(at_.options.max_idle.get(), duration(std::chrono::seconds(1)));
    if (at_.take_want() || is_idle || now < pass.looked_for_wants ||
        time_until(now, pass.looked_for_wants) >= interval) {
      pass.looked_for_wants = now;
      pass.is_open[search::wanting_handler] = !at_.declared.empty();
      pass.is_open[search::wanting_reminders] = at_.declared.has(trigger::reminder);
    }
    pass.is_open[search::due] = true;
    pass.left = limit;
    pass.began = now;
    pass.passed_over.clear();
    pass.skips_locked = false;
    pass.taken = 0;
    pass.made_due = at_.made_due();
  }

  // Returns the next page of rows to claim, or nothing if there are no more. Pass the page to took() once it
  // has been committed.
  std::optional<claim> next_page(search& pass, std::size_t free_slots) {
    for (std::size_t closed = 0; closed < search::stages && pass.left > 0; ++closed) {
      if (pass.is_open[pass.at]) {
        const std::size_t size =
            (std::min)({(std::max)(appetite_, free_slots), at_.options.batch_size, pass.left});
        std::vector<row> rows = pass.at == search::due ? read_due(pass, size) : read_wanting(pass, size);
        if (!rows.empty()) return claim{std::move(rows), lease_id{random_id()}};
        pass.is_open[pass.at] = false;
      }
      pass.at = (pass.at + 1) % search::stages;
    }
    return std::nullopt;
  }

  void took(search& pass, const claim& page) {
    const bool is_cut = page.looked_at < page.rows.size();
    if (is_cut) {
      appetite_ = page.looked_at + (page.looked_at / 4) + least_appetite;
    } else if (has_more_) {
      appetite_ = (std::min)((std::max)(appetite_, 8 * page.rows.size()), at_.options.batch_size);
    }
    pass.left -= page.taken;
    for (const row& each : page.passed_over) pass.passed_over[each.key] = each.version;
    if (pass.at == search::due) {
      pass.taken += page.taken;
      spread_ = page.refused >= costly_race ? most_spread : spread_ - (std::min)(spread_, std::size_t{1});
      pass.skips_locked = pass.skips_locked || (page.taken == 0 && page.refused > 0);
      pass.is_open[pass.at] = is_cut || has_more_ || !page.passed_over.empty();
    } else if (is_cut) {
      cursors_[pass.at] = std::move(page_start_);
    }
    if (page.taken > 0) pass.at = (pass.at + 1) % search::stages;
  }

  void end(const search& pass, bool was_cut_short) noexcept {
    more_wanting_ =
        was_cut_short && (pass.is_open[search::wanting_handler] || pass.is_open[search::wanting_reminders]);
  }

  // If the due rows could not be claimed, for example because they are locked, this returns a time slightly
  // in the future so that the caller does not spin.
  std::optional<time_point> next_wake(time_point now) {
    const std::optional<time_point> wake = at_.stored_wake(now);
    if (more_wanting_) return (std::min)(wake.value_or(never), now);
    return wake && *wake <= (std::min)(stuck_until_.load(), now) ? saturating_add(now, stuck_pause) : wake;
  }

 private:
  static constexpr std::size_t least_appetite = 8;
  static constexpr std::size_t costly_race = 32;  // losing this many rows of a page turns on read_apart()
  static constexpr std::size_t most_spread = 16;
  static constexpr duration stuck_pause = std::chrono::milliseconds(20);

  static bool was_passed_over(const search& pass, const row& found) {
    const auto earlier = pass.passed_over.find(found.key);
    return earlier != pass.passed_over.end() && earlier->second == found.version;
  }

  // A poll must end even if handlers and other threads keep making records due. So it takes only the rows
  // that were due when it began, and it stops after a batch during which at least as many records became due
  // as it took. If the clock goes back, rows that are no longer due are left alone.
  std::vector<row> read_due(search& pass, std::size_t size) {
    if (pass.taken >= at_.options.batch_size) {
      const std::size_t made_due = std::exchange(pass.made_due, at_.made_due());
      if (pass.made_due - made_due >= std::exchange(pass.taken, 0)) return {};
    }
    size = (std::min)(size, at_.options.batch_size - pass.taken);
    due_terms terms{(std::min)(pass.began, at_.now()), size + pass.passed_over.size(),
                    worker_rules::most_bytes_read, pass.skips_locked};
    for (;; terms.most_bytes += worker_rules::most_bytes_read) {
      std::vector<row> rows = read_apart(terms);
      const bool is_apart = !rows.empty();
      if (!is_apart) rows = at_.storage.due(at_.place, terms);
      std::size_t bytes = 0;
      for (const row& each : rows) bytes += bytes_of(each);
      has_more_ = is_apart || rows.size() == terms.limit || bytes >= terms.most_bytes;
      std::erase_if(rows, [&](const row& each) { return was_passed_over(pass, each); });
      stuck_until_ = rows.empty() && !pass.passed_over.empty() ? terms.due_by : (time_point::min)();
      has_more_ = has_more_ || rows.size() > size;
      if (rows.size() > size) rows.resize(size);
      if (!rows.empty() || !has_more_) return rows;
    }
  }

  // If every instance read the head of a backlog, they would all claim the same rows and only one would win.
  // So after losing such a race, an instance reads one of the first few pages at random, and gradually
  // returns to the head. Returns no rows if the caller should read the head.
  std::vector<row> read_apart(due_terms terms) {
    terms.offset = spread_ == 0 ? 0 : terms.limit * (random_word() % spread_);
    if (terms.offset == 0) return {};
    std::vector<row> rows = at_.storage.due(at_.place, terms);
    if (rows.empty()) spread_ /= 2;
    return rows;
  }

  // Continues the scan for wanting rows from where the last poll stopped. If this instance can help no row of
  // a whole page, this poll's scan ends, so that a large number of such rows does not slow any poll down.
  std::vector<row> read_wanting(const search& pass, std::size_t size) {
    size = (std::min)(size, worker_rules::most_bytes_read / max_payload_size);
    std::string& cursor = cursors_[pass.at];
    const bool began_at_first = cursor.empty();
    std::vector<std::string> keys = scan_page(pass, cursor, size);
    if (keys.empty() && cursor.empty() && !began_at_first) keys = scan_page(pass, cursor, size);
    has_more_ = keys.size() == size;

    std::vector<row> rows;
    if (keys.empty()) return rows;
    const std::vector<std::string_view> asked(keys.begin(), keys.end());
    for (std::optional<row>& found : at_.storage.load(at_.place, asked, intent::read).rows) {
      if (found && found->lease == lease_id::none) rows.push_back(std::move(*found));
    }
    return rows;
  }

  // Returns the keys of the rows that this instance can help, and moves `cursor` past the rows examined. At
  // the end of the scan, `cursor` is reset to empty.
  std::vector<std::string> scan_page(const search& pass, std::string& cursor, std::size_t size) {
    const auto mark = pass.at == search::wanting_handler ? selection::mark::wants_handler
                                                         : selection::mark::wants_reminders;
    const std::vector<row> found = at_.storage.scan(at_.place, {mark}, cursor, at_.options.batch_size);
    const time_point now = at_.now();
    std::vector<std::string> keys;
    for (const row& each : found) {
      if (keys.size() == size) return keys;
      if (keys.empty()) page_start_ = cursor;
      cursor = each.key;
      if (each.lease != lease_id::none || is_due(each.wake_at, now) || was_passed_over(pass, each)) continue;
      const std::optional<any_record> record = decode_unchecked(at_.place.kind, each);
      if (!record || can_help(*record, at_.declared, now)) keys.push_back(each.key);
    }
    if (found.size() < at_.options.batch_size) cursor.clear();
    return keys;
  }

  topic_context& at_;
  std::size_t appetite_ = least_appetite;  // about as many rows as recent commits have had room for
  std::size_t spread_ = 0;                 // how many pages from the head the next read may start
  bool has_more_ = false;                  // the last page was limited by its size
  std::array<std::string, search::stages> cursors_;
  std::string page_start_;  // the cursor just before the last page of wanting rows
  std::atomic<bool> more_wanting_{false};
  // If the last read found only rows that it could not claim, this is the time up to which it read.
  std::atomic<time_point> stuck_until_{(time_point::min)()};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
