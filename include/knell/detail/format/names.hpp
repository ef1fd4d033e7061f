// The names that stores keep, and that instances send each other. They are part of the stored format.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <knell/detail/format/percent_encode.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// In Redis's keys, RabbitMQ's queues and hints. A brace would end a Redis Cluster's hash tag.
inline std::string name_of(const topic_id& place) {
  return place.kind + ':' + percent_encode(place.topic, "{}");
}

// As every store spells it. `nothing` has no name.
constexpr std::optional<std::string_view> name_of(want wants) noexcept {
  if (wants == want::nothing) return std::nullopt;
  return wants == want::handler ? "handler" : "reminders";
}

constexpr want want_named(std::string_view name) noexcept {
  if (name == name_of(want::handler)) return want::handler;
  return name == name_of(want::reminders) ? want::reminders : want::nothing;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
