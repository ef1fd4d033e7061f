// The names that stores keep, and that instances send each other. They are part of the stored format.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Returns the name of a topic in Redis keys, RabbitMQ queues and hints. Braces are encoded because a brace
// would end a Redis Cluster hash tag.
inline std::string name_of(const topic_id& place) {
  return place.kind + ':' + percent_encode(place.topic, "{}");
}

// Returns the name under which every store keeps a `want`. `want::nothing` has no name.
constexpr std::optional<std::string_view> name_of(want wants) noexcept {
  if (wants == want::nothing) return std::nullopt;
  return wants == want::handler ? "handler" : "resume";
}

// The value of the column that a selection names, if it names one.
inline std::string_view value_of(const selection& which) noexcept {
  if (!which.is_want()) return which.state;
  return name_of(which.by == selection::mark::wants_handler ? want::handler : want::resume).value_or("");
}

// Format 1 also had the name "reminders", which now means nothing.
constexpr want want_named(std::string_view name) noexcept {
  if (name == name_of(want::resume)) return want::resume;
  return name == name_of(want::handler) ? want::handler : want::nothing;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
