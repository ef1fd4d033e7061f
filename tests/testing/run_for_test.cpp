#include <chrono>
#include <exception>
#include <functional>
#include <stdexcept>
#include <thread>
#include <vector>

#include <knell/scheduler.hpp>
#include <knell/testing.hpp>

#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::time_point;
using knell::testing::run_for;
using support::shop;
using support::t0;
using times = std::vector<time_point>;

TEST_CASE("copies of a manual clock share one time") {
  const knell::testing::manual_clock clock;
  const knell::any_clock copy = clock;
  CHECK(clock.now() == time_point(1'735'689'600s));
  clock.set(t0);
  const auto wind = [clock] {
    for (int i = 0; i < 100'000; ++i) clock.advance(1ms);
  };
  std::thread other(wind);
  wind();
  other.join();
  CHECK(copy.now() == t0 + 200s);
  clock.advance(std::chrono::hours::max());
  clock.advance(1s);
  CHECK(copy.now() == knell::never);
}

TEST_CASE_METHOD(shop, "under run_for a handler sees its own due time") {
  times seen;
  scheduler.after(15min, [&] {
    seen.push_back(clock.now());
    scheduler.after(15min, [&] { seen.push_back(clock.now()); });
  });
  CHECK(run_for(clock, 1h, scheduler) == 2);
  CHECK(seen == times{t0 + 15min, t0 + 30min});
  CHECK(clock.now() == t0 + 1h);
}

TEST_CASE_METHOD(shop, "run_for includes its end and nothing after") {
  order();
  scheduler.after(30min + knell::duration(1), count_expiry());
  run_for(clock, 30min, scheduler);
  CHECK(expiries == 1);
}

TEST_CASE_METHOD(shop, "run_for interleaves several pollables by time") {
  knell::scheduler other(clock);
  times seen;
  const auto note = [&] { seen.push_back(clock.now()); };
  scheduler.after(3min, note);
  other.after(1min, note);
  other.after(2min, [&] { scheduler.after(0s, note); });
  run_for(clock, 1h, scheduler, other);
  CHECK(seen == times{t0 + 1min, t0 + 2min, t0 + 3min});
}

TEST_CASE_METHOD(shop, "run_for may run forever") {
  order();
  scheduler.after(knell::never, count_expiry());
  CHECK(run_for(clock, knell::never, scheduler) == 1);
  CHECK(clock.now() == knell::never);
}

TEST_CASE_METHOD(shop, "run_for does not take back time that a handler spent") {
  scheduler.after(1min, [&] { clock.advance(2h); });
  order();
  CHECK(run_for(clock, 10min, scheduler) == 2);
  CHECK(clock.now() == t0 + 2h + 1min);
}

TEST_CASE_METHOD(shop, "run_for ends with an error when a handler re-arms forever with no delay") {
  const int offspring = GENERATE(1, 2);
  std::function<void()> again = [&] {
    for (int i = 0; i < offspring; ++i) scheduler.after(0s, [&] { again(); });
  };
  scheduler.after(1min, again);
  CHECK_THROWS_WITH(run_for(clock, 1h, scheduler), mentions("re-arms forever with no delay"));
  CHECK(clock.now() == t0 + 1min);
}

TEST_CASE_METHOD(shop, "run_for finishes a long chain that does end") {
  std::function<void()> again = [&] {
    if (++expiries < 100'000) scheduler.after(0s, [&] { again(); });
  };
  again();
  run_for(clock, 0s, scheduler);
  CHECK(expiries == 100'000);
}

TEST_CASE_METHOD(shop, "run_for refuses a negative span and a scheduler on another clock") {
  knell::scheduler real;
  CHECK_THROWS_WITH(run_for(clock, 1h, real), mentions("not built on this clock"));
  CHECK_THROWS_WITH(run_for(clock, -1h, scheduler), mentions("negative span"));
  CHECK(clock.now() == t0);
}

TEST_CASE_METHOD(shop, "run_for throws what a handler throws unless there is an on_error") {
  scheduler.after(1min, [] { throw std::runtime_error("out of stock"); });
  scheduler.after(1min, count_expiry());
  if (GENERATE(false, true)) {
    int errors = 0;
    scheduler.on_error([&](const std::exception_ptr&) { ++errors; });
    run_for(clock, 1h, scheduler);
    CHECK(errors == 1);
  } else {
    CHECK_THROWS_WITH(run_for(clock, 1h, scheduler), "out of stock");
    CHECK(clock.now() == t0 + 1min);
  }
  CHECK(expiries == 1);
}

TEST_CASE_METHOD(shop, "run_until stops the clock when its condition holds or at its limit") {
  using knell::testing::run_until;
  const auto has_expired = [this] { return expiries > 0; };
  order();
  CHECK_FALSE(run_until(clock, 29min, has_expired, scheduler));
  CHECK(clock.now() == t0 + 29min);
  CHECK(run_until(clock, GENERATE(1min, 60min), has_expired, scheduler));
  CHECK(run_until(clock, 1h, has_expired, scheduler));
  CHECK(clock.now() == t0 + 30min);
}
