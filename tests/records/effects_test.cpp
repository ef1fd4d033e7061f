// Effects and reminders on one instance: when they run, retries, parking and idempotency keys.
#include <algorithm>
#include <chrono>
#include <exception>
#include <set>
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

TEST_CASE_METHOD(site, "an effect runs inside a poll at the due time and is told its record") {
  knell::ledger& orders = full();
  knell::time_point ran_at;
  orders.on(state::expired, "notify", note([&](const effect&) { ran_at = clock.now(); }));
  REQUIRE(orders.open("A", 30min, "basket") == won);
  CHECK(orders.poll() == 0);
  run(2h, orders);
  CHECK(log == strings{"release A", "notify A"});
  CHECK(ran_at == t0 + 30min);
  const effect& told = effects.at(1);
  CHECK(told.payload == "basket");
  CHECK(told.event_id.empty());
  CHECK(told.attempt == 1);
  CHECK(told.topic == "orders");
  CHECK(told.state == state::expired);
  CHECK(told.due == t0 + 30min);
  CHECK(must(orders.find("A")).owed.empty());
}

TEST_CASE_METHOD(site, "a poll attends to no more records than its limit") {
  knell::ledger& orders = full({.worker = {.batch_size = 2}});
  orders.open_many(numbered_orders(8, 0s));
  CHECK(orders.poll(0) == 0);
  CHECK(orders.poll(3) == 3);
  CHECK(log.size() == 3);
  CHECK(orders.poll() == 5);
  CHECK(orders.poll() == 0);
}

TEST_CASE_METHOD(site, "a failing effect backs off under one idempotency key and is then parked") {
  knell::ledger& orders = bare({.worker = {.retention = 1h, .retry = {5, 10s, 1min}}});
  std::vector<knell::duration> times;
  orders.on(state::expired, "funds", note([&](const effect&) {
              times.push_back(clock.now() - t0);
              throw std::runtime_error("the bank is down");
            }));
  open(orders, "A", 0s);
  run(100h, orders);

  CHECK(times == std::vector<knell::duration>{0s, 10s, 30s, 70s, 130s});
  CHECK(effects.at(4).attempt == 5);
  CHECK(std::ranges::count(effects, effects.at(0).idempotency_key, &effect::idempotency_key) == 5);
  CHECK(reported("failed on attempt") == 5);
  CHECK(reported("\"funds\" is parked after attempt 5: the bank is down") == 1);
  CHECK(must(orders.find("A")).owed == strings{"funds"});
}

TEST_CASE_METHOD(site, "an effect that always throws holds up neither its siblings nor others") {
  knell::ledger& orders = bare({.worker = {.retry = {.max_attempts = GENERATE(1, 3)}}});
  orders.on(state::expired, "first", [](const effect& ran) {
    if (ran.key == "1") throw 42;
  });
  orders.on(state::expired, "second", note());
  orders.open_many(numbered_orders(3, 0s));
  orders.poll();
  CHECK(sorted(log) == strings{"second 0", "second 1", "second 2"});
  run(1h, orders);
  CHECK(log.size() == 3);
  const auto parked = orders.parked().items;
  REQUIRE(parked.size() == 1);
  CHECK(parked[0].key == "1");
  CHECK_THAT(parked[0].error, mentions("not derived from std::exception"));
}

TEST_CASE_METHOD(site, "an effect that kills the process is parked and its batch-mates are not") {
  const int max_attempts = GENERATE(1, 2, 4);
  bare().open_many(numbered_orders(9, 0s));
  int kills = 0;
  for (int life = 0; life < 8; ++life) {
    knell::ledger& orders = bare({.worker = {.retry = {.max_attempts = max_attempts}}});
    watched_store& process = stores.back();
    orders.on(state::expired, "release", [&](const effect& ran) {
      if (process.dead) return;
      process.dead = ran.key == "4";
      if (process.dead) ++kills;
      if (!process.dead) log.push_back(ran.key);
    });
    const bool broke_off = knell::detail::attempt([&] { orders.poll(); }) != nullptr;
    CHECK(broke_off == process.dead);
    clock.advance(30s);
    if (life == 2) CHECK(std::set(log.begin(), log.end()).size() == 8);
  }
  CHECK(kills == max_attempts);
  const auto parked = bare().parked().items;
  REQUIRE(parked.size() == 1);
  CHECK(parked[0].key == "4");
  CHECK_THAT(parked[0].error, mentions("died"));
}

TEST_CASE_METHOD(site, "on_error is told the record and finds the handler's own exception nested") {
  std::exception_ptr heard;
  knell::ledger orders{new_store(),
                       "orders",
                       {.clock = clock, .worker = {.on_error = [&](const auto& error) { heard = error; }}}};
  orders.on(state::expired, "release", [](const effect&) { throw std::range_error("no such shelf"); });
  open(orders, "A\n", 0s);
  orders.poll();
  REQUIRE(heard);
  try {
    std::rethrow_exception(heard);
  } catch (const std::exception& error) {
    CHECK(error.what() == std::string(R"(knell: key "A%0a" of topic "orders": the expired effect "release" )"
                                      "failed on attempt 1: no such shelf"));
    CHECK_THROWS_AS(std::rethrow_if_nested(error), std::range_error);
  }
}

TEST_CASE_METHOD(site, "idempotency keys differ by topic and key and incarnation and name and occurrence") {
  for (const char* topic : {"orders", "deposits"}) {
    knell::ledger& orders = full({.worker = {.retention = 0s}}, topic);
    orders.on(state::expired, "notify", note());
    orders.on_refused("notify", note());
    orders.remind(2h, "notify", note());
    for (int incarnation = 0; incarnation < 2; ++incarnation) {
      clock.set(t0);
      REQUIRE(orders.open_many(numbered_orders(2, 30min)) == std::vector{won, won});
      orders.poll();
      REQUIRE(orders.reschedule("0", t0 + 1h) == won);
      orders.poll();
      clock.advance(1h);
      REQUIRE(orders.settle("0", "evt-1") == late);
      REQUIRE(orders.settle("0", "evt-2") == late);
      orders.poll();
    }
  }
  std::set<std::string> keys;
  for (const effect& each : effects) keys.insert(each.idempotency_key);
  CHECK(effects.size() == std::size_t{4} * (3 + 4 + 4));
  CHECK(keys.size() == effects.size());
  CHECK(keys.begin()->size() == 40);
}

TEST_CASE_METHOD(site, "a handler may call anything on its ledger") {
  knell::ledger& orders = full();
  orders.on(state::expired, "meddle", [&](const effect& ran) {
    CHECK(state_of(orders, ran.key) == state::expired);
    CHECK(orders.settle(ran.key, "evt") == late);
    CHECK(orders.cancel("B") == won);
    CHECK(orders.poll() == 1);
    orders.keep_alive();
  });
  open(orders, "A", 0s);
  open(orders, "B");
  orders.poll();
  CHECK(log == strings{"release A", "release B", "refund A"});
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "each poll returns although handlers make more work at once") {
  knell::ledger& orders = bare({.worker = {.batch_size = 2}});
  orders.on(state::expired, "reopen", note([&](const effect& ran) { open(orders, ran.key + "+", 0s); }));
  orders.remind(1h, "extend",
                note([&](const effect& ran) { CHECK(orders.reschedule(ran.key, ran.due + 1us) == won); }));
  orders.open_many(numbered_orders(2, GENERATE(0min, 30min)));
  for (int turn = 0; turn < 3; ++turn) {
    log.clear();
    CHECK(orders.poll() == 2);
    CHECK(log.size() >= 2);
  }
}

TEST_CASE_METHOD(site, "reminders come at their times and rescheduling arms them again") {
  knell::ledger& orders = bare();
  std::vector<knell::duration> times;
  const auto timed = note([&](const effect&) { times.push_back(clock.now() - t0); });
  orders.remind(10min, "first", timed);
  orders.remind(1min, "last", timed);
  open(orders, "A");
  run(25min, orders);
  REQUIRE(orders.reschedule("A", t0 + 30min) == duplicate);
  run(1min, orders);
  REQUIRE(orders.reschedule("A", t0 + 1h) == won);
  run(2h, orders);
  CHECK(log == strings{"first A", "first A", "last A"});
  CHECK(times == std::vector<knell::duration>{20min, 50min, 59min});
}

TEST_CASE_METHOD(site,
                 "a reminder whose time has passed at open is sent at once and one for never is not sent") {
  knell::ledger& orders = bare();
  orders.remind(1h, "nudge", note());
  open(orders, "A");
  REQUIRE(orders.open("B", knell::never) == won);
  orders.poll();
  CHECK(log == strings{"nudge A"});
  clock.set(knell::time_point::max());
  orders.poll();
  CHECK(log == strings{"nudge A"});
}

TEST_CASE_METHOD(site, "an unsent reminder is dropped once the record is decided or due") {
  knell::ledger& orders = full({.grace = 1h});
  orders.remind(5min, "nudge", note());
  for (const char* key : {"paid", "cancelled", "overdue"}) open(orders, key);
  clock.advance(29min);
  REQUIRE(orders.settle("paid", "evt") == won);
  REQUIRE(orders.cancel("cancelled") == won);
  clock.advance(1min);
  run(2h, orders);
  CHECK(sorted(log) == strings{"release cancelled", "release overdue", "ship paid"});
}

TEST_CASE_METHOD(site, "a reminder is not sent if its order was paid while it waited in the batch") {
  knell::ledger& orders = full();
  knell::ledger& webhook = bare();
  orders.remind(5min, "nudge", note([&](const effect&) { CHECK(webhook.settle("B", "evt") == won); }));
  open(orders, "A", 29min);
  open(orders, "B", 30min);
  clock.advance(26min);
  orders.poll();
  CHECK(log == strings{"nudge A", "ship B"});
}

TEST_CASE_METHOD(site, "a backlog closes oldest first and hundreds to a commit while requests are served") {
  constexpr int count = KNELL_SANITIZED ? 2'000 : 20'000;
  std::vector<knell::opening> overdue;
  // 7,919 is prime, so the times are all different and unrelated to the keys' order.
  for (const int i : up_to(count)) overdue.push_back({std::to_string(i), t0 + (i * 7919 % count * 1ms)});
  knell::ledger& front = bare();
  front.open_many(overdue);
  open(front, "live", 2h);
  clock.advance(1h);

  knell::ledger& orders = bare();
  std::vector<knell::time_point> dues;
  orders.on(state::expired, "release", [&](const effect& ran) {
    dues.push_back(ran.due);
    if (dues.size() == count / 2) CHECK(front.reschedule("live", t0 + 3h) == won);
  });
  CHECK(orders.stats().oldest_overdue == 1h);
  CHECK(orders.poll() == count);
  CHECK(dues.size() == count);
  CHECK(std::ranges::is_sorted(dues));
  CHECK(stores.back().most_rows == 500);
  CHECK(stores.back().commits <= 4 + (count / 500));
}

TEST_CASE_METHOD(site, "a poll ends and leaves what is no longer due when the clock goes back during it") {
  knell::ledger& orders = bare({.worker = {.batch_size = 1}});
  orders.on(state::expired, "release", note([&](const effect& /*ran*/) { clock.set(t0 + 15min); }));
  open(orders, "A", 10min);
  open(orders, "B", 20min);
  clock.advance(30min);
  CHECK(orders.poll(100) == 1);
  CHECK(log == strings{"release A"});
  CHECK(orders.next_wake() > t0 + 15min);
}
