// Steps of the wall clock. This program replaces clock_gettime, so it is Linux's alone.
#include <atomic>
#include <chrono>
#include <ctime>
#include <future>

#include <dlfcn.h>

#include <knell/knell.hpp>

#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::verdict;
using std::chrono::system_clock;

namespace {

constinit std::atomic<std::chrono::hours> wall_offset{0h};  // NOLINT(bugprone-throwing-static-initialization)

struct stepping {
  stepping() { wall_offset = 0h; }

  static bool is_near(knell::time_point time, knell::time_point expected) {
    return time > expected - 10min && time < expected + 10min;
  }

  knell::scheduler scheduler;
};

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static const auto libc = reinterpret_cast<int (*)(clockid_t, timespec*)>(dlsym(RTLD_NEXT, "clock_gettime"));
  const int status = libc(clock, time);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)
    time->tv_sec += std::chrono::seconds(wall_offset.load()).count();
  return status;
}

TEST_CASE_METHOD(stepping, "a pending deadline keeps its remaining time across a step") {
  const knell::deadline timed = scheduler.after(30min);
  const knell::deadline dated = scheduler.at(system_clock::now() + 30min);
  wall_offset = GENERATE(-1h, 1h);
  CHECK(scheduler.poll() == 0);
  CHECK(is_near(scheduler.now(), system_clock::now()));
  CHECK(is_near(timed.due(), system_clock::now() + 30min));
  CHECK(scheduler.next_wake() <= timed.due());
  CHECK(scheduler.next_wake() > system_clock::now() - 10min);
  CHECK(dated.reschedule(dated.due()) == verdict::duplicate);
  CHECK(timed.settle() == verdict::won);
}

TEST_CASE_METHOD(stepping, "a time that is given after a step is the wall clock's") {
  const knell::deadline moved = scheduler.after(knell::never);
  wall_offset = GENERATE(-1h, 1h);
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
  wall_offset = GENERATE(-1h, 1h);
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
  wall_offset = 25h;
  support::await(result);
}

TEST_CASE_METHOD(stepping, "a ledger in memory takes the wall clock's times after a step") {
  knell::memory_store store;
  knell::ledger orders{store, "orders"};
  wall_offset = -1h;
  REQUIRE(orders.open("A", system_clock::now() + 30min) == verdict::won);
  CHECK(orders.settle("A", "payment") == verdict::won);
}
