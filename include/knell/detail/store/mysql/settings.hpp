// Where a mysql_store connects to, and how.
#pragma once

#include <chrono>
#include <stdexcept>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/net/url.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/tls_files.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

struct settings {
  url_parts to;
  tls_files tls;
  // The time limit for one round trip. It is longer than the one second for which the server waits for a
  // lock.
  std::chrono::seconds patience;
};

inline settings settings_from(std::string_view url, const tls_files& tls, duration timeout) {
  const url_form form{"MySQL", "mysql", "database", 3306, 3306};
  const url_parts to = form.read(url);
  if (to.user.value_or("").empty()) form.refuse("has no user");
  if (to.path.empty()) form.refuse("has no database");
  if ((to.user.value_or("") + to.password.value_or("") + to.path).find('\0') != std::string::npos)
    form.refuse("has a NUL in it");
  if (!to.tls && tls != tls_files{})
    fail<std::invalid_argument>("knell: mysql_options::tls is set, but the URL is not mysqls://");
  return {to, tls, std::chrono::ceil<std::chrono::seconds>(timeout) + std::chrono::seconds(1)};
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
