// Random operations on a wheel and on an ordered map, which must agree at every step.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include <knell/wheel.hpp>

#include "support/fixtures.hpp"
#include "support/random.hpp"
#include "wheel/inspector.hpp"

using knell::duration;
using knell::time_point;

namespace {

class experiment {
 public:
  explicit experiment(std::uint64_t variant)
      : dice_(variant),
        now_(duration(static_cast<duration::rep>(dice_.bits()) >> dice_.below(64))),
        reach_(1 + dice_.below(63)),
        crowd_(std::size_t{8} << dice_.below(10)),
        calm_(std::size_t{4} << dice_.below(9)),
        orderly_(dice_.one_in(4)),
        wheel_(now_) {}

  // Thousands in a few slots, and time that moves through each in many calls.
  experiment& crowded() {
    reach_ = (8 * (1 + dice_.below(6))) + 1 + dice_.below(3);
    crowd_ = 8192;
    calm_ = std::size_t{64} << dice_.below(3);
    return *this;
  }

  int steps_with_a_split = 0;

  void run(int steps) {
    for (int step = 0; step < steps; ++step) {
      if (dice_.one_in(calm_)) {
        const time_point now = next_now();  // as an argument, compilers would draw it in different orders
        advance(now, dice_.one_in(3) ? dice_.below(50) : knell::no_limit);
      } else {
        change();
      }
      compare();
      steps_with_a_split += knell::detail::inspector::has_split(wheel_) ? 1 : 0;
      if (step % (crowd_ > 4096 ? 1024 : 128) == 0) knell::detail::inspector::check(wheel_);
    }
    while (!model_.empty()) advance(time_point::max(), knell::no_limit);
    compare();
  }

 private:
  using place = std::pair<time_point, std::uint64_t>;  // due, then order of scheduling

  struct timer {
    knell::timer_id id;
    place at;
  };

  // A distance of any size up to the reach, or a fixed one, which fills slots in order.
  time_point ahead(std::size_t bits) {
    if (dice_.one_in(500)) return dice_.one_in(2) ? time_point::max() : time_point::min();
    std::uint64_t span = dice_.bits() >> (64 - (dice_.one_in(2) ? bits : 1 + dice_.below(bits)));
    if (orderly_ && !dice_.one_in(200)) span = (std::uint64_t{1} << (bits - 1));
    const duration distance(static_cast<duration::rep>(span));
    return knell::detail::saturating_add(now_, dice_.one_in(16) ? -distance : distance);
  }

  time_point next_due() {
    const bool tie = !timers_.empty() && !orderly_ && dice_.one_in(5);
    return tie ? timers_[recent()].at.first : ahead(reach_);
  }

  time_point next_now() {
    const time_point next =
        dice_.one_in(3) ? wheel_.next_wake().value_or(now_) : ahead(reach_ > 6 ? reach_ - 5 : 1);
    if (next != time_point::max() && next != time_point::min()) now_ = next;
    return now_;
  }

  std::size_t recent() { return timers_.size() - 1 - dice_.below(std::min(timers_.size(), 2 * crowd_)); }

  void change() {
    if (timers_.empty() || (model_.size() < crowd_ && !dice_.one_in(3)) || dice_.one_in(20)) {
      const place at{next_due(), ++order_};
      model_.emplace(at, timers_.size());
      timers_.push_back({wheel_.schedule(at.first, timers_.size()), at});
      return;
    }
    const std::size_t number = recent();
    timer& chosen = timers_[number];
    const bool pending = model_.erase(chosen.at) == 1;
    if (dice_.one_in(2)) {
      expect(wheel_.cancel(chosen.id) == pending, "cancel says whether it was pending");
      return;
    }

    chosen.at = {next_due(), ++order_};
    if (pending) model_.emplace(chosen.at, number);
    expect(wheel_.reschedule(chosen.id, chosen.at.first) == pending,
           "reschedule says whether it was pending");
  }

  void advance(time_point now, std::size_t limit) {
    const std::uint64_t last_before = order_;
    const auto first_owed = [&] {
      auto each = model_.begin();
      while (each != model_.end() && each->first.first <= now && each->first.second > last_before) ++each;
      return each != model_.end() && each->first.first <= now ? each : model_.end();
    };
    std::size_t seen = 0;
    const auto on_due = [&](std::size_t number) {
      const auto owed = first_owed();
      expect(owed != model_.end() && owed->second == number, "timers come by time, then in scheduling order");
      model_.erase(owed);
      ++seen;
      while (now != time_point::max() && dice_.one_in(4)) change();
    };
    const std::size_t delivered = wheel_.advance(now, on_due, limit);
    expect(delivered == seen && seen <= limit, "advance counts, and keeps its limit");
    expect(seen == limit || first_owed() == model_.end(), "all that is due is delivered");
    if (seen == 0 && limit != 0 && !model_.empty())
      expect(wheel_.next_wake() > now, "next_wake makes progress");
  }

  void compare() const {
    expect(wheel_.size() == model_.size(), "sizes agree");
    expect(wheel_.next_wake().has_value() != model_.empty(), "next_wake is empty when the wheel is");
    expect(model_.empty() || wheel_.next_wake() <= model_.begin()->first.first, "next_wake is never late");
  }

  static void expect(bool holds, const char* promise) {
    if (!holds) FAIL("broken: " << promise);
  }

  support::dice dice_;
  time_point now_;
  std::size_t reach_;  // in bits
  std::size_t crowd_;  // timers pending, roughly
  std::size_t calm_;   // changes between advances, roughly
  bool orderly_;
  std::uint64_t order_ = 0;
  knell::wheel<std::size_t> wheel_;
  std::map<place, std::size_t> model_;
  std::vector<timer> timers_;
};

}  // namespace

TEST_CASE("the wheel agrees with an ordered map and keeps its invariants") {
  const auto variant = GENERATE(range<std::uint64_t>(0, 120));
  CAPTURE(variant);
  CHECK_NOTHROW(experiment(variant).run(12'000));
}

TEST_CASE("the wheel agrees with an ordered map while it splits crowded slots") {
  int steps_with_a_split = 0;
  for (std::uint64_t variant = 200; variant < 216; ++variant) {
    CAPTURE(variant);
    experiment busy(variant);
    CHECK_NOTHROW(busy.crowded().run(40'000));
    steps_with_a_split += busy.steps_with_a_split;
  }
  CHECK(steps_with_a_split > 10'000);
}

TEST_CASE("with time moving in small steps no call is left a large cascade") {
  using namespace std::chrono_literals;
  support::dice dice(0);
  const bool is_fixed = GENERATE(false, true);
  constexpr std::size_t count = 100'000;
  knell::wheel<int> wheel(time_point{});
  for (std::size_t i = 0; i < count; ++i) {
    wheel.schedule(time_point(1100s + (11ms * (is_fixed ? i : dice.below(count)))), 0);
  }
  std::uint32_t most_chunks = 0;
  for (time_point now; wheel.size() > 0; now += 100ms) {
    if (dice.one_in(100)) wheel.schedule(now + 150ms, 0);  // a short timeout among the long ones
    if (wheel.next_wake() <= now)
      most_chunks = std::max(most_chunks, knell::detail::inspector::next_cascade(wheel));
    wheel.advance(now, [](int) {});
  }
  CHECK(most_chunks > 0);
  CHECK(most_chunks < 32);  // of over 3,000
}
