// A store in an SQLite database, which several processes may share. Link knell::sqlite.
//
// Threads: a store that opened its own file is thread-safe. A borrowed connection is used only inside the
// user's calls, on the user's thread.
#pragma once

#include <chrono>
#include <filesystem>

#include <knell/clock.hpp>
#include <knell/detail/stores/sqlite/library.hpp>
#include <knell/store.hpp>

#define KNELL_DETAIL_HAS_SQLITE

namespace knell::inline KNELL_DETAIL_ABI {

// SQLite's `synchronous` setting. Commits survive a crash of the process with either value, but with `normal`
// a power cut can lose the latest commits.
enum class sqlite_sync { full, normal };

struct sqlite_options {
  sqlite_sync synchronous = sqlite_sync::full;  // not applied to a borrowed connection
  detail::saturating_duration busy_timeout = std::chrono::seconds(30);  // how long to wait for another writer
};

// The store's clock is the system clock, which all processes that use the file share.
class sqlite_store final : public store {
 public:
  // Opens or creates the file, puts it in WAL mode, and adds knell's tables or migrates them. If the
  // file cannot be used, this throws store_error and leaves the file as it was. Calls throw store_error once
  // the file has been deleted or replaced.
  //
  // The store checkpoints when it closes, and after each commit or poll: up to 32 times in a row (once with
  // `normal`), and then 1 to 10 times a second. An open read transaction can prevent that. Commits use
  // fullfsync on macOS.
  explicit sqlite_store(const std::filesystem::path& file, const sqlite_options& options = {});

  // Borrows a connection, without running a statement yet. A call made while the user has a transaction open
  // joins that transaction, and its verdict is provisional until the user commits. No statement outlives a
  // call. On a version of SQLite that has the WAL-reset race, the first call replaces the connection's
  // automatic checkpoint with a safe one. No other setting is changed.
  //
  // A WAL hook of the user's stays, as does sqlite3_last_insert_rowid, but not sqlite3_changes. A write
  // throws while a statement of the user's that writes, such as INSERT ... RETURNING, has not been reset.
  // After a full disk or an I/O error, SQLite may have rolled the whole transaction back.
  explicit sqlite_store(sqlite3* connection, const sqlite_options& options = {});
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/stores/sqlite/store.ipp>
#endif
