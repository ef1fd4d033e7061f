// What a release stored in SQLite opens, whole, in every later one.
#include <filesystem>
#include <iostream>
#include <memory>
#include <string>

#include <knell/detail/store/sqlite/schema.hpp>

#include "support/format_scenario.hpp"
#include "support/on_a_file.hpp"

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
