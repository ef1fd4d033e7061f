// What a reader or an operator asks for: records, lists in pages, retrying and dropping what is parked, and
// the figures.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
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
#include <knell/statistics.hpp>
#include <knell/worker.hpp>

namespace knell::inline v1::detail {

// `Show` makes what users see of a key, its payload and its record.
template <class Show, class M>
using shown_by = std::invoke_result_t<Show, std::string, std::string, M>;

template <machine M, std::invocable<std::string, std::string, M> Show>
std::optional<shown_by<Show, M>> find_by_key(worker_context<M>& at, std::string_view key, Show show) {
  entry<M> found = std::move(read_entries(at, {&key, 1}).front());
  if (!found.record) return std::nullopt;
  return show(std::move(found.stored.key), std::move(found.stored.payload), std::move(*found.record));
}

template <machine M>
page<row> scan_page(worker_context<M>& at, const selection& which, std::string_view after,
                    std::size_t limit) {
  require(limit >= 1, "a page's limit must be at least 1");
  limit = (std::min)(limit, most_rows_at_once);
  page<row> found{at.storage.scan(at.place, which, after, limit + 1)};
  if (found.items.size() > limit) {
    found.items.pop_back();
    found.next = found.items.back().key;
  }
  return found;
}

// A record that has run out is recorded so, and is then no longer in the state asked for.
template <machine M, std::invocable<std::string, std::string, M> Show>
auto list_by_state(worker_context<M>& at, decltype(M::state) wanted, std::string_view after,
                   std::size_t limit, Show show) {
  page<row> found = scan_page(at, {selection::mark::state, to_string(wanted)}, after, limit);
  const time_point now = at.now();
  std::vector<entry<M>> entries;
  std::vector<std::string_view> overdue;
  entries.reserve(found.items.size());  // `overdue` points into it
  for (row& stored : found.items) {
    std::optional<M> record = decode<M>(stored);
    if (!record) at.port.errors.report(std::make_exception_ptr(at.corruption(stored.key)));
    const bool has_run_out = record && is_due(record->next_lapse(), now);
    entries.push_back({std::move(stored), std::move(record)});
    if (has_run_out) overdue.push_back(entries.back().stored.key);
  }
  std::vector<entry<M>> fresh = read_entries(at, overdue);

  page<shown_by<Show, M>> listed{{}, std::move(found.next)};
  auto next_fresh = fresh.begin();
  for (entry<M>& each : entries) {
    if (next_fresh != fresh.end() && next_fresh->stored.key == each.stored.key)
      each = std::move(*next_fresh++);
    if (!each.record || each.record->state != wanted) continue;
    listed.items.push_back(
        show(std::move(each.stored.key), std::move(each.stored.payload), std::move(*each.record)));
  }
  return listed;
}

// A row that is marked parked and has no parked task was set aside as corrupt. It may have been mended since.
template <machine M>
bool is_set_aside(const row& stored, const std::optional<M>& record) {
  return !record || (stored.parked && record->owed.parked() == 0);
}

template <machine M>
page<parked_effect> list_parked(worker_context<M>& at, std::string_view after, std::size_t limit) {
  page<row> found = scan_page(at, {selection::mark::parked}, after, limit);
  page<parked_effect> listed{{}, std::move(found.next)};
  for (const row& stored : found.items) {
    const std::optional<M> record = decode<M>(stored);
    if (!record || is_set_aside(stored, record)) {
      listed.items.push_back({stored.key, "", "corrupt", "", 0, "the stored record was found corrupt"});
      continue;
    }
    for (const task& owed : record->owed.tasks) {
      if (owed.is != phase::parked) continue;
      listed.items.push_back({stored.key, record->owed.idempotency_key(owed.id),
                              std::string(name_of(owed.id.on)), owed.id.name, owed.attempts, owed.error});
    }
  }
  return listed;
}

enum class remedy { retry, drop };

// Only a row that is still corrupt is dropped, and only one that has been mended is retried.
template <machine M>
bool remedy_corrupt(worker_context<M>& at, std::string_view key, remedy chosen) {
  check_text("the key", key);
  for (;;) {
    snapshot loaded = at.storage.load(at.place, {&key, 1}, intent::write);
    std::optional<row>& found = loaded.rows.front();
    if (!found) return false;
    std::optional<M> record = decode<M>(*found);
    const row* const target = &*found;
    if (chosen == remedy::drop) {
      if (record) return false;
      if (at.storage.erase(at.place, {&target, 1}).front()) return true;
      continue;
    }
    if (!record) fail<store_error>(at.corruption(key, ": mend it or drop it"));
    if (!is_set_aside(*found, record)) return false;
    const time_point now = at.now(loaded);
    const time_point wake = refile(at, *record, *found, now);
    if (at.storage.write(at.place, {&target, 1}).front() == row_version::none) continue;
    at.announce(wake, now);
    return true;
  }
}

template <machine M>
bool remedy_parked(worker_context<M>& at, std::string_view key, std::string_view idempotency_key,
                   remedy chosen) {
  if (idempotency_key.empty()) return remedy_corrupt(at, key, chosen);
  bool was_parked = false;
  apply_changes(at, {&key, 1}, intent::write,
                [&](std::size_t /*index*/, entry<M>& found, const transition_context& here) {
                  was_parked = false;
                  if (!found.record) return;
                  outbox& owed = found.record->owed;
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

template <machine M>
statistics read_statistics(worker_context<M>& at) {
  statistics figures = at.counters.read();
  figures.kind = at.place.kind;
  figures.topic = at.place.topic;
  figures.parked_records = at.storage.count(at.place, {selection::mark::parked});
  figures.unhandled_records = at.storage.count(at.place, {selection::mark::wants_handler});
  const time_point now = at.now();
  figures.oldest_overdue = time_until(now, at.storage.next_wake(at.place, now).value_or(now));
  return figures;
}

}  // namespace knell::inline v1::detail
