// One topic of a memory_store: rows by key, a wheel of their wake-ups, and the sets that scan() lists.
//
// Invariant: a row has a timer exactly if its `wake_at` is not `never`, and is in the sets that its fields
// name.
// Threads: one owner; the caller locks.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/wheel.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class memory_topic {
 public:
  // Nothing says where an injected clock starts, and a wheel is at its best on times after its own.
  memory_topic() : wake_ups_((time_point::min)()) {}

  [[nodiscard]] std::optional<row> load(std::string_view key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? std::nullopt : std::optional(found->second.value);
  }

  row_version write(const row& next) {
    auto found = entries_.find(next.key);
    const bool is_new = found == entries_.end();
    if (next.version != (is_new ? row_version::none : found->second.value.version)) return row_version::none;

    row value = next;
    if (is_new) {
      found = entries_.try_emplace(next.key).first;
    } else {
      unlist(found->second);
      value.payload = std::move(found->second.value.payload);
    }
    entry& place = found->second;
    place.value = std::move(value);
    place.value.version = last_version_ = successor(last_version_);
    list(place);
    return place.value.version;
  }

  bool erase(const row& gone) {
    const auto found = entries_.find(gone.key);
    if (found == entries_.end() || found->second.value.version != gone.version) return false;
    unlist(found->second);
    entries_.erase(found);
    return true;
  }

  std::vector<row> claim(const claim_terms& terms) {
    std::vector<row> claimed;
    const auto take = [&](entry* due) {
      due->value.version = last_version_ = successor(last_version_);
      due->value.lease = terms.lease;
      due->value.wake_at = terms.until;
      arm(*due);
      claimed.push_back(due->value);
    };
    wake_ups_.advance(terms.due_by, take, terms.limit);
    return claimed;
  }

  // The wheel's own answer may be early. Only by delivering a timer does it show that one is overdue.
  std::optional<time_point> next_wake(time_point now) {
    std::optional<time_point> overdue;
    const auto put_back = [&](entry* first) {
      arm(*first);
      overdue = first->value.wake_at;
    };
    wake_ups_.advance(now, put_back, 1);
    if (overdue) return overdue;
    const auto wake = wake_ups_.next_wake();
    return wake ? std::optional((std::max)(*wake, saturating_add(now, duration(1)))) : std::nullopt;
  }

  std::vector<row> scan(const selection& which, std::string_view after, std::size_t limit) {
    const auto& keys = sets_[which];
    std::vector<row> rows;
    for (auto key = keys.upper_bound(after); key != keys.end() && rows.size() < limit; ++key) {
      rows.push_back(entries_.find(*key)->second.value);
    }
    return rows;
  }

  std::size_t count(const selection& which) { return sets_[which].size(); }

 private:
  struct entry {
    row value;
    timer_id timer;
  };
  using key_set = std::set<std::string_view>;

  void arm(entry& place) {
    place.timer = place.value.wake_at == never ? timer_id() : wake_ups_.schedule(place.value.wake_at, &place);
  }

  void each_set(const row& value, std::invocable<key_set&> auto visit) {
    visit(sets_[{selection::mark::state, value.state}]);
    if (value.parked) visit(sets_[{selection::mark::parked}]);
    if (value.wants == want::handler) visit(sets_[{selection::mark::wants_handler}]);
    if (value.wants == want::reminders) visit(sets_[{selection::mark::wants_reminders}]);
  }

  void list(entry& place) {
    arm(place);
    each_set(place.value, [&](key_set& keys) { keys.insert(place.value.key); });
  }

  void unlist(const entry& place) {
    wake_ups_.cancel(place.timer);
    each_set(place.value, [&](key_set& keys) { keys.erase(place.value.key); });
  }

  std::map<std::string, entry, std::less<>> entries_;
  wheel<entry*> wake_ups_;
  std::map<selection, key_set> sets_;
  row_version last_version_ = row_version::none;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
