// A postgres_store on the user's connection, inside the user's transactions and outside them. All but the
// [native] tests also run through a sql_store. stores/joining_test.cpp has what every SQL store promises.
#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <stdexcept>
#include <string>

#include <knell/detail/stores/postgres/schema.hpp>
#include <knell/ledger.hpp>
#include <knell/store/postgres.hpp>
#include <knell/thread_driver.hpp>

#include "support/exactly_once.hpp"
#include "support/joining.hpp"
#include "support/lending.hpp"
#include "support/on_postgres.hpp"
#include "support/relay.hpp"

using namespace std::chrono_literals;
using knell::state;
using knell::store_fault;
using enum knell::verdict;
using namespace support;

namespace {

struct lending : on_postgres {
  relay network{server.port()};
  pg_connection sql{server.url(network.port())};
  std::unique_ptr<knell::store> lent = lend(sql);
  knell::store& store = *lent;
  joined_ledgers joined{*this};
  knell::ledger orders = joined.on(store, {.clock = clock});

  lending() { sql("CREATE TABLE orders (id int PRIMARY KEY)"); }
};

}  // namespace

TEST_CASE_METHOD(lending, "a rollback leaves no trace of an open and none of the schema made for it",
                 "[postgres][native]") {
  sql("BEGIN");
  open(orders, "A", 0s);
  sql("ROLLBACK");
  CHECK(sql("SELECT count(*) FROM pg_class WHERE relname LIKE 'knell%'") == "0");
  CHECK_FALSE(orders.find("A"));
  CHECK(full().poll() == 0);
}

TEST_CASE_METHOD(lending, "a joined open looks its key up once, and needs no second connection from a pooler",
                 "[postgres][native]") {
  watched_store& own = new_store();
  knell::ledger home{own, "orders"};
  open(home, "A");
  own.dead = true;
  const auto lookups = [&] {
    return std::stoi(sql("SELECT pg_stat_get_xact_numscans('knell_rows_pkey'::regclass)"));
  };
  sql("BEGIN");
  const int before = lookups();
  CHECK(home.in(store).open("B", 1h) == won);
  CHECK(lookups() - before == 1);
  CHECK(home.in(store).open("A", 1h) == duplicate);
  sql("COMMIT");
  CHECK(state_of(orders, "B") == state::pending);
}

TEST_CASE_METHOD(lending, "a settle is late by the server's clock in a transaction begun before the deadline",
                 "[postgres]") {
  knell::ledger on_server_time = joined.on(store, {});
  open(on_server_time, "A", 1h);
  const bool waits_for_a_lock = GENERATE(false, true);
  const pg_connection holder(url);
  sql("BEGIN");
  knell::ledger other{new_store(), "orders"};
  REQUIRE(other.reschedule("A", other.now() + 300ms) == won);
  REQUIRE(sql("SELECT now() < due FROM knell_records") == "t");

  const auto settle = [&] { return on_server_time.settle("A", "evt"); };
  if (waits_for_a_lock) holder("BEGIN; SELECT FROM knell_rows FOR UPDATE");
  auto answer = std::async(waits_for_a_lock ? std::launch::async : std::launch::deferred, settle);
  wait_until("it is due", [&] { return admin("SELECT clock_timestamp() >= due FROM knell_records") == "t"; });
  holder("COMMIT");
  CHECK(answer.get() == late);
  sql("COMMIT");
}

TEST_CASE_METHOD(lending, "only a locked record waits and no effect runs twice", "[postgres][native]") {
  knell::ledger& worker = bare();
  worker.on(state::expired, "release", note([&](const knell::effect& ran) {
              if (ran.key == "7") sql("BEGIN; SELECT FROM knell_rows WHERE key = '7' FOR UPDATE");
            }));
  worker.open_many(numbered_orders(500, 0s));
  run(23s, worker);
  CHECK(admin("SELECT encode(key, 'escape') FROM knell_records WHERE lease <> 0") == "7");
  sql("COMMIT");
  run(1h, worker, full());
  CHECK(log.size() == 500);
  CHECK(must(worker.find("7")).owed.empty());
  CHECK(errors.empty());
}

TEST_CASE_METHOD(lending, "many locked records at the head of the queue cost one refused write",
                 "[postgres][native]") {
  knell::ledger& worker = full();
  worker.open_many(numbered_orders(500, 0s));
  sql("BEGIN; SELECT FROM knell_rows FOR UPDATE");
  open(worker, "behind", 1s);
  clock.advance(1s);
  stores.back().rows_written = 0;
  CHECK(worker.poll() == 1);
  CHECK(log == strings{"release behind"});
  CHECK(stores.back().rows_written == 3);
  CHECK(worker.poll() == 0);
  CHECK(must(worker.next_wake()) > clock.now());
}

TEST_CASE_METHOD(lending, "closing an order takes two row writes", "[postgres][native]") {
  knell::ledger& worker = full();
  worker.open_many(numbered_orders(100, 30min));
  admin(R"(CREATE TABLE writes (key bytea);
           CREATE FUNCTION count_write() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO writes VALUES (NEW.key); RETURN NEW; END';
           CREATE TRIGGER counted AFTER INSERT OR UPDATE ON knell_rows
             FOR EACH ROW EXECUTE FUNCTION count_write())");
  run(1h, worker);
  CHECK(log.size() == 100);
  CHECK(admin("SELECT DISTINCT count(*) FROM writes GROUP BY key") == "2");
}

TEST_CASE_METHOD(lending, "a serialization failure reaches the user unretried", "[postgres][native]") {
  knell::ledger& other = bare();
  open(other, "A");
  sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM orders");
  REQUIRE(other.reschedule("A", t0 + 1h) == won);
  // By its old snapshot this is a duplicate, with nothing to write.
  const knell::store_error error = error_of([&] { return orders.reschedule("A", t0 + 30min); });
  CHECK(error.fault() == store_fault::busy);
  CHECK_FALSE(error.may_have_written());
  CHECK_THAT(error.what(), mentions("SQLSTATE 40001") && mentions("roll the transaction back"));
  CHECK_THROWS_WITH(orders.find("A"), mentions("transaction is aborted"));
  sql("ROLLBACK");
  CHECK(orders.reschedule("A", t0 + 30min) == won);
}

TEST_CASE_METHOD(lending,
                 "making a borrowed store and a ledger costs no round trip and a call leaves no state",
                 "[postgres][native]") {
  knell::ledger& home = bare();
  open(home, "first");
  sql("BEGIN");
  const std::string session =
      "SELECT name, setting FROM pg_settings UNION ALL SELECT name, '' FROM pg_prepared_statements";
  const std::string settings = sql(session);
  const int before = network.requests;
  knell::postgres_store brief{sql.get()};
  knell::ledger for_one_transaction = home.in(brief);
  CHECK(network.requests == before);
  open(for_one_transaction, "A");
  CHECK(network.requests == before + 2);
  CHECK(sql(session) == settings);
  CHECK(PQisnonblocking(sql.get()) == 0);
  CHECK_THROWS_AS(knell::postgres_store(static_cast<PGconn*>(nullptr)), std::invalid_argument);
}

TEST_CASE_METHOD(lending, "a connection with results unread is refused and keeps them",
                 "[postgres][native]") {
  REQUIRE(PQsendQuery(sql.get(), "SELECT 1") == 1);
  CHECK_THROWS_WITH(orders.find("A"), mentions("results unread"));
  CHECK(knell::detail::postgres::result(PQgetResult(sql.get())).bytes(0, 0) == "1");
}

TEST_CASE_METHOD(lending, "a lock that is held too long is named and the connection lives on",
                 "[postgres][native]") {
  open(orders, "A");
  admin("BEGIN; SELECT FROM knell_rows FOR UPDATE");
  const knell::postgres_options brief{.timeout = 300ms};
  const auto hasty = GENERATE(false, true) ? std::make_unique<knell::postgres_store>(sql.get(), brief)
                                           : std::make_unique<knell::postgres_store>(url, brief);
  knell::ledger blocked{*hasty, "orders", {.clock = clock}};
  const knell::store_error error = error_of([&] { return blocked.cancel("A"); });
  CHECK(error.fault() == store_fault::busy);
  CHECK_FALSE(error.may_have_written());
  CHECK_THAT(error.what(), mentions("longer than the timeout"));
  CHECK(admin("SELECT count(*) FROM pg_locks WHERE NOT granted") == "0");
  admin("COMMIT");
  CHECK(blocked.cancel("A") == won);
}

TEST_CASE_METHOD(lending, "a borrowed connection that fails is left for the user to reset",
                 "[postgres][native]") {
  open(orders, "A");
  watched_store hasty{
      std::make_shared<knell::postgres_store>(sql.get(), knell::postgres_options{.timeout = 300ms})};
  knell::ledger stranded{hasty, "orders", {.clock = clock}};
  sql("BEGIN");
  const bool silently = GENERATE(false, true);
  hasty.before_write = [&] {
    network.silent = silently;
    if (!silently) network.next_cut = relay::cut::at_reply;
  };
  CHECK_FALSE(error_of([&] { return stranded.cancel("A"); }).may_have_written());
  CHECK(PQstatus(sql.get()) == CONNECTION_BAD);
  CHECK_THROWS_WITH(stranded.find("A"), mentions("the connection is closed"));
  network.silent = false;
  PQreset(sql.get());
  CHECK(PQisnonblocking(sql.get()) == 0);
  CHECK(orders.cancel("A") == won);
}

TEST_CASE_METHOD(lending, "a driver does not spin on a due row that a transaction has locked",
                 "[postgres][native]") {
  knell::ledger& worker = bare();
  std::promise<void> released;
  worker.on(state::expired, "release", [&](const knell::effect&) { released.set_value(); });
  open(worker, "A", 0s);
  sql("BEGIN; SELECT FROM knell_rows FOR UPDATE");
  std::promise<void> fifth_turn;
  int turns = 0;
  const std::function<void()> count = [&, &watched = stores.back()] {
    if (++turns < 5) watched.after_next_wake = count;
    if (turns == 5) fifth_turn.set_value();
  };
  stores.back().after_next_wake = count;

  const auto began = std::chrono::steady_clock::now();
  const knell::thread_driver driver{worker};
  await(fifth_turn.get_future());
  CHECK(std::chrono::steady_clock::now() - began >= 2 * 20ms);
  sql("COMMIT");
  await(released.get_future());
}

TEST_CASE_METHOD(lending, "the user's commit wakes a driver", "[postgres]") {
  std::atomic<knell::time_point> heard{knell::never};
  const auto subscription =
      new_store().subscribe({"ledger", "orders"}, [&](knell::time_point wake) { heard = wake; });
  wait_until("it listens", [&] { return heard.load() != knell::never; });
  sql("BEGIN");
  open(orders, "A");
  sql("COMMIT");
  wait_until("it hears", [&] { return heard.load() >= t0; });
  CHECK(heard.load() == t0 + 30min);
}

TEST_CASE_METHOD(lending, "a role with only SELECT can peek at what has run out", "[postgres][native]") {
  open(orders, "A", 0s);
  admin(
      "DROP ROLE IF EXISTS reader; CREATE ROLE reader LOGIN; GRANT USAGE ON SCHEMA public TO reader; "
      "GRANT SELECT ON knell_format, knell_rows, knell_topics TO reader");
  knell::postgres_store read_only{postgres_url(server.process().port(), "reader")};
  check_only_peeks(knell::ledger(read_only, "orders"));
}

TEST_CASE_METHOD(on_postgres, "in() refuses another tenant's connection and creates nothing there",
                 "[direct_postgres]") {
  const std::string tenant = GENERATE("empty", "its own", "a copy");
  open(full(), "before the copy");
  const pg_connection sql(direct_url);
  sql("DROP SCHEMA IF EXISTS tenant CASCADE; CREATE SCHEMA tenant; SET search_path = tenant");
  if (tenant != "empty") sql(knell::postgres_store::schema_sql());
  if (tenant == "a copy")
    sql("INSERT INTO knell_topics TABLE public.knell_topics; CREATE OR REPLACE VIEW knell_format AS TABLE "
        "public.knell_format");
  const auto borrowed = lend(sql);
  const char* const no_schema = lends_as_sql() ? "does not exist" : "no schema of knell's";
  check_other_schema_is_refused(*this, *borrowed,
                                tenant == "empty" ? no_schema : "another database or schema", sql);
  CHECK(sql(tenant == "empty" ? "SELECT count(to_regclass('knell_rows'))"
                              : "SELECT count(*) FROM knell_rows") == "0");
  sql("DROP SCHEMA tenant CASCADE");
}
