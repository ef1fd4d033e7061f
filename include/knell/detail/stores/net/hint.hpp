// A hint is a notification that tells other instances' drivers that a topic has a new earliest wake-up. It
// only prompts a poll, so a hint that is lost, late or spurious changes no outcome.
//
// The text of a hint is the time in microseconds since 1970, a space, and the topic's name.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/records/types/microseconds.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/want.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct hint {
  time_point wake;
  std::string topic_name;
  lane in = lane::none;  // not sent; the sender holds the hint back if an earlier row waits in this lane

  // Returns the hint for a write of `rows`. Leased rows are ignored, because the lease holder looks after
  // them, and so are finished rows. A row that wants a handler or is queued counts as due at once, so that an
  // instance with that handler polls.
  static hint about(const topic_id& place, std::span<const row* const> rows) {
    hint made{never, name_of(place)};
    for (const row* const each : rows) {
      if (each->lease != lease_id::none || each->in == lane::finished) continue;
      const bool is_wanting = is_among(selection::mark::wants_handler, *each) || is_queued(*each);
      const time_point wake = is_wanting ? time_point() : each->wake_at;
      if (wake >= (std::min)(made.wake, dormant)) continue;
      made.in = each->in;
      made.wake = wake;
    }
    return made;
  }

  static std::optional<hint> read(std::string_view text) {
    const std::size_t space = text.find(' ');
    const auto count = to_number<std::chrono::microseconds::rep>(text.substr(0, space));
    if (!count || space == std::string_view::npos) return std::nullopt;
    return hint{time_point(from_stored(std::chrono::microseconds(*count))),
                std::string(text.substr(space + 1))};
  }

  [[nodiscard]] std::string text() const {
    return std::to_string(to_stored(wake.time_since_epoch()).count()) + ' ' + topic_name;
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
