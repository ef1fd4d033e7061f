// What a seed decides before its run starts: the options, what each instance declares, and which faults there
// are. Each kind of fault is off in many runs, so that the common ones do not drown the rare.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <knell/clock.hpp>

#include "support/random.hpp"

namespace simulation {

using namespace std::chrono_literals;
using knell::duration;
using knell::time_point;
using dice = support::seeded_dice;

using names = std::set<std::string>;

// It is always done through complete().
inline constexpr const char* guarded_effect = "b";

// One release of one instance.
struct role {
  std::string name;
  names effects{};  // each is declared for every event
  names retires{};
  std::optional<std::pair<std::string, std::string>> renames{};
  int first_turn = 0;  // of the storm; it takes no part before
  bool reminds = false;
  bool skips_late_reminders = false;
  bool checks = false;
  bool picks = false;
  std::optional<duration> grace{};
  std::optional<duration> retention{};
  std::optional<duration> max_search{};
  std::size_t batch_size = 1;
  bool has_driver = false;
  std::size_t concurrency = 1;
  duration timeout = (duration::max)();
  names asynchronous{};  // of its effects, "nudge", "check" and "pick"
  std::map<std::string, std::size_t> own_slots{};

  [[nodiscard]] bool has_handlers(bool of_jobs) const {
    return !effects.empty() || (of_jobs ? picks : checks || reminds);
  }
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
  std::size_t deploy = 0;
  std::size_t restore = 0;
  std::size_t push_outage = 0;  // of its beginning, and of its end
};

// All times are whole seconds and most are round, so that requests often land exactly on a deadline.
struct plan {
  static constexpr duration window = 20s;
  static constexpr duration longest_retention = 720h;
  static constexpr duration reminder_lead = 10s;
  static constexpr duration max_idle = 4s;
  static constexpr int max_offers = 3;

  std::vector<role> roles;     // as the instances start
  std::vector<role> releases;  // what each of them is deployed to, and rolled back from
  odds faults;
  bool calm;      // no worker fails or loses a lease, so no effect may run twice
  bool punctual;  // a calm run under drivers, whose clock moves only when all have done what they can
  bool is_rushed = false;  // a punctual run with more work than its workers can keep up with
  bool poison;
  bool renames;  // "c" is a new name for "a", and not another effect
  bool remote;
  std::size_t keys;
  int max_attempts;
  duration lease;
  std::map<std::string, std::pair<std::size_t, duration>> rates;  // every instance declares the same
  bool is_throttled = false;

  explicit plan(dice& luck)
      : calm(luck.one_in(4)),
        punctual(calm && luck.one_in(2)),
        poison(!calm && luck.one_in(4)),
        renames(luck.one_in(2)),
        remote(luck.one_in(2)),
        keys(2 + luck.below(14)),
        max_attempts(luck.any_of({1, 2, 4})),
        lease(calm && !punctual ? 24h : luck.any_of({5s, 30s})) {
    choose_faults(luck);
    const bool has_checks = luck.one_in(3);
    for (std::size_t i = 0, count = 2 + luck.below(3); i < count; ++i) {
      role& next = roles.emplace_back(role{"instance " + std::to_string(i)});
      if (!luck.one_in(4)) {
        next.effects = luck.any_of<names>({{}, {"a"}, {"b"}, {"a", "b"}, {"a", "d"}, {"a", "b", "d"}});
        next.reminds = luck.one_in(3);
      }
      next.checks = has_checks && !luck.one_in(3);
      next.picks = i == 0 || luck.one_in(2);
      choose_settings(next, luck);
      next.skips_late_reminders = luck.one_in(2);
      next.batch_size = luck.any_of<std::size_t>({1, 2, 500});
      next.has_driver = punctual || luck.one_in(2);
      next.concurrency = luck.any_of<std::size_t>({1, 2, 5});
      // Only where the clock is punctual can a judge tell which attempts have timed out.
      if (calm == punctual && luck.one_in(2)) next.timeout = luck.any_of({2s, 10s});
      choose_asynchronous(next, luck);
      if (i > 0 && luck.one_in(3)) next.first_turn = luck.any_of({300, 900});
      releases.push_back(next_release(next, luck));
      if (releases.back().renames && luck.one_in(2)) next.renames = {"c", "a"};
    }
    releases.front().effects.insert("d");  // so that somebody takes outcomes up in the end
    if (punctual && luck.one_in(2)) rush();
    if (!is_rushed && luck.one_in(3)) choose_limits(luck);
  }

  // The name by which the judges know an effect.
  [[nodiscard]] std::string effect_of(const std::string& name) const {
    return renames && name == "c" ? "a" : name;
  }

 private:
  void choose_faults(dice& luck) {
    const auto often = [&] { return luck.any_of<std::size_t>({0, 200, 40, 12}); };
    if (!calm) faults = {.store_error = often(), .crash = 2 * often(), .stall = often()};
    if (!punctual) faults.clock_step = 2 * often();
    faults.handler_error = luck.any_of<std::size_t>({0, 10, 3});
    faults.slow_handler = luck.any_of<std::size_t>({0, 5, 2});
    faults.hung_handler = luck.any_of<std::size_t>({0, 0, 30, 8});
    if (!calm) faults.deploy = luck.any_of<std::size_t>({0, 300, 80});
    if (!calm) faults.restore = luck.any_of<std::size_t>({0, 0, 200});
    faults.push_outage = luck.any_of<std::size_t>({0, 0, 300});
    faults.stop = luck.any_of<std::size_t>({0, 200, 50});
  }

  static void choose_asynchronous(role& next, dice& luck) {
    for (const char* const name : {"a", "b", "c", "d", "nudge", "check", "pick"}) {
      if (luck.one_in(3)) next.asynchronous.insert(name);
    }
  }

  void choose_limits(dice& luck) {
    is_throttled = luck.one_in(2);
    for (const char* const name : {"a", "b", "c", "d", "nudge", "check"}) {
      if (luck.one_in(2)) rates[name] = {1 + luck.below(3), luck.any_of({1s, 5s, 20s})};
      for (std::vector<role>* const all : {&roles, &releases}) {
        for (role& each : *all) {
          if (luck.one_in(3)) each.own_slots[name] = 1 + luck.below(3);
        }
      }
    }
  }

  void rush() {
    is_rushed = true;
    keys = 40;
    faults.slow_handler = 1;
    roles.resize(2);
    releases.resize(2);
    roles.front().effects.insert("a");
    for (role& each : roles) each.concurrency = 1;
  }

  static void choose_settings(role& of, dice& luck) {
    if (luck.one_in(2)) of.grace = luck.any_of({0s, 5s, 10s});
    if (luck.one_in(3)) of.retention = luck.any_of<duration>({0s, 40s, longest_retention});
    if (luck.one_in(4)) of.max_search = luck.any_of<duration>({30s, 45s, (duration::max)()});
  }

  role next_release(role next, dice& luck) const {
    next.name += " anew";
    if (luck.one_in(2) && next.effects.erase("a") > 0) {
      next.effects.insert("c");
      if (renames) next.renames = {"a", "c"};
      if (!renames) next.retires.insert("a");
    }
    if (luck.one_in(3)) next.effects.insert("d");
    const auto toggle = [&](bool& is_declared, const char* name) {
      if (is_declared) next.retires.insert(name);
      is_declared = !is_declared;
    };
    if (luck.one_in(3)) toggle(next.reminds, "nudge");
    if (luck.one_in(4)) toggle(next.checks, "last_check");
    choose_settings(next, luck);
    return next;
  }
};

}  // namespace simulation
