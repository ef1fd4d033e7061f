// A site on the chosen MySQL or MariaDB, and a connection that reaches it with plain SQL.
#pragma once

#include <string>

#include <knell/store/mysql.hpp>

#include "support/chosen_server.hpp"
#include "support/my_sql.hpp"
#include "support/mysql_server.hpp"
#include "support/site.hpp"

namespace support {

struct on_mysql : site {
  chosen_server& server = chosen_server::emptied();
  const std::string url = server.url(server.port());
  my_connection admin{mysql_url(server.port(), "root")};

  on_mysql() : site([this] { return server.open(server.port(), {}); }) {}

  [[nodiscard]] long status(const std::string& name) const { return status_of(admin, "GLOBAL", name); }

  static long status_of(const my_connection& sql, const std::string& scope, const std::string& name) {
    const std::string found = sql("SHOW " + scope + " STATUS LIKE '" + name + "'");
    return std::stol(found.substr(found.find('|') + 1));
  }

  void wait_for_a_lock_wait() const {
    wait_until("a statement waits for a lock",
               [this] { return status("Innodb_row_lock_current_waits") > 0; });
  }
};

}  // namespace support
