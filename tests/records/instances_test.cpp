// Several instances on one store: who owes what, leases, crashes, lost replies, clocks and races.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include <knell/ledger.hpp>

#include "support/site.hpp"

using namespace std::chrono_literals;
using knell::effect;
using knell::state;
using enum knell::verdict;
using namespace support;

TEST_CASE_METHOD(site, "what came due while no instance was up is found at start-up") {
  open(full(), "A");
  ledgers.clear();
  stores.clear();
  clock.advance(24h);
  CHECK(full().poll() == 1);
  CHECK(log == strings{"release A"});
}

TEST_CASE_METHOD(site, "an instance with no handlers expires a record but never finishes it") {
  knell::ledger& front = bare({.worker = {.retention = 1h}});
  open(front, "A");
  run(24h * 365, front);
  CHECK(front.list(state::expired).items.size() == 1);
  CHECK(stores[0].commits == 2);
  CHECK(errors.empty());
  CHECK(full().poll() == 1);
  CHECK(log == strings{"release A"});
}

TEST_CASE_METHOD(site, "an instance that polls first and has no handlers delays no effect") {
  knell::ledger& front = bare();
  knell::ledger& orders = full();
  open(front, "A");
  run(30min, front, orders);
  CHECK(log == strings{"release A"});
}

TEST_CASE_METHOD(site, "work that an instance can do is found behind pages of work that it cannot") {
  knell::ledger& theirs = bare();
  theirs.on(state::expired, "theirs", note());
  theirs.open_many(numbered_orders(7, 0s));
  knell::ledger& orders = full({.worker = {.batch_size = 2}});
  orders.poll();
  log.clear();
  knell::ledger& front = bare();
  open(front, "z", 0s);
  front.poll();
  for (int turn = 0; turn < 4; ++turn) orders.poll();
  CHECK(log == strings{"release z"});
}

TEST_CASE_METHOD(site, "a poller's reminder is sent for records whose opener declared none") {
  knell::ledger& orders = bare({.worker = {.batch_size = 2}});
  std::vector<knell::time_point> times;
  orders.remind(5min, "nudge", [&](const effect&) { times.push_back(clock.now()); });
  full().open_many(numbered_orders(5, 30min));
  run(1h, orders);
  CHECK(times == std::vector(5, t0 + 25min));
}

TEST_CASE_METHOD(site, "an instance that dies at any write loses nothing") {
  const int fatal_write = GENERATE(1, 2);
  const bool after_commit = GENERATE(false, true);
  knell::ledger& doomed = full();
  watched_store& process = stores.back();
  open(doomed, "paid");
  open(doomed, "unpaid");
  REQUIRE(doomed.settle("paid", "evt") == won);
  clock.advance(30min);

  const auto arm = [&] {
    (after_commit ? process.after_write : process.before_write) = [] { throw std::runtime_error("killed"); };
  };
  if (fatal_write == 1) arm();
  if (fatal_write == 2) process.after_write = arm;
  CHECK_THROWS_WITH(doomed.poll(), "killed");

  run(1min, full());
  CHECK(std::ranges::count(log, "ship paid") >= 1);
  CHECK(std::ranges::count(log, "release unpaid") >= 1);
  CHECK(log.size() == (fatal_write == 2 && !after_commit ? 3 : 2));
}

TEST_CASE_METHOD(site,
                 "after a lost reply the error says that the outcome is unknown and a retry tells which") {
  knell::ledger& orders = full();
  const auto twice = [&](const auto& request) {
    stores[0].lose_next_reply();
    CHECK_THROWS_WITH(request(), mentions("the outcome is unknown"));
    return request();
  };
  CHECK(twice([&] { return orders.open("A", 30min); }) == duplicate);
  CHECK(twice([&] { return orders.settle("A", "evt-1"); }) == duplicate);
  CHECK(twice([&] { return orders.settle("A", "evt-2"); }) == conflict);
  open(orders, "B");
  CHECK(twice([&] { return orders.cancel("B"); }) == duplicate);
  orders.poll();
  CHECK(sorted(log) == strings{"refund A", "release B", "ship A"});
}

TEST_CASE_METHOD(site, "a renewal whose reply is lost counts no result twice") {
  knell::ledger& orders = bare();
  orders.on(state::expired, "fails", note_and_throw());
  orders.on(state::expired, "slow", [&](const effect&) {
    clock.advance(10s);
    stores[0].lose_next_reply();
    CHECK_THROWS_AS(orders.keep_alive(), knell::store_error);
    clock.advance(500ms);
  });
  open(orders, "A", 0s);
  orders.poll();
  run(500ms, orders);
  REQUIRE(effects.size() == 2);
  CHECK(effects[1].attempt == 2);
}

TEST_CASE_METHOD(site, "a request that straddles the deadline sees the outcome that everybody sees") {
  knell::ledger& orders = full();
  knell::ledger& other = full();
  open(orders, "A");
  clock.advance(30min - 1us);
  const bool other_sees_it_first = GENERATE(false, true);
  stores[0].before_write = [&] {
    clock.advance(1us);
    if (other_sees_it_first) other.poll();
  };
  CHECK(orders.settle("A", "evt") == (other_sees_it_first ? late : won));
  other.poll();
  CHECK(log == (other_sees_it_first ? strings{"release A", "refund A"} : strings{"ship A"}));
}

TEST_CASE_METHOD(site, "a request leaves a live lease standing and its holder merges") {
  knell::ledger& other = full();
  knell::ledger& holder = bare();
  holder.on_refused("refund", note());
  holder.on(state::expired, "release", note([&](const effect&) {
              CHECK(other.settle("A", "evt") == late);
              CHECK(other.poll() == 0);
            }));
  open(holder, "A", 0s);
  holder.poll();
  CHECK(log == strings{"release A", "refund A"});
  run(1h, other);
  CHECK(log.size() == 2);
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "a worker whose lease has gone to another writes and starts nothing") {
  knell::ledger& successor = full();
  knell::ledger& stalled = bare();
  stalled.on(state::expired, "release", [&](const effect& ran) {
    if (ran.key == "quick") return;
    log.push_back("stalls on " + ran.key);
    clock.advance(30s - 1us);
    CHECK(successor.poll() == 0);
    clock.advance(1us);
    CHECK(successor.poll() == 2);
    throw std::runtime_error("a failure that must not be stored");
  });
  open(stalled, "quick", -2s);  // after which it claims the other two together
  open(stalled, "A", -1s);
  open(stalled, "B", 0s);
  stalled.poll();
  run(1h, stalled, successor);
  CHECK(sorted(log) == strings{"release A", "release B", "stalls on A"});
  CHECK(stalled.stats().leases_lost == 2);
  CHECK(reported("lease ran out") == 2);
}

TEST_CASE_METHOD(site, "a batch that outlasts the lease is not started twice") {
  knell::ledger& rival = full();
  knell::ledger& orders = bare();
  orders.on(state::expired, "release", note([&](const effect&) {
              if (log.size() == 1) return;  // after which it claims the rest together
              clock.advance(log.size() % 2 == 0 ? 2s : 26s);
              rival.poll(1);
            }));
  orders.open_many(numbered_orders(10, 0s));
  orders.poll();
  run(1h, rival);
  CHECK(log.size() == 10);
  CHECK(std::ranges::count(effects, 1, &effect::attempt) == 10);
  CHECK(errors.empty());
}

TEST_CASE_METHOD(site, "an effect that outlasts the lease is not started twice while it shows life") {
  knell::ledger& rival = full();
  knell::ledger& orders = bare();
  const bool by_polling = GENERATE(false, true);
  orders.on(state::expired, "release", note([&](const effect&) {
              for (int part = 0; part < 5; ++part) {
                clock.advance(by_polling ? 1min : 20s);
                if (by_polling) CHECK(orders.poll() == 0);
                if (!by_polling) orders.keep_alive();
                CHECK(rival.poll() == 0);
              }
            }));
  open(orders, "A", 0s);
  orders.poll();
  run(1h, rival);
  CHECK(log == strings{"release A"});
}

TEST_CASE_METHOD(site, "by default every instance reads the store's clock") {
  const knell::testing::manual_clock server{t0 + GENERATE(-5min, 5min)};
  new_store().clock = server;
  knell::ledger orders{stores.back(), "orders"};
  CHECK(orders.now() == server.now());
  open(orders, "A");
  open(orders, "B");
  server.advance(30min - 1us);
  CHECK(orders.poll() == 0);
  CHECK(orders.settle("A", "evt") == won);
  server.advance(1us);
  CHECK(orders.settle("B", "evt") == late);
}

TEST_CASE_METHOD(site, "payments that race pollers end settled or expired and every effect runs once") {
  constexpr int count = 300;
  std::mutex mutex;
  std::map<std::string, strings> ran;
  const auto record = [&](const effect& each) {
    const std::scoped_lock lock(mutex);
    ran[each.key].push_back(each.name);
  };
  const std::array connections{connect(), connect()};
  for (const auto& connection : connections) {
    knell::ledger& made = ledgers.emplace_back(*connection, "orders", knell::ledger_options{.clock = clock});
    made.on(state::settled, "ship", record);
    made.on(state::expired, "release", record);
    made.on_refused("refund", record);
  }
  for (const int i : up_to(count)) open(ledgers[0], std::to_string(i), (i + 1) * 1ms);

  std::atomic<int> paying{0};
  std::atomic<bool> done{false};
  const auto poll = [&](std::size_t instance) {
    while (!done) {
      clock.set(std::max(clock.now(), t0 + ((paying + 1) * 1ms)));
      ledgers[instance].poll();
    }
  };
  std::array pollers{std::async(std::launch::async, poll, 0), std::async(std::launch::async, poll, 1)};
  std::vector<knell::verdict> answers;
  {
    const auto stop = on_destruction([&] { done = true; });
    for (const int i : up_to(count)) {
      paying = i;
      answers.push_back(ledgers[0].settle(std::to_string(i), "evt"));
    }
  }
  for (auto& poller : pollers) await(std::move(poller));
  run(1s, ledgers[1]);

  for (const int i : up_to(count)) {
    const bool in_time = answers.at(static_cast<std::size_t>(i)) == won;
    REQUIRE(sorted(ran[std::to_string(i)]) == (in_time ? strings{"ship"} : strings{"refund", "release"}));
  }
  ledgers.clear();
}
