// The options of a mysql_store. knell/store/mysql.hpp includes this.
#pragma once

#include <chrono>
#include <cstddef>

#include <knell/clock.hpp>
#include <knell/tls_files.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

struct mysql_options {
  // The time limit for getting a connection, and separately for waiting on a locked record. The client
  // library counts whole seconds, so a round trip may take this long rounded up, plus one second. Keep it
  // well under the workers' lease.
  detail::saturating_duration timeout = std::chrono::seconds(10);
  std::size_t max_connections = 8;  // connections are opened as calls need them
  tls_files tls{};                  // for mysqls://
  // Turn this off to verify only that `tls.ca_file` has signed the server's certificate. The one that MySQL
  // makes for itself names no host.
  bool check_tls_name = true;
  // Accepts a server that does not sync each commit to its disk.
  bool may_lose_writes = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI
