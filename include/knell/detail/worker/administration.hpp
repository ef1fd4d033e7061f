// What a reader or an operator asks for: records, lists in pages, retrying and dropping what is parked, and
// the figures.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/detail/worker/attempts.hpp>
#include <knell/detail/worker/requests.hpp>
#include <knell/detail/worker/worker_context.hpp>
#include <knell/detail/worker/worker_reports.hpp>
#include <knell/statistics.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// What users see of a key is made from its key, its payload and its record.
template <class Shown>
using show_function = Shown (*)(std::string, std::string, any_record);

template <class Shown>
std::optional<Shown> find_by_key(worker_context& at, std::string_view key, show_function<Shown> show) {
  entry found = std::move(read_entries(at, {&key, 1}).front());
  if (!found.record) return std::nullopt;
  return show(std::move(found.stored.key), std::move(found.stored.payload), std::move(*found.record));
}

inline page<row> scan_page(worker_context& at, const selection& which, std::string_view after,
                           std::size_t limit) {
  require(limit >= 1, "a page's limit must be at least 1");
  limit = (std::min)(limit, most_rows_at_once);
  page<row> found{at.storage.scan(at.place, which, after, limit + 1)};
  if (!found.items.empty() && found.items.back().version == row_version::none) {
    found.next = std::move(found.items.back().key);
    found.items.pop_back();
  } else if (found.items.size() > limit) {
    found.items.pop_back();
    found.next = found.items.back().key;
  }
  return found;
}

// A record that has run out is recorded so, and is then no longer in the state asked for.
template <class Shown>
page<Shown> list_by_state(worker_context& at, const std::string& wanted, std::string_view after,
                          std::size_t limit, show_function<Shown> show) {
  page<row> found = scan_page(at, {selection::mark::state, wanted}, after, limit);
  const time_point now = at.now();
  std::vector<entry> entries;
  std::vector<std::string_view> overdue;
  entries.reserve(found.items.size());  // `overdue` points into it
  for (row& stored : found.items) {
    std::optional<any_record> record = decode(at.place.kind, stored);
    if (!record) at.port.errors.report(std::make_exception_ptr(corruption(at.place, stored.key)));
    const bool has_run_out = record && is_due(record->next_lapse(), now);
    entries.push_back({std::move(stored), std::move(record)});
    if (has_run_out) overdue.push_back(entries.back().stored.key);
  }
  std::vector<entry> fresh = read_entries(at, overdue);

  page<Shown> listed{{}, std::move(found.next)};
  auto next_fresh = fresh.begin();
  for (entry& each : entries) {
    if (next_fresh != fresh.end() && next_fresh->stored.key == each.stored.key)
      each = std::move(*next_fresh++);
    if (!each.record || each.stored.state != wanted) continue;
    listed.items.push_back(
        show(std::move(each.stored.key), std::move(each.stored.payload), std::move(*each.record)));
  }
  return listed;
}

// A row that is marked parked and has no parked task was set aside as corrupt. It may have been mended since.
inline bool is_set_aside(const row& stored, const std::optional<any_record>& record) {
  return !record || (stored.parked && record->owed().parked() == 0);
}

inline page<parked_effect> list_parked(worker_context& at, std::string_view after, std::size_t limit) {
  page<row> found = scan_page(at, {selection::mark::parked}, after, limit);
  page<parked_effect> listed{{}, std::move(found.next)};
  for (const row& stored : found.items) {
    const std::optional<any_record> record = decode(at.place.kind, stored);
    if (!record || is_set_aside(stored, record)) {
      listed.items.push_back({stored.key, "", "corrupt", "", 0, "the stored record was found corrupt"});
      continue;
    }
    for (const task& owed : record->owed().tasks) {
      if (owed.is != phase::parked) continue;
      listed.items.push_back({stored.key, record->owed().idempotency_key(owed.id),
                              std::string(name_of(owed.id.on)), owed.id.name, owed.attempts, owed.error});
    }
  }
  return listed;
}

enum class remedy { retry, drop };

// Only a row that is still corrupt is dropped, and only one that has been mended is retried.
inline bool remedy_corrupt(worker_context& at, std::string_view key, remedy chosen) {
  check_text("the key", key);
  for (;;) {
    snapshot loaded = at.storage.load(at.place, {&key, 1}, intent::write);
    std::optional<row>& found = loaded.rows.front();
    if (!found) return false;
    std::optional<any_record> record = decode(at.place.kind, *found);
    const row* const target = &*found;
    if (chosen == remedy::drop) {
      if (record) return false;
      if (at.storage.erase(at.place, {&target, 1}, if_locked::wait).front()) return true;
      continue;
    }
    if (!record) fail<store_error>(corruption(at.place, key, ": mend it or drop it"));
    if (!is_set_aside(*found, record)) return false;
    const time_point now = at.now(loaded);
    const time_point wake = refile(at, *record, *found, now);
    if (at.storage.write(at.place, {&target, 1}, if_locked::wait).front() == row_version::none) continue;
    at.announce(wake, now);
    return true;
  }
}

inline bool remedy_parked(worker_context& at, std::string_view key, std::string_view idempotency_key,
                          remedy chosen) {
  if (idempotency_key.empty()) return remedy_corrupt(at, key, chosen);
  bool was_parked = false;
  apply_changes(at, {&key, 1}, intent::write,
                [&](std::size_t /*index*/, entry& found, const transition_context& here) {
                  was_parked = false;
                  if (!found.record) return;
                  outbox& owed = found.record->owed();
                  const auto parked = std::ranges::find_if(owed.tasks, [&](const task& each) {
                    return each.is == phase::parked && owed.idempotency_key(each.id) == idempotency_key;
                  });
                  was_parked = parked != owed.tasks.end();
                  if (!was_parked) return;
                  if (chosen == remedy::retry) {
                    unpark(*parked, here.now);
                    return;
                  }
                  const trigger on = parked->id.on;
                  owed.tasks.erase(parked);
                  found.record->abandon(on, here);
                });
  return was_parked;
}

inline statistics read_statistics(worker_context& at) {
  statistics figures = at.counters.read();
  figures.kind = at.place.kind;
  figures.topic = at.place.topic;
  figures.parked_records = at.storage.count(at.place, {selection::mark::parked});
  figures.unhandled_records = at.storage.count(at.place, {selection::mark::wants_handler});
  const time_point now = at.now();
  figures.oldest_overdue = time_until(now, at.storage.next_wake(at.place, now).value_or(now));
  return figures;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
