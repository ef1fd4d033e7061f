// What a seed decides before its run starts: the options, what each instance declares, and which faults there
// are. Each kind of fault is off in many runs, so that the common ones do not drown the rare.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include <knell/clock.hpp>

#include "support/random.hpp"

namespace simulation {

using namespace std::chrono_literals;
using knell::duration;
using knell::time_point;
using dice = support::seeded_dice;

using names = std::set<std::string>;

// Every instance that declares an effect declares this one, so it is owed whichever of them polls.
inline constexpr const char* common_effect = "all";

// It is always done through complete().
inline constexpr const char* guarded_effect = "b";

// An instance keeps it across restarts.
struct role {
  std::string name;
  names effects{};  // each is declared for every event
  bool reminds = false;
  bool skips_late_reminders = false;
  bool checks = false;
  bool picks = false;
  duration grace{};
  duration max_search = (duration::max)();
  std::size_t batch_size = 1;
  bool has_driver = false;
  std::size_t concurrency = 1;
  duration timeout = (duration::max)();
  names asynchronous{};  // of its effects, "nudge", "check" and "pick"
};

// One in so many.
struct odds {
  std::size_t store_error = 0;
  std::size_t crash = 0;
  std::size_t stall = 0;
  std::size_t clock_step = 0;
  std::size_t handler_error = 0;
  std::size_t slow_handler = 0;
  std::size_t hung_handler = 0;
  std::size_t stop = 0;
};

// All times are whole seconds and most are round, so that requests often land exactly on a deadline.
struct plan {
  static constexpr duration window = 20s;
  static constexpr duration max_search = 30s;
  static constexpr duration reminder_lead = 10s;
  static constexpr duration max_idle = 4s;
  static constexpr int max_offers = 3;

  std::vector<role> roles;
  odds faults;
  bool calm;      // no worker fails or loses a lease, so no effect may run twice
  bool punctual;  // a calm run under drivers, whose clock moves only when all have done what they can
  bool poison;
  bool remote;
  std::size_t keys;
  int max_attempts;
  duration lease;
  duration retention;

  explicit plan(dice& luck)
      : calm(luck.one_in(4)),
        punctual(calm && luck.one_in(2)),
        poison(!calm && luck.one_in(4)),
        remote(luck.one_in(2)),
        keys(2 + luck.below(10)),
        max_attempts(luck.any_of({1, 2, 4})),
        lease(calm && !punctual ? 24h : luck.any_of({5s, 30s})),
        retention(luck.any_of<duration>({0s, 40s, 720h, 720h})) {
    const auto often = [&] { return luck.any_of<std::size_t>({0, 200, 40, 12}); };
    if (!calm) faults = {.store_error = often(), .crash = 2 * often(), .stall = often()};
    if (!punctual) faults.clock_step = 2 * often();
    faults.handler_error = luck.any_of<std::size_t>({0, 10, 3});
    faults.slow_handler = luck.any_of<std::size_t>({0, 5, 2});
    faults.hung_handler = luck.any_of<std::size_t>({0, 0, 30, 8});
    faults.stop = luck.any_of<std::size_t>({0, 200, 50});

    const bool has_checks = luck.one_in(3);
    for (std::size_t i = 0, count = 2 + luck.below(3); i < count; ++i) {
      role& next = roles.emplace_back(role{"instance " + std::to_string(i)});
      if (i == 0 || !luck.one_in(4)) {
        next.effects = luck.any_of<names>({{}, {"a"}, {"b"}, {"a", "b"}});
        next.effects.insert(common_effect);
        next.reminds = luck.one_in(2);
      }
      next.checks = has_checks && !luck.one_in(3);
      next.picks = i == 0 || luck.one_in(2);
      next.grace = luck.any_of({0s, 0s, 5s});
      if (luck.one_in(3)) next.max_search = max_search;
      next.skips_late_reminders = luck.one_in(2);
      next.batch_size = luck.any_of<std::size_t>({1, 2, 500});
      next.has_driver = punctual || luck.one_in(2);
      next.concurrency = luck.any_of<std::size_t>({1, 2, 5});
      // Only where the clock is punctual can a judge tell which attempts have timed out.
      if (calm == punctual && luck.one_in(2)) next.timeout = luck.any_of({2s, 10s});
      for (const char* const name : {common_effect, "a", "b", "nudge", "check", "pick"}) {
        if (luck.one_in(3)) next.asynchronous.insert(name);
      }
    }
  }
};

}  // namespace simulation
