// Steps of the wall clock.
#include <chrono>
#include <future>

#include <knell/knell.hpp>
#include <knell/testing/virtual_time.hpp>

#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::verdict;
using std::chrono::system_clock;

namespace {

struct stepping {
  knell::testing::virtual_time time;
  knell::scheduler scheduler;
};

}  // namespace

TEST_CASE_METHOD(stepping, "a pending deadline keeps its remaining time across a step") {
  const knell::deadline timed = scheduler.after(30min);
  const knell::deadline dated = scheduler.at(system_clock::now() + 30min);
  time.step_wall(GENERATE(-1h, 1h));
  CHECK(scheduler.poll() == 0);
  CHECK(scheduler.now() == system_clock::now());
  CHECK(timed.due() == system_clock::now() + 30min);
  CHECK(scheduler.next_wake() <= timed.due());
  CHECK(scheduler.next_wake() > system_clock::now() - 10min);
  CHECK(dated.reschedule(dated.due()) == verdict::duplicate);
  CHECK(timed.settle() == verdict::won);
}

TEST_CASE_METHOD(stepping, "a time that is given after a step is the wall clock's") {
  const knell::deadline moved = scheduler.after(knell::never);
  time.step_wall(GENERATE(-1h, 1h));
  CHECK(moved.due() == knell::never);
  const knell::time_point soon = system_clock::now() + 30min;
  const knell::deadline dated = scheduler.at(soon);
  CHECK(dated.due() == soon);
  CHECK(dated.settle() == verdict::won);
  CHECK(scheduler.at(system_clock::now() - 30min).settle() == verdict::late);
  CHECK(moved.reschedule(soon) == verdict::won);
  CHECK(moved.reschedule(system_clock::now() - 30min) == verdict::won);
  CHECK(moved.settle() == verdict::late);
}

TEST_CASE_METHOD(stepping, "a driver wakes on time after a step") {
  const knell::thread_driver driver{scheduler};
  time.step_wall(GENERATE(-1h, 1h));
  std::promise<void> ran;
  const knell::scoped_deadline soon = scheduler.at(system_clock::now() + 10ms, [&] { ran.set_value(); });
  support::await(ran.get_future());
}

TEST_CASE_METHOD(stepping, "a driver notices that the system clock has stepped past a deadline") {
  knell::scheduler on_the_wall{system_clock{}};
  const knell::thread_driver driver{on_the_wall};
  std::promise<void> asleep;
  std::promise<void> ran;
  const knell::scoped_deadline first = on_the_wall.after(20ms, [&] { asleep.set_value(); });
  const knell::scoped_deadline second = on_the_wall.after(24h, [&] { ran.set_value(); });
  support::await(asleep.get_future());
  auto result = ran.get_future();
  REQUIRE(result.wait_for(50ms) == std::future_status::timeout);
  time.step_wall(25h);
  support::await(result);
}

TEST_CASE_METHOD(stepping, "a ledger in memory takes the wall clock's times after a step") {
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  time.step_wall(-1h);
  REQUIRE(orders.open("A", system_clock::now() + 30min) == verdict::won);
  CHECK(orders.settle("A", "payment") == verdict::won);
}
