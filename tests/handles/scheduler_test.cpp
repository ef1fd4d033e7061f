// When a scheduler's handlers run, and what it reports.
#include <array>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include <knell/scheduler.hpp>

#include "support/fixtures.hpp"

using namespace std::chrono_literals;
using knell::state;
using knell::time_point;
using knell::verdict;
using support::shop;
using support::t0;
using values = std::vector<int>;

static_assert(knell::pollable<knell::scheduler> && !std::is_move_constructible_v<knell::scheduler>);

TEST_CASE_METHOD(shop, "a handler runs once and only inside poll") {
  const auto unpaid = order();
  CHECK(unpaid.due() == t0 + 30min);
  CHECK(scheduler.next_wake() == t0 + 30min);
  clock.advance(30min);
  CHECK(expiries == 0);
  CHECK(scheduler.poll() == 1);
  CHECK(scheduler.poll() == 0);
  CHECK(expiries == 1);
  CHECK(unpaid.state() == state::expired);
  CHECK(scheduler.pending() == 0);
  CHECK_FALSE(scheduler.next_wake());
}

TEST_CASE_METHOD(shop, "a settled or cancelled deadline never runs its handler") {
  const auto paid = order();
  const auto dropped = order();
  CHECK(scheduler.pending() == 2);
  CHECK(paid.settle() == verdict::won);
  CHECK(dropped.cancel() == verdict::won);
  CHECK(scheduler.pending() == 0);
  CHECK_FALSE(scheduler.next_wake());
  clock.advance(1h);
  CHECK(scheduler.poll() == 0);
}

TEST_CASE_METHOD(shop, "a payment at 30:01 is late before any poll") {
  const auto unpaid = order();
  clock.advance(30min + 1s);
  CHECK(unpaid.settle() == verdict::late);
  CHECK(expiries == 0);
  CHECK(scheduler.pending() == 0);
  CHECK(scheduler.next_wake() <= clock.now());
  CHECK(scheduler.poll() == 1);
  CHECK(scheduler.poll() == 0);
  CHECK(expiries == 1);
}

TEST_CASE_METHOD(shop, "a deadline one tick ahead is still pending") {
  const auto close = scheduler.after(knell::duration(1), count_expiry());
  CHECK(scheduler.poll() == 0);
  CHECK(close.state() == state::pending);
}

TEST_CASE_METHOD(shop, "after a reschedule the old time expires nothing") {
  const auto extended = order();
  const auto hurried = order();
  CHECK(extended.reschedule(t0 + 1h) == verdict::won);
  CHECK(hurried.reschedule(t0 - 1h) == verdict::won);
  CHECK(scheduler.poll() == 1);
  CHECK(hurried.state() == state::expired);
  clock.advance(59min);
  CHECK(scheduler.poll() == 0);
  clock.advance(1min);
  CHECK(scheduler.poll() == 1);
}

TEST_CASE("extreme times never fire or fire at once") {
  const time_point from =
      GENERATE(as<time_point>(), t0, time_point(-24h), time_point::min(), time_point::max() - 1h);
  CAPTURE(from);
  const knell::testing::manual_clock clock(from);
  knell::scheduler scheduler(clock);
  const auto nothing = [] {};
  const std::array endless{scheduler.after(std::chrono::hours::max(), nothing),
                           scheduler.after(knell::never, nothing), scheduler.after(1e30s, nothing),
                           scheduler.at(time_point::max(), nothing),
                           scheduler.at(std::chrono::sys_seconds::max(), nothing)};
  const std::array overdue{scheduler.after(std::chrono::hours::min(), nothing), scheduler.after(-1s, nothing),
                           scheduler.after(0s, nothing), scheduler.at(time_point::min(), nothing)};
  CHECK(scheduler.poll() == overdue.size());
  for (const auto& each : overdue) CHECK(each.settle() == verdict::late);

  clock.set(time_point::max());
  CHECK(scheduler.poll() == 0);
  for (const auto& each : endless) {
    CHECK(each.due() == knell::never);
    CHECK(each.settle() == verdict::won);
  }
}

TEST_CASE("the times that stand for outcomes inside a deadline are due like any other") {
  const knell::testing::manual_clock clock(time_point::min());
  knell::scheduler scheduler(clock);
  const time_point due = time_point::min() + knell::duration(0x6b6e656c6c + GENERATE(0, 1, 2, 3, 4));
  const auto opened = scheduler.at(due, [] {});
  const auto moved = scheduler.at(t0, [] {});
  CHECK(moved.reschedule(due) == verdict::won);
  CHECK(opened.state() == state::pending);
  CHECK(moved.state() == state::pending);
  clock.set(due - knell::duration(1));
  CHECK(scheduler.poll() == 0);
  clock.set(due + knell::duration(3));
  CHECK(scheduler.poll() == 2);
}

TEST_CASE_METHOD(shop, "a clock that goes back revives nothing and fires nothing early") {
  const auto seen = order();
  const auto unseen = order();
  clock.advance(1h);
  CHECK(seen.state() == state::expired);
  if (GENERATE(false, true)) CHECK(scheduler.poll(0) == 0);

  clock.set(t0);
  CHECK(seen.settle() == verdict::late);
  CHECK(scheduler.next_wake() <= t0);
  const auto fresh = scheduler.after(1min, count_expiry());
  CHECK(scheduler.poll() == 1);
  CHECK(fresh.state() == state::pending);
  CHECK(unseen.settle() == verdict::won);
  CHECK(scheduler.next_wake() > t0);
}

TEST_CASE_METHOD(shop, "handlers that are due together run in scheduling order whoever saw them expire") {
  values ran;
  std::vector<knell::deadline> orders;
  for (const int i : support::up_to(1000)) {
    orders.push_back(scheduler.at(t0 + 1h, [&ran, i] { ran.push_back(i); }));
    knell::testing::run_for(clock, 3s, scheduler);
  }
  clock.advance(1h);
  CHECK(orders[500].settle() == verdict::late);
  CHECK(scheduler.poll(10) == 10);
  CHECK(scheduler.poll() == 990);
  CHECK(ran == support::up_to(1000));
}

TEST_CASE_METHOD(shop, "each poll returns though a handler re-arms with no delay") {
  const auto delay = GENERATE(0s, -1s);
  std::function<void()> again = [&] { scheduler.after(delay, again); };
  again();
  for (int round = 0; round < 5; ++round) CHECK(scheduler.poll() == 1);
  scheduler.after(0s, count_expiry());
  CHECK(scheduler.poll() == 2);
}

TEST_CASE_METHOD(shop, "a deadline that is due cannot be cancelled by a handler") {
  knell::deadline second;
  scheduler.after(1s, [&] { CHECK(second.cancel() == verdict::late); });
  second = scheduler.after(1s, count_expiry());
  clock.advance(1s);
  CHECK(scheduler.poll() == 2);
  CHECK(expiries == 1);
}

TEST_CASE_METHOD(shop, "a handler may call anything on its scheduler") {
  const auto other = order();
  scheduler.after(0s, [&] {
    CHECK(other.settle() == verdict::won);
    scheduler.on_error(nullptr);
    scheduler.at(scheduler.now(), count_expiry());
    CHECK(scheduler.pending() == 1);
    CHECK(scheduler.next_wake() == t0);
    CHECK(scheduler.poll() == 1);
  });
  CHECK(scheduler.poll() == 1);
  CHECK(expiries == 1);
}

TEST_CASE_METHOD(shop, "a handler that throws is reported and the others run") {
  std::vector<std::exception_ptr> errors;
  const bool reporter_throws = GENERATE(false, true);
  scheduler.on_error([&](const std::exception_ptr& error) {
    errors.push_back(error);
    CHECK(scheduler.pending() == 1);
    if (reporter_throws) throw std::logic_error("the log is down too");
  });
  scheduler.after(0s, [] { throw std::runtime_error("stock service is down"); });
  scheduler.after(0s, count_expiry());
  order();
  CHECK(scheduler.poll() == 2);
  REQUIRE(errors.size() == 1);
  CHECK_THROWS_WITH(std::rethrow_exception(errors[0]), "stock service is down");
  knell::testing::run_for(clock, 1h, scheduler);
  CHECK(expiries == 2);
}

TEST_CASE_METHOD(shop, "a handler may be move-only or large or over-aligned or a plain function") {
  struct alignas(64) aligned {
    int* count;
    void operator()() {
      void* address = this;
      std::size_t room = sizeof(aligned);
      if (std::align(alignof(aligned), 1, address, room) == this) ++*count;
    }
  };
  scheduler.after(0s, [this, owned = std::make_unique<int>(1)]() mutable { expiries += (*owned)++; });
  scheduler.after(0s, [this, text = std::string(100, 'x')] { expiries += text.size() == 100 ? 1 : 0; });
  scheduler.after(0s, aligned{&expiries});
  scheduler.after(0s, std::chrono::system_clock::now);
  CHECK(scheduler.poll() == 4);
  CHECK(expiries == 3);
}

TEST_CASE_METHOD(shop, "an empty handler is refused") {
  void (*const null)() = nullptr;
  CHECK_THROWS_WITH(scheduler.after(1s, null), mentions("handler is empty"));
  CHECK_THROWS_AS(scheduler.after(1s, std::function<void()>()), std::invalid_argument);
  CHECK(scheduler.pending() == 0);
}
