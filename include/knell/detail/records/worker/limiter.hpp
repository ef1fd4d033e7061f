// What one worker knows of each name's rate, and of a provider that throttles it. It does no I/O and reads no
// clock, and its times are on the steady clock. limit_keeper.hpp shares this with the other instances.
//
// Threads: the monitor's mutex guards the limiter.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/worker/claim_budget.hpp>
#include <knell/detail/records/worker/worker_setup.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Holds a name back after a handler has thrown `throttled`. When the hold ends, every call in flight beyond
// what the provider takes would be refused again. So the worker claims as many as got through last time, and
// then goes on one at a time, and faster as those succeed.
class throttle {
 public:
  // Each hold is a change of the topic's rules, so they must not follow each other too closely.
  static constexpr duration shortest = std::chrono::milliseconds(100);

  time_point until = (time_point::min)();

  void hold(time_point end, time_point now) noexcept {
    if (end <= now) return;
    if (until <= now) allowance_ = std::exchange(done_, 0);
    until = (std::max)(until, end);
  }

  void note_done(time_point now) noexcept { ++(until > now ? allowance_ : done_); }

  [[nodiscard]] std::size_t most_claimed() const noexcept {
    return done_ < allowance_ ? allowance_ - done_ : 1 + ((done_ - allowance_) / 2);
  }

 private:
  std::size_t allowance_ = no_limit;  // how many got through between the last two holds
  std::size_t done_ = 0;              // since the last hold
};

struct name_limiter {
  effect_limit rule;

  throttle held{};
  throttling known{};      // as the rules had it
  bool is_untold = false;  // the rules do not have this worker's hold yet

  std::size_t permits = 0;  // for the commit that is under way
  time_point permits_end{};
  std::size_t hoped_for = no_limit;  // so that no more records are read than are likely to get one
  std::int64_t reservation = 0;      // this worker's in the rate_log, if it has one
  std::vector<time_point> starts{};  // those that the log does not have yet
  time_point ask_at = (time_point::min)();
  time_point report_at = (time_point::min)();
  duration step{};  // how far the wall clock has jumped ahead without the log having been moved
  time_point stepped_at{};

  [[nodiscard]] bool has_rate() const noexcept { return rule.starts > 0; }

  // `claimed` is how many of its runs are queued, or in flight and not hung.
  [[nodiscard]] name_budget budget(std::size_t claimed, time_point now) const {
    return {.name = rule.name,
            .claims = held.most_claimed() - (std::min)(held.most_claimed(), claimed),
            .permits = has_rate() ? permits : no_limit,
            .hoped_for = has_rate() ? hoped_for : no_limit,
            .is_held = held.until > now,
            .opens_at = has_rate() && permits == 0 ? (std::max)(held.until, ask_at) : held.until};
  }
};

class limiter {
 public:
  std::map<std::string, name_limiter, std::less<>> names;
  bool is_here = true;  // the topic is not being moved, so its store can be told of starts and holds

  [[nodiscard]] name_limiter* find(std::string_view name) {
    const auto found = names.find(name);
    return found == names.end() ? nullptr : &found->second;
  }

  void follow(const draft_terms& terms) {
    is_here = terms.topic->custody == custody::here;
    for (const effect_limit& rule : terms.topic->limits) {
      name_limiter& each = names.try_emplace(rule.name, name_limiter{rule}).first->second;
      if (each.rule != rule) each.ask_at = (time_point::min)();
      each.rule = rule;
      if (const throttling* const told = terms.topic->throttling_of(rule.name)) heed(each, *told, terms.now);
    }
    if (!names.empty()) note_step(terms.now);
  }

  void hold(std::string_view name, duration span, time_point now) {
    name_limiter& each =
        names.try_emplace(std::string(name), name_limiter{{std::string(name)}}).first->second;
    const time_point end = saturating_add(now, (std::max)(span, throttle::shortest));
    each.is_untold =
        each.is_untold || each.held.until <= now || time_until(end, each.held.until) > throttle::shortest;
    each.held.hold(end, now);
  }

 private:
  // Anything less is within the error of an estimate of a server's clock.
  static constexpr duration least_step = std::chrono::milliseconds(20);

  // A hold lasts no longer than it was meant to, even if the clock has gone back.
  static void heed(name_limiter& each, const throttling& told, moment now) {
    if (std::exchange(each.known, told) == told) return;
    const duration span = time_until(told.until, told.since);
    if (span == duration::zero() && !each.is_untold) each.held.until = (time_point::min)();
    each.held.hold(saturating_add(now.steady, (std::min)(span, time_until(told.until, now.wall))),
                   now.steady);
  }

  void note_step(moment now) {
    const time_point expected = last_ ? last_->to_wall(now.steady) : now.wall;
    const duration ahead = time_until(now.wall, expected);
    if (last_ && ahead < least_step && time_until(expected, now.wall) < least_step) return;
    last_ = now;
    if (ahead == duration::zero()) return;
    for (auto& [name, each] : names) {
      each.step = saturating_add(time_point(each.step), ahead).time_since_epoch();
      each.stepped_at = now.steady;
    }
  }

  std::optional<moment> last_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
