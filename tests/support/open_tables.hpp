// The shop's tables in whichever SQL database a store's URL or file name means.
#pragma once

#include <memory>
#include <string>

#include <knell/store/sqlite.hpp>

#include "support/lending.hpp"
#include "support/my_sql.hpp"
#include "support/pg_sql.hpp"
#include "support/shop_tables.hpp"
#include "support/sql.hpp"

namespace support {

inline std::unique_ptr<shop_tables> open_tables(const std::string& where) {
  const auto to_a_server = [](const auto& connection) { return lend(connection); };
  if (where.starts_with("postgresql:")) return std::make_unique<tables_on<pg_connection>>(where, to_a_server);
  if (where.starts_with("mysql:")) return std::make_unique<tables_on<my_connection>>(where, to_a_server);
  return std::make_unique<tables_on<sql_connection>>(
      where, [](const sql_connection& file) { return std::make_unique<knell::sqlite_store>(file.get()); });
}

}  // namespace support
