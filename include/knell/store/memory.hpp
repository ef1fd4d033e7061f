// A store in the memory of one process: for tests, and for deadlines that need not outlive it.
//
// Threads: thread-safe. One mutex guards every topic.
#pragma once

#include <concepts>
#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/store/memory/memory_topic.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/store.hpp>

namespace knell::inline v1 {

// Its own clock is a monotonic_clock.
class memory_store final : public store {
 public:
  memory_store() = default;

  time_point now() override { return clock_.now(); }

  detail::snapshot load(const detail::topic_id& topic, std::span<const std::string_view> keys,
                        detail::intent /*intent*/) override {
    return {each(topic, keys, [](auto& from, std::string_view key) { return from.load(key); }), now()};
  }

  std::vector<detail::row_version> write(const detail::topic_id& topic,
                                         std::span<const detail::row* const> rows) override {
    return each(topic, rows, [](auto& to, const detail::row* row) { return to.write(*row); });
  }

  std::vector<bool> erase(const detail::topic_id& topic, std::span<const detail::row* const> rows) override {
    return each(topic, rows, [](auto& from, const detail::row* row) { return from.erase(*row); });
  }

  std::vector<detail::row> claim(const detail::topic_id& topic, const detail::claim_terms& terms) override {
    const std::scoped_lock lock(mutex_);
    return topics_[topic].claim(terms);
  }

  std::optional<time_point> next_wake(const detail::topic_id& topic, time_point now) override {
    const std::scoped_lock lock(mutex_);
    return topics_[topic].next_wake(now);
  }

  std::vector<detail::row> scan(const detail::topic_id& topic, const detail::selection& which,
                                std::string_view after, std::size_t limit) override {
    const std::scoped_lock lock(mutex_);
    return topics_[topic].scan(which, after, limit);
  }

  std::size_t count(const detail::topic_id& topic, const detail::selection& which) override {
    const std::scoped_lock lock(mutex_);
    return topics_[topic].count(which);
  }

 private:
  template <class Item, std::invocable<detail::memory_topic&, Item> Step,
            class Result = std::invoke_result_t<Step, detail::memory_topic&, Item>>
  std::vector<Result> each(const detail::topic_id& topic, std::span<const Item> items, Step step) {
    std::vector<Result> results;
    results.reserve(items.size());
    const std::scoped_lock lock(mutex_);
    detail::memory_topic& rows = topics_[topic];
    for (const Item& item : items) results.push_back(step(rows, item));
    return results;
  }

  monotonic_clock clock_;
  std::mutex mutex_;
  std::map<detail::topic_id, detail::memory_topic> topics_;
};

}  // namespace knell::inline v1
