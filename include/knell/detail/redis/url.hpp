// Reads redis://user:password@host:port/database. No error shows any part of it.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include <knell/detail/platform.hpp>
#include <knell/detail/printable.hpp>
#include <knell/detail/to_number.hpp>

namespace knell::inline v1::detail::redis {

struct address {
  std::string host;
  std::uint16_t port = 6379;

  [[nodiscard]] std::string name() const {
    const bool is_ipv6 = host.find(':') != std::string::npos;
    return (is_ipv6 ? '[' + printable(host) + ']' : printable(host)) + ':' + std::to_string(port);
  }

  friend auto operator<=>(const address&, const address&) = default;
};

struct url {
  bool tls = false;
  std::string user{};
  std::string password{};
  address server{};
  std::uint32_t database = 0;
};

[[noreturn]] inline void refuse_url(const char* cause) {
  fail<std::invalid_argument>(std::string("knell: the Redis URL ") + cause +
                              "; write redis://user:password@host:port/database, or rediss:// for TLS");
}

inline std::string percent_decoded(std::string_view text) {
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '%') {
      bytes += text[i];
      continue;
    }
    const auto byte =
        i + 2 < text.size() ? to_number<unsigned char>(text.substr(i + 1, 2), 16) : std::nullopt;
    if (!byte) refuse_url("has a % that two hex digits do not follow (% itself is %25)");
    bytes += static_cast<char>(*byte);
    i += 2;
  }
  return bytes;
}

inline address read_address(std::string_view text) {
  constexpr auto absent = std::string_view::npos;
  const bool is_ipv6 = text.starts_with('[');
  const std::size_t end = text.find(is_ipv6 ? ']' : ':');
  if (is_ipv6 && end == absent) refuse_url("has a [ and no ]");
  address server{std::string(is_ipv6 ? text.substr(1, end - 1) : text.substr(0, end))};
  if (server.host.empty()) refuse_url("has no host");
  if (server.host != printable(server.host, " "))
    refuse_url("has a space or another odd character in its host");

  const std::string_view rest = end == absent ? "" : text.substr(is_ipv6 ? end + 1 : end);
  if (rest.empty()) return server;
  server.port = rest.starts_with(':') ? to_number<std::uint16_t>(rest.substr(1)).value_or(0) : 0;
  if (server.port == 0) refuse_url("has a port that is not a number from 1 to 65535");
  return server;
}

// All before the last @ is the user and password, so no part of a password is ever taken for the host.
inline url read_url(std::string_view text) {
  constexpr auto absent = std::string_view::npos;
  url read{.tls = text.starts_with("rediss://")};
  if (!read.tls && !text.starts_with("redis://")) refuse_url("has another scheme, or none");
  text.remove_prefix(text.find("//") + 2);

  if (const std::size_t at = text.rfind('@'); at != absent) {
    const std::string_view both = text.substr(0, at);
    const std::size_t colon = both.find(':');
    if (colon != absent) read.user = percent_decoded(both.substr(0, colon));
    read.password = percent_decoded(colon != absent ? both.substr(colon + 1) : both);
    text.remove_prefix(at + 1);
  }
  if (text.find_first_of("?#") != absent) refuse_url("has a query, but options go in redis_options");

  const std::size_t slash = text.find('/');
  read.server = read_address(text.substr(0, slash));
  if (slash != absent && slash + 1 < text.size()) {
    const auto database = to_number<std::uint32_t>(text.substr(slash + 1));
    if (!database) refuse_url("has a database that is not a number");
    read.database = *database;
  }
  return read;
}

}  // namespace knell::inline v1::detail::redis
