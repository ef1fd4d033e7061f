// Records expiries while the worker has no slot free, so that they do not wait for a slow handler.
//
// It also moves what has become ready to the queue of its limit, where slots of its own may be free.
//
// A worker that has room records an expiry in the write that claims its effects, so this costs a healthy one
// nothing. The rows stay due, and the sweep remembers how far it has come through them.
//
// Threads: thread-safe. A thread that finds another at work here leaves it to that one.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/topic/lanes.hpp>
#include <knell/detail/records/topic/request_try.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// `full_since` is run_queue::full_since(), on the steady clock.
class expiry_sweep {
 public:
  expiry_sweep(topic_context& at, const worker_setup& setup) noexcept : at_(at), setup_(setup) {}

  // Sweeps one page, if the slots have been full for long enough.
  void run(time_point full_since) {
    if (full_since == never || !is_due(begins_at(full_since), at_.steady_now())) return;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const shared_rules known = at_.rules();
    if (!lock || known->custody != custody::here) return;
    const time_point now = at_.now();
    // Rows may have been written behind the sweep, and the worker may have taken some that it has counted.
    if (rest_.first != timed_lane(known->edition) || is_due(starts_over_at_, now)) {
      rest_ = {timed_lane(known->edition), timed_lane(known->edition)};
      began_at_ = now;
      starts_over_at_ = saturating_add(now, setup_.lease());
    }
    if (std::exchange(full_since_, full_since) != full_since) rest_.offset = 0;
    rest_.until = round_down(now);
    const std::vector<row> page = read(rest_, setup_.options.batch_size);

    std::vector<bool> is_overdue;
    std::vector<std::string_view> keys;
    for (const row& each : page) {
      is_overdue.push_back(would_lapse(each, {now, *known}));
      if (is_overdue.back()) keys.emplace_back(each.key);
    }
    const bool is_all_written = record_expiries(keys);
    if (!is_all_written) start_over_by(now);
    pass_page(rest_, page, [&](std::size_t index) { return is_all_written && is_overdue[index]; });
  }

  // Returns a time on the wall clock.
  time_point next_wake(time_point full_since, moment now) {
    if (full_since == never) return never;
    const time_point begins = now.to_wall(begins_at(full_since));
    if (begins > now.wall) return begins;
    const shared_rules known = at_.rules();
    if (known->custody != custody::here) return never;
    at_.await_announcements();
    const std::scoped_lock lock(mutex_);
    const lane timed = timed_lane(known->edition);
    const bool goes_on = rest_.first == timed;
    stretch ahead{timed, timed};
    if (goes_on) ahead = {timed, timed, rest_.since, never, full_since == full_since_ ? rest_.offset : 0};
    const std::vector<row> first = read(ahead, 1);
    return (std::min)(
        first.empty() ? time_point(never) : due_time(work::timed, first.front().wake_at, {now.wall, *known}),
        goes_on ? starts_over_at_ : time_point(never));
  }

 private:
  [[nodiscard]] duration patience() const noexcept {
    return (std::min)(duration(std::chrono::seconds(1)), setup_.longest_in_queue());
  }

  [[nodiscard]] time_point begins_at(time_point full_since) const noexcept {
    return saturating_add(full_since, patience());
  }

  void start_over_by(time_point time) {
    starts_over_at_ = (std::min)(starts_over_at_, (std::max)(time, saturating_add(began_at_, patience())));
  }

  std::vector<row> read(const stretch& part, std::size_t limit) {
    return at_
        .ask(use::changing,
             [&](topic_ref& topic) {
               return at_.storage->due(topic, {{&part, 1}, limit, worker_setup::most_bytes_read});
             })
        .result.front();
  }

  static bool is_misfiled(const row& stored, const any_record& record, const transition_context& here) {
    return !here.rules.limits.empty() && !is_queued(stored) &&
           next_wake_up(record, here).wants.queued_since != never;
  }

  // A row may be due for a reminder, and expire after the sweep has passed it.
  bool would_lapse(const row& stored, const transition_context& here) {
    const std::optional<any_record> record = decode(at_.place.kind, stored);
    if (!record) return false;
    if (const time_point lapse = record->next_lapse(here.rules); lapse > here.now) start_over_by(lapse);
    any_record after = *record;
    after.lapse(here);
    return after != *record || is_misfiled(stored, after, here);
  }

  bool record_expiries(const std::vector<std::string_view>& keys) {
    if (keys.empty()) return true;
    request_try loaded(at_, keys, {.purpose = intent::probe, .bears_corrupt = true, .is_quiet = true});
    bool has_spared = false;
    for (entry& each : loaded.entries) {
      const bool spares = each.record && at_.must_spare(each.stored.key, *each.record, loaded.here());
      if (each.record && !spares) each.record->lapse(loaded.here());
      if (each.record && !spares && is_misfiled(each.stored, *each.record, loaded.here()))
        each.before.reset();
      each.adds_work = false;
      has_spared = has_spared || spares;
    }
    return loaded.write(if_locked::skip).empty() && !has_spared;
  }

  topic_context& at_;
  const worker_setup& setup_;
  std::mutex mutex_;
  stretch rest_{lane::none, lane::none};
  time_point began_at_;
  time_point starts_over_at_ = never;
  time_point full_since_ = never;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
