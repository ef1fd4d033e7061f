// A record's history, and the pause, on every store.
#include <chrono>
#include <stdexcept>
#include <string>

#include <knell/offers.hpp>

#include "support/site.hpp"

using namespace std::chrono_literals;
using namespace support;
using enum knell::verdict;
using knell::state;

namespace {

// Each line has the seconds since the start, and then the entry's three texts.
strings timeline_of(const auto& shown) {
  strings lines;
  for (const knell::history_entry& each : shown.history)
    lines.push_back(std::to_string((each.at - t0) / 1s) + ' ' + each.what + '|' + each.name + '|' +
                    each.detail);
  return lines;
}

}  // namespace

TEST_CASE_METHOD(site, "a history tells of an extension and a late payment and a refund that is dropped") {
  knell::ledger& orders = bare({.worker = {.retry = {.max_attempts = 2}}});
  orders.on(state::expired, "release", note());
  orders.on_refused("refund", note_and_throw());
  open(orders, "A", 1min);
  clock.advance(10s);
  REQUIRE(orders.reschedule("A", t0 + 2min) == won);
  REQUIRE(orders.amend("A", "more") == won);
  REQUIRE(orders.amend("A", "more") == duplicate);
  clock.advance(3min);
  for (int repeats = 0; repeats < 2; ++repeats) REQUIRE(orders.settle("A", "pay") == late);
  run(10s, orders);
  REQUIRE(orders.retry_all() == 1);
  run(10s, orders);
  REQUIRE(orders.drop("A", must(orders.find("A")).effects.at(0).idempotency_key));
  const std::string failed = " failed|refund|refused pay; attempt ";
  CHECK(timeline_of(must(bare().peek("A"))) ==
        strings{"0 opened||", "10 rescheduled||from 2023-11-14T22:14:20Z to 2023-11-14T22:15:20Z",
                "10 amended||", "120 expired||", "190 refused|pay|late", "190 done|release|expired",
                "190" + failed + "1: the service is down", "191" + failed + "2: the service is down",
                "191 parked|refund|refused pay", "200 retried|refund|refused pay",
                "200" + failed + "1: the service is down", "201" + failed + "2: the service is down",
                "201 parked|refund|refused pay", "210 dropped|refund|refused pay"});
}

TEST_CASE_METHOD(site, "a history costs an ordinary order no write and few bytes") {
  knell::ledger& orders = full({.grace = 1min});
  open(orders, "A");
  clock.advance(30min + 5s);
  REQUIRE(orders.settle("A", "pay", t0 + 29min) == won);
  orders.poll();
  CHECK(timeline_of(must(orders.find("A"))) ==
        strings{"0 opened||", "1805 settled|pay|paid at 2023-11-14T22:42:20Z", "1805 done|ship|settled pay"});
  CHECK(stores[0].rows_written == 4);
}

TEST_CASE_METHOD(site, "a job's history names each contractor") {
  const auto pick = [](const knell::job& job) {
    return std::string(1, static_cast<char>('a' + job.tried.size()));
  };
  knell::offers jobs{new_store(), "jobs", pick, {.clock = clock, .window = 1min}};
  jobs.on(knell::offer_event::accepted, "book", [](const knell::offer_effect&) {});
  REQUIRE(jobs.open("J") == won);
  run(1min, jobs);
  REQUIRE(jobs.accept("J", "b") == won);
  run(1s, jobs);
  REQUIRE(jobs.release("J", "b") == won);
  REQUIRE(jobs.withdraw("J") == won);
  CHECK(timeline_of(must(jobs.find("J"))) ==
        strings{"0 opened||", "0 offered|a|", "60 missed|a|", "60 offered|b|", "60 accepted|b|",
                "60 done|book|accepted b", "61 declined|b|backed out after accepting", "61 withdrawn||"});
}

TEST_CASE_METHOD(site, "a paused effect waits at one write and holds up no other and then runs") {
  knell::ledger& orders = full();
  orders.on(state::expired, "notify", note());
  knell::ledger& web = bare();
  open(orders, "A");
  open(orders, "B");
  CHECK(web.pause("release"));
  CHECK_FALSE(web.pause("release"));
  REQUIRE(orders.cancel("B") == won);
  stores[0].rows_written = 0;
  run(70min, orders);
  CHECK(log == strings{"notify A"});
  CHECK(stores[0].rows_written == 3);
  CHECK_FALSE(orders.next_wake());
  const knell::statistics figures = web.stats();
  CHECK(figures.paused == strings{"release"});
  CHECK(figures.paused_records == 2);
  CHECK(figures.unhandled_records == 0);
  CHECK(figures.oldest_overdue == 0s);
  CHECK_THAT(to_prometheus(figures),
             mentions(R"(knell_paused{kind="ledger",topic="orders",name="release"} 1)"));

  CHECK(web.resume("release"));
  CHECK_FALSE(web.resume("release"));
  (GENERATE(false, true) ? full() : orders).poll();
  CHECK(sorted(log) == strings{"notify A", "release A", "release B"});
  CHECK(effects.back().attempt == 1);
  CHECK(web.stats().paused_records == 0);
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "a resume frees its own records among those of another pause") {
  knell::ledger& orders = full({.worker = {.batch_size = 4}});
  orders.open_many(numbered_orders(20, 0s));
  for (const char* const name : {"release", "refund"}) REQUIRE(orders.pause(name));
  for (const char* const key : {"3", "9"}) REQUIRE(orders.settle(key, "pay") == late);
  run(1min, orders);
  REQUIRE(orders.resume("refund"));
  run(0s, orders);
  CHECK(sorted(log) == strings{"refund 3", "refund 9"});
  stores[0].rows_written = 0;
  run(1h, orders);
  CHECK(stores[0].rows_written == 0);
  CHECK(orders.stats().paused_records == 20);
}

TEST_CASE_METHOD(site, "a resume loads small records in whole batches") {
  knell::ledger& orders = full();
  orders.open_many(numbered_orders(2000, 0s));
  REQUIRE(orders.pause("release"));
  run(1min, orders);
  REQUIRE(orders.resume("release"));
  stores[0].loads = 0;
  run(0s, orders);
  CHECK(log.size() == 2000);
  CHECK(stores[0].loads <= 8);
}

TEST_CASE_METHOD(site, "a pause stops what a worker has claimed ahead within max_idle") {
  knell::ledger& orders = bare();
  knell::ledger& web = bare();
  orders.on(state::expired, "release", note([&](const knell::effect&) {
              if (log.size() != 5) return;
              web.pause("release");
              clock.advance(1s);
            }));
  orders.open_many(numbered_orders(20, 0s));
  run(1min, orders);
  CHECK(log.size() == 5);
  web.resume("release");
  run(0s, orders);
  CHECK(log.size() == 20);
  CHECK(orders.stats().retries == 0);
}

TEST_CASE_METHOD(site, "a last check and a pick can be paused and no other name") {
  knell::ledger& orders = full();
  orders.last_check([](const knell::record&) { return knell::check_result::unpaid(); });
  knell::offers jobs{new_store(), "jobs", [](const knell::job&) { return "ann"; }, {.clock = clock}};
  CHECK_THROWS_WITH(orders.pause("relase"),
                    mentions(R"("relase"; it declares "last_check", "refund", "release", "ship")"));
  CHECK_THROWS_AS(orders.resume("pick"), std::invalid_argument);
  REQUIRE((orders.pause("last_check") && jobs.pause("pick")));
  open(orders, "A");
  REQUIRE(jobs.open("J") == won);
  run(1h, orders, jobs);
  CHECK(state_of(orders, "A") == state::pending);
  CHECK(must(jobs.find("J")).state == knell::job_state::searching);
  REQUIRE((orders.resume("last_check") && jobs.resume("pick")));
  run(0s, orders, jobs);
  CHECK(timeline_of(must(orders.find("A"))).at(1) == "3600 expired||");
  CHECK(must(jobs.find("J")).contractor == "ann");
}
