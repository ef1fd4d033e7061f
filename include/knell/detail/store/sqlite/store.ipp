// The operations of an sqlite_store.
//
// Threads: a store that opened its own file is thread-safe, and `mutex_` guards its one connection. A
// borrowed connection is used only inside the user's calls, on the user's thread.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <memory>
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
#include <knell/store/sqlite.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail::sqlite {

class backend final : public store {
 public:
  backend(const std::filesystem::path& file, const sqlite_options& options)
      : db_(open_file(file, patience(options))) {
    set_up(db_, options.synchronous != sqlite_sync::normal);
  }

  backend(sqlite3* theirs, const sqlite_options& options)
      : db_(theirs, connection::ownership::borrowed, "the borrowed SQLite connection", patience(options)) {
    if (theirs == nullptr) fail<std::invalid_argument>("knell: the SQLite connection is null");
  }

  time_point now() override { return std::chrono::system_clock::now(); }

  snapshot load(const topic_id& topic, std::span<const std::string_view> keys, intent purpose) override {
    return use(purpose, [&] {
      snapshot found;
      for (const std::string_view key : keys) found.rows.push_back(load_row(db_, topic, key, purpose));
      found.now = now();
      return found;
    });
  }

  std::vector<row_version> write(const topic_id& topic, std::span<const row* const> rows,
                                 if_locked /*locked*/) override {
    return in_one_commit([&] { return write_rows(db_, topic, rows); });
  }

  std::vector<bool> erase(const topic_id& topic, std::span<const row* const> rows,
                          if_locked /*locked*/) override {
    return in_one_commit([&] {
      std::vector<bool> erased;
      for (const row* const each : rows) erased.push_back(erase_row(db_, topic, *each));
      return erased;
    });
  }

  std::vector<row> due(const topic_id& topic, const due_terms& terms) override {
    return use(intent::read, [&] { return due_rows(db_, topic, terms); });
  }

  std::optional<time_point> next_wake(const topic_id& topic, time_point /*now*/) override {
    return use(intent::read, [&] { return earliest_wake(db_, topic); });
  }

  std::vector<row> scan(const topic_id& topic, const selection& which, std::string_view after,
                        std::size_t limit) override {
    return use(intent::read, [&] { return scan_rows(db_, topic, which, after, limit); });
  }

  std::size_t count(const topic_id& topic, const selection& which) override {
    return use(intent::read, [&] { return count_rows(db_, topic, which); });
  }

  [[nodiscard]] bool borrowed() const override { return db_.borrowed(); }
  [[nodiscard]] bool in_transaction() const override { return db_.borrowed() && db_.in_transaction(); }

 private:
  static duration patience(const sqlite_options& options) {
    if (options.busy_timeout.get() < duration::zero()) {
      fail<std::invalid_argument>("knell: busy_timeout is negative");
    }
    return options.busy_timeout.get();
  }

  template <std::invocable Work>
  std::invoke_result_t<Work> use(intent purpose, Work work) {
    const std::scoped_lock lock(mutex_);
    return use_locked(purpose, work);
  }

  // The schema and format are checked on every call, because a newer version of knell may migrate the file,
  // and a rollback by the user may remove the tables.
  template <std::invocable Work>
  std::invoke_result_t<Work> use_locked(intent purpose, Work work) {
    const scope_exit leave_no_trace([this, row_id = sqlite3_last_insert_rowid(db_.handle())] {
      if (!borrowed()) return;
      db_.forget_statements();
      sqlite3_set_last_insert_rowid(db_.handle(), row_id);
    });
    if (!has_schema(db_)) create_schema(db_);
    // A transaction that started with a plain BEGIN holds no lock yet, and once it has read, it cannot wait
    // for the write lock. So an update that matches no row takes that lock before the first read.
    if (purpose == intent::write && in_transaction()) {
      execute(db_, "UPDATE knell_meta SET value = value WHERE 0");
    }
    check_format(db_);
    return work();
  }

  template <std::invocable Work>
  std::invoke_result_t<Work> in_one_commit(Work work) {
    std::unique_lock lock(mutex_);
    return use_locked(intent::write, [&] {
      transaction together(db_, &lock);
      check_format(db_);  // checked again, now that no other writer can change the format
      auto result = work();
      together.commit();
      return result;
    });
  }

  std::mutex mutex_;
  connection db_;
};

// SQLite tracks a file's locks once for each process. A forked child inherits that bookkeeping but not the
// locks, so not even a new connection to the file would be safe.
[[noreturn]] inline std::shared_ptr<store> refuse_in_a_child() {
  fail<std::logic_error>("knell: this sqlite_store was opened before a fork(); open it in the child instead");
}

}  // namespace detail::sqlite

KNELL_DETAIL_INLINE sqlite_store::sqlite_store(const std::filesystem::path& file,
                                               const sqlite_options& options)
    : forwarding_store(std::make_shared<detail::sqlite::backend>(file, options),
                       detail::sqlite::refuse_in_a_child) {}

KNELL_DETAIL_INLINE sqlite_store::sqlite_store(sqlite3* connection, const sqlite_options& options)
    : forwarding_store(std::make_shared<detail::sqlite::backend>(connection, options)) {}

}  // namespace knell::inline KNELL_DETAIL_ABI
