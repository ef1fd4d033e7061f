// Reads the store for the async_wait calls on a topic's keys. It reads all awaited keys at the reading_pace,
// and newly awaited keys sooner. Every time passed to it must come from one steady clock.
//
// Threads: one thread at a time.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/topic/key_waits.hpp>
#include <knell/detail/records/topic/reads.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class wait_reader {
 public:
  explicit wait_reader(topic_context& at) noexcept : at_(at) {}

  // Returns the time until read() has something to do.
  [[nodiscard]] duration time_left(time_point now) const {
    if (at_.waits.has(scope::new_keys)) return time_until((std::min)(new_keys_at_, all_keys_at_), now);
    return at_.waits.has(scope::all_keys) ? time_until(all_keys_at_, now) : (duration::max)();
  }

  // This never writes, so a locked row cannot block the calling thread. Recording an expiry is left to the
  // polls.
  void read(time_point now) {
    if (time_left(now) > duration::zero()) return;
    const duration interval = at_.port.max_idle;
    const bool reads_all = now >= all_keys_at_;
    const time_point next = reads_all ? saturating_add(now, interval) : all_keys_at_;
    const key_waits::reading asked = at_.waits.begin_reading(reads_all ? scope::all_keys : scope::new_keys);
    new_keys_at_ = saturating_add(now, gathering_time);
    all_keys_at_ = (std::min)(next, saturating_add(now, pause_after_failure));
    const std::vector<std::string_view> keys(asked.keys.begin(), asked.keys.end());
    const snapshot loaded = peek_rows(at_, keys, intent::watch).result;
    bool has_found = false;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const std::optional<row>& found = loaded.rows[i];
      const auto stored = found ? std::optional<std::string_view>(found->state) : std::nullopt;
      has_found = at_.waits.tell(keys[i], stored, asked.last) || has_found;
    }
    all_keys_at_ = reads_all ? saturating_add(now, pace_.after_read(keys.size(), has_found, interval)) : next;
  }

  // The next read() is of all the keys, whatever the time.
  void hurry() noexcept { all_keys_at_ = (time_point::min)(); }

 private:
  using scope = key_waits::scope;

  static constexpr duration gathering_time = std::chrono::milliseconds(50);  // so that new waits share a read
  static constexpr duration pause_after_failure = std::chrono::seconds(1);

  topic_context& at_;
  reading_pace pace_;
  time_point new_keys_at_ = (time_point::min)();
  time_point all_keys_at_ = (time_point::min)();
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
