// A postgres_store's schema, its plans, its errors and its stored formats.
#include <array>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <future>
#include <iostream>
#include <latch>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <knell/detail/stores/postgres/connection.hpp>
#include <knell/detail/stores/postgres/conninfo.hpp>
#include <knell/detail/stores/postgres/schema.hpp>
#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>

#include "support/format_debts.hpp"
#include "support/format_leftovers.hpp"
#include "support/format_scenario.hpp"
#include "support/on_postgres.hpp"
#include "support/relay.hpp"

using namespace std::chrono_literals;
using namespace std::string_literals;
using knell::state;
using knell::store_fault;
using enum knell::verdict;
using namespace support;

TEST_CASE_METHOD(on_postgres, "times are timestamptz that plain SQL reads in any zone", "[postgres]") {
  REQUIRE(admin("SHOW timezone") != "UTC");
  knell::ledger& orders = bare();
  open(orders, "A", 30min + 1us);
  REQUIRE(orders.open("B", knell::never) == won);
  admin("SET timezone = 'UTC'; SET datestyle = 'ISO'");
  CHECK(admin("SELECT encode(key, 'escape'), state, due, pg_typeof(wake_at) FROM knell_records "
              "WHERE kind = 'ledger' AND topic = 'orders' ORDER BY key") ==
        "A|pending|2023-11-14 22:43:20.000001+00|timestamp with time zone B|pending|infinity|timestamp with "
        "time zone");
}

TEST_CASE_METHOD(on_postgres, "instances that start together on an empty database all start", "[postgres]") {
  std::array<std::future<knell::verdict>, 5> starters;
  std::latch ready(starters.size());
  for (auto& starter : starters) {
    starter = std::async(std::launch::async, [&] {
      ready.arrive_and_wait();
      const auto store = connect();
      return knell::ledger(*store, "orders").open("A", 1h);
    });
  }
  int wins = 0;
  for (auto& starter : starters) wins += await(std::move(starter)) == won ? 1 : 0;
  CHECK(wins == 1);
}

TEST_CASE_METHOD(on_postgres, "an instance waits for another that is creating the schema", "[postgres]") {
  const pg_connection first(url);
  first("BEGIN; " + knell::postgres_store::schema_sql());
  auto second = std::async(std::launch::async, connect);
  wait_for_a_lock_wait();
  first("COMMIT");
  CHECK(knell::ledger(*second.get(), "orders").open("A", 1h) == won);
}

TEST_CASE_METHOD(on_postgres, "a role without DDL rights runs on the printed schema", "[postgres]") {
  admin("DROP ROLE IF EXISTS shop; CREATE ROLE shop LOGIN; GRANT USAGE ON SCHEMA public TO shop");
  connect = [&] {
    return std::make_shared<knell::postgres_store>(postgres_url(server.process().port(), "shop"));
  };
  CHECK_THROWS_WITH(connect(), mentions("permission denied") && mentions("schema_sql()"));

  for (int times = 0; times < 2; ++times) admin(knell::postgres_store::schema_sql());
  admin("GRANT SELECT ON knell_format, knell_rows, knell_topics TO shop");
  knell::ledger& orders = full({.worker = {.retention = 1h}});
  CHECK(error_of([&] { return orders.open("A", 1h); }).fault() == store_fault::read_only);
  admin("GRANT INSERT, UPDATE, DELETE ON knell_rows, knell_topics TO shop");
  open(orders, "A");
  run(2h, orders);
  CHECK(log == strings{"release A"});
  CHECK_FALSE(orders.find("A"));
}

TEST_CASE_METHOD(on_postgres, "a newer format is refused at the start and under a running instance",
                 "[postgres]") {
  knell::ledger& orders = full();
  open(orders, "A", 0s);
  const std::string before = admin("SELECT r FROM knell_records r");
  stores.back().before_write = [&] {
    admin("CREATE OR REPLACE VIEW knell_format AS SELECT 4 AS version, 1::bigint AS identity");
  };
  CHECK(error_of([&] { return orders.settle("A", "evt"); }).fault() == store_fault::newer_format);
  CHECK(error_of([&] { return orders.poll(); }).fault() == store_fault::newer_format);
  CHECK(admin("SELECT r FROM knell_records r") == before);

  admin("ALTER TABLE knell_rows RENAME body TO contents");
  CHECK_THROWS_WITH(orders.find("A"), mentions("format version is 4") && mentions("upgrade knell"));
  CHECK(error_of(connect).fault() == store_fault::newer_format);
  knell::postgres_store borrowed{admin.get()};
  CHECK(error_of([&] { return knell::ledger(borrowed, "orders").find("A"); }).fault() ==
        store_fault::newer_format);
}

TEST_CASE_METHOD(on_postgres, "a schema that has gone is named and not quietly made again", "[postgres]") {
  knell::ledger& orders = bare();
  admin("DROP TABLE knell_rows CASCADE");
  CHECK_THROWS_WITH(orders.find("A"), mentions("\"knell_rows\" does not exist"));
}

TEST_CASE_METHOD(on_postgres, "a row damaged by SQL is set aside and the rest proceed", "[postgres]") {
  knell::ledger& orders = full();
  for (const char* key : {"A", "B"}) open(orders, key);
  const std::string damage =
      GENERATE("body = ''", "state = ''", "payload = 'x'", "due = '-infinity'", "due = '294276-01-01'");
  admin("UPDATE knell_rows SET wake_at = '-infinity', " + damage + " WHERE key = 'A'");
  run(1h, orders);
  CHECK(log == strings{"release B"});
  CHECK(orders.parked().items.at(0).key == "A");
  CHECK(orders.drop("A", ""));
}

TEST_CASE_METHOD(on_postgres, "no plan makes a poll take more than its limit", "[postgres]") {
  bare().open_many(numbered_orders(50, 0s));
  admin(
      "SET enable_material = off; SET enable_hashagg = off; SET enable_sort = off; SET enable_tidscan = off; "
      "SET enable_hashjoin = off; SET enable_mergejoin = off");
  // Statistics that promise one row make a rescan look cheap.
  admin("UPDATE pg_class SET reltuples = 1, relpages = 100 WHERE relname = 'knell_rows'");
  knell::postgres_store misled{admin.get()};
  knell::ledger orders{misled, "orders", {.clock = clock}};
  CHECK(orders.poll(3) == 3);
  CHECK(admin("SELECT count(*) FROM knell_records WHERE state = 'expired'") == "3");
}

TEST_CASE_METHOD(on_postgres, "no operation reads the whole table whatever the statistics say",
                 "[direct_postgres]") {
  {
    const auto store = server.open(server.port(), {.max_connections = 1});
    knell::ledger orders{*store, "orders", {.clock = clock, .worker = {.retention = 0s}}};
    orders.on(state::expired, "release", note());
    admin("ALTER TABLE knell_rows SET (autovacuum_enabled = off)");
    if (GENERATE(false, true)) admin("VACUUM ANALYZE knell_rows");
    for (const int round : up_to(20)) {
      open(orders, "A", 0s);
      REQUIRE(orders.poll() == 1);
      if (round == 0) orders.open_many(numbered_orders(3000, 1h));
      REQUIRE(orders.reschedule("7", t0 + 2h + (round * 1s)) == won);
      REQUIRE(orders.list(state::pending, "5", 2).items.size() == 2);
      REQUIRE(orders.stats().parked_records == 0);
    }
  }
  // A session reports its counts at the latest when it ends.
  wait_until("the counts are in",
             [&] { return admin("SELECT sum(n_tup_del) FROM pg_stat_user_tables") == "20"; });
  CHECK(std::stoi(admin("SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) "
                        "FROM pg_stat_user_tables WHERE relname = 'knell_rows'")) < 3000);
}

TEST_CASE_METHOD(on_postgres, "a statement of its own that loses a deadlock is run again", "[postgres]") {
  knell::ledger& orders = bare();
  const pg_connection user(direct_url);
  knell::postgres_store lent{user.get()};
  knell::ledger joined{lent, "orders", {.clock = clock}};
  open(orders, "the topic's first");
  user("BEGIN; SET deadlock_timeout = '1min'");
  open(joined, "1");
  auto both = std::async(std::launch::async, [&] { return orders.open_many(numbered_orders(2, 1h)); });
  wait_for_a_lock_wait();
  const knell::verdict users = joined.open("0", 1h);
  user("COMMIT");
  CHECK(both.get() == std::vector{users == won ? duplicate : won, duplicate});
}

TEST_CASE_METHOD(on_postgres, "a read-only server is named and left for a new connection",
                 "[direct_postgres]") {
  const auto read_only = [&](const std::string& on) {
    admin("ALTER ROLE postgres SET default_transaction_read_only = " + on);
  };
  bare();
  read_only("on");
  knell::ledger& orders = bare();
  read_only("off");
  CHECK(error_of([&] { return orders.open("A", 1h); }).fault() == store_fault::read_only);
  CHECK(orders.open("A", 1h) == won);
}

TEST_CASE_METHOD(on_postgres, "a host that is silent for the whole timeout is passed over for the next",
                 "[direct_postgres]") {
  relay dead(server.port());
  dead.silent = true;
  const std::string ports = std::to_string(dead.port()) + "," + std::to_string(server.port());
  knell::postgres_store store{"host=127.0.0.1,127.0.0.1 user=postgres port=" + ports, {.timeout = 1s}};
  CHECK(knell::ledger(store, "orders").open("A", 1h) == won);
  CHECK(dead.connections == 1);
}

TEST_CASE_METHOD(on_postgres, "keepalives begin after a minute unless the string says otherwise",
                 "[direct_postgres]") {
  const auto idle_seconds = [](const std::string& conninfo) {
    const knell::detail::postgres::connection db(conninfo, knell::detail::time_limit(patience));
    int seconds = 0;
    socklen_t size = sizeof seconds;
    getsockopt(PQsocket(db.handle()), IPPROTO_TCP, TCP_KEEPIDLE, &seconds, &size);
    return seconds;
  };
  CHECK(idle_seconds(url) == 60);
  CHECK(idle_seconds(url + "&keepalives_idle=7") == 7);
}

TEST_CASE_METHOD(on_postgres, "a store behind a pooler leaves nothing on the pooler's sessions", "[pooled]") {
  knell::postgres_store store{url};
  CHECK_FALSE(store->subscribe({"ledger", "orders"}, [](knell::time_point) {}));
  knell::ledger orders{store, "orders"};
  for (const int i : up_to(10)) open(orders, std::to_string(i));
  const pg_connection next_client(url);
  for (int turn = 0; turn < 10; ++turn) {
    CHECK(next_client("SELECT current_setting('enable_seqscan'), count(*) FROM pg_prepared_statements") ==
          "on|0");
  }
}

TEST_CASE_METHOD(on_postgres, "no error shows the password", "[direct_postgres]") {
  admin("SET password_encryption = 'scram-sha-256'");
  admin("DROP ROLE IF EXISTS guarded; CREATE ROLE guarded SUPERUSER LOGIN PASSWORD 'p@ss/w\\ord'");
  const std::string port = std::to_string(server.port());
  const std::string at = "@127.0.0.1:" + port + "/postgres";
  CHECK_NOTHROW(knell::postgres_store("postgresql://guarded:p%40ss%2Fw%5Cord" + at));
  CHECK_THROWS_WITH(knell::postgres_store("postgresql://guarded:hunter" + at),
                    mentions("password authentication failed") && !mentions("hunter"));

  const std::string host = "host=127.0.0.1 port=" + port;
  for (const std::string& malformed : strings{
           "postgresql://guarded:%zzhunter" + at, "postgresql://guarded:a@hunter" + at,
           "postgresql://localhost:hunter/a" + at, "postgresql://localhost:123/hunter" + at,
           "postgress://guarded:hunter" + at, "postgresql://guarded:hunter@[::1", host + " password=a hunter",
           host + " dbname= password=hunter", host + " password='hunter", host + "\0 password=hunter"s}) {
    INFO(malformed);
    CHECK_THROWS_WITH(knell::detail::postgres::checked_conninfo(malformed),
                      mentions("is malformed") && !mentions("hunter"));
  }
  CHECK_THROWS_AS(knell::postgres_store(host + " password=a hunter"), std::invalid_argument);
  CHECK_THROWS_AS(knell::postgres_store(url, {.listen_on = host + " password=a hunter"}),
                  std::invalid_argument);
}

TEST_CASE_METHOD(on_postgres, "large payloads pass through libpq's TLS", "[direct_postgres]") {
  const std::string stem = server.process().file("data/server");
  output_of({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes",
             "-subj", "/CN=127.0.0.1", "-keyout", stem + ".key", "-out", stem + ".crt"},
            "postgres");
  admin("ALTER SYSTEM SET ssl = on");
  server.restart();
  knell::postgres_store store{"host=127.0.0.1 user=postgres sslmode=verify-full port=" +
                              std::to_string(server.port()) + " sslrootcert=" + stem + ".crt"};
  knell::ledger orders{store, "orders"};
  for (const std::size_t size : {std::size_t{9000}, std::size_t{16'000}, knell::max_payload_size}) {
    REQUIRE(orders.open(std::to_string(size), 1h, std::string(size, 'x')) == won);
    CHECK(must(orders.find(std::to_string(size))).payload.size() == size);
  }
}

namespace {

void dump(const on_postgres& from, const std::string& name) {
  REQUIRE_FALSE(std::filesystem::exists(name));
  output_of({"sh", "-c", R"("$0" --no-owner --no-privileges --inserts "$1" | grep -v '^\\' >"$2")",
             postgres_program("pg_dump"), from.direct_url, name});
}

// The fixtures are dumps of PostgreSQL 15, whose view has an option that earlier versions lack.
void restore(on_postgres& into, const std::string& name) {
  std::string sql = text_of(std::filesystem::path(KNELL_FIXTURES) / name);
  const std::string option = " WITH (security_invoker='true')";
  const std::size_t at = sql.find(option);
  if (at != std::string::npos && PQserverVersion(into.admin.get()) < 150'000) sql.erase(at, option.size());
  into.admin(sql);
}

}  // namespace

TEST_CASE_METHOD(on_postgres, "write a PostgreSQL fixture", "[.]") {
  const std::string name = "format-" + std::to_string(knell::detail::format) + ".postgres.sql";
  std::cout << name << ' ' << format_scenario::write(*this) << '\n';
  dump(*this, name);
}

TEST_CASE_METHOD(on_postgres, "write the PostgreSQL leftovers", "[.]") {
  const std::string name = "leftovers-" + std::to_string(knell::detail::format) + ".postgres.sql";
  format_leftovers::write(*this);
  dump(*this, name);
  format_leftovers::write_outcome(*this, name);
}

TEST_CASE_METHOD(on_postgres, "what format 2 or 3 left unfinished in PostgreSQL ends with the same effects",
                 "[postgres]") {
  const std::string name = GENERATE("leftovers-2.postgres.sql", "leftovers-3.postgres.sql");
  restore(*this, name);
  format_leftovers::check(*this, name);
}

TEST_CASE_METHOD(on_postgres, "the records of every released PostgreSQL format open whole and carry on",
                 "[postgres]") {
  const auto [name, parked_key] = GENERATE(table<std::string, std::string>(
      {{"format-1.postgres.sql", "690a687bbe236bcd5331a75c5417722bddda7405"},
       {"format-2.postgres.sql", "a96db863652e73ab889a4d815417722bddda7405"},
       {"format-3.postgres.sql", "e4bf73c8467f4f73b93726445417722bddda7405"}}));
  restore(*this, name);
  format_scenario::check_histories(*this, name);
  format_scenario::check(*this, parked_key);
}

TEST_CASE_METHOD(on_postgres, "a final state is listed whole by walks of the key that stop short",
                 "[direct_postgres]") {
  knell::ledger& orders = bare();
  const auto key_at = [](int position) { return std::to_string(100'000 + position); };
  for (const int part : up_to(3)) {
    std::vector<knell::opening> some;
    for (const int i : up_to(7000)) some.push_back({key_at((part * 7000) + i + 1), 1h});
    orders.open_many(some);
  }
  // A walk is 10,000 keys, so one of these is a walk's last, and the second walk ends on none of them.
  const strings paid{key_at(1), key_at(9999), key_at(10'000), key_at(10'001), key_at(21'000)};
  for (const std::string& key : paid) REQUIRE(orders.settle(key, "payment") == won);

  const auto listed = [&](state wanted, std::size_t limit) {
    strings keys;
    knell::page<knell::record> page;
    do {
      page = orders.list(wanted, page.next, limit);
      REQUIRE(page.items.size() <= limit);
      for (const knell::record& each : page.items) keys.push_back(each.key);
    } while (!page.next.empty());
    return keys;
  };
  for (const std::size_t limit : {1U, 2U, 3U, 100U}) CHECK(listed(state::settled, limit) == paid);
  CHECK(listed(state::expired, 100).empty());
  CHECK(orders.list(state::expired).next.empty());
  REQUIRE(orders.cancel(key_at(20'999)) == won);
  CHECK(orders.list(state::cancelled).items.size() == 1);
  CHECK(errors.empty());
}

TEST_CASE_METHOD(on_postgres, "write the PostgreSQL debts", "[.]") {
  const std::string name = "debts-" + std::to_string(knell::detail::format) + ".postgres.sql";
  format_debts::write(*this, name);
  dump(*this, name);
}

TEST_CASE_METHOD(on_postgres, "what format 2 or 3 owed in PostgreSQL is paid under the same keys",
                 "[postgres]") {
  const std::string name = GENERATE("debts-2.postgres.sql", "debts-3.postgres.sql");
  restore(*this, name);
  format_debts::check(*this, name);
}
