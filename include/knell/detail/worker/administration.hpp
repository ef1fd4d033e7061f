// What an operator changes: retrying, dropping and hurrying what is owed, and changes to many records.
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
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/worker/attempts.hpp>
#include <knell/detail/worker/reads.hpp>
#include <knell/detail/worker/requests.hpp>
#include <knell/detail/worker/worker_context.hpp>
#include <knell/detail/worker/worker_reports.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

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
  return apply_change(at, key, false,
                      [&](any_record& record, entry& /*found*/, const transition_context& here) {
                        task* const owed = record.owed().find_by_idempotency_key(idempotency_key);
                        if (owed == nullptr || owed->is != phase::parked) return false;
                        if (chosen == remedy::retry) {
                          unpark(*owed, here.now);
                          return true;
                        }
                        const task_id dropped = owed->id;
                        record.owed().remove(dropped);
                        record.abandon(dropped.on, here);
                        return true;
                      });
}

// Applies `change` to the selected records, a page to a commit, and returns the sum of its counts. It is
// first tried on a copy, so that a record for which it counts nothing is not locked. Corrupt records are
// passed over.
inline std::size_t change_all(
    worker_context& at, const selection& which,
    const std::function<std::size_t(any_record&, const transition_context&)>& change) {
  constexpr std::size_t page_size = 250;
  at.declared.seal();
  std::size_t total = 0;
  page<row> found;
  do {
    found = scan_page(at, which, found.next, page_size);
    const transition_context before{at.now(), at.declared.effects()};
    std::vector<std::string_view> keys;
    for (const row& stored : found.items) {
      std::optional<any_record> copy = decode(at.place.kind, stored);
      if (copy && change(*copy, before) > 0) keys.push_back(stored.key);
    }
    std::vector<std::size_t> counts(keys.size());
    apply_changes(at, keys, intent::write,
                  [&](std::size_t index, entry& each, const transition_context& here) {
                    counts[index] = each.record ? change(*each.record, here) : 0;
                  });
    total = std::accumulate(counts.begin(), counts.end(), total);
  } while (!found.next.empty());
  return total;
}

inline std::size_t retry_parked(worker_context& at, std::string_view name) {
  check_size("an effect's name", name.size(), max_name_size);
  return change_all(at, {selection::mark::parked},
                    [name](any_record& record, const transition_context& here) {
                      std::size_t retried = 0;
                      for (task& owed : record.owed().tasks) {
                        if (owed.is != phase::parked || (!name.empty() && name != name_of(owed.id))) continue;
                        unpark(owed, here.now);
                        ++retried;
                      }
                      return retried;
                    });
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
