// The changes that an operator makes: retrying or dropping parked tasks and corrupt records, and applying one
// change to many records.
//
// Threads: thread-safe; there is no state here.
#pragma once

#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/model/attempts.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/reads.hpp>
#include <knell/detail/topic/requests.hpp>
#include <knell/detail/topic/topic_context.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/worker/worker_reports.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

enum class remedy { retry, drop };

// Drops a row only if it is still corrupt, and retries a row only if it has been repaired.
inline bool remedy_corrupt(topic_context& at, std::string_view key, remedy chosen) {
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
    const time_point wake = refile(*record, *found, now);
    if (at.storage.write(at.place, {&target, 1}, if_locked::wait).front() == row_version::none) continue;
    at.announce(wake, now);
    return true;
  }
}

// Retries or drops the parked tasks that `is_meant` chooses. Returns how many.
inline std::size_t remedy_tasks(any_record& record, remedy chosen,
                                const std::function<bool(const task&)>& is_meant,
                                const transition_context& here) {
  std::vector<task_id> meant;
  for (const task& each : record.owed().tasks) {
    if (each.is == phase::parked && is_meant(each)) meant.push_back(each.id);
  }
  for (const task_id& id : meant) {
    if (chosen == remedy::retry) {
      unpark(*record.owed().find(id), here.now);
    } else {
      record.owed().remove(id);
      record.abandon(id.on, here);
    }
  }
  return meant.size();
}

inline bool remedy_parked(topic_context& at, std::string_view key, std::string_view idempotency_key,
                          remedy chosen) {
  if (idempotency_key.empty()) return remedy_corrupt(at, key, chosen);
  return change_one(at, key, false, [&](entry& found, const transition_context& here) {
    any_record& record = found.loaded();
    const auto is_meant = [&](const task& owed) {
      return record.owed().idempotency_key(owed.id) == idempotency_key;
    };
    return remedy_tasks(record, chosen, is_meant, here) > 0;
  });
}

// Applies `change` to the selected records, with one commit for each page, and returns the sum of the counts
// that `change` returns. Each change is first tried on a copy, so that a record whose count is zero is not
// locked. Corrupt records are skipped.
inline std::size_t change_all(
    topic_context& at, const selection& which,
    const std::function<std::size_t(any_record&, const transition_context&)>& change) {
  at.declared.seal();
  std::size_t total = 0;
  for_each_page(at, which, [&](const std::vector<row>& rows) {
    const transition_context before{at.now(), at.declared.effects()};
    std::vector<std::string_view> keys;
    for (const row& stored : rows) {
      std::optional<any_record> copy = decode(at.place.kind, stored);
      if (copy && change(*copy, before) > 0) keys.push_back(stored.key);
    }
    std::vector<std::size_t> counts(keys.size());
    change_many(at, keys, intent::write, [&](std::size_t index, entry& each, const transition_context& here) {
      counts[index] = each.record ? change(*each.record, here) : 0;
    });
    total = std::accumulate(counts.begin(), counts.end(), total);
    return true;
  });
  return total;
}

inline std::size_t retry_parked(topic_context& at, std::string_view name) {
  check_size("an effect's name", name.size(), max_name_size);
  const auto is_meant = [name](const task& owed) { return name.empty() || name == name_of(owed.id); };
  return change_all(at, {selection::mark::parked}, [&](any_record& record, const transition_context& here) {
    return remedy_tasks(record, remedy::retry, is_meant, here);
  });
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
