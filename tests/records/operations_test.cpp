// What an operator sees and does: lists, parked effects, corrupt records and the figures.
#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include <knell/detail/records/topic/reads.hpp>
#include <knell/ledger.hpp>
#include <knell/statistics.hpp>

#include "support/raw_topic.hpp"
#include "support/site.hpp"

using namespace std::chrono_literals;
using knell::effect;
using knell::state;
using knell::detail::row;
using enum knell::verdict;
using namespace support;

namespace {

void flip_a_bit(row& stored) { stored.body.at(3) ^= 1; }

}  // namespace

TEST_CASE_METHOD(site, "records are listed by state in pages") {
  knell::ledger& orders = full();
  orders.open_many(numbered_orders(8, 30min));
  REQUIRE(orders.settle("2", "evt") == won);
  REQUIRE(orders.reschedule("4", t0) == won);
  const auto listed = [&](state wanted) {
    strings keys;
    knell::page<knell::record> part;
    do {
      part = orders.list(wanted, part.next, 3);
      CHECK(part.items.size() <= 3);
      for (const knell::record& each : part.items) keys.push_back(each.key);
    } while (!part.next.empty());
    return sorted(keys);
  };
  CHECK(listed(state::pending) == strings{"0", "1", "3", "5", "6", "7"});
  CHECK(listed(state::settled) == strings{"2"});
  CHECK(listed(state::expired) == strings{"4"});
  CHECK(listed(state::cancelled).empty());
  CHECK(orders.list(state::pending, "", 6).next.empty());
  CHECK(orders.list(state::pending, "", knell::no_limit).items.size() == 6);
}

TEST_CASE_METHOD(site, "an operator lists parked effects and retries or drops each") {
  knell::ledger& orders = bare({.worker = {.retention = 1h, .retry = {.max_attempts = 2}}});
  bool down = true;
  for (const char* name : {"funds", "stock"}) {
    orders.on(state::expired, name, note([&](const effect&) {
                if (down) throw std::runtime_error("the service is down");
              }));
  }
  orders.open_many(numbered_orders(2, 0s));
  run(100h, orders);
  down = false;
  log.clear();

  knell::ledger& console = bare();
  const auto first = console.parked("", 1);
  REQUIRE(first.items.size() == 2);
  CHECK(console.parked(first.next).items.at(0).key == "1");
  const knell::parked_effect& funds = first.items[0];
  CHECK(funds.key == "0");
  CHECK(funds.event == "expired");
  CHECK(funds.name == "funds");
  CHECK(funds.attempts == 2);
  CHECK(funds.error == "the service is down");

  CHECK_FALSE(console.retry("1", funds.idempotency_key));
  CHECK_FALSE(console.retry("absent", funds.idempotency_key));
  CHECK_FALSE(console.drop("0", ""));
  CHECK(console.retry("0", funds.idempotency_key));
  CHECK_FALSE(console.retry("0", funds.idempotency_key));
  CHECK(console.drop("0", first.items[1].idempotency_key));
  run(1h, orders);
  CHECK(log == strings{"funds 0"});
  CHECK(effects.back().idempotency_key == funds.idempotency_key);
  CHECK(effects.back().attempt == 1);
  CHECK_FALSE(console.find("0"));
  CHECK(console.stats().parked_records == 1);
}

TEST_CASE_METHOD(site, "a last check that keeps throwing is parked and dropping it expires the record") {
  knell::ledger& orders = full({.worker = {.retry = {.max_attempts = 2}}});
  orders.last_check([](const knell::record&) -> knell::check_result { throw std::runtime_error("down"); });
  open(orders, "A");
  run(100h, orders);
  CHECK(state_of(orders, "A") == state::pending);
  const knell::parked_effect parked = orders.parked().items.at(0);
  CHECK(parked.event == "last_check");
  CHECK(orders.drop("A", parked.idempotency_key));
  orders.poll();
  CHECK(log == strings{"release A"});
}

TEST_CASE_METHOD(site, "a corrupt row is set aside and reported and the rest proceed") {
  knell::ledger& orders = full();
  orders.open_many(numbered_orders(3, 30min));
  const auto damage = GENERATE(
      as<void (*)(row&)>(), flip_a_bit, [](row& stored) { stored.body.resize(1); },
      [](row& stored) { stored.body.pop_back(); }, [](row& stored) { stored.state = "settled"; },
      [](row& stored) { stored.due += 1h; });
  raw_topic(stores[0]).tamper("1", damage);
  CHECK_THROWS_WITH(orders.settle("1", "evt"),
                    mentions("key \"1\" of topic \"orders\": its stored record is corrupt"));
  CHECK_THROWS_AS(orders.open("1", 1h), knell::store_error);
  CHECK(orders.list(state::pending).items.size() == 2);

  run(24h, orders);
  CHECK(sorted(log) == strings{"release 0", "release 2"});
  CHECK(reported("set aside") == 1);
  const auto parked = orders.parked().items;
  REQUIRE(parked.size() == 1);
  CHECK(parked[0].key == "1");
  CHECK(parked[0].event == "corrupt");
  CHECK_THROWS_WITH(orders.retry("1", parked[0].idempotency_key), mentions("mend it or drop it"));
  CHECK(orders.drop("1", parked[0].idempotency_key));
  CHECK_FALSE(orders.find("1"));
}

TEST_CASE_METHOD(site, "a corrupt row keeps its bytes so that it can be mended and retried") {
  knell::ledger& orders = full();
  open(orders, "A");
  raw_topic(stores[0]).tamper("A", flip_a_bit);
  run(1h, orders);
  raw_topic(stores[0]).tamper("A", flip_a_bit);
  CHECK(orders.parked().items.size() == 1);
  CHECK_FALSE(orders.drop("A", ""));
  CHECK(orders.retry("A", ""));
  orders.poll();
  CHECK(log == strings{"release A"});
  CHECK(orders.parked().items.empty());
}

TEST_CASE_METHOD(site, "the figures count each verdict and expiry and attempt once") {
  knell::ledger& orders = full({.worker = {.retry = {.max_attempts = 3}}});
  orders.on(state::settled, "invoice", note_and_throw());
  orders.open_many(numbered_orders(3, 30min));
  REQUIRE(orders.settle("0", "evt") == won);
  for (int i = 0; i < 2; ++i) REQUIRE(orders.settle("0", "evt") == duplicate);
  for (int i = 0; i < 3; ++i) REQUIRE(orders.cancel("0") == conflict);
  for (int i = 0; i < 5; ++i) REQUIRE(orders.cancel("absent") == unknown);
  run(1min, orders);
  CHECK(orders.stats().oldest_overdue == 0s);
  clock.set(t0 + 30min + 100ms);
  REQUIRE(orders.cancel("1") == late);
  clock.advance(5s);
  CHECK(orders.stats().oldest_overdue == 5100ms);
  orders.poll();

  const knell::statistics seen = orders.stats();
  using counts = std::vector<std::uint64_t>;
  CHECK(counts{seen.won, seen.duplicate, seen.conflict, seen.late, seen.unknown} == counts{4, 2, 3, 1, 5});
  CHECK(counts{seen.expiries, seen.attempts, seen.failures, seen.retries, seen.parked} ==
        counts{2, 6, 3, 2, 1});
  CHECK(counts(seen.lateness.at_most.begin(), seen.lateness.at_most.end()) == counts{0, 0, 1, 1, 2, 2, 2});
  CHECK(seen.lateness.worst == 5100ms);
  CHECK(seen.oldest_overdue == 0s);

  const std::string text = knell::to_prometheus({seen, bare({}, "a\"b\n").stats()});
  for (const char* line : {R"(knell_verdicts_total{kind="ledger",topic="orders",verdict="conflict"} 3)",
                           R"(knell_retries_total{kind="ledger",topic="orders"} 2)",
                           R"(knell_parked_records{kind="ledger",topic="orders"} 1)",
                           R"(knell_lateness_seconds_bucket{kind="ledger",topic="orders",le="0.1"} 1)",
                           R"(knell_lateness_seconds_bucket{kind="ledger",topic="orders",le="+Inf"} 2)",
                           R"(knell_oldest_overdue_seconds{kind="ledger",topic="a%22b%0a"} 0)"}) {
    CHECK_THAT(text, mentions(std::string("\n") + line + "\n"));
  }
  const std::string type = "# TYPE knell_lateness_seconds histogram\n";
  CHECK(text.find(type) != std::string::npos);
  CHECK(text.find(type) == text.rfind(type));
}

TEST_CASE_METHOD(site, "peek shows what is stored and never writes") {
  knell::ledger& orders = full();
  for (const char* key : {"A", "B", "C"}) open(orders, key);
  clock.advance(1h);
  const knell::ledger& reader = bare();
  CHECK(must(reader.peek("A")).state == state::pending);
  CHECK_FALSE(reader.peek("absent"));
  CHECK_THROWS_WITH(reader.peek(""), mentions("the key is empty"));
  const knell::page<knell::record> first = reader.peek(state::pending, {}, 2);
  CHECK(first.items.size() == 2);
  CHECK(reader.peek(state::pending, first.next).items.at(0).key == "C");
  CHECK(stores[1].rows_written == 0);
  orders.poll();
  CHECK(must(reader.peek("A")).state == state::expired);
}

TEST_CASE_METHOD(site, "a record says why each of its effects is not finished") {
  knell::ledger& orders = bare();
  orders.remind(5min, "nudge", note());
  orders.on(state::cancelled, "release", note_and_throw());
  orders.on(state::cancelled, "notify",
            note([](const knell::effect&) { throw knell::give_up("no address"); }));
  orders.last_check(
      [](const knell::record&) -> knell::check_result { throw std::runtime_error("timed out"); });
  const auto why = [&](const char* key, std::size_t which) {
    const knell::owed_effect owed = must(bare().peek(key)).effects.at(which);
    return std::tuple{owed.event + "/" + owed.name, owed.error, owed.attempts, owed.parked,
                      owed.next_attempt};
  };
  open(orders, "A");
  open(orders, "B", 0s);
  CHECK(why("A", 0) == std::tuple{"reminder/nudge", "", 0, false, t0 + 25min});
  REQUIRE(orders.cancel("A") == won);
  run(2s, orders);
  CHECK(why("A", 0) == std::tuple{"cancelled/release", "the service is down", 2, false, t0 + 3s});
  CHECK(why("A", 1) ==
        std::tuple{"cancelled/notify", "no address", 1, true, knell::time_point(knell::never)});
  CHECK(why("B", 0) == std::tuple{"last_check/", "timed out", 2, false, t0 + 3s});
  CHECK(must(orders.find("A")).effects.at(0).idempotency_key == effects.back().idempotency_key);
  CHECK(orders.list(state::cancelled).items.at(0).effects.size() == 2);
}

TEST_CASE_METHOD(site, "retry_all retries every parked effect or those of one name") {
  bool is_down = true;
  const auto call = [&] {
    if (is_down) throw knell::give_up("it is down");
  };
  knell::ledger& orders = bare();
  for (const char* name : {"release", "notify"})
    orders.on(state::cancelled, name, note([&](const auto&) { call(); }));
  orders.last_check([&](const knell::record&) {
    call();
    return knell::check_result::unpaid();
  });
  constexpr int count = 260;  // more than one commit's
  static_cast<void>(orders.open_many(numbered_orders(count, 1h)));
  for (const int i : up_to(count)) REQUIRE(orders.cancel(std::to_string(i)) == won);
  open(orders, "unchecked", 0s);
  run(1s, orders);
  is_down = false;
  log.clear();

  knell::ledger& tool = bare();
  CHECK(tool.retry_all("ship") == 0);
  CHECK_THROWS_AS(tool.retry_all(std::string(knell::max_name_size + 1, 'x')), std::length_error);
  CHECK(stores[1].rows_written == 0);
  CHECK(tool.retry_all("notify") == count);
  CHECK(tool.retry_all("notify") == 0);
  CHECK(tool.retry_all("last_check") == 1);
  run(1s, orders);
  CHECK(log.size() == count);
  CHECK(effects.back().name == "notify");
  CHECK(effects.back().attempt == 1);
  CHECK(tool.retry_all() == count);
  run(1s, orders);
  CHECK(tool.stats().parked_records == 0);
}

TEST_CASE_METHOD(site, "run_now hurries retries and leaves what is parked or has not come") {
  knell::ledger& orders = bare({.worker = {.retry = {.first_delay = 1h}}});
  orders.remind(1min, "last", note());
  orders.remind(30min, "first", note([](const knell::effect&) { throw knell::retry_after(10min); }));
  orders.on_refused("refund", note_and_throw());
  orders.on_refused("notify", note([](const knell::effect&) { throw knell::give_up("no address"); }));
  open(orders, "A");
  open(orders, "B", 0s);
  REQUIRE(orders.settle("B", "payment") == late);
  run(1s, orders);
  log.clear();

  knell::ledger& tool = bare();
  for (const char* key : {"A", "B"}) {
    CHECK(tool.run_now(key));
    CHECK_FALSE(tool.run_now(key));
  }
  CHECK_FALSE(tool.run_now("absent"));
  run(0s, orders);
  CHECK(sorted(log) == strings{"first A", "refund B"});
  CHECK(must(tool.peek("B")).effects.at(0).attempts == 2);
}

TEST_CASE_METHOD(site, "run_now does not ask the last check early when the clock has been put back") {
  knell::ledger& orders = full();
  orders.last_check([](const knell::record&) { return knell::check_result::ask_later(); });
  open(orders, "unpaid");
  clock.advance(8h);
  orders.poll();
  clock.set(t0);
  CHECK_FALSE(orders.run_now("unpaid"));
}

TEST_CASE_METHOD(site, "a record that a tool finishes is kept for the topic's retention") {
  knell::ledger& orders = bare({.worker = {.retention = 1h}});
  orders.on(state::expired, "release",
            note([](const knell::effect&) { throw knell::give_up("no such item"); }));
  open(orders, "A", 0s);
  orders.poll();
  REQUIRE(bare().drop("A", effects.at(0).idempotency_key));
  run(1h - tick, orders);
  CHECK(orders.find("A"));
  run(tick, orders);
  CHECK_FALSE(orders.find("A"));
}

TEST_CASE_METHOD(site, "effects that an operator has retried share commits again") {
  bool is_down = true;
  knell::ledger& orders = bare({.worker = {.retry = {.max_attempts = 3}}});
  orders.on(state::expired, "release", [&](const knell::effect&) {
    if (is_down) throw std::runtime_error("the service is down");
  });
  orders.open_many(numbered_orders(100, 0s));
  run(1min, orders);
  is_down = false;
  REQUIRE(orders.retry_all() == 100);
  stores[0].commits = 0;
  CHECK(orders.poll() == 100);
  CHECK(stores[0].commits < 10);
}

TEST_CASE_METHOD(site, "a walk by prefix finds each key that has it and reads few others") {
  using namespace std::string_literals;
  knell::ledger& orders = bare();
  std::vector<knell::opening> all;
  for (const std::string& stem : {"a"s, "a\xC3\xA9"s, "z"s, "z\xC3\xA9"s}) {
    for (const int i : up_to(500)) all.push_back({stem + std::to_string(i), 1h, "x"});
  }
  for (const std::string& key : {"m"s, "m "s, "m 1"s, "m\0"s, "m\0!"s, "m/"s, "m/1"s, "m/\xC3\xA9"s, "m.~~"s,
                                 "m.\xFF\xFF"s, "m0"s, "m\xFF"s, "m\xFF\xFF"s})
    all.push_back({key, 1h, "x"});
  orders.open_many(all);
  knell::detail::topic_context at(stores.back(), {"ledger", "orders"}, clock);
  for (const std::string& prefix : {"m"s, "m "s, "m/"s, "m\0"s, "m\xFF"s, "m/\xC3"s, "n"s}) {
    CAPTURE(prefix);
    strings expected;
    for (const knell::opening& each : all) {
      if (each.key.starts_with(prefix)) expected.push_back(each.key);
    }
    strings found;
    stores.back().payload_bytes = 0;
    for_each_page_starting(at, {knell::detail::selection::mark::state, "pending"}, prefix,
                           [&](const std::vector<row>& rows) {
                             for (const row& each : rows) found.push_back(each.key);
                             return true;
                           });
    CHECK(sorted(found) == sorted(expected));
    if (prefix.back() != '\0') CHECK(stores.back().payload_bytes < 100);
  }
}
