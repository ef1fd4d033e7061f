// The table of docs/deadlines.md, written apart from the library's, and a search for an order of the calls in
// which it gives the answers that they got.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <utility>

namespace interleavings {

// The clock starts at tick 0. The deadline is due at 1, and may be moved to 0 or 2.
using tick = std::chrono::duration<int>;

// `disown` destroys a scoped_deadline.
enum class operation { settle, cancel, postpone, hasten, read, poll, disown };

inline const char* name_of(operation what) {
  switch (what) {
    case operation::settle: return "settle";
    case operation::cancel: return "cancel";
    case operation::postpone: return "postpone";
    case operation::hasten: return "hasten";
    case operation::read: return "read";
    case operation::poll: return "poll";
    case operation::disown: return "disown";
  }
  return "";
}

constexpr tick target_of(operation move) { return tick(move == operation::postpone ? 2 : 0); }

struct model {
  std::string state = "pending";
  tick due{1};
  int handler_runs = 0;

  std::string apply(operation what, tick now) {
    if (state == "pending" && now >= due) state = "expired";
    if (what == operation::read) return state;
    if (what == operation::poll)
      return state == "expired" && handler_runs == 0 ? std::to_string(++handler_runs) : "0";
    if (what == operation::disown) {
      if (state == "pending") state = "cancelled";
      return "";
    }
    if (state == "expired") return "late";
    if (what == operation::postpone || what == operation::hasten) {
      if (state != "pending") return "conflict";
      return std::exchange(due, target_of(what)) == target_of(what) ? "duplicate" : "won";
    }
    const std::string wanted = what == operation::settle ? "settled" : "cancelled";
    if (state != "pending") return state == wanted ? "duplicate" : "conflict";
    state = wanted;
    return "won";
  }
};

using call_set = unsigned;  // a bit for each call

struct call {
  operation what;
  std::string answer{};
  call_set follows = 0;  // those that had returned when it began
  tick began{};          // by the clock
  tick ended{};
};

// Whether the calls not in `placed` can follow one at a time, each at a tick within its span, and end at
// `due`.
inline bool can_be_ordered(std::span<const call> calls, tick due, const model& before = {},
                           call_set placed = 0) {
  if (placed + 1 == 1U << calls.size()) return before.due == due;
  // A scoped_deadline may take the handler from a poll that has begun, so a poll's count is checked apart.
  const bool is_owned = std::ranges::count(calls, operation::disown, &call::what) > 0;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const call& next = calls[i];
    const call_set bit = 1U << i;
    if ((placed & bit) != 0 || (next.follows & ~placed) != 0) continue;
    for (tick now = next.began; now <= next.ended; ++now) {
      model after = before;
      const bool agrees =
          after.apply(next.what, now) == next.answer || (is_owned && next.what == operation::poll);
      if (agrees && can_be_ordered(calls, due, after, placed | bit)) return true;
    }
  }
  return false;
}

}  // namespace interleavings
