// Memory is flat if nothing is allocated.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <knell/scheduler.hpp>
#include <knell/wheel.hpp>

#include "allocation/heap.hpp"
#include "support/fixtures.hpp"
#include "support/random.hpp"

using namespace std::chrono_literals;
using support::allocations_in;
using support::t0;

namespace {

constexpr std::size_t live = 1000;
constexpr std::size_t warm_up = 100'000;

// A sanitizer makes each step some thirty times dearer.
constexpr std::size_t long_run = KNELL_SANITIZED != 0 ? 1'000'000 : 10'000'000;

knell::duration some_minutes(support::dice& dice) {
  return std::chrono::milliseconds(1 + dice.below(1'800'000));
}

}  // namespace

TEST_CASE("a wheel's memory is flat over ten million timers") {
  support::dice dice(0);
  knell::wheel<std::size_t> wheel(t0);
  std::vector<knell::timer_id> ids(live);
  const auto churn = [&](std::size_t steps) {
    for (std::size_t i = 0; i < steps; ++i) {
      wheel.cancel(ids[i % live]);
      ids[i % live] = wheel.schedule(t0 + some_minutes(dice), i);
    }
  };
  churn(warm_up);
  CHECK(allocations_in([&] { churn(long_run); }) == 0);
  CHECK(wheel.size() == live);
}

TEST_CASE("a scheduler's memory is flat over ten million deadlines that are never polled") {
  support::dice dice(0);
  support::shop shop;
  std::vector<knell::scoped_deadline> orders(live);
  const auto churn = [&](std::size_t steps) {
    for (std::size_t i = 0; i < steps; ++i) {
      orders[i % live] =
          shop.scheduler.after(some_minutes(dice), [&shop, i] { shop.expiries += i > 0 ? 1 : 0; });
    }
  };
  churn(warm_up);
  CHECK(allocations_in([&] { churn(long_run); }) == 0);
  CHECK(shop.scheduler.pending() == live);
}

TEST_CASE("memory is flat when timers are rescheduled or lie in the past") {
  support::dice dice(0);
  const int direction = GENERATE(1, -1);
  knell::wheel<int> wheel(t0);
  std::vector<knell::timer_id> ids(live);
  for (auto& id : ids) id = wheel.schedule(t0, 0);
  const auto churn = [&](std::size_t steps) {
    for (std::size_t i = 0; i < steps; ++i)
      wheel.reschedule(ids[dice.below(live)], t0 + (direction * some_minutes(dice)));
  };
  churn(warm_up);
  CHECK(allocations_in([&] { churn(10 * warm_up); }) == 0);
  CHECK(support::deliver(wheel, t0 + 1h).size() == live);
}

TEST_CASE("a scheduler allocates nothing while orders expire and are paid late") {
  support::dice dice(0);
  support::shop shop;
  std::vector<knell::deadline> orders(live);
  const auto trade = [&] {
    for (std::size_t i = 0; i < warm_up; ++i) {
      static_cast<void>(orders[dice.below(live)].settle());
      orders[i % live] = shop.order();
      shop.clock.advance(5s);
      if (i % 50 == 0) shop.scheduler.poll();
    }
  };
  trade();
  CHECK(allocations_in(trade) == 0);
  CHECK(shop.expiries > 0);
}

TEST_CASE("after reserve a wheel allocates nothing however its timers are spread") {
  support::dice dice(0);
  const auto count = GENERATE(as<std::size_t>(), 1, 2, 100, 3000, 50'000);
  knell::wheel<int> wheel(knell::time_point{});
  wheel.reserve(count);
  std::size_t delivered = 0;
  const std::size_t allocations = allocations_in([&] {
    for (std::size_t i = 0; i < count; ++i) {
      const auto somewhere = [&] {
        return knell::time_point(
            knell::duration(static_cast<std::int64_t>(dice.bits() >> (1 + dice.below(63)))));
      };
      wheel.reschedule(wheel.schedule(somewhere(), 0), somewhere());
    }
    delivered = wheel.advance(knell::never, [](int) {});
  });
  CHECK(allocations == 0);
  CHECK(delivered == count);
}
