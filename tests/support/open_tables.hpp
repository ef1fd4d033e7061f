// The shop's tables in whichever SQL database a store's URL or file name means.
#pragma once

#include <memory>
#include <string>

#include <knell/store/mysql.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/sqlite.hpp>

#include "support/my_sql.hpp"
#include "support/pg_sql.hpp"
#include "support/shop_tables.hpp"
#include "support/sql.hpp"

namespace support {

inline std::unique_ptr<shop_tables> open_tables(const std::string& where) {
  if (where.starts_with("postgresql:"))
    return std::make_unique<tables_on<knell::postgres_store, pg_connection>>(where);
  if (where.starts_with("mysql:"))
    return std::make_unique<tables_on<knell::mysql_store, my_connection>>(where);
  return std::make_unique<tables_on<knell::sqlite_store, sql_connection>>(where);
}

}  // namespace support
