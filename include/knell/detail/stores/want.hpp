// What a row wants: a handler that the last worker lacked, a resume, its turn under a limit, or the recovery
// of whatever an effect has failed to reach. A store keeps it as text, in an index that it reads by ranges.
// The texts are part of the stored format:
//
//   aNNNNNNTTTTTTTTT      it is in the queue for the set of effects N, since the second T
//   handler               format 2 left it for lack of a handler
//   handler0NNNNNNNN      the digits stand for the set of effects that were left
//   handler1NNNNNNNN      as above, and an effect waits for a retry
//   lNNNNNNTTTTTTTTT      as `a`, and an effect waits for a retry
//   recovery              an effect waits for a retry
//   recoveryresume        as above, and an effect is paused
//   resume                an effect is paused
//
// In this order, which every collation keeps, the rows of each selection are one range. The rows that want
// the same effects stand together, so a worker that cannot help one of them can skip them all.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct want {
  static constexpr std::string_view any_handler = "handler";
  static constexpr std::array<std::string_view, 2> queue_letters{"a", "l"};
  static constexpr std::string_view queue_end = "9999999999999999";  // above all digits that may follow

  bool handler = false;
  bool recovery = false;
  bool resume = false;
  std::uint64_t left = 0;  // a hash of the effects that lack a handler, are paused or are queued
  time_point queued_since = never;

  // MySQL's column has room for 16 characters.
  [[nodiscard]] std::string text() const {
    const auto digits = [](std::uint64_t number, std::uint64_t power) {
      return std::to_string(power + (number % power)).substr(1);
    };
    if (queued_since != never) {
      const auto second = std::chrono::floor<std::chrono::seconds>(queued_since.time_since_epoch()).count();
      return std::string(queue_letters[recovery ? 1 : 0]) + digits(left, 1'000'000) +
             digits(static_cast<std::uint64_t>(second), 1'000'000'000);
    }
    if (!handler) return std::string(recovery ? "recovery" : "").append(resume ? "resume" : "");
    return std::string(any_handler).append(recovery ? "1" : "0") + digits(left, 100'000'000);
  }
};

inline bool is_queued(const row& stored) noexcept {
  return stored.wants.starts_with(want::queue_letters[0]) || stored.wants.starts_with(want::queue_letters[1]);
}

// Returns the name of the queue that a row is in.
inline std::string_view queue_of(const row& stored) { return std::string_view(stored.wants).substr(0, 7); }

// Selects the queues whose names start with `prefix`. The selection's state is the end of that range.
inline selection queues_starting(std::string_view prefix) {
  return {selection::mark::queued, std::string(prefix).append(want::queue_end)};
}

// The rows of a selection by want that follow a position: those after the pair (`wants`, `key`), up to the
// last that wants `last`.
struct want_range {
  std::string_view wants;
  std::string_view key;
  std::string_view last;
};

constexpr want_range range_of(selection::mark by) noexcept {
  if (by == selection::mark::wants_recovery) return {"handler1", "", "recoveryresume"};
  if (by == selection::mark::wants_resume) return {"recoveryresume", "", "resume"};
  return {want::any_handler, "", "handler9"};
}

// For a selection by state, the state is in place of the wants.
inline want_range bounds_of(const selection& which, std::string_view after) {
  if (!which.is_want()) return {which.state, after, which.state};
  want_range range = range_of(which.by);
  if (const std::string_view last = which.state; which.by == selection::mark::queued)
    range = {last.substr(0, last.size() - want::queue_end.size()), "", last};
  const std::size_t space = after.find(' ');
  if (space != std::string_view::npos && after.substr(0, space) >= range.wants)
    range = {after.substr(0, space), after.substr(space + 1), range.last};
  return range;
}

inline bool is_among(selection::mark by, const row& stored) noexcept {
  if (by == selection::mark::queued) return is_queued(stored);
  return stored.wants >= range_of(by).wants && stored.wants <= range_of(by).last;
}

// Returns the `after` with which a scan continues from this row.
inline std::string position_of(const selection& which, const row& stored) {
  return which.is_want() ? stored.wants + ' ' + stored.key : stored.key;
}

// Returns the position that follows every row that wants the same handlers as this one.
inline std::string position_past_its_like(const row& stored) { return stored.wants + "0 "; }

// SQL keeps NULL for a row that wants nothing, which leaves it out of a partial index.
inline std::optional<std::string_view> wants_or_null(const row& stored) noexcept {
  return stored.wants.empty() ? std::nullopt : std::optional<std::string_view>(stored.wants);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
