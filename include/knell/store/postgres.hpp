// A store in PostgreSQL, which instances on many machines may share. Link knell::postgres.
//
// Threads: a store with its own connections is thread-safe, and each call takes a connection from a pool. A
// borrowed connection is used only inside the user's calls, on the user's thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>

#include <knell/clock.hpp>
#include <knell/detail/stores/postgres/library.hpp>
#include <knell/store.hpp>

#define KNELL_DETAIL_HAS_POSTGRES

namespace knell::inline KNELL_DETAIL_ABI {

struct postgres_options {
  // The time limit for getting a connection, and separately for each round trip. Keep it well under the
  // workers' lease.
  detail::saturating_duration timeout = std::chrono::seconds(10);
  // Connections are opened as calls need them. While there is a driver, one more connection listens for
  // hints.
  std::size_t max_connections = 8;
  // Whether to send other instances a hint, by NOTIFY, of a new earliest deadline, and to LISTEN for theirs.
  bool hints = true;
  // A separate connection string to LISTEN on. Set it if the store connects through a pooler, which would not
  // forward hints.
  std::string listen_on{};
  // Accepts `fsync = off` and unlogged tables, and leaves `synchronous_commit = off` as it is. By default,
  // knell's own commits turn it on.
  bool may_lose_writes = false;
  // The schema of knell's tables, which must be on the search_path. By default it is the first one there.
  std::string schema{};
};

// The store's clock is the server's clock.
class postgres_store final : public store {
 public:
  // Connects, with any string or URL that libpq takes, and creates or migrates the schema.
  // Throws std::invalid_argument for a malformed string, and store_error if the database cannot be used.
  //
  // Unless the string says otherwise, a host that takes writes is preferred, and keepalives_idle,
  // keepalives_interval and keepalives_count are 60, 10 and 3. libpq gives each host the whole timeout, and
  // at least 2 s. A statement that has timed out gets one more second to be cancelled. A write to a locked
  // record waits 100 ms at a time, and such writes take turns on one connection.
  explicit postgres_store(const std::string& conninfo, const postgres_options& options = {});

  // Borrows a connection, without using it yet. A call made while the user has a transaction open joins that
  // transaction, and its verdict is provisional until the user commits. No setting is changed, and no
  // statement is left prepared, but the unnamed one is replaced.
  //
  // The time is clock_timestamp(), so an early BEGIN makes no request early. A write waits for as long as
  // lock_timeout allows, and a call is cancelled at `timeout`. If the server does not answer that within a
  // second, or the call is a write outside a transaction, the connection is shut down, and needs PQreset. A
  // call in pipeline mode, or with unread results, throws std::logic_error.
  explicit postgres_store(PGconn* theirs, const postgres_options& options = {});

  // Returns one SQL statement that creates the schema, to be run by a role that has the privilege. Running it
  // again changes nothing.
  [[nodiscard]] static std::string schema_sql();
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/stores/postgres/store.ipp>
#endif
