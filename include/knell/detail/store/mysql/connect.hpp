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

// Asking to verify also makes TLS a condition. From version 3.4 on, that is the default.
inline void ask_for_tls(MYSQL* handle, bool is_wanted) noexcept {
  const auto flag = static_cast<my_bool>(is_wanted);
  ::mysql_options(handle, MYSQL_OPT_SSL_ENFORCE, &flag);
  ::mysql_options(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &flag);
}

#else

inline int socket_of(MYSQL* handle) noexcept { return handle->net.fd; }

// Without TLS, MySQL's usual way of logging in needs the server's key. Connector/C asks for it by itself.
inline void ask_for_tls(MYSQL* handle, bool is_wanted) noexcept {
  const unsigned mode = is_wanted ? SSL_MODE_VERIFY_IDENTITY : SSL_MODE_DISABLED;
  const bool yes = true;
  ::mysql_options(handle, MYSQL_OPT_SSL_MODE, &mode);
  ::mysql_options(handle, MYSQL_OPT_GET_SERVER_PUBLIC_KEY, &yes);
}

#endif

// Automatic reconnecting is left off, since it would send a statement again unseen.
inline handle_owner connect(const settings& how) {
  // libmysqlclient's first mysql_init() would do this, but not safely beside another thread's.
  static const bool is_ready = mysql_library_init(0, nullptr, nullptr) == 0;
  handle_owner handle(is_ready ? mysql_init(nullptr) : nullptr, mysql_close);
  if (!handle) throw std::bad_alloc();

  const auto set = [&](mysql_option option, unsigned value) {
    ::mysql_options(handle.get(), option, &value);
  };
  for (const mysql_option each : {MYSQL_OPT_CONNECT_TIMEOUT, MYSQL_OPT_READ_TIMEOUT, MYSQL_OPT_WRITE_TIMEOUT})
    set(each, static_cast<unsigned>(how.patience.count()));
  set(MYSQL_OPT_PROTOCOL, MYSQL_PROTOCOL_TCP);  // or "localhost" would mean a socket file, whatever the port
  set(MYSQL_OPT_LOCAL_INFILE, 0);
  ::mysql_options(handle.get(), MYSQL_SET_CHARSET_NAME, "utf8mb4");

  const auto set_file = [&](mysql_option option, const std::filesystem::path& file) {
    if (!file.empty()) ::mysql_options(handle.get(), option, file.c_str());
  };
  ask_for_tls(handle.get(), how.to.tls);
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
  ::fcntl(socket_of(handle.get()), F_SETFD, FD_CLOEXEC);
  return handle;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
