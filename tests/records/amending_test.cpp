// Changing an order that is still open: its payload, its deadline, and every deadline at once.
#include <chrono>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include <knell/ledger.hpp>
#include <knell/offers.hpp>

#include "support/site.hpp"

using namespace std::chrono_literals;
using namespace std::string_literals;
using knell::check_result;
using knell::state;
using enum knell::verdict;
using namespace support;

TEST_CASE_METHOD(site, "amend and the conditional reschedule follow the rule's table") {
  knell::ledger& orders = full({.grace = 1min});
  for (const char* key : {"early", "due", "settled", "cancelled", "expired"})
    REQUIRE(orders.open(key, key == "expired"s ? 1min : 30min, "old") == won);
  REQUIRE(orders.settle("settled", "payment") == won);
  REQUIRE(orders.cancel("cancelled") == won);
  const auto answers = [&](const std::string& key) {
    const knell::verdict amended = orders.amend(key, "new");
    return std::tuple{amended, orders.reschedule(key, t0 + 2h, t0 + 30min)};
  };

  clock.advance(30min - tick);
  CHECK(answers("early") == std::tuple{won, won});
  CHECK(answers("early") == std::tuple{duplicate, duplicate});
  CHECK(orders.reschedule("early", t0 + 3h, t0 + 30min) == conflict);
  CHECK(answers("settled") == std::tuple{conflict, conflict});
  CHECK(answers("cancelled") == std::tuple{conflict, conflict});
  CHECK(answers("expired") == std::tuple{late, late});
  CHECK(answers("absent") == std::tuple{unknown, unknown});
  clock.advance(tick);
  CHECK(answers("due") == std::tuple{late, late});

  CHECK(must(bare().find("early")).payload == "new");
  CHECK(must(orders.find("early")).due == t0 + 2h);
  for (const char* key : {"due", "settled", "cancelled", "expired"})
    CHECK(must(orders.find(key)).payload == "old");
  CHECK(orders.stats().duplicate == 2);
}

TEST_CASE_METHOD(site, "an amended payload is any bytes up to the limit and moves nothing else") {
  knell::ledger& orders = full();
  orders.remind(20min, "nudge", note());
  REQUIRE(orders.open("A", 30min, "old") == won);
  run(15min, orders);
  const std::string payload = GENERATE(""s, "a\0\xFF"s, std::string(knell::max_payload_size, 'x'));
  REQUIRE(orders.amend("A", payload) == won);
  CHECK_THROWS_WITH(orders.amend("A", std::string(knell::max_payload_size + 1, 'y')),
                    mentions("the payload has"));
  CHECK_THROWS_WITH(orders.amend("", "new"), mentions("the key is empty"));
  CHECK(orders.open("A", 30min, "old") == conflict);
  run(15min, orders);
  CHECK(log == strings{"nudge A", "release A"});
  CHECK((effects.back().payload == payload));
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "an amend that races the expiry never releases the old payload") {
  const knell::testing::manual_clock slow{t0};
  knell::ledger& worker = full();
  knell::ledger& front = bare({.clock = slow});
  REQUIRE(front.open("A", 30min, "one seat") == won);
  clock.advance(30min);
  knell::verdict answer = unknown;

  SECTION("between the worker's read and its write") {
    stores[0].before_write = [&] { answer = front.amend("A", "two seats"); };
    run(0s, worker);
    CHECK(answer == won);
  }
  SECTION("with the expiry between its own read and write") {
    stores[1].before_write = [&] { worker.poll(); };
    answer = front.amend("A", "two seats");
    CHECK(answer == late);
  }
  REQUIRE(log == strings{"release A"});
  CHECK(effects[0].payload == (answer == won ? "two seats" : "one seat"));
  CHECK(must(front.find("A")).payload == effects[0].payload);
}

TEST_CASE_METHOD(site, "a worker that holds the record takes up its amended payload") {
  knell::ledger& worker = full({.worker = {.lease = 1h}});
  knell::ledger& front = bare();
  worker.remind(5min, "first",
                note([&](const knell::effect&) { REQUIRE(front.amend("A", "second") == won); }));
  worker.remind(4min, "last", note([&](const knell::effect&) {
                  REQUIRE(front.amend("A", "third") == won);
                  clock.advance(5min);
                }));
  REQUIRE(worker.open("A", 30min, "first") == won);
  clock.advance(26min);
  run(0s, worker);
  REQUIRE(log == strings{"first A", "last A", "release A"});
  CHECK(effects[1].payload == "second");
  CHECK(effects[2].payload == "third");
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "an amend and an extension that are repeated happen once") {
  knell::ledger& orders = full();
  clock.advance(300ns);
  const knell::time_point due = clock.now() + 30min;
  REQUIRE(orders.open("A", due) == won);
  const auto repeated = [&](const auto& request) {
    stores[0].lose_next_reply();
    REQUIRE(error_of(request).may_have_written());
    return request();
  };
  CHECK(repeated([&] { return orders.amend("A", "new"); }) == duplicate);
  CHECK(repeated([&] { return orders.reschedule("A", due + 10min, due); }) == duplicate);
  CHECK(repeated([&] { return orders.extend_pending(t0 + 1h); }) == 0);
  CHECK(must(orders.find("A")).due == t0 + 1h);
  CHECK(stores[0].commits == 4);
}

TEST_CASE_METHOD(site, "extend_pending moves all that is due sooner and can still move") {
  knell::ledger& orders = full({.grace = 1h});
  static_cast<void>(orders.open_many(numbered_orders(600, 30min)));
  open(orders, "in its grace", 10min);
  open(orders, "later", 3h);
  open(orders, "there", 2h);
  REQUIRE(orders.settle("0", "payment") == won);
  clock.advance(10min);
  CHECK(orders.extend_pending(t0) == 0);

  const std::size_t before = stores[0].commits;
  knell::ledger& front = bare();
  stores[0].before_write = [&] {
    REQUIRE(front.cancel("1") == won);
    REQUIRE(front.reschedule("10", t0 + 4h) == won);
  };
  CHECK(orders.extend_pending(t0 + 2h) == 597);
  CHECK(stores[0].commits - before < 10);
  const auto due_of = [&](const char* key) { return must(orders.find(key)).due - t0; };
  CHECK(std::vector{due_of("0"), due_of("1"), due_of("10"), due_of("599"), due_of("in its grace"),
                    due_of("later")} == std::vector<knell::duration>{30min, 30min, 4h, 2h, 10min, 3h});
}

TEST_CASE_METHOD(site, "the last check can give more time although the deadline has passed") {
  knell::ledger& orders = full({.grace = 1min});
  orders.remind(5min, "nudge", note());
  std::vector<knell::duration> asked;
  orders.last_check([&](const knell::record& order) {
    asked.push_back(clock.now() - t0);
    return order.due == t0 + 30min ? check_result::extend(order.due + 20min) : check_result::unpaid();
  });
  open(orders, "A");

  SECTION("and is asked again then") {
    run(1h, orders);
    CHECK(asked == std::vector<knell::duration>{31min, 51min});
    CHECK(log == strings{"nudge A", "nudge A", "release A"});
    CHECK(effects[0].idempotency_key != effects[1].idempotency_key);
  }
  SECTION("in which a payment wins") {
    run(49min, orders);
    CHECK(orders.settle("A", "payment") == won);
  }
  SECTION("even if that time has passed too") {
    clock.advance(5h);
    orders.poll();
    CHECK(orders.settle("A", "late", t0 + 50min) == late);
    CHECK(must(orders.find("A")).effects.at(0).next_attempt == t0 + 5h + 1s);
    CHECK(orders.settle("A", "payment", t0 + 49min) == won);
  }
}

TEST_CASE_METHOD(site, "a last check's extension neither shortens a deadline nor revives an order") {
  knell::ledger& orders = full();
  orders.last_check([&](const knell::record& order) {
    if (order.key == "paid") REQUIRE(orders.settle("paid", "payment", t0) == won);
    return check_result::extend(order.key == "paid" ? t0 + 2h : t0);
  });
  for (const char* key : {"paid", "stuck"}) open(orders, key);
  run(30min, orders);
  CHECK(must(orders.find("paid")).due == t0 + 30min);
  CHECK(must(orders.find("stuck")).due == t0 + 30min);
  CHECK(must(orders.find("stuck")).effects.at(0).next_attempt == t0 + 30min + 1s);
}

TEST_CASE_METHOD(site, "a reminder can be skipped if its time has passed when it is armed") {
  knell::ledger& orders = bare();
  orders.remind(10min, "skip", note(), knell::late_reminder::skip);
  orders.remind(10min, "send", note());
  knell::ledger& front = bare();
  open(orders, "short", 10min - 1us);
  open(orders, "just", 10min);
  open(front, "adopted", 5min);
  run(1s, orders);
  CHECK(sorted(log) == strings{"send adopted", "send just", "send short", "skip just"});

  log.clear();
  REQUIRE(front.reschedule("adopted", t0 + 6min) == won);
  REQUIRE(front.reschedule("just", t0 + 6min) == won);
  REQUIRE(front.reschedule("short", t0 + 1h) == won);
  run(1s, orders);
  clock.advance(55min);  // it was armed in time, so an outage does not skip it
  run(1s, orders);
  CHECK(sorted(log) == strings{"send adopted", "send just", "send short", "skip short"});
}

TEST_CASE_METHOD(site, "in() keeps a ledger's topic and clock and grace and declarations and counters") {
  knell::ledger& orders = full({.grace = 1min}, "tickets");
  orders.remind(5min, "nudge", note());
  orders.last_check([](const knell::record&) { return check_result::paid("payment", t0 + 29min); });
  watched_store& other = new_store();
  {
    other.seems_borrowed = other.dead = stores[0].dead = true;
    knell::ledger joined = orders.in(other);
    other.dead = stores[0].dead = false;
    open(joined, "A");
    CHECK(must(joined.find("A")).grace == 1min);
    CHECK(must(joined.peek("A")).owed == strings{"nudge"});
    CHECK_THROWS_WITH(joined.poll(), mentions("cannot be polled or driven"));
  }
  CHECK(orders.stats().won == 1);
  run(1h, orders);
  CHECK(log == strings{"nudge A", "ship A"});
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "in() is refused on a store that has borrowed nothing") {
  CHECK_THROWS_WITH(full().in(new_store()), mentions("borrowed your connection"));
  CHECK_THROWS_AS(knell::offers(stores[0], "jobs", nullptr).in(stores[0]), std::invalid_argument);
}

TEST_CASE_METHOD(site, "complete is refused on a store that cannot join a transaction") {
  knell::ledger& orders = bare();
  orders.on(state::expired, "release",
            note([&](const knell::effect& ran) { static_cast<void>(orders.complete(ran)); }));
  open(orders, "A", 0s);
  orders.poll();
  CHECK_THAT(must(orders.find("A")).effects.at(0).error, mentions("a store that can join your transaction"));
}

TEST_CASE_METHOD(site, "extend_pending goes soonest first and reports what it could not reach in time") {
  knell::ledger& orders = bare();
  std::vector<knell::opening> many;
  for (const int i : up_to(2000)) many.push_back({std::to_string(1000 + i), 10s + ((2000 - i) * 10ms)});
  many.push_back({"past", -1s});
  many.push_back({"too soon", 1ms});
  orders.open_many(many);
  watched_store& slow = stores.back();
  slow.after_load = [&] { clock.advance(1ms); };
  slow.before_each_call = [&] {
    clock.set(std::max(clock.now(), t0 + (static_cast<int>(slow.rows_written - 2002) * 12ms)));
  };
  CHECK(orders.extend_pending(t0 + 1h) == 2000);
  slow.before_each_call = nullptr;
  CHECK(errors == strings{"knell: key \"too soon\" of topic \"orders\": its deadline passed before "
                          "extend_pending() reached it"});
}

TEST_CASE_METHOD(site, "extend_pending pages through neither what it has moved nor what expired long ago") {
  knell::ledger& orders = full();
  watched_store& own = stores.back();
  // Each payload has one byte, so the bytes count the rows that pass.
  const auto open_many = [&](const std::string& prefix, int count, knell::duration timeout) {
    std::vector<knell::opening> many;
    for (const int i : up_to(count)) many.push_back({prefix + std::to_string(i), timeout, "x"});
    orders.open_many(many);
  };
  open_many("expired ", 1000, 0s);
  orders.poll();
  clock.advance(1h);
  open_many("pending ", 2000, 1min);
  own.payload_bytes = 0;
  own.after_load = [&] { clock.advance(1s); };
  CHECK(orders.extend_pending(t0 + 2h) == 2000);
  // Each is read, loaded and written, and then scanned by key twice. Two walks meet a page of the moved.
  CHECK(own.payload_bytes < (5 * 2000) + (2 * 500) + 100);
}

TEST_CASE_METHOD(site, "extend_pending reports a missed deadline wherever a worker has left its record") {
  knell::ledger& orders = bare();
  watched_store& own = stores.back();
  knell::ledger& worker = bare();
  const auto release = [&](const knell::effect& ran) {
    if (ran.key == "parked") throw knell::give_up("no");
    if (ran.key == "postponed") throw knell::retry_after(24h);
    if (ran.key == "retrying") throw std::runtime_error("down");
  };
  worker.on(state::expired, "release", release);
  const strings keys{"finished", "parked", "postponed", "prompt", "retrying"};
  for (const std::string& key : keys) open(worker, key, key == "prompt" ? 2s : 1s);
  open(orders, "moved");
  own.after_load = [&] {
    clock.advance(1s);
    worker.poll();
    clock.advance(1s);
    CHECK(state_of(worker, "prompt") == state::expired);
  };
  CHECK(orders.extend_pending(t0 + 1h) == 1);
  for (const std::string& key : keys)
    CHECK(reported(key + "\" of topic \"orders\": its deadline passed") == 1);
}
