// The operations of a memory_store.
//
// Threads: thread-safe. One mutex guards every topic.
#pragma once

#include <concepts>
#include <cstddef>
#include <map>
#include <memory>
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
#include <knell/store/memory.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail::memory {

class backend final : public store {
 public:
  time_point now() override { return clock_.now(); }

  snapshot load(const topic_id& topic, std::span<const std::string_view> keys, intent purpose) override {
    return {each(topic, keys, [&](auto& from, std::string_view key) { return from.load(key, purpose); }),
            now()};
  }

  std::vector<row_version> write(const topic_id& topic, std::span<const row* const> rows,
                                 if_locked /*locked*/) override {
    return each(topic, rows, [](auto& to, const row* each) { return to.write(*each); });
  }

  std::vector<bool> erase(const topic_id& topic, std::span<const row* const> rows,
                          if_locked /*locked*/) override {
    return each(topic, rows, [](auto& from, const row* each) { return from.erase(*each); });
  }

  std::vector<row> due(const topic_id& topic, const due_terms& terms) override {
    const std::scoped_lock lock(mutex_);
    return topics_[topic].due(terms);
  }

  std::optional<time_point> next_wake(const topic_id& topic, time_point /*now*/) override {
    const std::scoped_lock lock(mutex_);
    return topics_[topic].next_wake();
  }

  std::vector<row> scan(const topic_id& topic, const selection& which, std::string_view after,
                        std::size_t limit) override {
    const std::scoped_lock lock(mutex_);
    return topics_[topic].scan(which, after, limit);
  }

  std::size_t count(const topic_id& topic, const selection& which) override {
    const std::scoped_lock lock(mutex_);
    return topics_[topic].count(which);
  }

 private:
  template <class Item, std::invocable<memory_topic&, Item> Step,
            class Result = std::invoke_result_t<Step, memory_topic&, Item>>
  std::vector<Result> each(const topic_id& topic, std::span<const Item> items, Step step) {
    std::vector<Result> results;
    results.reserve(items.size());
    const std::scoped_lock lock(mutex_);
    memory_topic& rows = topics_[topic];
    for (const Item& item : items) results.push_back(step(rows, item));
    return results;
  }

  monotonic_clock clock_;
  std::mutex mutex_;
  std::map<topic_id, memory_topic> topics_;
};

}  // namespace detail::memory

KNELL_DETAIL_INLINE memory_store::memory_store()
    : forwarding_store(std::make_shared<detail::memory::backend>()) {}

}  // namespace knell::inline KNELL_DETAIL_ABI
