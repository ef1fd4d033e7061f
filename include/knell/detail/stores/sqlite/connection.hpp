// An SQLite connection, either knell's own or one borrowed from the user. It prepares and steps statements,
// waits for locks, and turns result codes into store_error.
//
// It waits for locks in its own loop instead of installing a busy handler. A busy handler would replace the
// user's, and SQLite does not call it for every lock. The default handler also sleeps for up to 100 ms at a
// time, so it always loses the lock to a writer that commits often.
// Threads: one owner; the caller locks.
#pragma once

#include <cerrno>
#include <chrono>
#include <concepts>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/stores/sqlite/library.hpp>
#include <knell/store.hpp>

static_assert(SQLITE_VERSION_NUMBER >= 3'034'000, "knell needs SQLite 3.34 or later");

namespace knell::inline KNELL_DETAIL_ABI::detail::sqlite {

constexpr int primary(int code) noexcept { return code & 0xFF; }

class connection {
 public:
  enum class ownership { ours, borrowed };

  connection(sqlite3* handle, ownership whose, std::string name, duration patience)
      : handle_(handle),
        owned_(whose == ownership::ours ? handle : nullptr, sqlite3_close_v2),
        name_(std::move(name)),
        patience_(patience) {}

  [[nodiscard]] sqlite3* handle() const noexcept { return handle_; }
  [[nodiscard]] duration patience() const noexcept { return patience_; }
  [[nodiscard]] bool borrowed() const noexcept { return owned_ == nullptr; }
  [[nodiscard]] bool in_transaction() const noexcept { return sqlite3_get_autocommit(handle_) == 0; }

  // `sql` must have static storage, because the statement is cached by that address until
  // forget_statements().
  sqlite3_stmt* prepare(const char* sql) {
    sqlite3_stmt* const prepared = prepare_if_table_exists(sql);
    if (prepared == nullptr) refuse(store_fault::corrupt, sqlite3_errmsg(handle_));
    return prepared;
  }

  // Returns null if the table is missing. Unlike a query on sqlite_schema, this starts no read transaction.
  sqlite3_stmt* prepare_if_table_exists(const char* sql) {
    if (const auto known = statements_.find(sql); known != statements_.end()) return known->second.get();
    sqlite3_stmt* made = nullptr;
    const int code = patiently([&] { return sqlite3_prepare_v2(handle_, sql, -1, &made, nullptr); });
    statement_owner owner(made, sqlite3_finalize);
    if (primary(code) == SQLITE_ERROR &&
        std::string_view(sqlite3_errmsg(handle_)).starts_with("no such table")) {
      return nullptr;
    }
    check(code);
    return statements_.emplace(sql, std::move(owner)).first->second.get();
  }

  void forget_statements() noexcept { statements_.clear(); }

  // Runs the first step of a statement, waiting for locks. Do not use it for later steps, because each retry
  // restarts the statement. `lock` is released during each pause.
  int start(sqlite3_stmt* statement, std::unique_lock<std::mutex>* lock = nullptr) {
    const auto step = [&] {
      const int code = sqlite3_step(statement);
      if (primary(code) == SQLITE_BUSY) sqlite3_reset(statement);
      return code;
    };
    return patiently(step, lock);
  }

  // While a statement that writes is unfinished, SQLite answers a savepoint or a commit with SQLITE_BUSY, and
  // no amount of waiting would help.
  void check_no_write_is_unfinished() const {
    for (sqlite3_stmt* each = nullptr; (each = sqlite3_next_stmt(handle_, each)) != nullptr;) {
      if (sqlite3_stmt_busy(each) == 0 || sqlite3_stmt_readonly(each) != 0) continue;
      refuse(store_fault::busy,
             "a statement of yours that writes, such as INSERT ... RETURNING, has not ended; call "
             "sqlite3_reset on it first");
    }
  }

  void check(int code, bool may_have_written = false) const {
    if (code == SQLITE_OK || code == SQLITE_ROW || code == SQLITE_DONE) return;
    // This uses errno because a failed commit does not set sqlite3_system_errno(), which keeps the code of an
    // older failure.
    const int system_code = errno;
    std::string cause = sqlite3_errmsg(handle_);
    if ((primary(code) == SQLITE_IOERR || primary(code) == SQLITE_CANTOPEN) && system_code != 0) {
      cause.append(": ").append(std::generic_category().message(system_code));
    }
    if (primary(code) == SQLITE_BUSY && holds_snapshot()) {
      cause += "; the transaction had already read, so it cannot wait. Roll it back and use BEGIN IMMEDIATE";
    }
    refuse(fault_of(code), cause, may_have_written);
  }

  [[noreturn]] void refuse(store_fault fault, const std::string& cause, bool may_have_written = false) const {
    fail<store_error>(fault, "knell: " + name_ + ": " + cause, may_have_written);
  }

 private:
  using statement_owner = std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)>;

  static constexpr store_fault fault_of(int code) noexcept {
    switch (primary(code)) {
      case SQLITE_BUSY:
      case SQLITE_LOCKED: return store_fault::busy;
      case SQLITE_FULL: return store_fault::full;
      case SQLITE_READONLY: return store_fault::read_only;
      case SQLITE_CORRUPT:
      case SQLITE_NOTADB: return store_fault::corrupt;
      default: return store_fault::unavailable;
    }
  }

  // A transaction that has already read must not wait for the write lock. It would be waiting for another
  // writer's commit, which makes its snapshot out of date.
  [[nodiscard]] bool holds_snapshot() const noexcept {
    return sqlite3_txn_state(handle_, "main") == SQLITE_TXN_READ;
  }

  int patiently(std::invocable auto call, std::unique_lock<std::mutex>* lock = nullptr) {
    constexpr std::chrono::microseconds longest_pause{1000};
    const real_pause real(time_hold::kind::sqlite);
    const auto began = std::chrono::steady_clock::now();
    for (;;) {
      errno = 0;
      const int code = call();
      if (primary(code) != SQLITE_BUSY || holds_snapshot()) return code;
      const auto waited = std::chrono::steady_clock::now() - began;
      if (waited >= patience_) return code;
      if (lock != nullptr) lock->unlock();
      // The length of the pause varies so that two waiters do not keep retrying at the same moments.
      std::this_thread::sleep_for(waited % longest_pause);
      if (lock != nullptr) lock->lock();
    }
  }

  sqlite3* handle_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> owned_;
  std::string name_;
  duration patience_;
  std::map<const char*, statement_owner> statements_;  // finalised before `owned_` closes
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::sqlite
