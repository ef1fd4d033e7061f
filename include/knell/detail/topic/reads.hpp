// The queries of a ledger or offers: finding one record, listing records in pages, and reading statistics.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/requests.hpp>
#include <knell/detail/topic/topic_context.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/detail/worker/worker_reports.hpp>
#include <knell/statistics.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// A function that builds the public `record` or `job` from a key, its payload and its stored record.
template <class Shown>
using show_function = Shown (*)(std::string, std::string, any_record);

template <class Shown>
std::optional<Shown> show_entry(entry found, show_function<Shown> show) {
  if (!found.record) return std::nullopt;
  return show(std::move(found.stored.key), std::move(found.stored.payload), std::move(*found.record));
}

template <class Shown>
std::optional<Shown> find_by_key(topic_context& at, std::string_view key, show_function<Shown> show) {
  return show_entry(std::move(read_entries(at, {&key, 1}).front()), show);
}

template <class Shown>
std::optional<Shown> peek_by_key(topic_context& at, std::string_view key, show_function<Shown> show) {
  check_text("the key", key);
  entry found =
      read_entry(at, key, std::move(at.storage.load(at.place, {&key, 1}, intent::peek).rows.front()));
  return show_entry(std::move(found), show);
}

inline std::vector<owed_effect> show_tasks(const outbox& owed) {
  std::vector<owed_effect> shown;
  for (const task& each : owed.tasks) {
    const bool parked = each.is == phase::parked;
    shown.push_back({each.id.name, std::string(name_of(each.id.on)), owed.idempotency_key(each.id),
                     each.error, each.attempts, parked, parked ? time_point(never) : each.ready_at});
  }
  return shown;
}

inline page<row> scan_page(topic_context& at, const selection& which, std::string_view after,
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

// Calls `use` with each page until it returns false. Returns true if every page was accepted. The page size
// grows for as long as the rows are small.
inline bool for_each_page(topic_context& at, const selection& which,
                          const std::function<bool(std::vector<row>&)>& use) {
  constexpr std::size_t most_bytes = std::size_t{4} << 20U;
  std::size_t size = most_bytes / max_payload_size;
  std::size_t largest = most_bytes / 1000;
  for (std::string after;;) {
    page<row> found = scan_page(at, which, after, size);
    for (const row& each : found.items) largest = (std::max)(largest, bytes_of(each));
    size = std::clamp<std::size_t>(most_bytes / largest, 1, 4 * size);
    if (!use(found.items)) return false;
    if (found.next.empty()) return true;
    after = std::move(found.next);
  }
}

// Whether listing records the expiry of an overdue record, or leaves the record as it is. A record whose
// state changes as a result is left out of the page.
enum class if_run_out { record, leave };

template <class Shown>
page<Shown> list_by_state(topic_context& at, const std::string& wanted, std::string_view after,
                          std::size_t limit, if_run_out choice, show_function<Shown> show) {
  page<row> found = scan_page(at, {selection::mark::state, wanted}, after, limit);
  const time_point now = at.now();
  std::vector<entry> entries;
  std::vector<std::string_view> overdue;
  entries.reserve(found.items.size());  // `overdue` points into `entries`, so it must not reallocate
  for (row& stored : found.items) {
    std::optional<any_record> record = decode(at.place.kind, stored);
    if (!record) at.port.errors.report(std::make_exception_ptr(corruption(at.place, stored.key)));
    const bool has_run_out = choice == if_run_out::record && record && is_due(record->next_lapse(), now);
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

// A row that is marked as parked but has no parked task was set aside as corrupt. It may have been repaired
// since.
inline bool is_set_aside(const row& stored, const std::optional<any_record>& record) {
  return !record || (stored.parked && record->owed().parked() == 0);
}

inline page<parked_effect> list_parked(topic_context& at, std::string_view after, std::size_t limit) {
  page<row> found = scan_page(at, {selection::mark::parked}, after, limit);
  page<parked_effect> listed{{}, std::move(found.next)};
  for (const row& stored : found.items) {
    const std::optional<any_record> record = decode(at.place.kind, stored);
    if (!record || is_set_aside(stored, record)) {
      listed.items.push_back({stored.key, "", "corrupt", "", 0, "the stored record was found corrupt"});
      continue;
    }
    for (const owed_effect& owed : show_tasks(record->owed())) {
      if (owed.parked)
        listed.items.push_back(
            {stored.key, owed.idempotency_key, owed.event, owed.name, owed.attempts, owed.error});
    }
  }
  return listed;
}

inline statistics read_statistics(topic_context& at) {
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
