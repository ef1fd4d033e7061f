// Rates and holds, which the instances share through their store.
#include <chrono>
#include <cstddef>
#include <set>
#include <string>

#include <knell/knell.hpp>
#include <knell/testing.hpp>

#include "support/catch.hpp"
#include "support/starts.hpp"

using namespace std::chrono_literals;
using support::limited_site;
using support::most_within;

TEST_CASE_METHOD(limited_site, "a rate holds across instances and a backlog uses nine tenths of it") {
  const auto slow = [this](const knell::effect&) { clock.advance(30ms); };
  const bool takes_time = GENERATE(false, true);
  knell::ledger& first =
      refunding({.rate = {10, 1s}}, takes_time ? std::function<void(const knell::effect&)>(slow) : nullptr);
  knell::ledger& second = refunding({.concurrency = 3, .rate = {10, 1s}});
  owe_refunds(first, 60);
  for (int turn = 0; turn < 100 && starts.size() < 60; ++turn)
    run(700ms, turn % 2 == 0 ? first : second, turn % 2 == 0 ? second : first);
  REQUIRE(std::set(log.begin(), log.end()).size() == 60);
  CHECK(starts.size() == 60);
  CHECK(most_within(starts, 1s) == 10);
  CHECK(starts.at(50) - starts.at(0) <= 5s / 0.9);
  CHECK(errors.empty());
}

TEST_CASE_METHOD(limited_site,
                 "a rate holds through a kill at any point and a step of the clock either way") {
  const int calls_to_live = GENERATE(range(0, 16, 3));
  const knell::duration jump = calls_to_live % 2 == 0 ? 1h : -1h;
  knell::ledger& doomed = refunding({.rate = {4, 1s}});
  knell::ledger& heir = refunding({.rate = {4, 1s}});
  owe_refunds(doomed, 16);
  static_cast<void>(heir.next_wake());
  stores.front().before_each_call = [this, left = calls_to_live + 4]() mutable {
    stores.front().dead = --left < 0;
  };
  knell::detail::attempt([&] { doomed.poll(); });
  stores.front().before_each_call = nullptr;
  stores.front().dead = true;
  run(500ms, heir);
  step(jump);
  run(2min, heir);
  CHECK(std::set(log.begin(), log.end()).size() == 16);
  CHECK(most_within(starts, 1s) == 4);
}

TEST_CASE_METHOD(limited_site, "what waits for a rate is served oldest first and costs no write meanwhile") {
  knell::ledger& orders = refunding({.rate = {2, 1h}});
  for (const char* const prefix : {"z", "m", "a"}) {
    owe_refunds(orders, 2, prefix);
    clock.advance(1s);
  }
  const std::size_t before = stores.front().rows_written;
  run(1s, orders);
  CHECK(log == support::strings{"refund z0", "refund z1"});
  CHECK(stores.front().rows_written - before <= 8);

  const knell::statistics figures = orders.stats();
  REQUIRE(figures.limits.size() == 1);
  CHECK(figures.limits.front().waiting_records == 4);
  CHECK(figures.limits.front().longest_wait == 3s);
  CHECK(figures.unhandled_records + figures.paused_records + figures.retrying_records == 0);
  CHECK(figures.oldest_overdue == 0s);
  CHECK_THAT(to_prometheus(figures),
             mentions(R"(knell_limited_records{kind="ledger",topic="orders",name="refund"} 4)"));

  run(70min, orders);
  CHECK(log == support::strings{"refund z0", "refund z1", "refund m0", "refund m1"});
}

TEST_CASE_METHOD(limited_site, "a throttled name is held back on every instance until its time or a resume") {
  bool is_refused = true;
  const auto provider = [&](const knell::effect&) {
    if (std::exchange(is_refused, false)) throw knell::throttled{1h};
  };
  knell::ledger& first = refunding({}, provider);
  knell::ledger& second = refunding({}, provider);
  owe_refunds(first, 5);
  run(1s, first, second);
  support::open(second, "paid");
  REQUIRE(succeeded(second.settle("paid", "payment")));
  run(58min, second, first);
  CHECK(log == support::strings{"refund 0", "ship paid"});
  CHECK(second.stats().limits.at(0).throttled_for == 2min - 1s);
  CHECK(second.stats().oldest_overdue == 0s);

  if (GENERATE(false, true)) {
    CHECK(second.resume("refund"));
    run(1s, first);
    CHECK(starts.size() == 5);
  }
  run(2min, second);
  CHECK(starts.size() == 6);
  CHECK(effects.back().attempt == 1);
  CHECK_FALSE(second.resume("refund"));
  CHECK(errors.empty());
}

TEST_CASE_METHOD(limited_site, "a copy takes along a rate's starts and what waits for it") {
  knell::ledger& orders = refunding({.rate = {2, 1h}});
  owe_refunds(orders, 4);
  run(1s, orders);
  knell::memory_store target;
  CHECK(orders.copy_to(target).records == 4);
  knell::ledger moved{target, "orders", {.clock = clock}};
  moved.on(knell::state::cancelled, "refund", note(), {.rate = {2, 1h}});
  run(50min, moved);
  CHECK(log.size() == 2);
  run(20min, moved);
  CHECK(log.size() == 4);
}
