// A redis_store's keys, the settings that it refuses, its errors and its stored formats.
#include <chrono>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/stores/redis/layout.hpp>
#include <knell/detail/stores/redis/settings.hpp>
#include <knell/ledger.hpp>
#include <knell/store/redis.hpp>

#include "support/format_debts.hpp"
#include "support/format_leftovers.hpp"
#include "support/format_scenario.hpp"
#include "support/on_redis.hpp"

using namespace std::chrono_literals;
using namespace std::string_literals;
using knell::state;
using knell::store_fault;
using enum knell::verdict;
using namespace support;

namespace {

std::string redis_key(const std::string& part) { return "knell:{ledger:orders}:" + part; }

strings lines_of(const std::string& text) {
  strings lines;
  std::istringstream in(text);
  for (std::string line; std::getline(in, line);) lines.push_back(line);
  return sorted(lines);
}

}  // namespace

TEST_CASE_METHOD(on_redis, "a topic's keys share a hash tag and none has an expiry", "[redis]") {
  options.prefix = "shop";
  knell::ledger& orders = full({.worker = {.retention = 1h}}, "a}b{\"%");
  REQUIRE(orders.open("{other}", 30min, "payload") == won);
  const std::string stem = "shop:{ledger:a%7db%7b%22%25}:";
  CHECK(lines_of(redis({"KEYS", "*"})) ==
        strings{stem + "index", stem + "meta", stem + "payloads", stem + "records", stem + "wakeups"});
  CHECK_THAT(redis({"INFO", "keyspace"}), mentions("expires=0"));
  CHECK(redis({"ZRANGE", stem + "wakeups", "0", "-1"}) == "e0000000500001700001800000000 {other}");
  run(2h, orders);
  CHECK(redis({"KEYS", "*"}) == stem + "meta");

  options.prefix = GENERATE("", "{shop}");
  CHECK_THROWS_WITH(connect(), mentions("prefix"));
}

TEST_CASE_METHOD(on_redis, "an eviction policy that can drop records is refused at connect", "[redis]") {
  for (const std::string policy :
       {"volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl", "noeviction"}) {
    redis({"CONFIG", "SET", "maxmemory-policy", policy});
    CHECK_NOTHROW(connect());
  }
  knell::ledger& running = bare();
  for (const std::string policy : {"allkeys-lru", "allkeys-lfu", "allkeys-random"}) {
    redis({"CONFIG", "SET", "maxmemory-policy", policy});
    CHECK_THROWS_WITH(connect(), mentions("maxmemory-policy is " + policy));
  }
  redis({"CLIENT", "KILL", "TYPE", "normal"});
  CHECK_THROWS_WITH(running.find("A"), mentions("can drop records"));
}

TEST_CASE_METHOD(on_redis, "a Redis that can lose an acknowledged write is refused unless that is accepted",
                 "[redis]") {
  const auto [name, value] =
      GENERATE(table<std::string, std::string>({{"appendonly", "no"},
                                                {"appendfsync", "everysec"},
                                                {"appendfsync", "no"},
                                                {"no-appendfsync-on-rewrite", "yes"}}));
  knell::ledger& running = bare();
  open(running, "A");
  redis({"CONFIG", "SET", name, value});
  const std::string cause = name + " is " + value;
  CHECK_THROWS_WITH(connect(), mentions(cause) && mentions("may_lose_writes"));

  // A running store learns of it from the answer to its next write, and then writes no more.
  for (const char* const key : {"B", "C"}) {
    const knell::store_error error = error_of([&] { return running.open(key, 1h); });
    CHECK_THAT(error.what(), mentions(cause));
    CHECK(error.may_have_written() == (*key == 'B'));
  }
  options.may_lose_writes = true;
  open(bare(), "C");
}

TEST_CASE_METHOD(on_redis, "a running store notices an eviction policy that can drop records", "[redis]") {
  knell::ledger& running = bare();
  open(running, "A");
  redis({"CONFIG", "SET", "maxmemory-policy", "allkeys-lru"});
  CHECK_THROWS_WITH(running.settle("A", "evt"), mentions("maxmemory-policy is allkeys-lru"));
}

TEST_CASE("a Redis that hides CONFIG is refused unless that is accepted", "[redis]") {
  const bool is_renamed = GENERATE(false, true);
  on_redis hosted(is_renamed ? strings{"--rename-command", "CONFIG", ""} : strings{});
  if (!is_renamed) hosted.redis({"ACL", "SETUSER", "default", "-config"});
  CHECK_THROWS_WITH(hosted.connect(), mentions("appendfsync") && mentions("+config|get"));
  hosted.options.may_lose_writes = true;
  open(hosted.bare(), "A");
}

TEST_CASE("a Redis is refused until it has first written its append-only file", "[redis]") {
  const bool had_one = GENERATE(false, true);
  const bool waits_for_a_snapshot = GENERATE(false, true);
  on_redis late({"--appendonly", had_one ? "yes" : "no"});
  const redis_server& redis = late.redis;
  redis({"SET", "slow to save", ""});
  if (had_one) redis({"CONFIG", "SET", "appendonly", "no"});
  redis({"CONFIG", "SET", "rdb-key-save-delay", "100000000"});
  if (waits_for_a_snapshot) redis({"BGSAVE"});
  redis({"CONFIG", "SET", "appendonly", "yes"});
  CHECK_THROWS_WITH(late.connect(), mentions("first rewrite") && mentions("aof_rewrite_in_progress"));

  // These end the slow child, which would outlive the server.
  redis({"CONFIG", "SET", "rdb-key-save-delay", "0"});
  redis({"CONFIG", "SET", "appendonly", "no"});
  redis.wipe();
  redis({"CONFIG", "SET", "appendonly", "yes"});
  redis.await_rewrite();
  open(late.bare(), "A");
}

TEST_CASE_METHOD(on_redis, "a Redis with WAITAOF cannot pass a first rewrite off as one that was asked for",
                 "[redis]") {
  if (redis({"COMMAND", "INFO", "WAITAOF"}).empty()) return;
  knell::ledger& running = bare();
  open(running, "A");
  redis({"BGREWRITEAOF"});
  redis.await_rewrite();
  redis({"CONFIG", "SET", "appendonly", "no", "rdb-key-save-delay", "100000000"});
  redis({"CONFIG", "SET", "appendonly", "yes"});
  CHECK_THROWS_WITH(running.settle("A", "evt"), mentions("first rewrite"));
  CHECK_THROWS_WITH(running.open("B", 1h), mentions("first rewrite"));
  redis({"CONFIG", "SET", "appendonly", "no"});  // which ends the slow child
}

TEST_CASE_METHOD(on_redis, "a later rewrite of the append-only file stops no write", "[redis]") {
  knell::ledger& running = bare();
  open(running, "A");
  redis({"CONFIG", "SET", "rdb-key-save-delay", "100000000"});
  redis(GENERATE(strings{"BGREWRITEAOF"}, strings{"CONFIG", "SET", "auto-aof-rewrite-min-size", "1"}));
  const knell::detail::scope_exit end_the_child([&] { redis({"CONFIG", "SET", "appendonly", "no"}); });
  redis.await_answer({"INFO", "persistence"}, "aof_rewrite_in_progress:1");
  CHECK(running.settle("A", "evt") == won);
  open(bare(), "B");
}

TEST_CASE_METHOD(on_redis, "a Redis user who may not write is told so", "[redis]") {
  knell::ledger& orders = bare();
  open(orders, "A");
  redis({"ACL", "SETUSER", "default", GENERATE("-@write", "-@scripting", "resetkeys")});
  CHECK(error_of([&] { return orders.cancel("A"); }).fault() == store_fault::read_only);
}

TEST_CASE_METHOD(on_redis, "a flushed script cache is filled again", "[redis]") {
  knell::ledger& orders = full();
  open(orders, "A");
  stores.back().before_write = [&] { redis({"SCRIPT", "FLUSH"}); };
  CHECK(orders.settle("A", "evt") == won);
  CHECK(orders.poll() == 1);
}

TEST_CASE_METHOD(on_redis, "times that a double would merge stay apart and in order", "[redis]") {
  const knell::time_point middle(GENERATE(9'007'199'254'740'993us, -9'007'199'254'740'993us, 0us));
  clock.set(middle - 2us);
  knell::ledger& orders = full();
  for (const auto& [key, due] : {std::pair{"a", middle + 1us}, {"b", middle}, {"c", middle - 1us}}) {
    REQUIRE(orders.open(key, due) == won);
  }
  for (const char* next : {"release c", "release b", "release a"}) {
    clock.advance(1us);
    orders.poll();
    CHECK(std::exchange(log, {}) == strings{next});
  }
}

TEST_CASE_METHOD(on_redis, "a write that was drawn up before Redis lost its data is refused", "[redis]") {
  knell::ledger& orders = bare();
  knell::ledger& other = bare();
  open(orders, "A");
  stores.front().before_write = [&] {
    redis.wipe();
    REQUIRE(other.open("A", 0s) == won);
  };
  CHECK(orders.settle("A", "evt") == late);
}

TEST_CASE_METHOD(on_redis, "a Redis that is read-only is named and nothing is half written", "[redis]") {
  knell::ledger& orders = full();
  open(orders, "A", 0s);
  const private_port nobody;
  const auto [on, off] = GENERATE(table<strings, strings>({
      {{"CONFIG", "SET", "min-replicas-to-write", "1"}, {"CONFIG", "SET", "min-replicas-to-write", "0"}},
      {{"REPLICAOF", "127.0.0.1", "PORT"}, {"REPLICAOF", "NO", "ONE"}},
  }));
  strings command = on;
  if (command.back() == "PORT") command.back() = std::to_string(nobody.number);
  redis(command);
  for (const knell::store_error& error :
       {error_of([&] { return orders.open("B", 1h); }), error_of([&] { return orders.poll(); })}) {
    INFO(error.what());
    CHECK(error.fault() == store_fault::read_only);
    CHECK_FALSE(error.may_have_written());
  }
  redis(off);
  CHECK(redis({"ZCARD", redis_key("wakeups")}) == "1");
  CHECK(orders.poll() == 1);
}

TEST_CASE_METHOD(on_redis, "a script that fails halfway changes a record whole or not at all", "[redis]") {
  knell::ledger& orders = full({.worker = {.retention = 1h}});
  open(orders, "A");
  const bool after_the_record = GENERATE(false, true);
  stores.back().before_write = [&] {
    redis(after_the_record ? strings{"ACL", "SETUSER", "default", "-zrem"}
                           : strings{"SET", redis_key("payloads"), "no hash"});
  };
  const auto request = [&] {
    return after_the_record ? orders.cancel("A") : orders.open("B", 1min, "payload");
  };
  CHECK(error_of(request).may_have_written());
  redis({"ACL", "SETUSER", "default", "+zrem"});
  redis({"DEL", redis_key("payloads")});

  CHECK_FALSE(orders.find("B"));
  CHECK(orders.list(state::pending).items.size() == (after_the_record ? 0 : 1));
  run(2h, orders);
  CHECK(log == strings{"release A"});
  CHECK(redis({"EXISTS", redis_key("wakeups"), redis_key("records")}) == "0");
}

TEST_CASE_METHOD(on_redis, "text that is no record is set aside and the rest proceed", "[redis]") {
  knell::ledger& orders = full();
  for (const char* key : {"A", "B", "gone"}) open(orders, key);
  redis({"HSET", redis_key("records"), "A",
         GENERATE("", "junk", "0 0 never never pending 0 - x",
                  "99999999999999999999 0 never never pending 0 - x", "5 x y z pending 0 - x")});
  redis({"HDEL", redis_key("records"), "gone"});
  CHECK(error_of([&] { return orders.find("A"); }).fault() == store_fault::corrupt);
  run(1h, orders);
  CHECK(log == strings{"release B"});
  CHECK(reported("corrupt") == 1);
  CHECK(orders.parked().items.at(0).key == "A");
  CHECK(orders.drop("A", ""));
  CHECK(orders.list(state::pending).items.empty());
}

TEST_CASE_METHOD(on_redis, "a topic of a newer format is refused and left as it was", "[redis]") {
  knell::ledger& orders = full();
  open(orders, "A", 0s);
  CHECK(redis({"HGET", redis_key("meta"), "format"}) == "3");
  const std::string before = redis({"HGETALL", redis_key("records")});
  stores.back().before_write = [&] { redis({"HSET", redis_key("meta"), "format", "4"}); };
  CHECK(error_of([&] { return orders.settle("A", "evt"); }).fault() == store_fault::newer_format);
  CHECK_THROWS_WITH(full().poll(), mentions("format version is 4") && mentions("upgrade knell"));
  CHECK(redis({"HGETALL", redis_key("records")}) == before);
  redis({"HSET", redis_key("meta"), "format", "one"});
  CHECK(error_of([&] { return orders.find("A"); }).fault() == store_fault::corrupt);
}

TEST_CASE_METHOD(on_redis, "the URL's user and password and database hold after a reconnect", "[redis]") {
  // It lacks the channel, since hints are no reason to fail.
  redis({"ACL", "SETUSER", "sh:op", "on", ">p@ss/w%rd", "resetchannels", "~knell:*", "+@read", "+@write",
         "+@scripting", "+@connection", "+@pubsub", "+select", "+time", "+info", "+cluster|slots",
         "+config|get", "-flushall", "-flushdb"});
  set_url("sh%3Aop:p@ss/w%25rd", "/3");
  knell::ledger& orders = full();
  open(orders, "A");
  CHECK(redis({"CLIENT", "KILL", "USER", "sh:op"}) == "1");
  run(30min, orders);
  CHECK(log == strings{"release A"});
  CHECK_THAT(redis({"INFO", "keyspace"}), mentions("db3:") && !mentions("db0:"));

  set_url("sh%3Aop:p@ss/w%25rd", "/99");
  CHECK_THROWS_WITH(connect(), mentions("DB index is out of range"));
  set_url("sh%3Aop:p@ss/w%25rd");
  redis({"ACL", "SETUSER", "sh:op", "-info"});
  CHECK_THROWS_WITH(connect(), mentions("check_eviction"));
  options.check_eviction = false;
  CHECK_THROWS_WITH(connect(), mentions("allow INFO"));
  options.may_lose_writes = true;
  open(bare(), "A");
}

TEST_CASE_METHOD(on_redis, "a user who may only read can peek at what has run out", "[redis]") {
  open(bare(), "A", 0s);
  redis({"ACL", "SETUSER", "reader", "on", ">secret", "~knell:*", "+@read", "+@scripting", "+@connection",
         "+time", "+info", "+cluster|slots", "+config|get"});
  set_url("reader:secret");
  knell::ledger& reader = bare();
  CHECK(must(reader.peek("A")).state == state::pending);
  CHECK(reader.peek(state::pending).items.size() == 1);
  CHECK_THROWS_AS(reader.find("A"), knell::store_error);
}

TEST_CASE("no error shows the Redis password", "[redis]") {
  on_redis guarded({"--requirepass", "right"});
  CHECK_THROWS_WITH(guarded.connect(), mentions("NOAUTH"));
  guarded.set_url(GENERATE(":right", "right", "default:right"));
  CHECK_NOTHROW(guarded.connect());
  guarded.set_url(":hunter");
  CHECK_THROWS_WITH(guarded.connect(), mentions("WRONGPASS") && !mentions("hunter"));

  on_redis quoting({"--rename-command", "AUTH", ""});
  quoting.set_url(":hunter");
  CHECK_THROWS_WITH(quoting.connect(), mentions("AUTH failed") && !mentions("hunter"));
}

TEST_CASE("a Redis URL is read whole or refused without being shown", "[redis]") {
  using knell::detail::redis::read_url;
  CHECK(read_url("redis://cache").server.name() == "cache:6379");
  CHECK(read_url("rediss://[::1]:7/").server.name() == "[::1]:7");
  CHECK(read_url("redis://:%00%ff@cache").password == "\0\xFF"s);
  const auto [url, cause] = GENERATE(table<std::string, std::string>({
      {"", "another scheme"},
      {"http://:hunter@cache", "another scheme"},
      {"redis://:hunter@", "no host"},
      {"redis://shop:hunter", "port"},
      {"redis://:hunter@cache:65536", "port"},
      {"redis://:hunter@cache:", "port"},
      {"redis://:hunter@[::1", "no ]"},
      {"redis://:hunter@[[]", "odd character"},
      {"redis://:hunter@cache\n", "odd character"},
      {"redis://:hunter@cache/-1", "database"},
      {"redis://:hunter%4@cache", "two hex digits"},
      {"redis://cache?password=hunter", "query"},
  }));
  CHECK_THROWS_WITH(read_url(url), mentions(cause) && !mentions("hunter"));
}

TEST_CASE_METHOD(on_redis, "write a Redis fixture", "[.]") {
  const std::string name = "format-" + std::to_string(knell::detail::format) + ".redis.rdb";
  std::cout << name << ' ' << format_scenario::write(*this) << '\n';
  redis({"SAVE"});
  std::filesystem::copy_file(redis.file("dump.rdb"), name);
}

TEST_CASE("the records of every released Redis format open whole and carry on", "[redis]") {
  const auto [name, parked_key] = GENERATE(
      table<std::string, std::string>({{"format-1.redis.rdb", "3b36abd1ccc59a13378896975417722bddda7405"},
                                       {"format-2.redis.rdb", "1ece7ad9fe7d673cc73853b45417722bddda7405"},
                                       {"format-3.redis.rdb", "f2ec3b126c0158889327fb205417722bddda7405"}}));
  on_redis restored({}, std::filesystem::path(KNELL_FIXTURES) / name);
  format_scenario::check_histories(restored, name);
  format_scenario::check(restored, parked_key);
}

TEST_CASE_METHOD(on_redis, "write the Redis leftovers", "[.]") {
  const std::string name = "leftovers-" + std::to_string(knell::detail::format) + ".redis.rdb";
  format_leftovers::write(*this);
  redis({"SAVE"});
  std::filesystem::copy_file(redis.file("dump.rdb"), name);
  format_leftovers::write_outcome(*this, name);
}

TEST_CASE("what format 2 or 3 left unfinished in Redis ends with the same effects", "[redis]") {
  const std::string name = GENERATE("leftovers-2.redis.rdb", "leftovers-3.redis.rdb");
  on_redis restored({}, std::filesystem::path(KNELL_FIXTURES) / name);
  format_leftovers::check(restored, name);
}

TEST_CASE_METHOD(on_redis, "write the Redis debts", "[.]") {
  const std::string name = "debts-" + std::to_string(knell::detail::format) + ".redis.rdb";
  format_debts::write(*this, name);
  redis({"SAVE"});
  std::filesystem::copy_file(redis.file("dump.rdb"), name);
}

TEST_CASE("what format 2 or 3 owed in Redis is paid under the same keys", "[redis]") {
  const std::string name = GENERATE("debts-2.redis.rdb", "debts-3.redis.rdb");
  on_redis restored({}, std::filesystem::path(KNELL_FIXTURES) / name);
  format_debts::check(restored, name);
}

TEST_CASE_METHOD(on_redis, "a Redis that is emptied under running ledgers is reported by each", "[redis]") {
  knell::ledger& first = full();
  knell::ledger& second = full();
  open(first, "A");
  REQUIRE(second.settle("A", "payment") == won);
  redis({"FLUSHDB"});
  open(first, "A");
  CHECK(reported("vanished from its store") == 1);
  second.poll();
  CHECK(reported("vanished from its store") == 2);
  run(1h, first, second);
  CHECK(errors.size() == 2);
}

TEST_CASE("a read of an older format in Redis migrates nothing", "[redis]") {
  const std::string format = GENERATE("1", "2");
  on_redis old({}, std::filesystem::path(KNELL_FIXTURES) / ("leftovers-" + format + ".redis.rdb"));
  knell::ledger tickets{old.new_store(), "tickets"};
  CHECK((tickets.peek("kept") && tickets.find("bare") && !tickets.list(state::pending).items.empty()));
  CHECK(old.redis({"HGET", "knell:{ledger:tickets}:meta", "format"}) == format);
  CHECK(tickets.cancel("kept") == conflict);
  CHECK(old.redis({"HGET", "knell:{ledger:tickets}:meta", "format"}) == "3");
}
