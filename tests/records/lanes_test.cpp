// What a worker takes first, and what a clock that steps does to it.
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include <knell/ledger.hpp>

#include "support/site.hpp"

using namespace std::chrono_literals;
using knell::effect;
using knell::state;
using enum knell::verdict;
using namespace support;

TEST_CASE_METHOD(site, "a paid order ships within a few effects however many expiries wait") {
  const bool is_paid_first = GENERATE(false, true);
  knell::ledger& web = bare();
  knell::ledger& orders = bare();
  knell::time_point paid_at = knell::never;
  knell::time_point shipped_at = knell::never;
  const auto pay = [&] {
    paid_at = clock.now();
    CHECK(web.settle("paid", "evt") == won);
  };
  orders.on(state::settled, "ship", [&](const effect&) { shipped_at = clock.now(); });
  orders.on(state::expired, "release", note([&](const effect&) {
              clock.advance(50ms);
              if (!is_paid_first && log.size() == 20) pay();
            }));
  web.open_many(numbered_orders(5000, -1min));
  open(web, "paid");
  if (is_paid_first) pay();
  orders.poll(60);
  CHECK(shipped_at <= paid_at + 10 * 50ms);
}

TEST_CASE_METHOD(site, "neither payments nor expiries nor erasures wait for each other's backlog") {
  knell::ledger& orders = full({.worker = {.retention = 1h}});
  for (const int i : up_to(30)) open(orders, "old " + std::to_string(i), 0s);
  run(1h - tick, orders);
  clock.advance(tick);
  for (const int i : up_to(30)) {
    open(orders, "unpaid " + std::to_string(i), 0s);
    open(orders, "paid " + std::to_string(i));
    REQUIRE(orders.settle("paid " + std::to_string(i), "evt") == won);
  }
  effects.clear();
  const std::size_t limit = GENERATE(1U, 15U);
  for (std::size_t taken = 0; taken < 30;) taken += orders.poll(limit);
  CHECK(std::ranges::count(effects, "ship", &effect::name) >= 7);
  CHECK(std::ranges::count(effects, "release", &effect::name) >= 7);
  CHECK(std::ranges::count_if(up_to(30), [&](int i) { return !orders.peek("old " + std::to_string(i)); }) >=
        7);
}

TEST_CASE_METHOD(site, "an erase that fails is reported and holds up nothing") {
  knell::ledger& orders = full({.worker = {.retention = GENERATE(0h, 1h)}});
  stores[0].cannot_erase = true;
  open(orders, "A", 0s);
  open(orders, "B", 1h);
  run(1h, orders);
  CHECK(log == strings{"release A", "release B"});
  CHECK(reported("cannot be erased for now: DELETE is denied") == std::ssize(errors));
  CHECK_FALSE(errors.empty());
  stores[0].cannot_erase = false;
  run(30s, orders);
  CHECK_FALSE(orders.find("A"));
}

TEST_CASE_METHOD(site, "what requests caused while the clock was ahead is due at once when it is put back") {
  knell::ledger& orders = full();
  clock.advance(8h);
  for (const int i : up_to(20)) {
    open(orders, std::to_string(i));
    REQUIRE(orders.settle(std::to_string(i), "evt") == won);
  }
  REQUIRE(orders.cancel("0") == conflict);
  REQUIRE(orders.settle("0", "again") == conflict);
  clock.set(t0);
  CHECK(orders.next_wake() == t0);
  CHECK(orders.poll() == 20);
  CHECK(log.size() == 21);
}

TEST_CASE_METHOD(site, "a worker that died while the clock was ahead is replaced within its lease") {
  const knell::duration lease = GENERATE(30s, 10min);
  knell::ledger& doomed = bare({.worker = {.lease = lease}});
  doomed.on(state::expired, "release", [&](const effect&) { stores[0].dead = true; });
  clock.advance(8h);
  open(doomed, "A", 0s);
  CHECK_THROWS(doomed.poll());
  clock.set(t0);
  knell::ledger& next = full();
  run(lease - tick, next);
  CHECK(log.empty());
  run(tick, next);
  CHECK(log == strings{"release A"});
}

TEST_CASE_METHOD(site, "a lease that is longer than another worker's own is left as it is") {
  knell::ledger& other = full();
  knell::ledger& holder = bare({.worker = {.lease = 10min}});
  holder.on(state::expired, "release", note([&](const effect&) {
              run(9min, other);
              CHECK(other.next_wake() == t0 + 10min);
            }));
  open(holder, "A", 0s);
  holder.poll();
  CHECK(log.size() == 1);
  CHECK(stores[0].rows_written == 0);
}

TEST_CASE_METHOD(site, "an attempt times out on time although the clock is put back during it") {
  knell::ledger& orders = bare({.worker = {.timeout = 10s}});
  orders.on(state::expired, "release", note([&](const effect& ran) {
              if (ran.attempt > 1) return;
              clock.advance(-1h);
              clock.advance(10s - tick);
              CHECK_FALSE(ran.stop.requested());
              clock.advance(tick);
              CHECK(ran.stop.requested());
            }));
  open(orders, "A", 0s);
  orders.poll();
  CHECK(reported("did not end within the timeout") == 1);
  run(1s, orders);
  CHECK(log.size() == 2);
}

TEST_CASE_METHOD(site, "a step ahead of the store's clock times nothing out and repeats nothing") {
  std::vector<knell::completion> running;
  for (int i = 0; i < 2; ++i) {
    new_store().clock = clock;
    ledgers
        .emplace_back(stores.back(), "orders", knell::ledger_options{.worker = reporting({.timeout = 50s})})
        .on(state::expired, "release", [&](const effect& ran, knell::completion done) {
          note()(ran);
          running.push_back(std::move(done));
        });
  }
  open(ledgers[0], "A", 0s);
  run(1s, ledgers[0], ledgers[1]);
  clock.advance(60s);
  stores[0].stepped = stores[1].stepped = 60s;
  run(25s, ledgers[1], ledgers[0]);
  CHECK(log == strings{"release A"});
  CHECK(errors.empty());

  // If the holder then dies, its lease still ends.
  run(30s, ledgers[1]);
  CHECK(log.size() == 2);
}
