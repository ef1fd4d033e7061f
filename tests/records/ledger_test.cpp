// The ledger's answers: the rule, event ids, grace, the last check, retention and bad input.
#include <chrono>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include <knell/ledger.hpp>

#include "support/site.hpp"

using namespace std::chrono_literals;
using namespace std::string_literals;
using knell::check_result;
using knell::state;
using enum knell::verdict;
using namespace support;

TEST_CASE_METHOD(site, "a ledger follows the rule's table") {
  knell::ledger& orders = full();
  const auto answers = [&](const std::string& row) {
    return std::tuple{orders.settle(row + " s", "second"), orders.cancel(row + " c"),
                      orders.reschedule(row + " r", t0 + 2h)};
  };
  for (const std::string column : {" s", " c", " r"}) {
    for (const std::string row : {"early", "due", "settled", "cancelled", "expired"})
      open(orders, row + column);
    REQUIRE(orders.settle("settled" + column, "first") == won);
    REQUIRE(orders.cancel("cancelled" + column) == won);
  }
  clock.advance(30min - tick);
  CHECK(answers("early") == std::tuple{won, won, won});
  CHECK(orders.reschedule("early r", t0 + 2h) == duplicate);
  clock.advance(tick);
  CHECK(answers("due") == std::tuple{late, late, late});
  orders.poll();
  CHECK(answers("settled") == std::tuple{conflict, conflict, conflict});
  CHECK(answers("cancelled") == std::tuple{conflict, duplicate, conflict});
  CHECK(answers("expired") == std::tuple{late, late, late});
  CHECK(answers("absent") == std::tuple{unknown, unknown, unknown});
  CHECK_FALSE(orders.find("absent s"));
}

TEST_CASE_METHOD(site, "a record shows what was opened and what became of it") {
  knell::ledger& orders = full({.grace = 1min});
  REQUIRE(orders.open("A", 30min, "basket") == won);
  clock.advance(10min);
  REQUIRE(orders.settle("A", "evt-1", t0 + 9min) == won);
  REQUIRE(orders.settle("A", "evt-2") == conflict);

  const knell::record found = must(bare().find("A"));
  CHECK(found.key == "A");
  CHECK(found.state == state::settled);
  CHECK(found.opened_at == t0);
  CHECK(found.due == t0 + 30min);
  CHECK(found.payload == "basket");
  CHECK(found.event_id == "evt-1");
  CHECK(found.grace == 1min);
  CHECK(found.decided_at == t0 + 9min);
  CHECK(found.refused == strings{"evt-2"});
  CHECK(found.owed == strings{"ship", "refund"});
}

TEST_CASE_METHOD(site, "opening a key again changes nothing") {
  knell::ledger& orders = full();
  REQUIRE(orders.open("A", 30min, "basket") == won);
  CHECK(orders.open("A", 1h, "basket") == duplicate);
  CHECK(orders.open("A", 1h, "other") == conflict);
  CHECK(must(orders.find("A")).due == t0 + 30min);
  CHECK(must(orders.find("A")).payload == "basket");
  CHECK(stores[0].commits == 1);
}

TEST_CASE_METHOD(site, "opening a closed key never succeeds") {
  knell::ledger& orders = full();
  for (const char* key : {"paid", "cancelled", "overdue"}) open(orders, key);
  REQUIRE(orders.settle("paid", "evt") == won);
  REQUIRE(orders.cancel("cancelled") == won);
  clock.advance(30min);
  for (const char* payload : {"", "other"}) {
    CHECK(orders.open("paid", 1h, payload) == conflict);
    CHECK(orders.open("cancelled", 1h, payload) == conflict);
    CHECK(orders.open("overdue", 1h, payload) == late);
  }
  CHECK(must(orders.peek("overdue")).state == state::expired);
}

TEST_CASE_METHOD(site, "many keys open in one commit with the answers that each would get alone") {
  knell::ledger& orders = full();
  REQUIRE(orders.open("old", 1h, "x") == won);
  const std::vector<knell::opening> many{{"A", 30min, "a"}, {"old", 5min, "x"}, {"A", 1min, "other"},
                                         {"B", t0 + 2h},    {"A", 1min, "a"},   {"C", knell::never}};
  CHECK(orders.open_many(many) == std::vector{won, duplicate, conflict, won, duplicate, won});
  CHECK(stores[0].commits == 2);
  CHECK(must(orders.find("A")).due == t0 + 30min);
  CHECK(must(orders.find("B")).due == t0 + 2h);
  CHECK(orders.open_many({}).empty());

  const std::vector<knell::opening> one_bad{{"D", 1min}, {"", 1min}};
  CHECK_THROWS_AS(orders.open_many(one_bad), std::invalid_argument);
  CHECK_FALSE(orders.find("D"));
  CHECK_THROWS_WITH(orders.open_many(numbered_orders(100'001, 1min)), mentions("limit of 100000"));
}

TEST_CASE_METHOD(site, "a record keeps whole microseconds and never expires early") {
  knell::ledger& orders = full();
  clock.advance(300ns);
  REQUIRE(orders.open("timeout", 1.5s) == won);
  REQUIRE(orders.open("time", t0 + 1s + tick) == won);
  REQUIRE(orders.open("zero", 0s) == won);
  CHECK(must(orders.find("timeout")).due == t0 + 1500001us);
  CHECK(must(orders.find("time")).due == t0 + 1000001us);
  CHECK(state_of(orders, "zero") == state::expired);
  clock.set(t0 + 1000001us - tick);
  orders.poll();
  CHECK(log == strings{"release zero"});
  run(tick, orders);
  CHECK(log == strings{"release zero", "release time"});
}

TEST_CASE_METHOD(site, "a ledger's times saturate") {
  knell::ledger& orders = full({.grace = GENERATE(0h, 1h), .worker = {.retention = knell::never}});
  REQUIRE(orders.open("never", knell::never) == won);
  REQUIRE(orders.open("hours", std::chrono::hours::max()) == won);
  REQUIRE(orders.open("max", knell::time_point::max()) == won);
  REQUIRE(orders.open("min", knell::time_point::min()) == won);
  REQUIRE(orders.open("negative", std::chrono::hours::min()) == won);
  run(24h * 365 * 200, orders);
  clock.set(knell::time_point::max());
  orders.poll();
  CHECK(sorted(log) == strings{"release min", "release negative"});
  for (const char* key : {"never", "hours", "max"}) CHECK(must(orders.find(key)).due == knell::never);
  CHECK(orders.settle("never", "evt") == won);
  CHECK(state_of(orders, "min") == state::expired);
}

TEST_CASE_METHOD(site, "whoever sees a record past its time expires it for good") {
  knell::ledger& orders = full();
  open(orders, "A");
  clock.advance(30min + 1s);
  SECTION("a read") { CHECK(state_of(orders, "A") == state::expired); }
  SECTION("a request") { CHECK(orders.cancel("A") == late); }
  SECTION("a list") { CHECK(orders.list(state::pending).items.empty()); }
  CHECK(log.empty());
  clock.set(t0);
  CHECK(bare().reschedule("A", t0 + 1h) == late);
  run(2h, orders);
  CHECK(log == strings{"release A"});
}

TEST_CASE_METHOD(site, "once a reschedule has won the old time expires nothing") {
  knell::ledger& orders = full();
  open(orders, "later");
  open(orders, "sooner");
  REQUIRE(orders.reschedule("later", t0 + 1h) == won);
  REQUIRE(orders.reschedule("sooner", t0 + 1min) == won);
  run(1min, orders);
  CHECK(log == strings{"release sooner"});
  run(59min - 1us, orders);
  CHECK(log.size() == 1);
  run(1us, orders);
  CHECK(log == strings{"release sooner", "release later"});
}

TEST_CASE_METHOD(
    site, "a payment that is repeated is a duplicate and another is a conflict that is refunded once") {
  knell::ledger& orders = full();
  open(orders, "A");
  CHECK(orders.settle("A", "evt-1") == won);
  for (int again = 0; again < 2; ++again) {
    CHECK(orders.settle("A", "evt-1") == duplicate);
    CHECK(orders.settle("A", "evt-2") == conflict);
    run(1h, orders);
  }
  CHECK(log == strings{"ship A", "refund A"});
  CHECK(effects.at(0).event_id == "evt-1");
  CHECK(effects.at(1).event_id == "evt-2");
}

TEST_CASE_METHOD(site, "a refused event id is refused the same way ever after") {
  knell::ledger& orders = full({.grace = 1min});
  open(orders, "A");
  clock.advance(30min + 1s);
  CHECK(orders.settle("A", "tardy", t0 + 30min) == late);
  CHECK(orders.settle("A", "tardy") == late);
  CHECK(orders.settle("A", "tardy", t0) == late);
  CHECK(orders.settle("A", "timely", t0) == won);
  CHECK(orders.settle("A", "tardy", t0) == late);
  orders.poll();
  CHECK(sorted(log) == strings{"refund A", "ship A"});
}

TEST_CASE_METHOD(site, "a payment for a key that is not here yet owes no refund") {
  knell::ledger& orders = full();
  CHECK(orders.settle("A", "evt") == unknown);
  open(orders, "A");
  CHECK(orders.settle("A", "evt") == won);
  orders.poll();
  CHECK(log == strings{"ship A"});
}

TEST_CASE_METHOD(site, "news of an on-time payment is taken until the grace ends") {
  knell::ledger& opener = bare({.grace = 1min});
  knell::ledger& orders = full();
  for (const char* key : {"in flight", "at the deadline", "last moment", "too slow"}) open(opener, key);
  run(30min + 3s, orders);
  CHECK(orders.settle("in flight", "evt", t0 + 29min + 58s) == won);
  CHECK(orders.settle("at the deadline", "evt", t0 + 30min) == late);
  run(57s - tick, orders);
  CHECK(sorted(log) == strings{"refund at the deadline", "ship in flight"});
  CHECK(orders.settle("last moment", "evt", t0) == won);
  clock.advance(tick);
  CHECK(orders.settle("too slow", "evt", t0) == late);
  CHECK(state_of(orders, "at the deadline") == state::expired);
}

TEST_CASE_METHOD(site, "a payment with no time wins until the grace ends") {
  knell::ledger& orders = full({.grace = 1min});
  for (const char* key : {"in grace", "after it"}) open(orders, key);
  clock.advance(31min - tick);
  CHECK(orders.settle("in grace", "evt") == won);
  clock.advance(tick);
  CHECK(orders.settle("after it", "evt") == late);
  orders.poll();
  CHECK(sorted(log) == strings{"refund after it", "release after it", "ship in grace"});
}

TEST_CASE_METHOD(site, "an overdue payment with no time is left to the last check") {
  const bool was_in_time = GENERATE(false, true);
  knell::ledger& orders = full();
  orders.last_check([&](const knell::record& order) {
    return check_result::paid("evt", order.due - (was_in_time ? 1s : 0s));
  });
  open(orders, "A");
  clock.advance(5h);
  CHECK(orders.settle("A", "evt") == unknown);
  CHECK(stores[0].commits == 1);
  orders.poll();
  CHECK(orders.settle("A", "evt") == (was_in_time ? duplicate : late));
  CHECK(sorted(log) == (was_in_time ? strings{"ship A"} : strings{"refund A", "release A"}));
}

TEST_CASE_METHOD(site, "a refused payment that nothing will refund is reported") {
  knell::ledger& orders = bare();
  orders.last_check([](const knell::record& order) { return check_result::paid("found", order.due); });
  open(orders, "A");
  run(30min, orders);
  for (int again = 0; again < 2; ++again) REQUIRE(orders.settle("A", "heard") == late);
  CHECK(reported("the payment \"found\" was refused, and the topic has no on_refused effect") == 1);
  CHECK(reported("key \"A\" of topic \"orders\": the payment \"heard\" was refused") == 1);
  full().poll();
  REQUIRE(orders.settle("A", "refunded") == late);
  CHECK(errors.size() == 2);
}

TEST_CASE_METHOD(site, "a payment dated in the future counts from when it is heard") {
  knell::ledger& orders = full();
  open(orders, "A");
  CHECK(orders.settle("A", "evt", std::optional(t0 + 1h)) == won);
}

TEST_CASE_METHOD(site, "during grace cancel and reschedule are late and write nothing") {
  knell::ledger& orders = full({.grace = 1min});
  open(orders, "A");
  clock.advance(30min);
  CHECK(orders.cancel("A") == late);
  CHECK(orders.reschedule("A", t0 + 1h) == late);
  CHECK(state_of(orders, "A") == state::pending);
  CHECK(stores[0].commits == 1);
}

TEST_CASE_METHOD(site, "after an outage the last check settles what was paid on time and expires the rest") {
  knell::ledger& orders = full();
  orders.last_check([](const knell::record& order) {
    if (order.key == "unpaid") return check_result::unpaid();
    return check_result::paid("evt", order.key == "on time" ? order.due - 1s : order.due);
  });
  for (const char* key : {"on time", "paid late", "unpaid"}) open(orders, key);
  clock.advance(5h);
  orders.poll();
  CHECK(sorted(log) == strings{"refund paid late", "release paid late", "release unpaid", "ship on time"});
  CHECK(orders.settle("on time", "evt") == duplicate);
  CHECK(orders.settle("paid late", "evt", t0) == late);
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "until the last check has answered a record is pending for every instance") {
  knell::ledger& opener = bare();
  opener.last_check([](const knell::record&) { return check_result::unpaid(); });
  open(opener, "A");
  knell::ledger& unaware = full();
  run(5h, unaware);
  CHECK(reported("no handler for the last check") == 1);
  CHECK(state_of(unaware, "A") == state::pending);
  CHECK(unaware.cancel("A") == late);
  CHECK(unaware.settle("A", "evt", t0 + 29min) == won);
  run(1h, opener, unaware);
  CHECK(log == strings{"ship A"});
}

TEST_CASE_METHOD(site, "a payment heard while the last check is asking wins over its answer") {
  knell::ledger& orders = full();
  knell::ledger& webhook = bare();
  orders.last_check([&](const knell::record&) {
    CHECK(webhook.settle("A", "evt", t0) == won);
    return check_result::unpaid();
  });
  open(orders, "A");
  run(1h, orders);
  CHECK(log == strings{"ship A"});
}

TEST_CASE_METHOD(site, "a last check may ask again later at no cost in attempts") {
  knell::ledger& orders = full({.grace = 1min, .worker = {.retry = {.max_attempts = 1}}});
  std::vector<knell::duration> asked;
  orders.last_check([&](const knell::record& order) {
    asked.push_back(clock.now() - order.due - order.grace);
    if (asked.size() == 4) return check_result::ask_later(1min);
    return asked.size() < 4 ? check_result::ask_later() : check_result::unpaid();
  });
  open(orders, "A");
  run(1h, orders);
  CHECK(asked == std::vector<knell::duration>{0s, 1s, 2s, 4s, 64s});
  CHECK(log == strings{"release A"});
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "a reschedule that wins after the clock went back calls off the last check") {
  const check_result first_answer = GENERATE(check_result::unpaid(), check_result::ask_later());
  knell::ledger& orders = full();
  knell::ledger& support_desk = bare();
  std::vector<knell::time_point> asked;
  orders.last_check([&](const knell::record&) {
    asked.push_back(clock.now());
    if (asked.size() > 1) return check_result::unpaid();
    clock.advance(-1s);
    CHECK(support_desk.reschedule("A", t0 + 1h) == won);
    return check_result(first_answer);
  });
  open(orders, "A");
  run(59min, orders);
  CHECK(state_of(orders, "A") == state::pending);
  run(1h, orders);
  CHECK(asked == std::vector{t0 + 30min, t0 + 60min});
  CHECK(log == strings{"release A"});
}

TEST_CASE_METHOD(site, "a record answers for its retention after the last thing owed and is then erased") {
  knell::ledger& orders = full({.worker = {.retention = 24h}});
  open(orders, "A");
  run(30min + 24h - 1us, orders);
  CHECK(orders.settle("A", "evt") == late);
  run(24h - 1us, orders);
  CHECK(orders.settle("A", "evt") == late);
  run(1us, orders);
  CHECK(orders.settle("A", "evt") == unknown);
  CHECK(log == strings{"release A", "refund A"});
  CHECK_FALSE(orders.next_wake());
  CHECK(orders.open("A", 1h, "another") == won);
}

TEST_CASE_METHOD(site, "keys and payloads and event ids are kept as bytes") {
  const std::string odd = GENERATE("'); DROP TABLE knell_records; --"s, "a\0b"s, "{a}:b"s, "\xFF\xFE"s,
                                   std::string(knell::max_key_size, '\x80'));
  knell::ledger& orders = full({}, odd.substr(0, knell::max_name_size));
  const std::string payload = odd + std::string(knell::max_payload_size - odd.size(), '\0');
  REQUIRE(orders.open(odd, 30min, payload) == won);
  CHECK_FALSE(orders.find(odd.substr(0, 1)));
  REQUIRE(orders.settle(odd, odd) == won);
  orders.poll();
  CHECK(effects.at(0).key == odd);
  CHECK(effects.at(0).event_id == odd);
  CHECK((effects.at(0).payload == payload));
}

TEST_CASE_METHOD(site, "an empty or oversized argument is refused by name and changes nothing") {
  knell::ledger& orders = full();
  open(orders, "A");
  const std::string huge(std::size_t{10} << 20U, 'x');
  const std::string too_long(knell::max_key_size + 1, 'x');
  CHECK_THROWS_WITH(orders.open("", 1h), mentions("the key is empty"));
  CHECK_THROWS_WITH(orders.open(too_long, 1h), mentions("the key has 1025 bytes, over the limit of 1024"));
  CHECK_THROWS_WITH(orders.open("B", 1h, huge), mentions("the payload has 10485760 bytes"));
  CHECK_THROWS_AS(orders.open("B", 1h, huge.substr(0, knell::max_payload_size + 1)), std::length_error);
  CHECK_THROWS_WITH(orders.settle("A", ""), mentions("the event id is empty"));
  CHECK_THROWS_WITH(orders.settle("A", too_long), mentions("the event id has"));
  CHECK_THROWS_AS(orders.settle(huge, "evt"), std::length_error);
  CHECK_THROWS_AS(orders.cancel(""), std::invalid_argument);
  CHECK_THROWS_AS(orders.reschedule("", t0), std::invalid_argument);
  CHECK_THROWS_AS(orders.find(huge), std::length_error);
  CHECK_THROWS_WITH(orders.list(state::pending, "", 0), mentions("limit"));
  CHECK_THROWS_AS(check_result::paid("", t0), std::invalid_argument);
  CHECK_THROWS_AS(check_result::ask_later(0s), std::invalid_argument);
  CHECK(stores[0].commits == 1);
}

TEST_CASE_METHOD(site, "a record takes a thousand refused ids and goes on answering those") {
  knell::ledger& orders = bare();
  open(orders, "A", 0s);
  for (const int i : up_to(1000)) REQUIRE(orders.settle("A", std::to_string(i)) == late);
  CHECK_THROWS_WITH(orders.settle("A", "one more"), mentions("refused event ids"));
  CHECK(orders.settle("A", "999") == late);
  CHECK(must(orders.find("A")).refused.size() == 1000);
}

TEST_CASE_METHOD(site, "nonsense options are refused by name") {
  CHECK_THROWS_WITH(bare({}, ""), mentions("topic"));
  CHECK_THROWS_WITH(bare({}, std::string(129, 't')), mentions("topic"));
  CHECK_THROWS_WITH(bare({.grace = -1s}), mentions("grace"));
  CHECK_THROWS_WITH(bare({.worker = {.lease = 0s}}), mentions("lease"));
  CHECK_THROWS_WITH(bare({.worker = {.lease = knell::never}}), mentions("lease"));
  CHECK_THROWS_WITH(bare({.worker = {.max_idle = 0s}}), mentions("max_idle"));
  CHECK_THROWS_WITH(bare({.worker = {.retention = -1s}}), mentions("retention"));
  CHECK_THROWS_WITH(bare({.worker = {.retry = {.max_attempts = 0}}}), mentions("max_attempts"));
  CHECK_THROWS_WITH(bare({.worker = {.retry = {.first_delay = 0s}}}), mentions("first_delay"));
  CHECK_THROWS_WITH(bare({.worker = {.retry = {.max_delay = 1ms}}}), mentions("max_delay"));
  CHECK_THROWS_WITH(bare({.worker = {.batch_size = 0}}), mentions("batch_size"));
}

TEST_CASE_METHOD(site, "a nonsense declaration is refused by name") {
  knell::ledger& orders = full();
  CHECK_THROWS_WITH(orders.on(state::pending, "x", note()), mentions("on(pending)"));
  CHECK_THROWS_WITH(orders.on(state::expired, "", note()), mentions("name is empty"));
  CHECK_THROWS_WITH(orders.on(state::expired, "release", note()), mentions("declared twice"));
  CHECK_THROWS_WITH(orders.on_refused("x", nullptr), mentions("handler is empty"));
  CHECK_THROWS_WITH(orders.remind(0s, "x", note()), mentions("positive"));
  CHECK_THROWS_WITH(orders.last_check(nullptr), mentions("empty"));
  open(orders, "A");
  CHECK_THROWS_WITH(orders.on(state::expired, "x", note()), mentions("before the first request"));
}
