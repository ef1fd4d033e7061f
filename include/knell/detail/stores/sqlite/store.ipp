// The operations of an sqlite_store.
//
// Threads: a store that opened its own file is thread-safe, and `mutex_` guards its one connection. A
// borrowed connection is used only inside the user's calls, on the user's thread.
#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/sqlite/checkpoint.hpp>
#include <knell/detail/stores/sqlite/connection.hpp>
#include <knell/detail/stores/sqlite/file.hpp>
#include <knell/detail/stores/sqlite/file_system.hpp>
#include <knell/detail/stores/sqlite/query.hpp>
#include <knell/detail/stores/sqlite/rows.hpp>
#include <knell/detail/stores/sqlite/schema.hpp>
#include <knell/store.hpp>
#include <knell/store/sqlite.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail::sqlite {

class backend final : public store_backend, public joinable {
 public:
  // Whoever asks for `normal` wants commits that do not wait for the disk, and a checkpoint does wait.
  backend(const std::filesystem::path& file, const sqlite_options& options)
      : db_(open_file(file, patience(options))),
        allowance_(options.synchronous == sqlite_sync::normal ? 1 : checkpoints_in_a_row),
        is_set_up_(true),
        may_change_schema_(true) {
    set_up(db_, options.synchronous != sqlite_sync::normal);
    file_.follow_log();
    catch_up();
  }

  // For open_aside(). It leaves the file's journal mode as the user has set it.
  backend(const file_watch& theirs, duration patience)
      : db_(open_for_writing(theirs.path(), 0, theirs.vfs(), patience)) {
    if (file_.id() != theirs.id())
      db_.refuse(store_fault::unavailable, "the file was replaced while the borrowed connection had it open");
  }

  backend(sqlite3* theirs, const sqlite_options& options)
      : db_(not_null(theirs), connection::ownership::borrowed, "the borrowed SQLite connection",
            patience(options)) {}

  // SQLite checkpoints at a close only if no other connection is left. A borrowed connection, which may be
  // closed by now, is not touched.
  ~backend() override {
    attempt([this] {
      if (file_.is_log_ahead() && file_.is_intact()) checkpoint(db_.handle(), "main");
    });
  }

  time_point now() override { return std::chrono::system_clock::now(); }

  void prepare(const topic_id& /*topic*/) override { may_change_schema_ = true; }

  std::int64_t unprepared_format(const topic_id& /*topic*/) override {
    if (may_change_schema_) return format;
    const scope_exit leave_no_trace([this] { db_.forget_statements(); });
    return has_schema(db_) ? stored_format(db_) : 0;
  }

  topic_row load_topic(const topic_id& topic, intent next) override {
    const std::scoped_lock lock(mutex_);
    file_.check();
    return use_locked(next, [&] { return load_topic_row(db_, topic); });
  }

  topic_revision write_topic(const topic_id& topic, topic_revision expected, std::string_view body) override {
    topic_ref known{topic, expected};
    return in_one_commit(known, if_locked::wait, topic_revision::none,
                         [&] { return write_topic_row(db_, topic, body); });
  }

  snapshot load(topic_ref& topic, std::span<const std::string_view> keys, intent purpose) override {
    return use(topic, purpose, [&] {
      snapshot found;
      for (const std::string_view key : keys) found.rows.push_back(load_row(db_, topic.id, key, purpose));
      found.now = now();
      return found;
    });
  }

  std::vector<row_version> write(topic_ref& topic, std::span<const row* const> rows,
                                 if_locked locked) override {
    return in_one_commit(topic, locked, std::vector<row_version>(rows.size()),
                         [&] { return write_rows(db_, topic.id, rows); });
  }

  std::vector<bool> erase(topic_ref& topic, std::span<const row* const> rows, if_locked locked) override {
    return in_one_commit(topic, locked, std::vector<bool>(rows.size()), [&] {
      std::vector<bool> erased;
      for (const row* const each : rows) erased.push_back(erase_row(db_, topic.id, *each));
      return erased;
    });
  }

  std::vector<std::vector<row>> due(topic_ref& topic, const due_terms& terms) override {
    return poll(topic, [&] {
      std::vector<std::vector<row>> found;
      for (const stretch& part : terms.stretches) found.push_back(due_rows(db_, topic.id, part, terms));
      return found;
    });
  }

  std::vector<time_point> first_wakes(topic_ref& topic, std::span<const stretch> stretches) override {
    return poll(topic, [&] {
      std::vector<time_point> found;
      for (const stretch& part : stretches) found.push_back(first_wake(db_, topic.id, part));
      return found;
    });
  }

  std::vector<row> scan(topic_ref& topic, const selection& which, std::string_view after,
                        std::size_t limit) override {
    return use(topic, intent::read, [&] { return scan_rows(db_, topic.id, which, after, limit); });
  }

  std::size_t count(topic_ref& topic, const selection& which) override {
    return use(topic, intent::read, [&] { return count_rows(db_, topic.id, which); });
  }

  // This does not use the connection, so any thread may call it.
  std::shared_ptr<store> open_aside() override {
    if (file_.path().empty()) return nullptr;
    return std::make_shared<store>(std::make_shared<backend>(file_, db_.patience()));
  }

  [[nodiscard]] store_capabilities capabilities() const override {
    return {.has_one_writer = true, .lists_text_first = true, .file = file_.id()};
  }

  void join(const store_capabilities& home) override {
    if (home.file == 0 || home.file == file_.id()) return;
    db_.refuse(
        store_fault::unavailable,
        "it reaches another database than the ledger's own store: " +
            (file_.path().empty() ? "one in memory" : file_.path()) +
            " is not the file that the store has open, though it may be a copy or have replaced it; open "
            "both on one file");
  }

  [[nodiscard]] joinable* borrowed() override { return db_.borrowed() ? this : nullptr; }
  [[nodiscard]] bool in_transaction() const override { return db_.borrowed() && db_.in_transaction(); }

 private:
  static constexpr std::int64_t checkpoints_in_a_row = 32;

  static sqlite3* not_null(sqlite3* theirs) {
    if (theirs == nullptr) fail<std::invalid_argument>("knell: the SQLite connection is null");
    return theirs;
  }

  static duration patience(const sqlite_options& options) {
    if (options.busy_timeout.get() < duration::zero()) {
      fail<std::invalid_argument>("knell: busy_timeout is negative");
    }
    return options.busy_timeout.get();
  }

  // The query of the revision stays open during `work`, so that all of it is one read transaction.
  template <std::invocable Work>
  std::invoke_result_t<Work> use(topic_ref& topic, intent purpose, Work work) {
    const std::scoped_lock lock(mutex_);
    file_.check();
    return use_locked(purpose, [&] {
      const revision_query stored(db_, topic.id);
      topic.revision = stored.revision;
      return work();
    });
  }

  // A worker's read. It also checkpoints what other connections have committed.
  template <std::invocable Work>
  std::invoke_result_t<Work> poll(topic_ref& topic, Work work) {
    auto found = use(topic, intent::read, work);
    const std::scoped_lock lock(mutex_);
    catch_up();
    return found;
  }

  // A checkpoint that fails loses nothing, and the next one does its work.
  void catch_up() noexcept {
    attempt([this] {
      const auto began = checkpoint_allowance::clock::now();
      if (file_.is_log_ahead() && allowance_.take(began) && file_.is_intact()) {
        checkpoint(db_.handle(), "main");
        allowance_.note_cost(checkpoint_allowance::clock::now() - began);
      }
      file_.note_commit();
    });
  }

  // This waits until the first call, because a pragma may need a lock that the user's transaction holds.
  void set_up_shared_file() {
    if (file_.id() != 0 && sqlite3_db_readonly(db_.handle(), "main") == 0) {
      const std::string cause = network_cause(path_of(file_.path()).parent_path());
      if (!cause.empty()) db_.refuse(store_fault::unavailable, cause);
    }
    if (!db_.borrowed()) {
      // With a rollback journal the commit is the journal's removal, which only EXTRA syncs.
      execute(db_, "PRAGMA synchronous = EXTRA");
      execute(db_, "PRAGMA fullfsync = ON");
    }
    guard_checkpoints(db_);
    is_set_up_ = true;
  }

  // The schema and format are checked on every call, because a newer version of knell may migrate the file,
  // and a rollback by the user may remove the tables.
  template <std::invocable Work>
  std::invoke_result_t<Work> use_locked(intent purpose, Work work) {
    const scope_exit leave_no_trace([this, row_id = sqlite3_last_insert_rowid(db_.handle())] {
      if (!db_.borrowed()) return;
      db_.forget_statements();
      sqlite3_set_last_insert_rowid(db_.handle(), row_id);
    });
    if (!is_set_up_) set_up_shared_file();
    const bool exists = has_schema(db_);
    if (!exists && !may_change_schema_) db_.refuse(store_fault::unavailable, no_schema_cause);
    if (!exists) make_current(db_);
    // A transaction that started with a plain BEGIN holds no lock yet, and once it has read, it cannot wait
    // for the write lock. So an update that matches no row takes that lock before the first read.
    if ((purpose == intent::write || purpose == intent::probe) && in_transaction()) {
      execute(db_, "UPDATE knell_meta SET value = value WHERE 0");
    }
    if (stored_format(db_) < format)
      may_change_schema_ ? make_current(db_) : check_format(db_, oldest_readable_format);
    return work();
  }

  // Returns `refused` if the topic's revision is not the caller's, or if it gives up on the lock.
  template <std::invocable Work, class Result = std::invoke_result_t<Work>>
  Result in_one_commit(topic_ref& topic, if_locked locked, Result refused, Work work) {
    std::unique_lock lock(mutex_);
    return use_locked(intent::write, [&] {
      transaction together = locked == if_locked::give_up && !db_.borrowed()
                                 ? transaction(db_, std::try_to_lock)
                                 : transaction(db_, &lock);
      if (!together) return refused;
      file_.check_before_writing();
      check_format(db_);  // checked again, now that no other writer can change the format
      const topic_revision known = std::exchange(topic.revision, revision_query(db_, topic.id).revision);
      if (topic.revision != known) return refused;
      Result result = work();
      together.commit();
      catch_up();
      return result;
    });
  }

  std::mutex mutex_;
  connection db_;
  file_watch file_{db_};
  checkpoint_allowance allowance_{0};
  bool is_set_up_ = false;
  std::atomic<bool> may_change_schema_{false};
};

// SQLite tracks a file's locks once for each process. A forked child inherits that bookkeeping but not the
// locks, so not even a new connection to the file would be safe.
[[noreturn]] inline std::shared_ptr<store_backend> refuse_in_a_child() {
  fail<std::logic_error>("knell: this sqlite_store was opened before a fork(); open it in the child instead");
}

}  // namespace detail::sqlite

KNELL_DETAIL_INLINE sqlite_store::sqlite_store(const std::filesystem::path& file,
                                               const sqlite_options& options)
    : store(std::make_shared<detail::sqlite::backend>(file, options), detail::sqlite::refuse_in_a_child) {}

KNELL_DETAIL_INLINE sqlite_store::sqlite_store(sqlite3* connection, const sqlite_options& options)
    : store(std::make_shared<detail::sqlite::backend>(connection, options)) {}

}  // namespace knell::inline KNELL_DETAIL_ABI
