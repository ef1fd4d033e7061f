// No statement's work grows with the topic, on PostgreSQL, MySQL or SQLite, whatever the statistics say.
#include "support/plans.hpp"

#include <sstream>
#include <string>

#include <knell/detail/stores/postgres/connection.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/sqlite.hpp>

#include "support/on_mysql.hpp"
#include "support/on_postgres.hpp"
#include "support/sql.hpp"

using namespace support;

TEST_CASE_METHOD(on_postgres, "no PostgreSQL statement reads a whole topic", "[plans]") {
  namespace postgres = knell::detail::postgres;
  const crowd most = GENERATE(from_range(crowd::kinds()));
  for (const char* const topic : {"orders", "other"}) raw_topic(new_store(), {"ledger", topic});
  admin(
      "ALTER TABLE knell_rows SET (autovacuum_enabled = off); "
      "INSERT INTO knell_rows (topic_id, key, state, due, lane, wake_at, version, lease, parked, wants, "
      "body, payload) "
      "SELECT id, n::text::bytea, '" +
      most.state + "', 'infinity', " + most.lane + ", to_timestamp(" + most.first_wake_in_microseconds() +
      " / 1e6 + n / 1e3), 1, 0, false, " + most.wants +
      ", repeat('b', 60)::bytea, '' FROM knell_topics, generate_series(1, " + std::to_string(crowd::size) +
      ") n WHERE topic = '" + most.topic + "'");

  for (const std::string stage : {"new", "analysed"}) {
    if (stage == "analysed") admin("ANALYZE knell_rows, knell_topics");
    // A session as the store sets its own up, and one as a user or a pooler leaves it.
    const postgres::connection ours(direct_url, knell::detail::time_limit(patience));
    const pg_connection users(direct_url);
    for (PGconn* const session : {ours.handle(), users.get()}) {
      CAPTURE(stage, session == users.get());
      const auto read = [session](const std::string& what) {
        const std::string sql =
            "SELECT sum(pg_stat_get_xact_" + what + "(oid)) FROM pg_class WHERE relname LIKE 'knell%'";
        return std::stol(std::string(postgres::result(PQexec(session, sql.c_str())).bytes(0, 0)));
      };
      const auto pages_read = [&] { return read("blocks_fetched"); };
      constexpr long most_pages = 150;  // the smallest full index has over 400
      knell::postgres_store store{session};
      PQclear(PQexec(session, "BEGIN"));
      check_plans(store, most, pages_read, most_pages, {"pending", "offered", "cancelled", "withdrawn"});
      raw_topic orders(store);
      const long before = read("tuples_returned");
      store->scan(orders.ref, {knell::detail::selection::mark::state, "settled"}, "", 5);
      CHECK(read("tuples_returned") - before <= 10'010);
      PQclear(PQexec(session, "ROLLBACK"));
    }
  }
}

TEST_CASE_METHOD(on_mysql, "no MySQL statement reads a whole topic", "[mysql_plans]") {
  const crowd most = GENERATE(from_range(crowd::kinds()));
  bare();
  admin(
      "ALTER TABLE knell_records STATS_AUTO_RECALC = 0; CREATE TABLE digits (d int); "
      "INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9); "
      "INSERT INTO knell_records (kind, topic, `key`, state, due, lane, wake_at, version, lease, parked, "
      "wants, "
      "payload_size, body, payload) "
      "SELECT 'ledger', '" +
      most.topic + "', n, '" + most.state + "', 0, " + most.lane + ", " + most.first_wake_in_microseconds() +
      " + n * 1000, 1, 0, 0, " + most.wants +
      ", 0, repeat('b', 60), '' FROM (SELECT CONCAT(a.d, b.d, c.d, d.d, e.d) AS n "
      "FROM digits a, digits b, digits c, digits d, digits e ORDER BY 1) numbers");

  // These count each row that the engine hands over, and on MariaDB each that an index condition passes over.
  const auto engine_calls = [&] {
    long calls = 0;
    std::istringstream counters(admin("SHOW SESSION STATUS LIKE 'Handler%'"));
    for (std::string each; counters >> each;) calls += std::stol(each.substr(each.find('|') + 1));
    return calls;
  };
  const long first = engine_calls();
  const long of_asking = engine_calls() - first;
  long asked = 0;
  knell::mysql_store store{admin.get()};
  store.now();
  for (const bool is_analysed : {false, true}) {
    CAPTURE(is_analysed);
    admin(is_analysed ? "ANALYZE TABLE knell_records; BEGIN" : "BEGIN");
    check_plans(store, most, [&] { return engine_calls() - (++asked * of_asking); }, 200);
    admin("ROLLBACK");
  }
}

TEST_CASE("no SQLite statement reads a whole topic", "[plans]") {
  const crowd most = GENERATE(from_range(crowd::kinds()));
  const sql_connection sql(":memory:");
  knell::sqlite_store store{sql.get()};
  const raw_topic makes_the_schema(store);
  sql("WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT " +
      std::to_string(crowd::size) +
      ") INSERT INTO knell_records (kind, topic, key, state, lane, wake_at, version, lease, parked, wants, "
      "body, "
      "payload) "
      "SELECT 'ledger', '" +
      most.topic + "', n, '" + most.state + "', " + most.lane + ", " + most.first_wake_in_microseconds() +
      " + n * 1000, 1, 0, 0, " + most.wants + ", zeroblob(60), x'' FROM numbers");

  long steps = 0;
  const auto count_step = [](void* counted) {
    ++*static_cast<long*>(counted);
    return 0;
  };
  for (const bool is_analysed : {false, true}) {
    CAPTURE(is_analysed);
    sql(is_analysed ? "ANALYZE; BEGIN" : "BEGIN");
    sqlite3_progress_handler(sql.get(), 1, count_step, &steps);
    check_plans(store, most, [&] { return steps; }, 2000);  // each row that is read takes a step or more
    sqlite3_progress_handler(sql.get(), 0, nullptr, nullptr);
    sql("ROLLBACK");
  }
}
