// What a postgres_store refuses, or works around, in the database that it is given.
#include <chrono>
#include <filesystem>
#include <future>
#include <memory>
#include <string>
#include <utility>

#include <knell/detail/stores/postgres/tables.hpp>
#include <knell/store/postgres.hpp>

#include "support/lending.hpp"
#include "support/on_postgres.hpp"

using namespace std::chrono_literals;
using enum knell::verdict;
using namespace support;

namespace {

struct guarded_postgres : on_postgres {
  guarded_postgres() { admin("DROP SCHEMA IF EXISTS bob, \"Bob's, too\" CASCADE"); }

  void restore(int format) const {
    pg_connection{direct_url}(text_of(std::filesystem::path(KNELL_FIXTURES) /
                                      ("format-" + std::to_string(format) + ".postgres.sql")));
  }

  [[nodiscard]] std::string with(const std::string& setting, const std::string& value) const {
    return direct_url + "&options=-c" + setting + "%3D" + value;
  }

  // Returns whether a hint has come since the last call. A session hears its own at its commit.
  static bool has_heard(const pg_connection& session) {
    session("SELECT");
    bool heard = false;
    while (PGnotify* const each = PQnotifies(session.get())) {
      PQfreemem(each);
      heard = true;
    }
    return heard;
  }
};

}  // namespace

TEST_CASE_METHOD(guarded_postgres, "a tenant shares another schema's tables only if an option names it",
                 "[direct_postgres]") {
  open(bare(), "Alice's");
  const auto finds_it = [&](const std::string& path, const std::string& schema = "") {
    knell::postgres_store store{with("search_path", path), {.schema = schema}};
    return knell::ledger(store, "orders", {.clock = clock}).find("Alice's").has_value();
  };
  const auto names_both = mentions(R"(is "bob", but the search_path leads to knell's tables in "public")");
  CHECK_THROWS_WITH(finds_it("bob,public"), names_both);
  admin("CREATE SCHEMA bob");
  CHECK_THROWS_WITH(finds_it("BOB,public"), names_both);
  CHECK_THROWS_WITH(finds_it("public,bob", "bob"), names_both);
  const pg_connection bobs(with("search_path", "bob,public"));
  knell::postgres_store borrowed{bobs.get()};
  CHECK_THROWS_WITH(knell::ledger(borrowed, "orders").settle("Alice's", "evt"), names_both);
  CHECK_THROWS_WITH(knell::ledger(borrowed, "orders").peek("Alice's"), names_both);
  CHECK(admin("SELECT count(*) FROM pg_class WHERE relnamespace = 'bob'::regnamespace") == "0");

  CHECK(finds_it("bob,public", "public"));
  CHECK(finds_it("pg_catalog,$user,public,bob"));
  CHECK_FALSE(finds_it("absent,bob,public", "bob"));
  CHECK_FALSE(finds_it("bob,public"));
  CHECK_THROWS_WITH(finds_it("bob,public", "public"), mentions(R"(tables in "bob")"));
  CHECK_THROWS_WITH(finds_it("absent"), mentions("\"absent\" is not in current_schemas()"));
}

TEST_CASE_METHOD(guarded_postgres, "a PostgreSQL migration names all that it would break and changes nothing",
                 "[direct_postgres]") {
  restore(1);
  admin(R"(CREATE VIEW report AS SELECT * FROM knell_records;
           CREATE INDEX of_orders ON knell_records (due) WHERE topic = 'orders';
           CREATE INDEX by_kind ON knell_records (kind, due);
           CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM NEW.topic; RETURN NEW; END';
           CREATE TRIGGER audited AFTER UPDATE ON knell_records FOR EACH ROW EXECUTE FUNCTION audit();
           CREATE POLICY own_topic ON knell_records USING (topic = 'orders');
           CREATE TABLE notes (kind text, topic bytea, key bytea, was knell_records,
                               CONSTRAINT noted FOREIGN KEY (kind, topic, key) REFERENCES knell_records);
           CREATE PUBLICATION feed FOR TABLE knell_records;
           CREATE VIEW harmless AS SELECT state FROM knell_records; CREATE INDEX harmless_too ON knell_records (due))");
  const std::string refusal = error_of(connect).what();
  for (const char* const name :
       {"view report", "index of_orders", "index by_kind", "trigger audited", "policy own_topic",
        "constraint noted", "column was of table notes", "publication feed"})
    CHECK_THAT(refusal, mentions(name));
  CHECK_THAT(refusal, !mentions("harmless") && !mentions("knell_by") && !mentions("knell migrate"));
  CHECK(admin("SELECT version FROM knell_format") == "1");

  admin(
      R"(DROP PUBLICATION feed; DROP VIEW report; DROP INDEX of_orders, by_kind; DROP FUNCTION audit CASCADE;
           DROP POLICY own_topic ON knell_records; DROP TABLE notes)");
  connect();
  CHECK(admin("SELECT count(*) FROM harmless") == admin("SELECT count(*) FROM knell_records"));
}

TEST_CASE_METHOD(guarded_postgres, "a PostgreSQL migration outlasts the session's timeouts and restores them",
                 "[direct_postgres]") {
  restore(GENERATE(1, 2));
  const pg_connection hasty(with("statement_timeout", "300"));
  hasty("SET lock_timeout = 200; BEGIN");
  const pg_connection another(direct_url);
  another(std::string("BEGIN; SELECT pg_advisory_xact_lock(") + knell::detail::postgres::schema_lock + ")");
  knell::postgres_store borrowed{hasty.get()};
  auto opened = std::async(std::launch::async, [&] { return knell::ledger(borrowed, "new").open("A", 1h); });
  wait_until("it has waited for longer than they allow", [&] {
    return opened.wait_for(0s) == std::future_status::ready ||
           admin(
               "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND "
               "query_start < clock_timestamp() - interval '400 ms'") == "1";
  });
  another("COMMIT");
  CHECK(await(opened) == won);
  CHECK(hasty("SELECT current_setting('statement_timeout'), current_setting('lock_timeout')") ==
        "300ms|200ms");
}

TEST_CASE_METHOD(guarded_postgres, "a new topic never adopts rows that have come without their topics",
                 "[postgres]") {
  restore(2);
  connect();
  open(bare(), "A");
  admin("TRUNCATE knell_topics RESTART IDENTITY");
  for (const char* const topic : {"first", "second", "third", "fourth"}) open(bare({}, topic), "new");
  CHECK(admin("SELECT count(*) FROM knell_records") == "4");
}

TEST_CASE_METHOD(guarded_postgres, "a PostgreSQL that a crash would rob is refused unless that is accepted",
                 "[direct_postgres]") {
  knell::ledger& running = bare();
  open(running, "A");
  const std::string table = GENERATE("", "knell_rows", "knell_topics");
  const auto restored = table.empty() ? stop_syncing(admin) : nullptr;
  if (!table.empty()) admin("ALTER TABLE " + table + " SET UNLOGGED");
  const auto cause = mentions(table.empty() ? "fsync is off" : table + " is unlogged");
  CHECK_THROWS_WITH(connect(), cause && mentions("may_lose_writes"));
  CHECK_THROWS_WITH(running.settle("A", "evt"), cause && mentions("may_lose_writes"));
  CHECK_THROWS_WITH(running.open_many(numbered_orders(2, 1h)), cause);

  knell::postgres_store accepting{url, {.may_lose_writes = true}};
  knell::ledger lax{accepting, "orders", {.clock = clock}};
  const pg_connection sql(url);
  knell::postgres_store borrowed{sql.get()};
  knell::sql_store as_text{knell::sql_dialect::postgres, [&](const auto& text, const auto& values) {
                             return run_as_text(sql, text, values);
                           }};
  CHECK_THROWS_WITH(knell::ledger(borrowed, "orders").open("B", 1h), cause);
  for (knell::store* const joining : std::initializer_list<knell::store*>{&borrowed, &as_text}) {
    sql("BEGIN");
    CHECK_THROWS_WITH(running.in(*joining).settle("A", "evt"), cause);
    sql("ROLLBACK; BEGIN");
    CHECK(lax.in(*joining).settle("A", "evt") == won);
    sql("ROLLBACK");
  }
  CHECK(lax.settle("A", "evt") == won);
}

TEST_CASE_METHOD(guarded_postgres, "a standby that is listed first is passed over for the primary",
                 "[direct_postgres]") {
  open(bare(), "A");
  const postgres_server standby(static_cast<postgres_server&>(server.process()), server.port());
  const std::string both = "host=127.0.0.1,127.0.0.1 user=postgres port=" + std::to_string(standby.port()) +
                           "," + std::to_string(server.port());
  const auto cancel = [&](const std::string& conninfo) {
    knell::postgres_store store{conninfo};
    knell::ledger orders{store, "orders", {.clock = clock}};
    REQUIRE(orders.peek("A"));
    return orders.cancel("A");
  };
  for (const std::string& on_the_standby : {standby.url(), both + " target_session_attrs=any"})
    CHECK(error_of([&] { return cancel(on_the_standby); }).fault() == knell::store_fault::read_only);
  CHECK(cancel(both) == won);
}

TEST_CASE_METHOD(guarded_postgres,
                 "a borrowed connection and its aside send hints only if the ledger's store does",
                 "[direct_postgres]") {
  const bool hints = GENERATE(false, true);
  knell::postgres_store home{url, {.hints = hints}};
  const knell::ledger orders{home, "orders"};
  const pg_connection sql(url);
  knell::postgres_store borrowed{sql.get()};
  sql("LISTEN knell");
  REQUIRE(orders.in(borrowed).open("A", 1h) == won);
  CHECK(has_heard(sql) == hints);
  const auto aside = borrowed.borrowed()->open_aside();
  REQUIRE(aside);
  REQUIRE(knell::ledger(*aside, "orders").open("B", 1min) == won);
  CHECK(has_heard(sql) == hints);
}

TEST_CASE_METHOD(guarded_postgres,
                 "an open in the user's transaction sends a hint only if its deadline is near",
                 "[direct_postgres]") {
  knell::postgres_store home{url};
  const knell::ledger orders{home, "orders"};
  const pg_connection sql(url);
  knell::postgres_store borrowed{sql.get()};
  sql("LISTEN knell");
  for (const auto timeout : {6min, 4min}) {
    sql("BEGIN");
    const std::string key = std::to_string(timeout.count());
    CHECK(orders.in(borrowed).open(key, timeout) == won);
    CHECK(orders.in(borrowed).open(key, timeout) == duplicate);
    sql("COMMIT");
    CHECK(has_heard(sql) == (timeout == 4min));
  }
}

TEST_CASE_METHOD(guarded_postgres,
                 "a store aside commits in the user's schema and role and waits for none of their locks",
                 "[direct_postgres]") {
  admin(R"(DROP ROLE IF EXISTS acting; CREATE ROLE acting; CREATE SCHEMA "Bob's, too" AUTHORIZATION acting)");
  const pg_connection sql(direct_url + "&application_name=it's%5C");
  knell::postgres_store borrowed{sql.get()};
  sql(R"(SET ROLE acting; SET search_path = "Bob's, too")");
  CHECK_FALSE(borrowed.borrowed()->open_aside());
  sql("BEGIN; " + knell::postgres_store::schema_sql());
  CHECK_FALSE(borrowed.borrowed()->open_aside());
  sql("ALTER TABLE knell_rows ADD author name DEFAULT current_user; COMMIT");
  knell::ledger joined{borrowed, "orders"};
  open(joined, "A");

  sql("BEGIN");
  REQUIRE(joined.cancel("A") == won);
  const auto aside = borrowed.borrowed()->open_aside();
  REQUIRE(aside);
  knell::ledger beside{*aside, "orders"};
  open(beside, "B");
  const knell::detail::time_limit less_than_the_timeout(5s);
  CHECK(error_of([&] { return beside.settle("A", "evt"); }).fault() == knell::store_fault::busy);
  CHECK_FALSE(less_than_the_timeout.reached());
  CHECK(state_of(joined, "A") == knell::state::cancelled);
  CHECK(sql("ROLLBACK; SELECT encode(key, 'escape'), state, author FROM knell_rows ORDER BY key") ==
        "A|pending|acting B|pending|acting");
  admin(R"(DROP SCHEMA "Bob's, too" CASCADE)");
}

TEST_CASE_METHOD(guarded_postgres,
                 "a store aside outlasts a rollback and follows no setting through a pooler", "[postgres]") {
  open(bare(), "A");
  const pg_connection sql(url);
  const knell::postgres_store borrowed{sql.get()};
  sql("BEGIN");
  const auto aside = borrowed.borrowed()->open_aside();
  REQUIRE(aside);
  CHECK(knell::ledger(*aside, "orders", {.clock = clock}).cancel("A") == won);
  admin("CREATE SCHEMA bob; SET search_path = bob; " + knell::postgres_store::schema_sql() +
        "RESET search_path");
  sql("SET LOCAL search_path = bob");
  if (url != direct_url)
    CHECK_THROWS_WITH(borrowed.borrowed()->open_aside(), mentions("does not reach the schema bob"));
  sql("ROLLBACK");
  CHECK(admin("DROP SCHEMA bob CASCADE; SELECT state FROM knell_records") == "cancelled");
}
