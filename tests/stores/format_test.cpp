// What a release stored in SQLite opens, whole, in every later one.
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>

#include <knell/detail/store/sqlite/schema.hpp>

#include "support/format_leftovers.hpp"
#include "support/format_scenario.hpp"
#include "support/on_a_file.hpp"
#include "support/sql.hpp"

using namespace support;

TEST_CASE("write a fixture", "[.]") {
  const std::string name = "format-" + std::to_string(knell::detail::sqlite::format) + ".sqlite";
  REQUIRE_FALSE(std::filesystem::exists(name));
  site writer([name] { return std::make_shared<knell::sqlite_store>(name); });
  std::cout << name << ' ' << format_scenario::write(writer) << '\n';
}

TEST_CASE_METHOD(on_a_file, "the records of every released format open whole and carry on") {
  const auto [name, parked_key] = GENERATE(
      table<std::string, std::string>({{"format-1.sqlite", "3da314b024fd01abfc24d8585417722bddda7405"}}));
  std::filesystem::copy_file(std::filesystem::path(KNELL_FIXTURES) / name, file());
  std::filesystem::permissions(file(), std::filesystem::perms::owner_all);
  format_scenario::check(*this, parked_key);
}

TEST_CASE("write the leftovers", "[.]") {
  const std::string name = "leftovers-" + std::to_string(knell::detail::sqlite::format) + ".sqlite";
  on_a_file writer;
  format_leftovers::write(writer);
  sql_connection{writer.file()}("VACUUM INTO '" + name + "'");
  format_leftovers::write_outcome(writer, name);
}

TEST_CASE_METHOD(on_a_file, "what a released format left unfinished ends with the same effects and keys") {
  const std::string name = "leftovers-1.sqlite";
  std::filesystem::copy_file(std::filesystem::path(KNELL_FIXTURES) / name, file());
  std::filesystem::permissions(file(), std::filesystem::perms::owner_all);
  format_leftovers::check(*this, name);
}
