// Real processes on one SQLite file, killed at random.
#include <chrono>
#include <csignal>
#include <memory>
#include <utility>

#include "support/fleet.hpp"
#include "support/on_a_file.hpp"
#include "support/rounds.hpp"
#include "support/shop_tables.hpp"
#include "support/sql.hpp"

using namespace std::chrono_literals;
using namespace support;

TEST_CASE_METHOD(on_a_file, "three processes killed at random lose nothing and complete nothing twice") {
  const sql_connection sql(file());
  tables_on<sql_connection> tables(
      file(), [](const sql_connection& own) { return std::make_unique<knell::sqlite_store>(own.get()); });
  tables.create();
  const int kills = rounds_or(KNELL_SANITIZED ? 20 : 100);
  fleet shop(file(), 200ms, {0s, 0s, 0s}, 10s, "COUNT_SEATS=");
  shop.kill_and_replace(kills);
  shop.end(SIGKILL);

  CHECK(shop.heard.has_only_stalls());
  shop.heard.check_against(*this, &tables);
  CHECK(std::cmp_greater_equal(shop.heard.repeats, kills / 10));
  CHECK(sql("SELECT id FROM orders ORDER BY 1") == sql("SELECT key FROM knell_records ORDER BY 1"));
  CHECK(sql("PRAGMA integrity_check") == "ok");
}
