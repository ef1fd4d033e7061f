// Opens a connection. All that differs between MariaDB Connector/C and libmysqlclient is here.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include <fcntl.h>

#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/stores/mysql/library.hpp>
#include <knell/detail/stores/mysql/settings.hpp>
#include <knell/detail/stores/mysql/statement.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

using handle_owner = std::unique_ptr<MYSQL, void (*)(MYSQL*)>;

// What a connection demands of TLS.
enum class tls_demand { off, if_offered, encryption, authority, name };

inline tls_demand demand_of(const settings& how) noexcept {
  if (!how.to.tls) return tls_demand::if_offered;
  if (how.check_tls_name) return tls_demand::name;
  return how.tls.ca_file.empty() && how.ca_folder.empty() ? tls_demand::encryption : tls_demand::authority;
}

// The server's greeting says this, so it is known even after a failure to log in.
inline tls_offer offer_to(const MYSQL* handle) noexcept {
  if (handle->server_capabilities == 0) return tls_offer::unknown;
  return (handle->server_capabilities & CLIENT_SSL) != 0 ? tls_offer::made : tls_offer::absent;
}

#ifdef MARIADB_PACKAGE_VERSION_ID

// If Connector/C is asked for TLS without verifying the name, and the server has none, it goes on as if it
// had, and sends MySQL's default authentication the password in clear text.
inline constexpr bool must_know_the_offer = true;

inline int socket_of(MYSQL* handle) noexcept { return static_cast<int>(mysql_get_socket(handle)); }

// From Connector/C 3.4 on, verification is the default, so it must be turned off explicitly. Before 3.4, the
// flag is for the name, and a `ca_file` is checked without it. Since then it is for both.
inline void ask_for_tls(MYSQL* handle, tls_demand demand) {
  if (demand == tls_demand::authority && mysql_get_client_version() >= 30400) {
    refuse(store_fault::unavailable,
           "MariaDB Connector/C 3.4 cannot verify an authority without the name; link "
           "libmysqlclient, or give the server a certificate that names it");
  }
  const auto enforces = static_cast<my_bool>(demand != tls_demand::off);
  const auto verifies = static_cast<my_bool>(demand == tls_demand::name);
  ::mysql_options(handle, MYSQL_OPT_SSL_ENFORCE, &enforces);
  ::mysql_options(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &verifies);
}

// Makes the connection fail before any login that would send the password itself. Before 3.3 the logins
// cannot be chosen, but verifying the name has that effect too.
inline void withhold_password(MYSQL* handle) {
#if MARIADB_PACKAGE_VERSION_ID >= 30300
  if (::mysql_options(handle, MARIADB_OPT_RESTRICTED_AUTH, "mysql_native_password,client_ed25519,parsec") ==
      0)
    return;
#endif
  ask_for_tls(handle, tls_demand::name);
}

inline bool checks_tls_name(MYSQL* handle) noexcept {
  my_bool verifies = 0;
  mysql_get_option(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &verifies);
  return is_set(verifies);
}

#else

inline constexpr bool must_know_the_offer = false;

inline int socket_of(MYSQL* handle) noexcept { return handle->net.fd; }

// Without TLS, MySQL's default authentication needs the server's public key. libmysqlclient must be told to
// request the key, whereas Connector/C does so automatically.
inline void ask_for_tls(MYSQL* handle, tls_demand demand) noexcept {
  constexpr std::array<unsigned, 5> modes{SSL_MODE_DISABLED, SSL_MODE_PREFERRED, SSL_MODE_REQUIRED,
                                          SSL_MODE_VERIFY_CA, SSL_MODE_VERIFY_IDENTITY};
  const bool yes = true;
  ::mysql_options(handle, MYSQL_OPT_SSL_MODE, &modes[static_cast<std::size_t>(demand)]);
  ::mysql_options(handle, MYSQL_OPT_GET_SERVER_PUBLIC_KEY, &yes);
}

inline void withhold_password(MYSQL* /*handle*/) noexcept {}

inline bool checks_tls_name(MYSQL* handle) noexcept {
  unsigned mode = 0;
  mysql_get_option(handle, MYSQL_OPT_SSL_MODE, &mode);
  return mode == SSL_MODE_VERIFY_IDENTITY;
}

#endif

// Returns the settings for another connection like the user's, and no less secure.
inline settings settings_like(MYSQL* theirs, std::string database, std::chrono::seconds patience) {
  const auto text = [](const char* given) { return std::string(given != nullptr ? given : ""); };
  const auto option = [&](mysql_option which) {
    const char* value = nullptr;
    mysql_get_option(theirs, which, static_cast<void*>(&value));
    return text(value);
  };
  const bool has_tls = mysql_get_ssl_cipher(theirs) != nullptr;
  const bool is_local = text(mysql_get_host_info(theirs)).ends_with("UNIX socket");
  return {{has_tls,
           text(theirs->user),
           text(theirs->passwd),
           {text(theirs->host), static_cast<std::uint16_t>(theirs->port)},
           std::move(database)},
          {option(MYSQL_OPT_SSL_CA), option(MYSQL_OPT_SSL_CERT), option(MYSQL_OPT_SSL_KEY)},
          checks_tls_name(theirs),
          patience,
          is_local ? text(theirs->unix_socket) : "",
          option(MYSQL_OPT_SSL_CAPATH),
          std::make_shared<std::atomic<tls_offer>>(offer_to(theirs))};
}

// Returns the handle, which holds any error. Automatic reconnection is left off, because it would silently
// send a statement a second time.
inline handle_owner try_to_connect(const settings& how, tls_demand demand, bool is_wary = false) {
  // libmysqlclient's first mysql_init() would initialise the library too, but that is not thread-safe.
  static const bool is_ready = mysql_library_init(0, nullptr, nullptr) == 0;
  handle_owner handle(is_ready ? mysql_init(nullptr) : nullptr, mysql_close);
  if (!handle) throw std::bad_alloc();

  const auto set = [&](mysql_option option, unsigned value) {
    ::mysql_options(handle.get(), option, &value);
  };
  for (const mysql_option each : {MYSQL_OPT_CONNECT_TIMEOUT, MYSQL_OPT_READ_TIMEOUT, MYSQL_OPT_WRITE_TIMEOUT})
    set(each, static_cast<unsigned>(how.patience.count()));
  // Unless TCP is forced, "localhost" means a Unix socket, whatever the port.
  const char* const socket = how.unix_socket.empty() ? nullptr : how.unix_socket.c_str();
  set(MYSQL_OPT_PROTOCOL, socket == nullptr ? MYSQL_PROTOCOL_TCP : MYSQL_PROTOCOL_SOCKET);
  set(MYSQL_OPT_LOCAL_INFILE, 0);
  ::mysql_options(handle.get(), MYSQL_SET_CHARSET_NAME, "utf8mb4");

  const auto set_file = [&](mysql_option option, const std::filesystem::path& file) {
    if (!file.empty()) ::mysql_options(handle.get(), option, file.c_str());
  };
  ask_for_tls(handle.get(), demand);
  if (is_wary) withhold_password(handle.get());
  set_file(MYSQL_OPT_SSL_CAPATH, how.ca_folder);
  set_file(MYSQL_OPT_SSL_CA, how.tls.ca_file);
  set_file(MYSQL_OPT_SSL_CERT, how.tls.certificate_file);
  set_file(MYSQL_OPT_SSL_KEY, how.tls.key_file.empty() ? how.tls.certificate_file : how.tls.key_file);

  const url_parts& to = how.to;
  const real_pause real(time_hold::kind::server);
  if (mysql_real_connect(handle.get(), to.server.host.c_str(), to.user.value_or("").c_str(),
                         to.password.value_or("").c_str(), to.path.c_str(), to.server.port, socket,
                         CLIENT_MULTI_STATEMENTS) != nullptr)
    ::fcntl(socket_of(handle.get()), F_SETFD, FD_CLOEXEC);
  if (offer_to(handle.get()) != tls_offer::unknown) *how.offer = offer_to(handle.get());
  return handle;
}

// A first attempt that the client library has stopped is repeated, now that the offer is known.
inline handle_owner connect(const settings& how) {
  const time_limit nearly_all(how.patience - std::chrono::milliseconds(100));
  const std::string server = how.to.server.name();
  const auto checked = [&](handle_owner handle) {
    if (mysql_errno(handle.get()) != 0) {
      refuse(store_fault::unavailable, "cannot connect to " + server +
                                           (nearly_all.reached() ? " within the timeout: " : ": ") +
                                           mysql_error(handle.get()));
    }
    if (how.to.tls && mysql_get_ssl_cipher(handle.get()) == nullptr)
      refuse(store_fault::unavailable, server + " does not offer TLS");
    return handle;
  };
  const tls_demand demand = demand_of(how);
  if (must_know_the_offer && demand != tls_demand::name && *how.offer != tls_offer::made) {
    if (how.to.tls || *how.offer == tls_offer::unknown) {
      handle_owner first = try_to_connect(how, demand, true);
      const bool was_stopped = lost_the_connection(static_cast<error_code>(mysql_errno(first.get())));
      if (!was_stopped || offer_to(first.get()) == tls_offer::unknown) return checked(std::move(first));
    }
    if (*how.offer == tls_offer::absent) {
      if (how.to.tls) refuse(store_fault::unavailable, server + " does not offer TLS");
      handle_owner plain = try_to_connect(how, tls_demand::off);
      if (offer_to(plain.get()) != tls_offer::made) return checked(std::move(plain));
    }
  }
  return checked(try_to_connect(how, demand));
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
