// A store in MySQL or MariaDB, which instances on many machines may share. Link knell::mysql.
//
// Threads: a store with its own connections is thread-safe, and each call takes a connection from a pool. A
// borrowed connection is used only inside the user's calls, on the user's thread.
#pragma once

#include <string>
#include <string_view>

#include <knell/detail/stores/mysql/library.hpp>
#include <knell/store.hpp>
#include <knell/store/mysql/options.hpp>

#define KNELL_DETAIL_HAS_MYSQL

namespace knell::inline KNELL_DETAIL_ABI {

// The store's clock is the server's clock. The store does not notify other instances of new work, so they
// find it within their `max_idle`.
class mysql_store final : public store {
 public:
  // Connects to mysql://user:password@host:port/database, with TLS if the server offers it, or with verified
  // TLS to mysqls://..., and creates or migrates the table. Throws std::invalid_argument for a malformed URL,
  // and store_error if the database cannot be used.
  //
  // It connects over TCP, reads no option file, and sets all that it depends on, such as READ COMMITTED. The
  // client libraries count in whole seconds, so a round trip may take the timeout rounded up, and one second
  // more. They also ignore SIGPIPE in the whole process. A connection that has been idle for a minute is
  // replaced, because a load balancer may have dropped it.
  //
  // A write that meets a lock or a deadlock is retried until the timeout, and such writes take turns. If the
  // process stalls inside a batch's transaction, the server ends the session after about the timeout.
  explicit mysql_store(std::string_view url, const mysql_options& options = {});

  // Borrows a connection, without using it yet. A call made while the user has a transaction open, or
  // autocommit off, joins that transaction, and its verdict is provisional until the user commits. The
  // connection's own timeouts apply. No setting is changed, and no statement is left prepared.
  //
  // Any sql_mode works, and mysql_insert_id is preserved. The table is created or migrated only outside a
  // transaction, because that would commit it. A call with unread results throws std::logic_error.
  explicit mysql_store(MYSQL* theirs, const mysql_options& options = {});

  // Returns one SQL statement that creates the table, to be run by a user who has the privilege. Running it
  // again changes nothing.
  [[nodiscard]] static std::string schema_sql();
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/stores/mysql/store.ipp>
#endif
