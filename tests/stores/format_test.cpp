// What a release stored in SQLite opens, whole, in every later one.
#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>

#include <knell/detail/stores/sqlite/schema.hpp>

#include "support/forked.hpp"
#include "support/format_debts.hpp"
#include "support/format_leftovers.hpp"
#include "support/format_scenario.hpp"
#include "support/on_a_file.hpp"
#include "support/sql.hpp"

using namespace support;

TEST_CASE("write a fixture", "[.]") {
  const std::string name = "format-" + std::to_string(knell::detail::format) + ".sqlite";
  REQUIRE_FALSE(std::filesystem::exists(name));
  site writer([name] { return std::make_shared<knell::sqlite_store>(name); });
  std::cout << name << ' ' << format_scenario::write(writer) << '\n';
}

TEST_CASE_METHOD(on_a_file, "the records of every released format open whole and carry on") {
  const auto [name, parked_key] = GENERATE(
      table<std::string, std::string>({{"format-1.sqlite", "3da314b024fd01abfc24d8585417722bddda7405"},
                                       {"format-2.sqlite", "c9c8319019ddad34a7a3fc145417722bddda7405"},
                                       {"format-3.sqlite", "62413aac5023804e8b3b509b5417722bddda7405"}}));
  std::filesystem::copy_file(std::filesystem::path(KNELL_FIXTURES) / name, file());
  std::filesystem::permissions(file(), std::filesystem::perms::owner_all);
  format_scenario::check_histories(*this, name);
  format_scenario::check(*this, parked_key);
}

TEST_CASE("write the leftovers", "[.]") {
  const std::string name = "leftovers-" + std::to_string(knell::detail::format) + ".sqlite";
  on_a_file writer;
  format_leftovers::write(writer);
  sql_connection{writer.file()}("VACUUM INTO '" + name + "'");
  format_leftovers::write_outcome(writer, name);
}

TEST_CASE_METHOD(on_a_file, "what format 2 or 3 left unfinished ends with the same effects and keys") {
  const std::string name = GENERATE("leftovers-2.sqlite", "leftovers-3.sqlite");
  std::filesystem::copy_file(std::filesystem::path(KNELL_FIXTURES) / name, file());
  std::filesystem::permissions(file(), std::filesystem::perms::owner_all);
  format_leftovers::check(*this, name);
}

namespace {

struct in_format_1 : on_a_file {
  const std::string name = "leftovers-1.sqlite";

  in_format_1() {
    std::filesystem::copy_file(std::filesystem::path(KNELL_FIXTURES) / name, file());
    std::filesystem::permissions(file(), std::filesystem::perms::owner_all);
    sql_connection{file()}("PRAGMA journal_mode = WAL");
  }

  [[nodiscard]] std::string format() const {
    return sql_connection{file()}("SELECT value FROM knell_meta WHERE name = 'format'");
  }
};

}  // namespace

TEST_CASE_METHOD(in_format_1, "what format 1 left unfinished ends with the same effects and keys") {
  if (GENERATE(false, true)) format_leftovers::start_four_at_once(connect);
  format_leftovers::check(*this, name);
}

TEST_CASE("a migration that is killed at any statement loses nothing") {
  int kills = 0;
  for (bool was_killed = true; was_killed; ++kills) {
    in_format_1 site;
    was_killed =
        forked([&] {
          const sql_connection sql(site.file());
          int left = kills;
          const auto count_down = [](unsigned /*event*/, void* counter, void* /*statement*/, void* /*text*/) {
            return (*static_cast<int*>(counter))-- == 0 ? std::raise(SIGKILL) : 0;
          };
          sqlite3_trace_v2(sql.get(), SQLITE_TRACE_STMT, count_down, &left);
          knell::sqlite_store store{sql.get()};
          return to_string(knell::ledger(store, "tickets").cancel("kept"));
        }).answer() == "died";
    format_leftovers::check(site, site.name);
  }
  CHECK(kills > 10);
}

TEST_CASE_METHOD(in_format_1, "a migration in the user's transaction is rolled back with it and made again") {
  const sql_connection sql(file());
  knell::sqlite_store store{sql.get()};
  knell::ledger tickets{store, "tickets", {.clock = clock}};
  sql("BEGIN");
  CHECK(tickets.cancel("kept") == knell::verdict::conflict);
  sql("ROLLBACK");
  CHECK(format() == "1");
  CHECK(tickets.cancel("kept") == knell::verdict::conflict);
  format_leftovers::check(*this, name);
}

TEST_CASE_METHOD(in_format_1,
                 "what format 1 had promised a record gives way only to retire and a longer retention") {
  using namespace std::chrono_literals;
  clock.set(t0 + 31min);
  const knell::duration retention = GENERATE(48h, 24h * 120);
  knell::ledger& tickets = full({.worker = {.retention = retention}}, "tickets");
  for (const char* const gone : {"audit", "last_check", "late"}) tickets.retire(gone);
  run(24h, tickets);
  CHECK(must(tickets.peek("checked")).state == knell::state::expired);
  CHECK(must(tickets.peek("skipped")).owed.empty());
  CHECK(must(tickets.peek("interrupted")).owed == strings{"audit"});
  run(t0 + std::max<knell::duration>(retention, 24h * 90) - tick - clock.now(), tickets);
  CHECK(tickets.find("kept"));
  run(tick, tickets);
  CHECK_FALSE(tickets.find("kept"));
}

TEST_CASE_METHOD(on_a_file, "write the debts", "[.]") {
  const std::string name = "debts-" + std::to_string(knell::detail::format) + ".sqlite";
  format_debts::write(*this, name);
  sql_connection{file()}("VACUUM INTO '" + name + "'");
}

TEST_CASE_METHOD(on_a_file, "what format 2 or 3 owed is paid under the same keys") {
  const std::string name = GENERATE("debts-2.sqlite", "debts-3.sqlite");
  std::filesystem::copy_file(std::filesystem::path(KNELL_FIXTURES) / name, file());
  std::filesystem::permissions(file(), std::filesystem::perms::owner_all);
  format_debts::check(*this, name);
}

TEST_CASE_METHOD(on_a_file, "a read through a borrowed connection neither makes a schema nor migrates one") {
  const std::string name = GENERATE("", "leftovers-1.sqlite", "leftovers-2.sqlite");
  if (!name.empty()) {
    std::filesystem::copy_file(std::filesystem::path(KNELL_FIXTURES) / name, file());
    std::filesystem::permissions(file(), std::filesystem::perms::owner_all);
  }
  const sql_connection sql(file());
  knell::sqlite_store store{sql.get()};
  knell::ledger tickets{store, "tickets"};
  const auto read = [&] {
    return tickets.peek("kept").has_value() + tickets.find("bare").has_value() +
           tickets.list(knell::state::settled).items.size() + tickets.stats().parked_records;
  };
  if (name == "leftovers-1.sqlite") {
    CHECK_THROWS_WITH(read(), mentions("knell migrate"));
  } else {
    CHECK(read() == (name.empty() ? 0U : 4U));
  }
  CHECK(sql("SELECT total_changes()") == "0");
  CHECK(sql("SELECT count(*) > 0 FROM sqlite_schema") == (name.empty() ? "0" : "1"));
  CHECK(tickets.open("new", knell::never) == knell::verdict::won);
}
