// The command line, and the one place that knows which store is in use.
#pragma once

#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <regex>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include <knell/store/mysql.hpp>
#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>

#include "tables.hpp"

namespace shop {

inline constexpr std::string_view usage =
    R"(usage: order_service [--store STORE] [--host ADDRESS] [--port PORT]
                     [--concurrency N] [--patience-ms N] [--effect-ms N]
                     [--provider URL] [--grace-ms N] [--may-lose-writes]
       order_service --mock-provider [--host ADDRESS] [--port PORT]
       order_service --print-schema | --help

  --store         an SQLite file (default: orders.db), postgresql://..., "host=... dbname=...",
                  mysql://..., mysqls://..., redis://... or rediss://...
  --host          the address to listen on (default: 127.0.0.1); the service has no authentication
  --port          default: 8080; 0 takes any that is free
  --concurrency   the most effects at once (default: 16)
  --patience-ms   how long stopping may take (default: 10000)
  --effect-ms     makes each effect take that long, as a call to a warehouse would (default: 0)
  --provider      http://HOST:PORT of the payment provider, which is asked before an order expires
  --grace-ms      how long after its deadline news of an order's payment is still taken (default: 0)
  --may-lose-writes  accepts a server that can lose what it has acknowledged, such as a Redis as it comes
  --mock-provider serves as that provider, for trying it out
  --print-schema  prints the SQL that creates the schema in PostgreSQL, or with --store mysql://... in MySQL
)";

struct options {
  enum class task { serve, mock_provider, print_schema, help };

  task to_do = task::serve;
  std::string store = "orders.db";
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;
  std::uint16_t concurrency = 16;
  std::chrono::milliseconds patience{10'000};
  std::chrono::milliseconds effect_time{0};
  std::string provider;
  std::chrono::milliseconds grace{0};
  bool may_lose_writes = false;
};

inline std::uint16_t read_number(const std::string& flag, std::string_view text) {
  std::uint16_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || rest != text.data() + text.size()) {
    throw std::invalid_argument(flag + " takes a number from 0 to 65535");
  }
  return number;
}

// The value follows an equals sign, or is the next argument, which `at` then moves on to.
inline std::string_view take_value(const std::string& flag, std::span<const std::string_view> arguments,
                                   std::size_t& at) {
  std::string_view text;
  if (flag.size() < arguments[at].size()) {
    text = arguments[at].substr(flag.size() + 1);
  } else if (at + 1 < arguments.size()) {
    text = arguments[++at];
  }
  if (text.empty() || text.starts_with("--")) throw std::invalid_argument(flag + " needs a value");
  return text;
}

// No error repeats a value, which may be a URL with a password.
inline options read_options(std::span<const std::string_view> arguments) {
  options read;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const std::string flag(argument.substr(0, argument.find('=')));
    const auto value = [&] { return take_value(flag, arguments, i); };
    if (flag == "--store") {
      read.store = value();
    } else if (flag == "--host") {
      read.host = value();
    } else if (flag == "--port") {
      read.port = read_number(flag, value());
    } else if (flag == "--concurrency") {
      read.concurrency = read_number(flag, value());
    } else if (flag == "--patience-ms") {
      read.patience = std::chrono::milliseconds(read_number(flag, value()));
    } else if (flag == "--effect-ms") {
      read.effect_time = std::chrono::milliseconds(read_number(flag, value()));
    } else if (flag == "--provider") {
      read.provider = value();
      if (!std::regex_match(read.provider, std::regex(R"(https?://[\w.-]+(:\d{1,5})?)")))
        throw std::invalid_argument("--provider takes http://HOST:PORT, with no path");
    } else if (flag == "--grace-ms") {
      read.grace = std::chrono::milliseconds(read_number(flag, value()));
    } else if (argument == "--may-lose-writes") {
      read.may_lose_writes = true;
    } else if (flag == "--mock-provider") {
      read.to_do = options::task::mock_provider;
    } else if (flag == "--print-schema") {
      read.to_do = options::task::print_schema;
    } else if (flag == "--help" || flag == "-h") {
      read.to_do = options::task::help;
    } else {
      throw std::invalid_argument(flag.starts_with('-') ? "there is no flag " + flag + "; see --help"
                                                        : "an argument follows no flag; see --help");
    }
  }
  return read;
}

inline bool is_mysql(const std::string& where) {
  return where.starts_with("mysql://") || where.starts_with("mysqls://");
}

inline std::string schema_for(const std::string& where) {
  std::string sql = is_mysql(where) ? knell::mysql_store::schema_sql() : knell::postgres_store::schema_sql();
  for (const std::string& each : tables_sql(is_mysql(where))) sql += each + ";\n";
  return sql;
}

inline std::unique_ptr<knell::store> open_store(const std::string& where, bool may_lose_writes) {
  if (is_mysql(where))
    return std::make_unique<knell::mysql_store>(where,
                                                knell::mysql_options{.may_lose_writes = may_lose_writes});
  if (where.starts_with("redis://") || where.starts_with("rediss://")) {
    return std::make_unique<knell::redis_store>(where,
                                                knell::redis_options{.may_lose_writes = may_lose_writes});
  }
  const bool is_conninfo = where.find('=') < where.find('/');
  if (is_conninfo || where.starts_with("postgres://") || where.starts_with("postgresql://")) {
    return std::make_unique<knell::postgres_store>(
        where, knell::postgres_options{.may_lose_writes = may_lose_writes});
  }
  if (where.find("://") != std::string::npos)
    throw std::invalid_argument("--store has an unknown scheme; see --help");
  return std::make_unique<knell::sqlite_store>(where);
}

// Connects to the database that the store is in. Empty if that cannot hold the shop's tables.
inline connector connector_beside(const knell::store& store, const options& given) {
  if (dynamic_cast<const knell::postgres_store*>(&store) != nullptr)
    return [&given] { return std::make_unique<postgres_database>(given.store, given.may_lose_writes); };
  if (is_mysql(given.store)) return [&given] { return std::make_unique<mysql_database>(given.store); };
  if (dynamic_cast<const knell::sqlite_store*>(&store) == nullptr || given.store == ":memory:")
    return nullptr;
  return [&given] { return std::make_unique<sqlite_database>(given.store); };
}

}  // namespace shop
