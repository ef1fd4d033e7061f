// An allocation that fails, wherever it is, leaves things as they were.
#include <chrono>
#include <cstddef>
#include <memory>
#include <new>
#include <vector>

#include <knell/scheduler.hpp>
#include <knell/wheel.hpp>

#include "allocation/heap.hpp"
#include "support/fixtures.hpp"
#include "wheel/inspector.hpp"

using namespace std::chrono_literals;
using knell::verdict;
using support::fail_each_allocation;
using support::t0;

namespace {

constexpr int count = 5000;

// Stands for the Asio driver, whose wake() allocates.
struct starved_driver final : knell::detail::driver_base {
  bool starved = true;
  int wakes = 0;
  void wake() override {
    if (starved) throw std::bad_alloc();
    ++wakes;
  }
};

}  // namespace

TEST_CASE("a failed allocation leaves a wheel as it was") {
  const knell::time_point first = GENERATE(t0 + 1h, t0 - 2h);
  knell::wheel<int> wheel(t0);
  std::vector<knell::timer_id> ids(count);
  std::size_t failures = 0;
  const auto attempt = [&](auto work) {
    const std::size_t size = wheel.size();
    const auto wake = wheel.next_wake();
    failures += fail_each_allocation(work, [&] {
      knell::detail::inspector::check(wheel);
      REQUIRE(wheel.size() == size);
      REQUIRE(wheel.next_wake() == wake);
    });
  };
  for (const int i : support::up_to(count)) {
    attempt([&] { ids[static_cast<std::size_t>(i)] = wheel.schedule(first + (i * 1s), i); });
  }
  attempt([&] { wheel.reserve(20'000); });
  for (const knell::timer_id id : ids) attempt([&] { wheel.reschedule(id, t0 - 3h); });
  CHECK(failures > 20);
  CHECK(support::deliver(wheel, t0) == support::up_to(count));
}

TEST_CASE("a failed allocation leaves a scheduler as it was") {
  const knell::testing::manual_clock clock(t0);
  std::unique_ptr<knell::scheduler> made;
  std::size_t failures =
      fail_each_allocation([&] { made = std::make_unique<knell::scheduler>(clock); }, [] {});
  knell::scheduler& scheduler = *made;

  const auto token = std::make_shared<int>();
  std::vector<int> ran;
  std::vector<knell::deadline> orders;
  orders.reserve(count);
  for (const int i : support::up_to(count)) {
    failures += fail_each_allocation(
        [&] { orders.push_back(scheduler.after(1h, [&ran, i, token] { ran.push_back(i); })); },
        [&] {
          REQUIRE(scheduler.pending() == orders.size());
          REQUIRE(token.use_count() == 1 + i);
        });
  }
  CHECK(failures > count);

  failures = 0;
  for (const auto& order : orders) {
    failures += fail_each_allocation([&] { static_cast<void>(order.reschedule(t0 - 1s)); },
                                     [&] { REQUIRE(order.due() == t0 + 1h); });
  }
  CHECK(failures > 0);
  CHECK(scheduler.poll() == count);
  CHECK(ran == support::up_to(count));
}

TEST_CASE_METHOD(support::shop, "deciding and polling need no memory") {
  const auto paid = order();
  const auto dropped = order();
  const auto unpaid = order();
  CHECK(support::allocations_in([&] {
          static_cast<void>(paid.settle());
          static_cast<void>(dropped.cancel());
          clock.advance(1h);
          static_cast<void>(unpaid.settle());
          scheduler.poll();
        }) == 0);
  CHECK(expiries == 1);
}

TEST_CASE_METHOD(support::shop, "a driver that cannot be woken leaves the scheduler as it was") {
  const auto existing = order();
  starved_driver driver;
  knell::detail::driver_port& port = knell::detail::access::port(scheduler);
  port.attach(driver);
  port.sleep_until(existing.due());

  CHECK_THROWS_AS(scheduler.after(1s, count_expiry()), std::bad_alloc);
  CHECK_THROWS_AS(existing.reschedule(t0 + 1s), std::bad_alloc);
  CHECK(scheduler.pending() == 1);
  CHECK(existing.due() == t0 + 30min);
  CHECK(existing.settle() == verdict::won);

  driver.starved = false;
  order();
  CHECK(driver.wakes == 1);
  port.detach();
}
