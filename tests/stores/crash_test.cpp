// Real processes on one SQLite file, killed at random.
#include <chrono>
#include <csignal>

#include "support/fleet.hpp"
#include "support/on_a_file.hpp"
#include "support/sql.hpp"

using namespace std::chrono_literals;
using namespace support;

TEST_CASE_METHOD(on_a_file,
                 "two writes: three processes killed a hundred times lose nothing and decide nothing twice") {
  const sql_connection sql(file());
  sql("CREATE TABLE orders (id TEXT)");
  fleet shop(file(), 200ms, {0s, 0s, 0s});
  shop.kill_and_replace(100);
  shop.end(SIGKILL);

  CHECK(shop.heard.has_only_stalls());
  shop.heard.check_against(*this);
  CHECK(shop.heard.repeats >= 10);
  CHECK(sql("SELECT id FROM orders ORDER BY 1") == sql("SELECT key FROM knell_records ORDER BY 1"));
  CHECK(sql("PRAGMA integrity_check") == "ok");
}
