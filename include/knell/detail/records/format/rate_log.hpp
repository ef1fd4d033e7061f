// The recent starts of an effect that has a rate, which every instance keeps in one row of the topic.
//
// An instance reserves starts before it claims the effects, and a reserved start counts until the last moment
// at which it may be made. The instance later reports when each was made, and gives back the rest. So neither
// a slow store nor a kill lets a window have more starts than the rate allows.
//
// Everything here is pure. The row is part of the stored format.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/format/encoding.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/types/bytes.hpp>
#include <knell/detail/records/types/limits.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class rate_log {
 public:
  static constexpr std::string_view state = "rate";  // of its row

  struct entry {
    time_point by;    // none of these starts is later
    duration lead{};  // how far ahead of the clock `by` may be; more shows that the clock has gone back
    std::uint64_t count = 0;
    std::int64_t reservation = 0;  // 0 once the starts have been made

    static void fields(auto& archive, auto& self) {
      archive(self.by, self.lead, self.count, self.reservation);
    }
    friend bool operator==(const entry&, const entry&) = default;
  };

  std::vector<entry> entries;

  friend bool operator==(const rate_log&, const rate_log&) = default;

  static std::string key_of(std::string_view name) { return std::string(own_key_prefix).append(name); }

  // Returns nothing if the row is corrupt.
  static std::optional<rate_log> in(const row& stored) {
    rate_log log;
    if (stored.state != state || !read_checked(stored, log.entries)) return std::nullopt;
    return log;
  }

  [[nodiscard]] row to_row(std::string_view name, row_version version) const {
    row made{.key = key_of(name), .version = version, .state = std::string(state)};
    made.body = to_bytes_after(body_start, entries);
    made.body += checksum(made, made.payload, made.body);
    return made;
  }

  // `step` is how far the clock has jumped ahead, for which no start has become older.
  void move_to(time_point now, duration step, const effect_limit& rate) {
    for (entry& each : entries)
      each.by = (std::min)(round_up(saturating_add(each.by, step)), stored_after(now, each.lead));
    std::erase_if(entries, [&](const entry& each) { return saturating_add(each.by, rate.per) <= now; });
  }

  void cancel(std::int64_t reservation) {
    std::erase_if(entries,
                  [=](const entry& each) { return reservation != 0 && each.reservation == reservation; });
  }

  // A start counts as a little later than it was, because its call may reach a provider later than the next
  // window's does. Starts that are close together share an entry, so there are about a hundred at most.
  void note_start(time_point at, const effect_limit& rate) {
    const duration margin = (std::min)(rate.per / 50, duration(std::chrono::milliseconds(100)));
    const duration grain = round_up(rate.per / 100);
    const time_point by = stored_after(at, margin);
    const auto near = std::ranges::find_if(entries, [&](const entry& each) {
      return each.reservation == 0 && by <= each.by && time_until(each.by, by) <= grain;
    });
    if (near == entries.end()) {
      entries.push_back({stored_after(by, grain), round_up(margin) + grain, 1});
    } else {
      ++near->count;
    }
  }

  // Reserves the starts that are `kept` from an earlier reservation, and up to `wanted` more. Returns how
  // many more.
  std::size_t reserve(entry kept, std::size_t wanted, const effect_limit& rate) {
    const std::uint64_t granted =
        std::min<std::uint64_t>(wanted, free(rate) - (std::min)(free(rate), kept.count));
    kept.count += granted;
    if (kept.count > 0) entries.push_back(kept);
    return static_cast<std::size_t>(granted);
  }

  // Returns when it is next worth asking for a start. A reserved one has most likely been made at once.
  [[nodiscard]] time_point next_chance(time_point now, const effect_limit& rate) const {
    if (free(rate) > 0) return now;
    const time_point soon =
        saturating_add(now, (std::max)(rate.per / 50, duration(std::chrono::milliseconds(5))));
    time_point next = never;
    for (const entry& each : entries) {
      next = (std::min)(next, saturating_add(each.by, rate.per));
      if (each.reservation == 0) continue;
      next = (std::min)(next, (std::max)(soon, saturating_add(each.by, rate.per - each.lead)));
      if (each.by > now) next = (std::min)(next, each.by);
    }
    return next;
  }

  [[nodiscard]] std::uint64_t free(const effect_limit& rate) const noexcept {
    std::uint64_t left = rate.starts;
    for (const entry& each : entries) left -= (std::min)(left, each.count);
    return left;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
