// What the worker asks of a kind of record, and how such a record becomes a store's row and back.
//
// A row's body is the record's fields, then a checksum. The checksum also covers the key, state, due time and
// payload, which the row keeps beside the body. This is part of the stored format.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/format/bytes.hpp>
#include <knell/detail/model/outbox.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline v1::detail {

// A record whose members are pure transitions.
template <class M>
concept machine = std::regular<M> && requires(M record, const M& fixed, const transition_context& here) {
  { M::kind } -> std::convertible_to<std::string_view>;
  { *M::states.begin() } -> std::convertible_to<decltype(record.state)>;
  { record.due } -> std::same_as<time_point&>;
  { record.owed } -> std::same_as<outbox&>;
  record.lapse(here);                   // records an expiry that has come; anybody may
  record.tend(here);                    // that, and what else a worker does before it runs tasks
  record.abandon(trigger::pick, here);  // an operator dropped a parked task
  { fixed.next_lapse() } -> std::same_as<time_point>;  // when tend() next has something to do
  { fixed.expiry() } -> std::same_as<time_point>;      // when its current deadline runs out
  { fixed.lapses() } -> std::same_as<std::size_t>;     // how many expiries it has had
  { fixed.is_final() } -> std::same_as<bool>;
  { fixed.wants_reminders() } -> std::same_as<bool>;
};

inline constexpr std::size_t checksum_size = 8;

inline std::string checksum(const row& stored, std::string_view fields) {
  const std::string columns =
      to_bytes(stored.key, stored.state, stored.due, std::uint64_t{stored.payload.size()});
  std::uint64_t sum = fnv1a(fields, fnv1a(stored.payload, fnv1a(columns)));
  std::string little_endian;
  for (; little_endian.size() < checksum_size; sum >>= 8U) little_endian += static_cast<char>(sum);
  return little_endian;
}

template <machine M>
void encode(const M& record, row& stored) {
  stored.state = to_string(record.state);
  stored.due = record.due;
  stored.parked = record.owed.parked() > 0;
  stored.body = to_bytes(record);
  stored.body += checksum(stored, stored.body);
}

// Empty if the row is corrupt.
template <machine M>
std::optional<M> decode(const row& stored) {
  const std::string_view body = stored.body;
  if (body.size() < checksum_size) return std::nullopt;
  const std::string_view fields = body.substr(0, body.size() - checksum_size);
  if (!body.ends_with(checksum(stored, fields))) return std::nullopt;

  M record;
  if (!from_bytes(fields, record)) return std::nullopt;
  record.due = stored.due;
  for (const auto state : M::states) {
    record.state = state;
    if (to_string(state) == stored.state) return record;
  }
  return std::nullopt;
}

}  // namespace knell::inline v1::detail
