// A hint tells other instances' drivers that a shelf has a new earliest wake-up. It only prompts a poll, so
// one that is lost, late or made up changes no outcome.
//
// Its text is the time, in microseconds since 1970, a space, and the shelf's name.
#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include <knell/clock.hpp>
#include <knell/detail/printable.hpp>
#include <knell/detail/store/microseconds.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline v1::detail {

inline std::string name_of(const shelf& place) { return place.kind + ':' + printable(place.topic, "{}"); }

struct hint {
  time_point wake;
  std::string shelf_name;

  // A leased row is its holder's business. One that wants a handler is due for whoever has that handler.
  static hint about(const shelf& place, std::span<const row* const> rows) {
    time_point wake = never;
    for (const row* const each : rows) {
      if (each->lease != lease_id::none) continue;
      wake = (std::min)(wake, each->wants == want::handler ? time_point() : each->wake_at);
    }
    return {wake, name_of(place)};
  }

  static std::optional<hint> read(std::string_view text) {
    std::chrono::microseconds::rep count = 0;
    const char* const end = text.data() + text.size();
    const auto [space, error] = std::from_chars(text.data(), end, count);
    if (error != std::errc() || space == end || *space != ' ') return std::nullopt;
    return hint{time_point(from_stored(std::chrono::microseconds(count))), {space + 1, end}};
  }

  [[nodiscard]] std::string text() const {
    return std::to_string(to_stored(wake.time_since_epoch()).count()) + ' ' + shelf_name;
  }
};

}  // namespace knell::inline v1::detail
