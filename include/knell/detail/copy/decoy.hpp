// Finds out whether a topic has a worker, even an idle one, which leaves no trace in the store.
//
// The decoy is a closed record that owes nothing, in the prompt lane. A worker erases or moves such a record
// at its next poll, and runs no handler for it.
// Threads: not thread-safe.
#pragma once

#include <chrono>
#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include <knell/clock.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/reads.hpp>
#include <knell/detail/topic/topic_context.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline constexpr std::string_view decoy_key = "knell: is a worker active?";

inline row make_decoy(std::string_view kind, time_point now) {
  row decoy{.key = std::string(decoy_key), .in = lane::prompt, .wake_at = round_down(now)};
  const auto encode_as = [&](auto record, auto closed) {
    record.state = closed;
    record.due = time_point{};
    record.owed.finished_at = time_point{};
    encode(record, {}, decoy);
  };
  kind == deadline_record::kind ? encode_as(deadline_record{}, state::cancelled)
                                : encode_as(offer_record{}, job_state::withdrawn);
  return decoy;
}

// A process that is killed while it watches leaves its decoy behind.
inline bool is_decoy(std::string_view kind, const row& stored) {
  return stored.key == decoy_key && stored.body == make_decoy(kind, {}).body;
}

// Leaves a decoy in the topic for up to `longest` of real time, and returns whether a worker took it.
bool takes_decoy(topic_context& at, duration longest, const std::invocable auto& meanwhile) {
  const auto load = [&] { return peek_rows(at, {&decoy_key, 1}).result.rows.at(0); };
  row decoy = make_decoy(at.place.kind, at.now());
  const row* const one = &decoy;
  if (const std::optional<row> left = load(); left && is_decoy(at.place.kind, *left))
    decoy.version = left->version;
  decoy.version = at.ask(use::looking, [&](topic_ref& topic) {
                      return at.storage.write(topic, {&one, 1}, if_locked::wait);
                    }).result.at(0);
  if (decoy.version == row_version::none) return true;

  const time_limit limit(longest);
  const row_version written = decoy.version;
  for (meanwhile(); load().value_or(row()).version == written && !limit.reached(); meanwhile())
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  decoy.version = load().value_or(row()).version;
  const auto erase = [&](topic_ref& topic) { return at.storage.erase(topic, {&one, 1}, if_locked::wait); };
  return decoy.version == row_version::none || !at.ask(use::looking, erase).result.at(0) ||
         decoy.version != written;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
