// The command line, and the one place that knows which store is in use.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include <knell/store/postgres.hpp>
#include <knell/store/redis.hpp>
#include <knell/store/sqlite.hpp>

namespace shop {

inline constexpr std::string_view usage =
    R"(usage: order_service [--store STORE] [--host ADDRESS] [--port PORT]
       order_service --print-schema | --help

  --store         an SQLite file (default: orders.db), postgresql://..., "host=... dbname=...",
                  redis://... or rediss://...
  --host          the address to listen on (default: 127.0.0.1); the service has no authentication
  --port          default: 8080; 0 takes any that is free
  --print-schema  prints the SQL that creates knell's schema in PostgreSQL
)";

struct options {
  enum class task { serve, print_schema, help };

  task to_do = task::serve;
  std::string store = "orders.db";
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;
};

inline std::uint16_t read_port(std::string_view text) {
  std::uint16_t port = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), port);
  if (error != std::errc() || rest != text.data() + text.size()) {
    throw std::invalid_argument("--port takes a number from 0 to 65535");
  }
  return port;
}

// No error repeats a value, which may be a URL with a password.
inline options read_options(std::span<const std::string_view> arguments) {
  options read;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const std::string flag(argument.substr(0, argument.find('=')));
    const auto value = [&] {
      std::string_view text;
      if (flag.size() < argument.size()) text = argument.substr(flag.size() + 1);
      if (flag.size() == argument.size() && i + 1 < arguments.size()) text = arguments[++i];
      if (text.empty() || text.starts_with("--")) throw std::invalid_argument(flag + " needs a value");
      return text;
    };
    if (flag == "--store") {
      read.store = value();
    } else if (flag == "--host") {
      read.host = value();
    } else if (flag == "--port") {
      read.port = read_port(value());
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

inline std::unique_ptr<knell::store> open_store(const std::string& where) {
  if (where.starts_with("redis://") || where.starts_with("rediss://")) {
    return std::make_unique<knell::redis_store>(where);
  }
  const bool is_conninfo = where.find('=') < where.find('/');
  if (is_conninfo || where.starts_with("postgres://") || where.starts_with("postgresql://")) {
    return std::make_unique<knell::postgres_store>(where);
  }
  if (where.find("://") != std::string::npos)
    throw std::invalid_argument("--store has an unknown scheme; see --help");
  return std::make_unique<knell::sqlite_store>(where);
}

}  // namespace shop
