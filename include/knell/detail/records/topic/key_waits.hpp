// Tracks the async_wait calls that wait for the outcomes of a topic's keys. This class does no I/O. A driver
// or a poll reads the store for all the waits at once, and the instance reports its own writes as they are
// committed.
//
// Threads: thread-safe. Watchers are notified outside this object's lock, but possibly under the worker's
// commit mutex, so they must not run user code during the notification.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/records/types/job_state.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class key_watcher {
 public:
  // Called once, with the name of the final state. An empty name means that the wait is aborted, and none
  // that there is no such key.
  virtual void finish(std::optional<std::string_view> outcome) = 0;

 protected:
  ~key_watcher() = default;
};

// Says how often all the awaited keys are read. That is once an interval for as long as the reads find
// decisions. While they find none, the pause doubles until they average `idle_keys` keys an interval.
class reading_pace {
 public:
  static constexpr std::size_t idle_keys = 2000;

  // Returns the time from this read to the next.
  duration after_read(std::size_t keys, bool has_found, duration interval) noexcept {
    const auto most = static_cast<int>(std::clamp<std::size_t>(keys / idle_keys, 1, longest));
    intervals_ = has_found ? 1 : (std::min)(2 * intervals_, most);
    return (std::min)(interval, (duration::max)() / longest) * intervals_;
  }

 private:
  static constexpr int longest = 10;

  int intervals_ = 1;
};

class key_waits {
 public:
  // Waits are numbered in the order in which they start.
  using serial = std::uint64_t;
  static constexpr serial any_serial = ~serial{0};

  // The keys of one read of the store. The read may complete only the waits that started before it, which are
  // those numbered up to `last`.
  struct reading {
    std::vector<std::string> keys;
    serial last;
  };

  enum class scope { new_keys, all_keys };

  explicit key_waits(driver_port& of) noexcept : port(of) {}

  driver_port& port;

  // Called when a driver starts. `on_new_key` is called under a lock, and must not block.
  void open(std::function<void()> on_new_key) {
    const std::scoped_lock lock(mutex_);
    is_open_ = true;
    on_new_key_ = std::move(on_new_key);
    if (!by_key_.empty()) on_new_key_();
  }

  // Called when a poll starts, which takes over from a driver that has gone.
  void reopen() {
    const std::scoped_lock lock(mutex_);
    is_open_ = true;
  }

  // Called when the driver stops or the ledger is destroyed. It ends every wait.
  void close() noexcept {
    std::unique_lock lock(mutex_);
    is_open_ = false;
    on_new_key_ = nullptr;
    new_keys_.clear();
    const auto ended = std::exchange(by_key_, {});
    lock.unlock();
    port.expect_late_waits(ended.size());
    for (const auto& [key, waits] : ended) finish(waits, "");
  }

  // Returns false, and adds no wait, after close().
  bool add(const std::string& key, std::shared_ptr<key_watcher> waiting) {
    const std::scoped_lock lock(mutex_);
    if (!is_open_) return false;
    if (new_keys_.insert(key).second && new_keys_.size() == 1 && on_new_key_) on_new_key_();
    const key_watcher* const address = waiting.get();
    by_key_[key].emplace(address, wait{std::move(waiting), ++last_});
    return true;
  }

  // The caller must own the watcher too, so that it is not destroyed here.
  void remove(const std::string& key, const key_watcher& waiting) noexcept {
    const std::scoped_lock lock(mutex_);
    const auto found = by_key_.find(key);
    if (found != by_key_.end() && found->second.erase(&waiting) > 0 && found->second.empty())
      by_key_.erase(found);
  }

  [[nodiscard]] bool has(scope which) const {
    const std::scoped_lock lock(mutex_);
    return which == scope::new_keys ? !new_keys_.empty() : !by_key_.empty();
  }

  // Returns the keys to read. After this call, none of the awaited keys counts as new.
  reading begin_reading(scope which) {
    const std::scoped_lock lock(mutex_);
    reading begun{{}, last_};
    if (which == scope::new_keys) {
      begun.keys.assign(new_keys_.begin(), new_keys_.end());
    } else {
      for (const auto& [key, waits] : by_key_) begun.keys.push_back(key);
    }
    new_keys_.clear();
    return begun;
  }

  // Completes the key's waits numbered up to `last`, if the key is decided or does not exist. `stored` is the
  // name of the key's committed state, or nothing if there is no such key. Returns whether there were any.
  bool tell(std::string_view key, std::optional<std::string_view> stored, serial last = any_serial) noexcept {
    if (last_.load(std::memory_order_relaxed) == 0) return false;
    const auto is_open = [&](auto each) { return stored == to_string(each); };
    if (is_open(state::pending) || is_open(job_state::searching) || is_open(job_state::offered)) return false;
    const wait_set ended = take(key, last);
    finish(ended, stored);
    return !ended.empty();
  }

 private:
  struct wait {
    std::shared_ptr<key_watcher> who;
    serial number;
  };
  using wait_set = std::map<const key_watcher*, wait>;

  wait_set take(std::string_view key, serial last) noexcept {
    wait_set taken;
    const std::scoped_lock lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return taken;
    wait_set& waits = found->second;
    for (auto next = waits.begin(); next != waits.end();) {
      const auto each = next++;
      if (each->second.number <= last) taken.insert(waits.extract(each));
    }
    if (waits.empty()) by_key_.erase(found);
    return taken;
  }

  static void finish(const wait_set& waits, std::optional<std::string_view> outcome) noexcept {
    for (const auto& each : waits) attempt([&] { each.second.who->finish(outcome); });
  }

  mutable std::mutex mutex_;
  bool is_open_ = true;
  std::function<void()> on_new_key_;  // empty without a driver
  std::map<std::string, wait_set, std::less<>> by_key_;
  std::set<std::string> new_keys_;  // the awaited keys for which the store has not yet been read
  // The number of the latest wait. tell() reads it without the lock, only so that a ledger that has never
  // been waited on need not take the lock.
  std::atomic<serial> last_{0};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
