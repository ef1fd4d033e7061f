// A Redis that is full, demoted, without its replica, or failed over by a Sentinel.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <knell/detail/store/redis/durability.hpp>
#include <knell/ledger.hpp>
#include <knell/store/redis.hpp>

#include "support/on_redis.hpp"
#include "support/relay.hpp"

using namespace std::chrono_literals;
using knell::state;
using knell::store_fault;
using enum knell::verdict;
using namespace support;

namespace {

struct replicated : on_redis {
  std::deque<redis_server> replicas;

  replicated() : on_redis({"--repl-diskless-sync-delay", "0"}) {}

  void add_replica(std::uint16_t through) {
    replicas.emplace_back(
        strings{"--replicaof", "127.0.0.1", std::to_string(through), "--repl-diskless-sync-delay", "0"});
    wait_until("it follows", [&] {
      return knell::detail::redis::live_replicas(redis({"INFO", "replication"})) == replicas.size();
    });
  }
};

}  // namespace

TEST_CASE_METHOD(on_redis, "a full Redis refuses new orders and closes and erases the old", "[degraded]") {
  knell::ledger& orders = full({.worker = {.retention = 1h}});
  std::vector<knell::opening> many = numbered_orders(200, 30min);
  for (knell::opening& each : many) each.payload.assign(50'000, 'x');
  orders.open_many(many);
  redis({"CONFIG", "SET", "maxmemory", "8mb"});
  const knell::store_error error = error_of([&] { return orders.open("new", 1h); });
  CHECK(error.fault() == store_fault::full);
  CHECK_FALSE(error.may_have_written());

  CHECK(orders.settle("7", "evt") == won);
  run(2h, orders);
  CHECK(log.size() == 200);
  CHECK(errors.empty());
  CHECK(orders.open("new", 1h) == won);
}

TEST_CASE_METHOD(on_redis, "a demoted primary's connection is left for a new one", "[degraded]") {
  const relay network(redis.port());
  url = redis_url(network.port());
  knell::ledger& orders = bare();
  open(orders, "A");
  const bool serves_reads = GENERATE(false, true);
  const private_port nobody;
  redis({"CONFIG", "SET", "replica-serve-stale-data", serves_reads ? "yes" : "no"});
  redis({"REPLICAOF", "127.0.0.1", std::to_string(nobody.number)});
  const knell::store_error error = error_of([&] { return orders.open("B", 1h); });
  CHECK_THAT(error.what(), mentions(serves_reads ? "READONLY" : "MASTERDOWN"));
  CHECK_FALSE(error.may_have_written());

  redis({"REPLICAOF", "NO", "ONE"});
  CHECK(orders.open("B", 1h) == won);
  CHECK(network.connections == 2);
}

TEST_CASE_METHOD(replicated, "no verdict rests on a write that a replica lacks", "[degraded]") {
  relay replication(redis.port());
  add_replica(replication.port());
  knell::ledger& orders = bare();
  for (const char* const key : {"A", "B"}) open(orders, key);
  CHECK(orders.settle("A", "evt") == won);

  options.timeout = 500ms;
  knell::ledger& hasty = bare();
  replication.holds_replies = true;
  const knell::store_error error = error_of([&] { return hasty.settle("B", "evt"); });
  CHECK(error.may_have_written());
  CHECK_THAT(error.what(), mentions("only 0 of 1 replicas"));
  CHECK_THROWS_WITH(hasty.settle("B", "evt"), mentions("only 0 of 1 replicas"));
  CHECK_THROWS_WITH(hasty.cancel("B"), mentions("only 0 of 1 replicas"));

  replicas.back()({"REPLICAOF", "NO", "ONE"});
  url = replicas.back().url();
  options = {};
  CHECK(state_of(bare(), "A") == state::settled);
  CHECK(state_of(bare(), "B") == state::pending);
}

TEST_CASE_METHOD(replicated,
                 "a replica that has gone silent holds up writes only briefly unless it is required",
                 "[degraded]") {
  relay replication(redis.port());
  add_replica(replication.port());
  options.timeout = patience;
  knell::ledger& orders = bare();
  open(orders, "A");
  replication.silent = true;
  CHECK(orders.settle("A", "evt") == won);
  options = {.timeout = 400ms, .wait_for_replicas = 1};
  CHECK_THROWS_WITH(bare().open("B", 1h), mentions("only 0 of 1 replicas"));
}

TEST_CASE_METHOD(replicated, "a store follows a Sentinel's failover and keeps what replicas confirmed",
                 "[degraded]") {
  add_replica(redis.port());
  add_replica(redis.port());
  const redis_sentinel sentinel(redis);
  const private_port dead_sentinel;
  options = {.timeout = 2s, .sentinels = {redis_url(dead_sentinel.number), redis_url(sentinel.port())}};
  url = "redis://misspelt";
  CHECK_THROWS_WITH(connect(), mentions("misspelt") && mentions("knows no primary of that name"));
  url = "redis://shop";

  knell::ledger& orders = full();
  const auto until_answered = [](const auto& request) {
    knell::verdict answer = unknown;
    wait_until(
        "it answers", [&] { return !knell::detail::attempt([&] { answer = request(); }); }, 4 * patience);
    return answer;
  };
  std::atomic<knell::time_point> heard{knell::never};
  const auto subscription =
      new_store().subscribe({"ledger", "orders"}, [&](knell::time_point wake) { heard = wake; });
  for (const char* const key : {"A", "B", "C"})
    REQUIRE(succeeded(until_answered([&] { return orders.open(key, 30min); })));
  REQUIRE(succeeded(until_answered([&] { return orders.settle("A", "evt"); })));
  wait_until("the Sentinel knows both replicas", [&] {
    const std::string said = text_of(sentinel.file("log"));
    return said.find("+slave") != said.rfind("+slave");
  });

  redis.crash();
  CHECK(succeeded(until_answered([&] { return orders.settle("B", "evt"); })));
  CHECK(orders.settle("A", "evt") == duplicate);
  wait_until("a write is confirmed again", [&, n = 0]() mutable {
    return !knell::detail::attempt([&] { static_cast<void>(orders.open(std::to_string(++n), 24h)); });
  });
  run(1h, orders);
  CHECK(sorted(log) == strings{"release C", "ship A", "ship B"});
  wait_until("hints come from the new primary", [&, due = clock.now() + 1h]() mutable {
    const knell::time_point last = std::exchange(due, due - 1ms);
    static_cast<void>(orders.open(std::to_string(due.time_since_epoch().count()), due));
    return heard.load() >= last && heard.load() <= clock.now() + 1h;
  });
}

TEST_CASE_METHOD(on_redis, "no Redis command has more than 3999 arguments", "[degraded]") {
  redis({"CONFIG", "SET", "slowlog-log-slower-than", "0"});
  redis({"CONFIG", "SET", "slowlog-max-len", "100000"});
  knell::ledger& orders = full({.worker = {.retention = 0s, .batch_size = 5000}});
  std::vector<knell::opening> many = numbered_orders(5000, 0s);
  many.back().payload = std::string("12 \0 3", 6);
  REQUIRE(orders.open_many(many) == std::vector(5000, won));
  CHECK(orders.poll() == 5000);
  CHECK(std::ranges::count(effects, many.back().payload, &knell::effect::payload) == 1);

  // The log keeps 31 words of a command, and counts the rest.
  int most = 0;
  std::istringstream logged(redis({"SLOWLOG", "GET", "100000"}));
  for (std::string line; std::getline(logged, line);) {
    if (line.ends_with(" more arguments)")) most = std::max(most, 31 + std::stoi(line.substr(5)));
  }
  CHECK(most > 3000);
  CHECK(most <= 3999);
}

TEST_CASE_METHOD(replicated, "Redis's ACL line: the one in the manual allows all that a store does",
                 "[degraded]") {
  const std::string page = text_of(KNELL_DOCS "/redis.md");
  std::istringstream line(page.substr(page.find("ACL SETUSER")));
  strings command;
  for (std::string word; line.peek() != '\n' && line >> word;) command.push_back(word);
  redis(command);
  add_replica(redis.port());
  set_url("shop:password", "/1");

  std::atomic<knell::time_point> heard{knell::never};
  const auto subscription =
      new_store().subscribe({"ledger", "orders"}, [&](knell::time_point wake) { heard = wake; });
  wait_until("it listens", [&] { return heard.load() != knell::never; });
  knell::ledger& orders = full({.worker = {.retention = 1h}});
  open(orders, "A");
  wait_until("it hears", [&] { return heard.load() == t0 + 30min; });
  run(2h, orders);
  CHECK(log == strings{"release A"});
  CHECK(redis({"--user", "shop", "--pass", "password", "--no-auth-warning", "ROLE"}).starts_with("master"));
  CHECK(redis({"ACL", "LOG"}).empty());
}
