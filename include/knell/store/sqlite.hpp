// A store in an SQLite database, which several processes may share. Link knell::sqlite.
//
// Threads: on its own file it is thread-safe: `mutex_` guards its one connection. A borrowed connection is
// used only inside the user's calls, on the user's thread.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <mutex>
#include <optional>
#include <span>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/store/sqlite/connection.hpp>
#include <knell/detail/store/sqlite/open.hpp>
#include <knell/detail/store/sqlite/query.hpp>
#include <knell/detail/store/sqlite/rows.hpp>
#include <knell/detail/store/sqlite/schema.hpp>
#include <knell/detail/store/sqlite/transaction.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/scope_exit.hpp>
#include <knell/store.hpp>

namespace knell::inline v1 {

// SQLite's `synchronous`. Both outlast a crash; with `normal`, a power cut can take the last commits.
enum class sqlite_sync { full, normal };

struct sqlite_options {
  sqlite_sync synchronous = sqlite_sync::full;  // not applied to a borrowed connection
  detail::saturating_duration busy_timeout = std::chrono::seconds(30);  // how long to wait for another writer
};

// Its own clock is the system clock, which all processes on a file share.
class sqlite_store final : public store {
 public:
  // Opens or creates the file, puts it in WAL mode, and adds knell's two tables if they are missing.
  // Throws store_error for a file that cannot be used, and leaves it as it was.
  explicit sqlite_store(const std::filesystem::path& file, const sqlite_options& options = {})
      : db_(detail::sqlite::open_file(file, patience(options))) {
    detail::sqlite::set_up(db_, options.synchronous != sqlite_sync::normal);
  }

  // Borrows a connection, and does nothing with it yet. A call made while the user has a transaction open
  // joins it, and its verdict is provisional until the user commits. No setting is changed, and no statement
  // outlives a call.
  explicit sqlite_store(sqlite3* connection, const sqlite_options& options = {})
      : db_(connection, detail::sqlite::connection::ownership::borrowed, "the borrowed SQLite connection",
            patience(options)) {
    if (connection == nullptr) detail::fail<std::invalid_argument>("knell: the SQLite connection is null");
  }

  time_point now() override { return std::chrono::system_clock::now(); }

  detail::snapshot load(const detail::topic_id& topic, std::span<const std::string_view> keys,
                        detail::intent intent) override {
    return use(intent, [&] {
      detail::snapshot found;
      for (const std::string_view key : keys) found.rows.push_back(load_row(db_, topic, key));
      found.now = now();
      return found;
    });
  }

  std::vector<detail::row_version> write(const detail::topic_id& topic,
                                         std::span<const detail::row* const> rows) override {
    return in_one_commit([&] { return write_rows(db_, topic, rows); });
  }

  std::vector<bool> erase(const detail::topic_id& topic, std::span<const detail::row* const> rows) override {
    return in_one_commit([&] {
      std::vector<bool> erased;
      for (const detail::row* const row : rows) erased.push_back(erase_row(db_, topic, *row));
      return erased;
    });
  }

  // It looks first, so that an idle poll takes no write lock.
  std::vector<detail::row> claim(const detail::topic_id& topic, const detail::claim_terms& terms) override {
    const auto earliest = next_wake(topic, terms.due_by);
    if (!earliest || *earliest > terms.due_by) return {};
    return in_one_commit([&] { return claim_rows(db_, topic, terms); });
  }

  std::optional<time_point> next_wake(const detail::topic_id& topic, time_point /*now*/) override {
    return use(detail::intent::read, [&] { return earliest_wake(db_, topic); });
  }

  std::vector<detail::row> scan(const detail::topic_id& topic, const detail::selection& which,
                                std::string_view after, std::size_t limit) override {
    return use(detail::intent::read, [&] { return scan_rows(db_, topic, which, after, limit); });
  }

  std::size_t count(const detail::topic_id& topic, const detail::selection& which) override {
    return use(detail::intent::read, [&] { return count_rows(db_, topic, which); });
  }

  [[nodiscard]] bool borrowed() const override { return db_.borrowed(); }
  [[nodiscard]] bool in_transaction() const override { return db_.borrowed() && db_.in_transaction(); }

 private:
  static duration patience(const sqlite_options& options) {
    if (options.busy_timeout.get() < duration::zero()) {
      detail::fail<std::invalid_argument>("knell: busy_timeout is negative");
    }
    return options.busy_timeout.get();
  }

  // The format is checked every time: a newer process may migrate the file, and the user's rollback may take
  // the tables away.
  template <std::invocable Work>
  std::invoke_result_t<Work> use(detail::intent intent, Work work) {
    const std::scoped_lock lock(mutex_);
    const detail::scope_exit leave_no_trace([this, row_id = sqlite3_last_insert_rowid(db_.handle())] {
      if (!borrowed()) return;
      db_.forget_statements();
      sqlite3_set_last_insert_rowid(db_.handle(), row_id);
    });
    if (!has_schema(db_)) create_schema(db_);
    // A plain BEGIN has no lock yet. Once it has read it cannot wait for one, so the lock comes first.
    if (intent == detail::intent::write && in_transaction()) {
      execute(db_, "UPDATE knell_meta SET value = value WHERE 0");
    }
    check_format(db_);
    return work();
  }

  template <std::invocable Work>
  std::invoke_result_t<Work> in_one_commit(Work work) {
    return use(detail::intent::write, [&] {
      detail::sqlite::transaction together(db_);
      check_format(db_);  // again, now that nobody can change it
      auto result = work();
      together.commit();
      return result;
    });
  }

  std::mutex mutex_;
  detail::sqlite::connection db_;
};

}  // namespace knell::inline v1
