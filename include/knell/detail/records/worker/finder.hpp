// Reads the rows that a poll may claim, as search.hpp decides.
//
// Threads: the caller holds the worker's commit mutex, except for next_wake(), which is thread-safe.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/entropy.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/task_planner.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/completer.hpp>
#include <knell/detail/records/worker/due_reader.hpp>
#include <knell/detail/records/worker/queue_reader.hpp>
#include <knell/detail/records/worker/search.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class finder {
 public:
  finder(topic_context& at, const worker_setup& setup, const completer& writes)
      : at_(at),
        options_(setup.options),
        due_(at, setup, writes),
        queues_(at, setup),
        schedule_{setup.lease()} {}

  void begin(search& pass, std::size_t limit, bool is_idle, moment now) {
    pass.begin(limit, now.wall, at_.made_due());
    if (at_.declared.takes_up_outcomes())
      pass.look_for_wants(at_.take_want() || is_idle, options_.max_idle.get(), now.steady);
    pass.is_open[search::queued] = pass.has_queues = at_.declared.takes_up_outcomes();
    due_.note_time(now);
  }

  // Returns the next page of rows to claim, or nothing if there are no more. Pass the page to took() once it
  // has been committed.
  std::optional<claim> next_page(search& pass, const claim_budget& room) {
    pass.is_shared_full = room.shared.empty();
    while (const std::size_t size = planner_.next(pass, room.free_slots(), at_.made_due())) {
      claim page = pass.at == search::queued ? read_queued(pass, room, size) : read(pass, size);
      pass.is_open[pass.at] = !page.empty();
      if (page.empty()) continue;
      page.lease = lease_id{random_id()};
      if (pass.at != search::queued) page.yields_to = queues_.backlog;
      return page;
    }
    return std::nullopt;
  }

  void took(search& pass, const claim& page) {
    if (pass.at == search::due) due_.took(page);
    if (pass.at == search::wanting && page.is_cut()) wanting_.go_back(false);
    const bool has_more = pass.at == search::due ? due_.has_more() : !wanting_.is_at_start();
    planner_.took(pass, page, has_more || pass.at == search::queued);
  }

  void end(const search& pass, bool was_cut_short) noexcept {
    more_wanting_ = was_cut_short && pass.is_open[search::wanting];
  }

  time_point next_in_queues(const claim_budget& room, moment now) {
    at_.await_announcements();
    return at_.declared.takes_up_outcomes() ? queues_.next_wake(room, now) : time_point(never);
  }

  time_point next_wake(moment now) {
    const time_point due = due_.next_wake(now);  // which learns of a resume
    const resume_schedule sweeps = schedule();
    const bool is_behind = more_wanting_ || at_.rules()->resumes != sweeps.resumes;
    return (std::min)(due, is_behind ? now.wall : now.to_wall((std::max)(sweeps.due_at, now.steady)));
  }

 private:
  using finding = want_cursor::finding;

  static constexpr std::size_t least_loaded = worker_setup::most_bytes_read / max_payload_size;

  claim read(search& pass, std::size_t size) {
    if (pass.at == search::wanting) return read_wanting(pass, (std::min)(size, most_loaded_));
    if (pass.at == search::resumed) return read_resumed((std::min)(size, most_loaded_));
    claim page = due_.read(pass, size);
    // The read may have brought news of a resume.
    pass.is_open[search::resumed] =
        pass.is_open[search::resumed] || at_.rules()->resumes != schedule().resumes;
    return page;
  }

  // Continues from where the last poll stopped. If this instance cannot help a row, it skips all that want
  // the same, so another worker's backlog costs it one read. A row that format 2 left is taken, to be filed
  // with its like.
  claim read_wanting(const search& pass, std::size_t size) {
    const filer ours{true, &at_.declared, pass.stalled};
    const auto judge = [&](const row& each, const std::optional<any_record>& record,
                           const transition_context& here) {
      if (record && each.wants != want::any_handler && !can_help(*record, ours, here))
        return finding::skip_its_like;
      return each.lease != lease_id::none || is_due(each.wake_at, here.now) || pass.was_passed_over(each)
                 ? finding::pass
                 : finding::take;
    };
    const bool began_at_start = wanting_.is_at_start();
    scan(wanting_, size + pass.passed_over.size(), judge);
    if (wanting_.is_at_start() && !began_at_start) scan(wanting_, size + pass.passed_over.size(), judge);
    // A key may have been found some polls ago. If its row has fallen due since, it waits its turn in its
    // lane.
    claim page{load(wanting_.take(size), wanting_.which.by)};
    std::erase_if(page.rows, [now = at_.now()](const row& each) { return is_due(each.wake_at, now); });
    return page;
  }

  claim read_queued(const search& pass, const claim_budget& room, std::size_t size) {
    claim page;
    for (row& each :
         load(queues_.choose(pass, room, (std::min)(size, most_loaded_)), selection::mark::queued))
      (queues_.misfiled.contains(each.key) ? page.chores : page.rows).push_back(std::move(each));
    return page;
  }

  // The rows are only filed in their lanes again. It scans at most one page.
  claim read_resumed(std::size_t size) {
    const auto judge = [](const row& each, const std::optional<any_record>& record,
                          const transition_context& here) {
      const wake_up next = record ? next_wake_up(*record, here, {true}) : wake_up{lane::none, never};
      return next.wants.text() != each.wants || next.stored_time() != each.wake_at ? finding::take
                                                                                   : finding::pass;
    };
    const time_point now = at_.steady_now();
    resume_schedule sweeps = schedule();
    if (sweeps.note(*at_.rules(), now)) paused_.go_back(true);
    keep(sweeps);
    if (!is_due(sweeps.due_at, now)) return {};
    scan(paused_, options_.batch_size, judge);
    sweeps.has_found = sweeps.has_found || paused_.has_keys();
    claim page{{}, load(paused_.take(size), paused_.which.by)};
    if (paused_.is_at_start()) sweeps.end_sweep(now);
    keep(sweeps);
    return page;
  }

  void scan(want_cursor& cursor, std::size_t limit,
            const std::invocable<const row&, const std::optional<any_record>&,
                                 const transition_context&> auto& judge) {
    for (bool goes_on = !cursor.has_keys(); goes_on;) {
      const auto page = at_.ask(use::changing, [&](topic_ref& topic) {
        return at_.storage->scan(topic, cursor.which, cursor.position(), limit);
      });
      const transition_context here{at_.now(), *page.rules};
      goes_on = cursor.pass(page.result, limit, [&](const row& each) {
        return judge(each, decode_unchecked(at_.place.kind, each), here);
      });
    }
  }

  // A scan does not tell how large the payloads are, so a load grows only while the rows prove to be small.
  std::vector<row> load(const std::vector<std::string>& keys, selection::mark by) {
    if (keys.empty()) return {};
    const std::vector<std::string_view> asked(keys.begin(), keys.end());
    auto loaded = at_.ask(use::changing,
                          [&](topic_ref& topic) { return at_.storage.load(topic, asked, intent::read); });
    std::vector<row> rows;
    std::size_t largest = 1;
    for (std::optional<row>& found : loaded.result.rows) {
      if (found) largest = (std::max)(largest, bytes_of(*found));
      if (found && found->lease == lease_id::none && is_among(by, *found)) rows.push_back(std::move(*found));
    }
    most_loaded_ = std::clamp(worker_setup::most_bytes_read / largest, least_loaded,
                              (std::max)(8 * keys.size(), least_loaded));
    return rows;
  }

  resume_schedule schedule() {
    const std::scoped_lock lock(mutex_);
    return schedule_;
  }

  void keep(const resume_schedule& next) {
    const std::scoped_lock lock(mutex_);
    schedule_ = next;
  }

  topic_context& at_;
  const worker_options& options_;
  page_planner planner_{options_.batch_size};
  due_reader due_;
  queue_reader queues_;
  want_cursor wanting_{selection::mark::wants_handler};
  want_cursor paused_{selection::mark::wants_resume};
  std::size_t most_loaded_ = least_loaded;
  std::atomic<bool> more_wanting_{false};
  std::mutex mutex_;  // guards `schedule_`
  resume_schedule schedule_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
