// The operations of a memory_store.
//
// Threads: thread-safe. One mutex guards every topic.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/entropy.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/want.hpp>
#include <knell/store.hpp>
#include <knell/store/memory.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail::memory {

// One topic of a memory_store: rows by key, their wake-ups in order, and the sets that scan() lists.
//
// Invariant: a row is in `wake_ups_` if and only if its `wake_at` is not `never`. It is in the sets that
// match its `state`, `parked` and `wants`.
class memory_topic {
 public:
  topic_revision revision = topic_revision::none;
  std::string rules;

  [[nodiscard]] std::optional<row> load(std::string_view key, intent purpose) const {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return std::nullopt;
    return purpose == intent::watch ? found->second.value : found->second.whole();
  }

  row_version write(const row& next) {
    auto found = entries_.find(next.key);
    const bool is_new = found == entries_.end();
    if (next.version != (is_new ? row_version::none : found->second.value.version)) return row_version::none;

    if (is_new) found = entries_.try_emplace(next.key).first;
    entry& place = found->second;
    relist(found->first, place, next);
    place.value = next;
    std::string given = std::exchange(place.value.payload, {});
    if (next.writes_payload()) place.payload = std::move(given);
    place.value.has_new_payload = false;
    place.value.version = last_version_ = successor(last_version_);
    return place.value.version;
  }

  bool erase(const row& gone) {
    const auto found = entries_.find(gone.key);
    if (found == entries_.end() || found->second.value.version != gone.version) return false;
    relist(found->first, found->second, row{});
    entries_.erase(found);
    return true;
  }

  [[nodiscard]] std::vector<row> due(const stretch& part, const due_terms& terms) const {
    std::vector<row> rows;
    std::size_t bytes = 0;
    std::size_t passed = 0;
    for (auto next = first_of(part); is_in(part, next); ++next) {
      if (rows.size() == terms.limit || bytes >= terms.most_bytes) break;
      if (passed++ >= part.offset) bytes += bytes_of(rows.emplace_back(next->second->whole()));
    }
    return rows;
  }

  [[nodiscard]] time_point first_wake(const stretch& part) const {
    const auto first = first_of(part);
    return is_in(part, first) ? first->first.second : time_point(never);
  }

  std::vector<row> scan(const selection& which, std::string_view after, std::size_t limit) {
    std::vector<row> rows;
    if (which.is_want()) {
      for (auto [each, end] = wanting(which, after); each != end && rows.size() < limit; ++each)
        rows.push_back(entries_.find(each->second)->second.value);
      return rows;
    }
    const auto& keys = sets_[which];
    for (auto key = keys.upper_bound(after); key != keys.end() && rows.size() < limit; ++key)
      rows.push_back(entries_.find(*key)->second.whole());
    return rows;
  }

  std::size_t count(const selection& which) {
    if (!which.is_want()) return which.by == selection::mark::any ? entries_.size() : sets_[which].size();
    const auto [first, end] = wanting(which, {});
    return static_cast<std::size_t>(std::distance(first, end));
  }

 private:
  struct entry;
  using want_order = std::set<std::pair<std::string, std::string_view>>;
  // Rows with the same wake-up time are kept in the order in which they were written.
  using wake_order = std::multimap<std::pair<lane, time_point>, const entry*>;

  struct entry {
    row value;  // without its payload
    std::string payload;
    wake_order::iterator wake_up;

    [[nodiscard]] row whole() const {
      row copy = value;
      copy.payload = payload;
      return copy;
    }
  };

  [[nodiscard]] std::pair<want_order::const_iterator, want_order::const_iterator> wanting(
      const selection& which, std::string_view after) const {
    const want_range range = bounds_of(which, after);
    const auto end = wants_.lower_bound({std::string(range.last) + '\0', {}});
    return {range.wants > range.last ? end : wants_.upper_bound({std::string(range.wants), range.key}), end};
  }

  [[nodiscard]] wake_order::const_iterator first_of(const stretch& part) const {
    return wake_ups_.lower_bound({part.first, part.since});
  }

  [[nodiscard]] bool is_in(const stretch& part, wake_order::const_iterator next) const {
    return next != wake_ups_.end() && next->first <= std::pair(part.last, part.until);
  }

  // Updates the sets and the wake-ups for a change from the stored row to `next`. A row that does not exist,
  // before it is created or after it is erased, is represented by one with no state and no wake-up.
  void relist(std::string_view key, entry& place, const row& next) {
    const row& old = place.value;
    const auto move = [&](const selection& which, bool was_in, bool is_in) {
      if (was_in && !is_in) sets_[which].erase(key);
      if (is_in && !was_in) sets_[which].insert(key);
    };
    using enum selection::mark;
    if (old.state != next.state) {
      move({state, old.state}, !old.state.empty(), false);
      move({state, next.state}, false, !next.state.empty());
    }
    move({parked}, old.parked, next.parked);
    if (!old.wants.empty()) wants_.erase({old.wants, key});
    if (!next.wants.empty()) wants_.emplace(next.wants, key);
    if (old.wake_at != never) wake_ups_.erase(place.wake_up);
    if (next.wake_at != never) place.wake_up = wake_ups_.emplace(std::pair(next.in, next.wake_at), &place);
  }

  std::map<std::string, entry, std::less<>> entries_;
  wake_order wake_ups_;
  want_order wants_;
  std::map<selection, std::set<std::string_view>> sets_;
  row_version last_version_ = row_version::none;
};

class backend final : public store_backend {
 public:
  static backend& of(memory_store& handle) { return static_cast<backend&>(*handle.operator->()); }

  void set_fault(std::optional<store_fault> fault) {
    const std::scoped_lock lock(mutex_);
    fault_ = fault;
  }

  time_point now() override { return std::chrono::system_clock::now(); }

  topic_row load_topic(const topic_id& topic, intent /*next*/) override {
    const auto lock = enter(call::reads);
    const memory_topic& found = topics_[topic];
    return {identity_, found.revision, found.rules};
  }

  topic_revision write_topic(const topic_id& topic, topic_revision expected, std::string_view body) override {
    const auto lock = enter(call::writes);
    memory_topic& found = topics_[topic];
    if (found.revision != expected) return topic_revision::none;
    found.rules = body;
    return found.revision = topic_revision{random_id()};
  }

  snapshot load(topic_ref& topic, std::span<const std::string_view> keys, intent purpose) override {
    return {each(topic, keys, [&](auto& from, std::string_view key) { return from.load(key, purpose); }),
            now()};
  }

  std::vector<row_version> write(topic_ref& topic, std::span<const row* const> rows,
                                 if_locked /*locked*/) override {
    return each(topic, rows, [known = topic.revision](auto& to, const row* each) {
      return to.revision == known ? to.write(*each) : row_version::none;
    });
  }

  std::vector<bool> erase(topic_ref& topic, std::span<const row* const> rows, if_locked /*locked*/) override {
    return each(topic, rows, [known = topic.revision](auto& from, const row* each) {
      return from.revision == known && from.erase(*each);
    });
  }

  std::vector<std::vector<row>> due(topic_ref& topic, const due_terms& terms) override {
    return each(topic, terms.stretches,
                [&](auto& from, const stretch& part) { return from.due(part, terms); });
  }

  std::vector<time_point> first_wakes(topic_ref& topic, std::span<const stretch> stretches) override {
    return each(topic, stretches, [](auto& from, const stretch& part) { return from.first_wake(part); });
  }

  std::vector<row> scan(topic_ref& topic, const selection& which, std::string_view after,
                        std::size_t limit) override {
    const auto lock = enter(call::reads);
    return find(topic).scan(which, after, limit);
  }

  std::size_t count(topic_ref& topic, const selection& which) override {
    const auto lock = enter(call::reads);
    return find(topic).count(which);
  }

 private:
  enum class call { reads, writes };

  std::unique_lock<std::mutex> enter(call what) {
    std::unique_lock lock(mutex_);
    if (fault_ && (what == call::writes || (fault_ != store_fault::full && fault_ != store_fault::read_only)))
      fail<store_error>(*fault_, "knell: the memory_store was told to fail as " + to_string(*fault_));
    return lock;
  }

  memory_topic& find(topic_ref& topic) {
    memory_topic& found = topics_[topic.id];
    topic.revision = found.revision;
    return found;
  }

  template <class Item, std::invocable<memory_topic&, Item> Step,
            class Result = std::invoke_result_t<Step, memory_topic&, Item>>
  std::vector<Result> each(topic_ref& topic, std::span<const Item> items, Step step) {
    std::vector<Result> results;
    results.reserve(items.size());
    const auto lock = enter(std::same_as<Item, const row*> ? call::writes : call::reads);
    memory_topic& rows = find(topic);
    for (const Item& item : items) results.push_back(step(rows, item));
    return results;
  }

  const std::int64_t identity_ = random_id();
  std::mutex mutex_;
  std::optional<store_fault> fault_;
  std::map<topic_id, memory_topic> topics_;
};

}  // namespace detail::memory

KNELL_DETAIL_INLINE memory_store::memory_store() : store(std::make_shared<detail::memory::backend>()) {}

KNELL_DETAIL_INLINE void memory_store::fail(store_fault fault) {
  detail::memory::backend::of(*this).set_fault(fault);
}

KNELL_DETAIL_INLINE void memory_store::recover() {
  detail::memory::backend::of(*this).set_fault(std::nullopt);
}

}  // namespace knell::inline KNELL_DETAIL_ABI
