// A store in an SQLite database, which several processes may share. Link knell::sqlite.
//
// Threads: on its own file it is thread-safe. A borrowed connection is used only inside
// the user's calls, on the user's thread.
#pragma once

#include <chrono>
#include <filesystem>

#include <knell/clock.hpp>
#include <knell/detail/store/forwarding_store.hpp>
#include <knell/detail/store/sqlite/library.hpp>
#include <knell/store.hpp>

#define KNELL_DETAIL_HAS_SQLITE

namespace knell::inline KNELL_DETAIL_ABI {

// SQLite's `synchronous`. Both outlast a crash; with `normal`, a power cut can take the last commits.
enum class sqlite_sync { full, normal };

struct sqlite_options {
  sqlite_sync synchronous = sqlite_sync::full;  // not applied to a borrowed connection
  detail::saturating_duration busy_timeout = std::chrono::seconds(30);  // how long to wait for another writer
};

// Its own clock is the system clock, which all processes on a file share.
class sqlite_store final : public detail::forwarding_store {
 public:
  // Opens or creates the file, puts it in WAL mode, and adds knell's two tables if they are missing.
  // Throws store_error for a file that cannot be used, and leaves it as it was.
  explicit sqlite_store(const std::filesystem::path& file, const sqlite_options& options = {});

  // Borrows a connection, and does nothing with it yet. A call made while the user has a transaction open
  // joins it, and its verdict is provisional until the user commits. No setting is changed, and no statement
  // outlives a call.
  explicit sqlite_store(sqlite3* connection, const sqlite_options& options = {});
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/store/sqlite/store.ipp>
#endif
