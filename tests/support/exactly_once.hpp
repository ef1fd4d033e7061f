// What complete() and peek() promise on every SQL store. `sql` runs a statement on the borrowed connection.
#pragma once

#include <chrono>
#include <concepts>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>

#include <knell/ledger.hpp>
#include <knell/offers.hpp>

#include "support/site.hpp"

namespace support {

void check_complete(site& at, knell::store& borrowed, const std::invocable<std::string> auto& sql) {
  using namespace std::chrono_literals;
  knell::ledger& orders = at.bare({.worker = {.retention = 1h}});
  sql("CREATE TABLE stock (seats int)");
  sql("INSERT INTO stock VALUES (0)");
  const auto release = [&](auto& worker, const auto& owed, const char* ending = "COMMIT") {
    sql("BEGIN");
    const bool is_owed = worker.in(borrowed).complete(owed);
    sql("UPDATE stock SET seats = seats + 1");
    sql(is_owed ? ending : "ROLLBACK");
    return is_owed;
  };
  std::function<void(const knell::effect&)> handler;
  orders.on(knell::state::expired, "release", at.note([&](const knell::effect& ran) { handler(ran); }));
  orders.on(knell::state::expired, "notify", [](const knell::effect&) {});
  open(orders, "A", 0s);

  SECTION("a handler that fails after its commit is not run again") {
    handler = [&](const knell::effect& ran) {
      CHECK(release(orders, ran, ran.attempt == 1 ? "ROLLBACK" : "COMMIT"));
      throw std::runtime_error("the reply is lost");
    };
    at.run(1min, orders);
    CHECK(at.log.size() == 2);
  }
  SECTION("a handler that returns after a rollback has failed") {
    handler = [&](const knell::effect& ran) {
      CHECK(release(orders, ran, ran.attempt == 1 ? "ROLLBACK" : "COMMIT"));
    };
    at.run(1min, orders);
    CHECK(at.log.size() == 2);
    CHECK(at.reported("failed on attempt 1: it returned, but the transaction") == 1);
    CHECK(orders.stats().failures == 1);
  }
  SECTION("a handler whose worker dies after its commit is not run again") {
    handler = [&](const knell::effect& ran) { at.stores[0].dead = release(orders, ran); };
    CHECK_THROWS_AS(orders.poll(), knell::store_error);
    knell::ledger& next = at.full({.worker = {.retention = 1h}});
    next.on(knell::state::expired, "notify", at.note());
    at.run(1min, next);
    CHECK(at.log == strings{"release A", "notify A"});
    at.stores[0].dead = false;
  }
  SECTION("a worker that stalled past its lease finds it done") {
    knell::ledger& next = at.bare({.worker = {.retention = 1h}});
    next.on(knell::state::expired, "release", [&](const knell::effect& ran) { CHECK(release(next, ran)); });
    handler = [&](const knell::effect& ran) {
      at.run(1min, next);
      CHECK_FALSE(release(orders, ran));
    };
    at.run(1min, orders);
  }
  SECTION("a mistake is refused by name and changes nothing") {
    handler = [&](const knell::effect& ran) {
      knell::ledger joined = orders.in(borrowed);
      CHECK_THROWS_WITH(joined.complete(ran), mentions("outside a transaction"));
      sql("BEGIN");
      CHECK_THROWS_WITH(knell::ledger(borrowed, "tickets").complete(ran),
                        mentions("an effect of the topic") && mentions("orders") && mentions("tickets"));
      CHECK_THROWS_WITH(joined.complete({.key = "A", .topic = "orders"}),
                        mentions("idempotency key is empty"));
      sql("COMMIT");
      CHECK(release(orders, ran));
    };
    at.run(1min, orders);
    CHECK(at.errors.empty());
  }
  SECTION("an effect of offers is completed in the same way") {
    handler = [](const knell::effect&) {};
    knell::offers jobs{at.new_store(),
                       "jobs",
                       [](const knell::job&) { return std::nullopt; },
                       {.clock = at.clock, .worker = at.reporting({})}};
    jobs.on(knell::offer_event::exhausted, "refund", [&](const knell::offer_effect& ran) {
      CHECK(release(jobs, ran, ran.attempt == 1 ? "ROLLBACK" : "COMMIT"));
      if (ran.attempt > 1) CHECK_FALSE(release(jobs, ran));
    });
    REQUIRE(succeeded(jobs.in(borrowed).open("J")));
    at.run(1min, orders, jobs);
  }

  CHECK(must(orders.find("A")).owed.empty());
  CHECK_FALSE(release(orders, at.effects.at(0)));
  at.run(2h, orders);
  CHECK_FALSE(release(orders, at.effects.at(0)));
  open(orders, "A", 0s);
  REQUIRE(must(orders.find("A")).owed.size() == 2);
  CHECK_FALSE(release(orders, at.effects.at(0)));
  CHECK(sql("SELECT seats FROM stock") == "1");
}

// The reader may not write, and the key "A" has run out.
inline void check_only_peeks(knell::ledger reader) {
  CHECK(must(reader.peek("A")).state == knell::state::pending);
  CHECK(reader.peek(knell::state::pending).items.size() == 1);
  CHECK(reader.parked().items.empty());
  CHECK(reader.stats().parked_records == 0);
  CHECK(error_of([&] { return reader.find("A"); }).fault() == knell::store_fault::read_only);
}

}  // namespace support
