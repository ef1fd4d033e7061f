// The queries of a ledger or offers: finding one record, listing records in pages, and reading statistics.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/checks.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/topic/lanes.hpp>
#include <knell/detail/records/topic/messages.hpp>
#include <knell/detail/records/topic/queues.hpp>
#include <knell/detail/records/topic/requests.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/statistics.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// A function that builds the public `record` or `job` from a key, its payload and its stored record.
template <class Shown>
using show_function = Shown (*)(std::string, std::string, any_record, const transition_context&);

// Returns the record as it is shown: with the effects that it would owe if a worker took it up now.
inline any_record foreseen(any_record record, const transition_context& here) {
  record.follow_rules(here);
  record.owed().take_up(here.rules);
  return record;
}

inline ruled<snapshot> peek_rows(topic_context& at, std::span<const std::string_view> keys,
                                 intent purpose = intent::peek) {
  auto found = at.ask(use::looking, [&](topic_ref& topic) { return at.storage.load(topic, keys, purpose); });
  found.result.rows.resize(keys.size());
  return found;
}

template <class Shown>
std::optional<Shown> peek_by_key(topic_context& at, std::string_view key, show_function<Shown> show) {
  check_text("the key", key);
  auto [loaded, rules] = peek_rows(at, {&key, 1});
  std::optional<row>& found = loaded.rows.front();
  if (!found) return std::nullopt;
  std::optional<any_record> record = decode(at.place.kind, *found);
  if (!record) fail<store_error>(corruption(at.place, key));
  return show(std::move(found->key), std::move(found->payload), std::move(*record), {at.now(loaded), *rules});
}

// Shows a record, after first recording its expiry if it is overdue. A topic that has moved, or is in an
// older format, is only read.
template <class Shown>
keyed_request<std::optional<Shown>> finding(std::string_view key, show_function<Shown> show) {
  check_text("the key", key);
  return {{key, aim::read},
          [show](entry& found, const transition_context& here,
                 const request_try& loaded) -> std::optional<Shown> {
            if (!found.record) return std::nullopt;
            if (loaded.rules().is_writable() && is_due(found.record->next_lapse(here.rules), here.now))
              found.record->lapse({here.now, loaded.context().cache.most_patient(loaded.rules())});
            return show(found.stored.key, found.stored.payload, *found.record, here);
          }};
}

// These reads do not queue, so they never wait behind a request that waits for a lock.
template <class Shown>
std::vector<std::optional<Shown>> find_by_keys(topic_context& at, std::span<const std::string_view> keys,
                                               show_function<Shown> show) {
  std::vector<std::optional<Shown>> shown(keys.size());
  const auto read = [&](std::size_t index, entry& found, const request_try& loaded) {
    shown[index] = finding(keys[index], show).transition(found, loaded.here(), loaded);
  };
  change_many(at, keys, read, {intent::read});
  return shown;
}

inline std::vector<owed_effect> show_tasks(const outbox& owed) {
  std::vector<owed_effect> shown;
  for (const task& each : owed.tasks) {
    const bool parked = each.is == phase::parked;
    shown.push_back({each.id.name, std::string(name_of(each.id.on)), owed.idempotency_key(each), each.error,
                     each.attempts, parked, parked ? time_point(never) : each.ready_at});
  }
  return shown;
}

inline page<row> scan_page(topic_context& at, const selection& which, std::string_view after,
                           std::size_t limit, use purpose = use::looking) {
  require(limit >= 1, "a page's limit must be at least 1");
  limit = (std::min)(limit, most_rows_at_once);
  page<row> found{at.ask(purpose, [&](topic_ref& topic) {
                      return at.storage->scan(topic, which, after, limit + 1);
                    }).result};
  if (!found.items.empty() && found.items.back().version == row_version::none) {
    found.next = std::move(found.items.back().key);
    found.items.pop_back();
  } else if (found.items.size() > limit) {
    found.items.pop_back();
    found.next = position_of(which, found.items.back());
  }
  return found;
}

// Calls `take` with each page that follows `after`, until it returns false. Returns true if every page was
// accepted. The page size grows for as long as the rows are small.
inline bool for_each_page_after(topic_context& at, const selection& which, std::string after,
                                const std::function<bool(page<row>&)>& take, use purpose = use::looking) {
  constexpr std::size_t most_bytes = std::size_t{4} << 20U;
  std::size_t size = most_bytes / max_payload_size;
  std::size_t largest = most_bytes / 1000;
  for (;;) {
    page<row> found = scan_page(at, which, after, size, purpose);
    for (const row& each : found.items) largest = (std::max)(largest, bytes_of(each));
    size = std::clamp<std::size_t>(most_bytes / largest, 1, 4 * size);
    if (!take(found)) return false;
    if (found.next.empty()) return true;
    after = std::move(found.next);
  }
}

using page_taker = std::function<bool(std::vector<row>&)>;

inline bool for_each_page(topic_context& at, const selection& which, const page_taker& take,
                          use purpose = use::looking) {
  return for_each_page_after(at, which, {}, [&](page<row>& found) { return take(found.items); }, purpose);
}

// As for_each_page(), for the keys that start with `prefix`. Unless the selection is by want, few others are
// read.
inline bool for_each_page_starting(topic_context& at, const selection& which, std::string_view prefix,
                                   const page_taker& take) {
  const bool has_two_runs = at.storage.capabilities().lists_text_first && !which.is_want();
  const auto is_text = [&](std::string_view key) {
    return has_two_runs && std::ranges::all_of(key, is_printable);
  };
  const std::string_view bound = which.is_want() ? "" : prefix;
  const auto take_run = [&](bool of_text) {
    std::string before(bound.substr(0, bound.size() - 1));
    if (!bound.empty() && bound.back() != (of_text ? ' ' : '\0'))
      before.append({static_cast<char>(bound.back() - 1), of_text ? '~' : '\xFF'});
    return for_each_page_after(at, which, std::move(before), [&](page<row>& found) {
      std::erase_if(found.items, [&](const row& each) {
        return !each.key.starts_with(prefix) || is_text(each.key) != of_text;
      });
      const bool is_past =
          is_text(found.next) == of_text ? found.next.compare(0, bound.size(), bound) > 0 : of_text;
      if (is_past) found.next.clear();
      return take(found.items);
    });
  };
  if (prefix.empty()) return for_each_page(at, which, take);
  return (!is_text(prefix) || take_run(true)) && take_run(false);
}

// Whether listing records the expiry of an overdue record, or leaves the record as it is. A record whose
// state changes as a result is left out of the page.
enum class if_run_out { record, leave };

// Reads pages until one has an item, so that only the last page is empty.
template <std::invocable<std::string_view> Read>
std::invoke_result_t<Read, std::string_view> first_page_with_items(std::string_view after, const Read& read) {
  auto found = read(after);
  while (found.items.empty() && !found.next.empty()) found = read(found.next);
  return found;
}

template <class Shown, class State>
page<Shown> page_by_state(topic_context& at, State wanted, std::string_view after, std::size_t limit,
                          if_run_out choice, show_function<Shown> show) {
  page<row> found = scan_page(at, {selection::mark::state, to_string(wanted)}, after, limit);
  const shared_rules rules = at.rules(use::looking);
  const transition_context here{at.now(), *rules};
  std::vector<std::optional<Shown>> shown;
  std::vector<std::string_view> overdue;
  std::vector<std::size_t> places;
  for (row& stored : found.items) {
    std::optional<any_record> record = decode(at.place.kind, stored);
    if (!record) {
      at.port.errors.report(std::make_exception_ptr(corruption(at.place, stored.key)));
    } else if (choice == if_run_out::record && is_due(record->next_lapse(*rules), here.now)) {
      overdue.emplace_back(stored.key);
      places.push_back(shown.size());
      shown.emplace_back();
    } else {
      shown.push_back(show(std::move(stored.key), std::move(stored.payload), std::move(*record), here));
    }
  }
  for (std::size_t i = 0; std::optional<Shown> & fresh : find_by_keys(at, overdue, show))
    shown[places[i++]] = std::move(fresh);

  page<Shown> listed{{}, std::move(found.next)};
  for (std::optional<Shown>& each : shown) {
    if (each && each->state == wanted) listed.items.push_back(std::move(*each));
  }
  return listed;
}

template <class Shown, class State>
page<Shown> list_by_state(topic_context& at, State wanted, std::string_view after, std::size_t limit,
                          if_run_out choice, show_function<Shown> show) {
  return first_page_with_items(
      after, [&](std::string_view from) { return page_by_state(at, wanted, from, limit, choice, show); });
}

// A row that is marked as parked but has no parked task was set aside as corrupt. It may have been repaired
// since.
inline bool is_set_aside(const row& stored, const std::optional<any_record>& record) {
  return !record || (stored.parked && record->owed().parked() == 0);
}

// Lists the parked effects, or with mark::wants_recovery, those that wait for a retry.
inline page<parked_effect> list_failed(topic_context& at, selection::mark which, std::string_view after,
                                       std::size_t limit) {
  const bool lists_parked = which == selection::mark::parked;
  page<row> found = scan_page(at, {which}, after, limit);
  const shared_rules rules = at.rules(use::looking);
  page<parked_effect> listed{{}, std::move(found.next)};
  for (const row& stored : found.items) {
    std::optional<any_record> record =
        lists_parked ? decode(at.place.kind, stored) : decode_unchecked(at.place.kind, stored);
    if (lists_parked && is_set_aside(stored, record)) {
      listed.items.push_back({stored.key, "", "corrupt", "", 0,
                              record ? "the record was set aside, as corrupt or too large"
                                     : "the stored record was found corrupt"});
      continue;
    }
    if (!record) continue;
    outbox& owed = record->owed();
    owed.follow_renames(*rules);
    for (const task& each : owed.tasks) {
      if (lists_parked ? each.is == phase::parked : is_retrying(each))
        listed.items.push_back({stored.key, owed.idempotency_key(each), std::string(name_of(each.id.on)),
                                each.id.name, each.attempts, each.error});
    }
  }
  return listed;
}

inline std::size_t count_selected(topic_context& at, const selection& which) {
  return at.ask(use::looking, [&](topic_ref& topic) { return at.storage->count(topic, which); }).result;
}

// Returns when each kind of work is next due.
inline std::vector<time_point> read_due_times(topic_context& at, use purpose, time_point now,
                                              time_point leases_end_by = never) {
  for (;;) {
    const shared_rules known = at.rules(purpose);
    const work_stretches all = due_stretches(*known, never, leases_end_by);
    auto [times, rules] =
        at.ask(purpose, [&](topic_ref& topic) { return at.storage->first_wakes(topic, all); });
    if (rules->revision != known->revision) continue;
    times.resize(all.size(), never);
    for (std::size_t kind = 0; kind < times.size(); ++kind)
      times[kind] = due_time(kind, times[kind], {now, *rules});
    return times;
  }
}

inline statistics read_statistics(topic_context& at) {
  statistics figures = at.counters.read();
  figures.kind = at.place.kind;
  figures.topic = at.place.topic;
  figures.parked_records = count_selected(at, {selection::mark::parked});
  figures.unhandled_records = count_selected(at, {selection::mark::wants_handler});
  figures.paused = at.rules(use::looking)->paused;
  figures.paused_records = count_selected(at, {selection::mark::wants_resume});
  figures.retrying_records = count_selected(at, {selection::mark::wants_recovery});
  const time_point now = at.now();
  figures.oldest_overdue = time_until(now, (std::ranges::min)(read_due_times(at, use::looking, now)));
  read_limits(at, figures);
  return figures;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
