// The payments that were refused inside the user's transactions, until each refusal is known to be stored.
//
// Code that hears of a refusal tends to return at once, which rolls its transaction back. The refund that the
// refusal owes would go with it. store_refusals.hpp therefore makes each refusal again.
//
// Threads: thread-safe.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class provisional_refusals {
 public:
  struct payment {
    std::optional<time_point> happened_at;
    time_point written_at;  // on the steady clock
  };
  using by_id = std::map<std::string, payment>;
  using by_key = std::map<std::string, by_id, std::less<>>;

  [[nodiscard]] bool empty() const noexcept { return is_empty_.load(std::memory_order_relaxed); }

  void add(std::string_view key, std::string_view event_id, payment refused) {
    const std::scoped_lock lock(mutex_);
    all_[std::string(key)].insert_or_assign(std::string(event_id), refused);
    is_empty_ = false;
  }

  [[nodiscard]] by_key copy() const {
    const std::scoped_lock lock(mutex_);
    return all_;
  }

  // Does nothing if the payment has been refused again since `seen` was copied.
  void remove(const std::string& key, const by_id::value_type& seen) {
    const std::scoped_lock lock(mutex_);
    const auto found = all_.find(key);
    if (found == all_.end()) return;
    std::erase_if(found->second, [&](const by_id::value_type& each) {
      return each.first == seen.first && each.second.written_at == seen.second.written_at;
    });
    if (found->second.empty()) all_.erase(found);
    is_empty_ = all_.empty();
  }

 private:
  mutable std::mutex mutex_;
  by_key all_;
  std::atomic<bool> is_empty_{true};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
