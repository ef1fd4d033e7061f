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

#include <knell/detail/stores/redis/durability.hpp>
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

  void add_replica(std::uint16_t through, const char* priority = "100") {
    replicas.emplace_back(strings{"--replicaof", "127.0.0.1", std::to_string(through),
                                  "--repl-diskless-sync-delay", "0", "--replica-priority", priority});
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

TEST_CASE_METHOD(replicated, "a Redis with no append-only file still waits for its replicas if it has WAIT",
                 "[degraded]") {
  relay replication(redis.port());
  add_replica(replication.port());
  redis({"CONFIG", "SET", "appendonly", "no"});
  redis({"ACL", "SETUSER", "default", "-config"});
  options.may_lose_writes = true;
  open(bare(), "A");
  options.timeout = 1s;
  replication.holds_replies = true;
  CHECK_THROWS_WITH(bare().settle("A", "evt"), mentions("only 0 of 1 replicas"));
  redis({"ACL", "SETUSER", "default", "-wait"});
  open(bare(), "B");
}

TEST_CASE_METHOD(replicated, "a write waits for a replica that is cut off while a Sentinel could promote it",
                 "[degraded]") {
  const std::string ending = GENERATE("it reconnects", "it dies", "it is never promoted");
  CAPTURE(ending);
  add_replica(redis.port(), ending == "it is never promoted" ? "0" : "100");
  const redis_sentinel sentinel(redis);
  wait_until("the Sentinel has met the replica", [&] {
    return sentinel({"SENTINEL", "replicas", "shop"}).find("master-link-status\nok") != std::string::npos;
  });
  url = "redis://shop";
  options = {.timeout = patience, .sentinels = {sentinel.url()}};  // a full sync takes some seconds
  knell::ledger& orders = bare();
  open(orders, "A");

  redis({"ACL", "SETUSER", "default", "-psync", "-sync"});
  redis({"CLIENT", "KILL", "TYPE", "replica"});
  if (ending != "it is never promoted") {
    options.timeout = 1s;
    const knell::store_error error = error_of([&] { return bare().settle("A", "evt"); });
    CHECK_THAT(error.what(),
               mentions("127.0.0.1:" + std::to_string(replicas[0].port()) + " could be promoted"));
    CHECK(error.may_have_written());
  }
  // SYNC stays forbidden. A replica that has just been refused PSYNC tries it, and would then confirm
  // nothing.
  if (ending == "it reconnects") redis({"ACL", "SETUSER", "default", "+psync"});
  if (ending == "it dies") replicas[0].crash();
  CHECK(succeeded(orders.settle("A", "evt")));
  if (ending == "it reconnects")
    CHECK_THAT(replicas[0]({"ZRANGE", "knell:{ledger:orders}:index", "0", "-1"}),
               mentions("state:settled A"));
}

TEST_CASE_METHOD(on_redis, "a Sentinel that hangs is asked once and then left alone", "[degraded]") {
  const redis_sentinel sentinel(redis);
  relay hanging(sentinel.port());
  url = "redis://shop";
  options = {.timeout = 10 * patience, .sentinels = {redis_url(hanging.port()), sentinel.url()}};
  const bool hangs_from_the_start = GENERATE(false, true);
  hanging.silent = hangs_from_the_start;
  knell::ledger& orders = bare();
  hanging.silent = true;

  // A new connection asks where the primary is, and its first write asks every Sentinel.
  const auto began = std::chrono::steady_clock::now();
  for (const char* const key : {"A", "B", "C"}) {
    open(orders, key);
    redis({"CLIENT", "KILL", "TYPE", "normal"});
  }
  CHECK(std::chrono::steady_clock::now() - began < patience);
  CHECK(hanging.connections == (hangs_from_the_start ? 1 : 2));
}

TEST_CASE_METHOD(on_redis, "a Sentinel that does not list its replicas is refused before any write",
                 "[degraded]") {
  const redis_sentinel sentinel(redis);
  sentinel(
      {"ACL", "SETUSER", "old", "on", ">secret", "+sentinel|master", "+sentinel|get-master-addr-by-name"});
  url = "redis://shop";
  options.sentinels = {"redis://old:secret@127.0.0.1:" + std::to_string(sentinel.port())};
  CHECK_THROWS_WITH(connect(), mentions("+sentinel|replicas"));
  options.may_lose_writes = true;
  open(bare(), "A");
}

TEST_CASE_METHOD(replicated, "a store follows a Sentinel's failover and keeps what replicas confirmed",
                 "[degraded]") {
  add_replica(redis.port());
  add_replica(redis.port());
  const redis_sentinel sentinel(redis, redis_sentinel::soon);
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
  CHECK(until_answered([&] { return orders.settle("A", "evt"); }) == duplicate);
  wait_until("a write is confirmed again", [&, n = 0]() mutable {
    return !knell::detail::attempt([&] { static_cast<void>(orders.open(std::to_string(++n), 24h)); });
  });
  run(1h, orders);
  CHECK(sorted(log) == strings{"release C", "ship A", "ship B"});
  wait_until("hints come from the new primary", [&, due = clock.now() + 1h]() mutable {
    const knell::time_point last = std::exchange(due, due - 1ms);
    const std::string key = std::to_string(due.time_since_epoch().count());
    REQUIRE(succeeded(until_answered([&] { return orders.open(key, due); })));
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
