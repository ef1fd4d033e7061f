// A site on the chosen PostgreSQL, and a connection that reaches it with plain SQL.
#pragma once

#include <memory>
#include <string>

#include <knell/store/postgres.hpp>

#include "support/chosen_server.hpp"
#include "support/pg_sql.hpp"
#include "support/postgres_server.hpp"
#include "support/site.hpp"

namespace support {

struct on_postgres : site {
  chosen_server& server = chosen_server::emptied();
  const std::string url = server.url(server.port());
  const std::string direct_url = postgres_url(server.process().port());  // past any pooler
  pg_connection admin{direct_url};

  on_postgres() : site([this] { return server.open(server.port(), {}); }) {}

  void wait_for_a_lock_wait() const {
    wait_until("a statement waits for a lock",
               [this] { return admin("SELECT count(*) FROM pg_locks WHERE NOT granted") != "0"; });
  }
};

}  // namespace support
