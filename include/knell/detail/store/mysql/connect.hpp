// Opens a connection. All that differs between MariaDB Connector/C and libmysqlclient is here.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <new>
#include <string>

#include <fcntl.h>

#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/store/mysql/errors.hpp>
#include <knell/detail/store/mysql/library.hpp>
#include <knell/detail/store/mysql/settings.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

using handle_owner = std::unique_ptr<MYSQL, void (*)(MYSQL*)>;

#ifdef MARIADB_PACKAGE_VERSION_ID

inline int socket_of(MYSQL* handle) noexcept { return static_cast<int>(mysql_get_socket(handle)); }

// From Connector/C 3.4 on, verification is the default, so it must be turned off explicitly when TLS is not
// wanted. Before 3.4, the flag is for the name, and a `ca_file` is checked without it. Since then it is for
// both.
inline void ask_for_tls(MYSQL* handle, bool is_wanted, bool checks_name) {
  if (!checks_name && mysql_get_client_version() >= 30400) {
    refuse(store_fault::unavailable,
           "MariaDB Connector/C 3.4 cannot verify an authority without the name; link "
           "libmysqlclient, or give the server a certificate that names it");
  }
  const auto enforces = static_cast<my_bool>(is_wanted);
  const auto verifies = static_cast<my_bool>(is_wanted && checks_name);
  ::mysql_options(handle, MYSQL_OPT_SSL_ENFORCE, &enforces);
  ::mysql_options(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &verifies);
}

#else

inline int socket_of(MYSQL* handle) noexcept { return handle->net.fd; }

// Without TLS, MySQL's default authentication needs the server's public key. libmysqlclient must be told to
// request the key, whereas Connector/C does so automatically.
inline void ask_for_tls(MYSQL* handle, bool is_wanted, bool checks_name) noexcept {
  const unsigned verifying = checks_name ? SSL_MODE_VERIFY_IDENTITY : SSL_MODE_VERIFY_CA;
  const unsigned mode = is_wanted ? verifying : unsigned{SSL_MODE_DISABLED};
  const bool yes = true;
  ::mysql_options(handle, MYSQL_OPT_SSL_MODE, &mode);
  ::mysql_options(handle, MYSQL_OPT_GET_SERVER_PUBLIC_KEY, &yes);
}

#endif

// Automatic reconnection is left off, because it would silently send a statement a second time.
inline handle_owner connect(const settings& how) {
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
  set(MYSQL_OPT_PROTOCOL, MYSQL_PROTOCOL_TCP);
  set(MYSQL_OPT_LOCAL_INFILE, 0);
  ::mysql_options(handle.get(), MYSQL_SET_CHARSET_NAME, "utf8mb4");

  const auto set_file = [&](mysql_option option, const std::filesystem::path& file) {
    if (!file.empty()) ::mysql_options(handle.get(), option, file.c_str());
  };
  ask_for_tls(handle.get(), how.to.tls, how.check_tls_name);
  set_file(MYSQL_OPT_SSL_CA, how.tls.ca_file);
  set_file(MYSQL_OPT_SSL_CERT, how.tls.certificate_file);
  set_file(MYSQL_OPT_SSL_KEY, how.tls.key_file.empty() ? how.tls.certificate_file : how.tls.key_file);

  const url_parts& to = how.to;
  const time_limit nearly_all(how.patience - std::chrono::milliseconds(100));
  if (mysql_real_connect(handle.get(), to.server.host.c_str(), to.user.value_or("").c_str(),
                         to.password.value_or("").c_str(), to.path.c_str(), to.server.port, nullptr,
                         CLIENT_MULTI_STATEMENTS) == nullptr) {
    refuse(store_fault::unavailable, "cannot connect to " + to.server.name() +
                                         (nearly_all.reached() ? " within the timeout: " : ": ") +
                                         mysql_error(handle.get()));
  }
  // Unless it verifies the name, Connector/C goes on without TLS if the server has none.
  if (to.tls && mysql_get_ssl_cipher(handle.get()) == nullptr)
    refuse(store_fault::unavailable, to.server.name() + " does not offer TLS");
  ::fcntl(socket_of(handle.get()), F_SETFD, FD_CLOEXEC);
  return handle;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
