// The operations of a mysql_store.
//
// Threads: a store with its own connections is thread-safe, because each call takes one from a pool. A
// borrowed connection is used only inside the user's calls, on the user's thread.
#pragma once

#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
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
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/stores/mysql/connection.hpp>
#include <knell/detail/stores/mysql/reads.hpp>
#include <knell/detail/stores/mysql/schema.hpp>
#include <knell/detail/stores/mysql/settings.hpp>
#include <knell/detail/stores/mysql/topics.hpp>
#include <knell/detail/stores/mysql/writes.hpp>
#include <knell/detail/stores/net/checks.hpp>
#include <knell/detail/stores/net/pool.hpp>
#include <knell/detail/stores/net/server_clock.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/store.hpp>
#include <knell/store/mysql.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail::mysql {

class backend final : public store_backend, public joinable {
 public:
  backend(std::string_view url, const knell::mysql_options& options) : options_(options) {
    check_server_options(timeout_, options.max_connections);
    open_pool(settings_from(url, options), options.max_connections);
    use([](connection& db) { return draw_identity(db), true; });  // which checks the format too
  }

  // For open_aside(). The lock that a write meets may be the user's, so the write is not sent again.
  backend(settings how, knell::mysql_options options)
      : options_(std::move(options)), lock_patience_(), may_change_schema_(false) {
    open_pool(std::move(how), 2);
    if (const std::int64_t stored = use(stored_format); stored != format)
      refuse(store_fault::unavailable, stored == 0 ? no_schema_cause : older_format_cause(stored));
  }

  backend(MYSQL* theirs, knell::mysql_options options)
      : options_(std::move(options)), may_change_schema_(false), borrowed_(theirs) {
    check_server_options(timeout_, options_.max_connections);
    if (theirs == nullptr) fail<std::invalid_argument>("knell: the MySQL connection is null");
  }

  time_point now() override {
    if (const std::optional<time_point> known = clock_.recent()) return *known;
    return use([this](connection& db) {
      const std::optional<time_point> from_inspection = clock_.recent();
      return from_inspection ? *from_inspection : learn([&] { return read_time(db); });
    });
  }

  void prepare(const topic_id& /*topic*/) override {
    if (pool_ || std::exchange(may_change_schema_, true)) return;
    borrowed_.most_packet_bytes = 0;
    use([](connection& db) { return !db.in_transaction() && (draw_identity(db), true); });
  }

  std::int64_t unprepared_format(const topic_id& /*topic*/) override {
    return may_change_schema_ ? format : use(stored_format);
  }

  topic_row load_topic(const topic_id& topic, intent /*next*/) override {
    return use([&](connection& db) { return load_topic_row(db, topic); });
  }

  topic_revision write_topic(const topic_id& topic, topic_revision expected, std::string_view body) override {
    return use([&](connection& db) {
      if (stuck_session_ != 0) check_nothing_waits(db);
      return write_topic_row(db, topic, expected, body);
    });
  }

  void await_writers(const topic_id& topic, fence_stage stage) override {
    use([](connection& db) { return draw_identity(db), move_gate(db), true; });
    if (stage == fence_stage::before) return;
    std::string after;
    do {
      after = use([&](connection& db) { return renew_versions(db, topic, after); });
    } while (!after.empty());
  }

  // In the user's transaction, a plain read may see an old snapshot, and a compare-and-set based on it could
  // never succeed. So a load that may lead to a write uses a locking read, which sees the latest version.
  snapshot load(topic_ref& topic, std::span<const std::string_view> keys, intent purpose) override {
    const bool may_write = purpose == intent::read || purpose == intent::write;
    const bool locks = may_write && in_transaction() && !borrowed_.is_read_only();
    return use([&](connection& db) {
      snapshot loaded;
      learn([&] {
        loaded = load_rows(db, topic, keys, purpose != intent::watch, locks);
        return loaded.now;
      });
      return loaded;
    });
  }

  std::vector<row_version> write(topic_ref& topic, std::span<const row* const> rows,
                                 if_locked locked) override {
    check_commit_size(rows);
    // An insert cannot skip a locked gap, so it gives up after the server's own wait of a second.
    const bool gives_up =
        locked == if_locked::try_once ||
        (locked == if_locked::give_up && rows.size() == 1 && rows.front()->version == row_version::none);
    return commit(topic, gives_up ? duration() : lock_patience_, [&](writer& changes) {
      // A single-row write that meets a lock holds its connection for a second. So only one such write at a
      // time is sent directly, and the others first check that their row is not locked.
      const bool may_wait = pool_ && rows.size() == 1 && locked == if_locked::wait;
      const bool is_first = may_wait && !has_unchecked_write_.exchange(true);
      const scope_exit done([&] {
        if (is_first) has_unchecked_write_ = false;
      });
      if (may_wait && !is_first) changes.check_unlocked(*rows.front());
      return changes.write(rows, locked);
    });
  }

  std::vector<bool> erase(topic_ref& topic, std::span<const row* const> rows, if_locked locked) override {
    return commit(topic, lock_patience_, [&](writer& changes) { return changes.erase(rows, locked); });
  }

  std::vector<std::vector<row>> due(topic_ref& topic, const due_terms& terms) override {
    return use([&](connection& db) { return due_rows(db, topic, terms); });
  }

  std::vector<time_point> first_wakes(topic_ref& topic, std::span<const stretch> stretches) override {
    return use([&](connection& db) { return first_wake_times(db, topic, stretches); });
  }

  std::vector<row> scan(topic_ref& topic, const selection& which, std::string_view after,
                        std::size_t limit) override {
    return use([&](connection& db) { return scan_rows(db, topic, which, after, limit); });
  }

  std::size_t count(topic_ref& topic, const selection& which) override {
    return use([&](connection& db) { return count_rows(db, topic, which); });
  }

  // Even on a borrowed connection, a new key is inserted without being read first. write_part() in writes.hpp
  // explains why that matters.
  [[nodiscard]] store_capabilities capabilities() const override {
    const bool is_own = pool_.has_value();
    return {.has_server_clock = true,
            .inserts_unread = true,
            .writes_beside_user = is_own,
            .overlaps_commits = is_own,
            .may_lose_writes = may_lose_writes_,
            .server = is_own ? "MySQL" : ""};
  }

  [[nodiscard]] joinable* borrowed() override { return pool_ ? nullptr : this; }
  [[nodiscard]] bool in_transaction() const override { return !pool_ && borrowed_.in_transaction(); }

  void join(const store_capabilities& home) override {
    may_lose_writes_ = options_.may_lose_writes || home.may_lose_writes;
  }

  // The handle may not know of a USE, so the server is asked for the database.
  std::shared_ptr<store> open_aside() override {
    std::string database = borrowed_.run(access::reads, "SELECT DATABASE()").rows.at(0).at(0).bytes;
    if (database.empty()) return nullptr;
    const settings how = settings_like(borrowed_.handle(), std::move(database), patience_for(timeout_));
    const knell::mysql_options options{.timeout = timeout_, .may_lose_writes = may_lose_writes_};
    return std::make_shared<store>([how, options] { return std::make_shared<backend>(how, options); });
  }

 private:
  void open_pool(settings how, std::size_t most) {
    how_ = std::move(how);
    pool_.emplace("MySQL", most,
                  [this](const time_limit& /*limit*/) { return std::make_unique<connection>(how_); });
  }

  time_point learn(const std::invocable auto& ask) {
    const steady_time asked = std::chrono::steady_clock::now();
    const time_point time = ask();
    clock_.learn(time, asked);
    return time;
  }

  // A migration takes as long as the table needs, so it gets a connection without the usual timeout.
  void make_current(connection& db) {
    bool is_old = false;
    learn([&] {
      const auto found = inspect(db);
      is_old = found.second;
      return found.first;
    });
    if (!is_old) return;
    scope_exit inspect_again([&] { db.most_packet_bytes = 0; });
    if (pool_) {
      settings patient = how_;
      patient.patience = std::chrono::hours(24);
      connection own(patient);
      own.run(access::reads, "SET SESSION lock_wait_timeout = 10", {}, 0);
      migrate(own);
    } else {
      migrate(db);
    }
    inspect_again.dismiss();
  }

  template <std::invocable<connection&> Work>
  std::invoke_result_t<Work, connection&> use_once(connection& db, const Work& work) {
    db.may_lose_writes = may_lose_writes_;
    try {
      if (may_change_schema_ && db.most_packet_bytes == 0) make_current(db);
      return work(db);
    } catch (const server_error& error) {
      if (db.has_timed_out() && error.may_have_written()) {
        stuck_since_ = db.asked();
        stuck_session_ = db.id();
      }
      if (error.code() == error_code::unknown_column) refuse_format(db, error);
      if (error.code() == error_code::no_such_table)
        fail<store_error>(error.fault(), std::string(error.what()) + "; " + no_schema_cause);
      throw;
    }
  }

  // On knell's own connections, work that meets a lock or a deadlock is retried. On the user's connection it
  // is never retried.
  template <std::invocable<connection&> Work, class Result = std::invoke_result_t<Work, connection&>>
  Result use(const Work& work, std::optional<duration> patience = std::nullopt) {
    if (!pool_) return use_once(borrowed_, work);
    std::optional<Result> done =
        retries_.run(patience.value_or(lock_patience_), [&]() -> std::optional<Result> {
          try {
            return std::make_optional(use_once(*pool_->take(time_limit(timeout_)), work));
          } catch (const server_error& error) {
            if (!met_a_lock(error.code())) throw;
            return std::nullopt;
          }
        });
    if (!done) refuse(store_fault::busy, "a record or the table was locked for longer than the timeout");
    return std::move(*done);
  }

  template <std::invocable<writer&> Work, class Result = std::invoke_result_t<Work, writer&>>
  Result commit(topic_ref& topic, duration patience, const Work& work) {
    const topic_revision known = topic.revision;
    return use(
        [&](connection& db) {
          if (stuck_session_ != 0) check_nothing_waits(db);
          topic.revision = known;
          writer changes(db, topic);
          return work(changes);
        },
        patience);
  }

  // A commit that timed out may still occupy a server thread, for example while it waits for a replica. No
  // more commits are sent until it has ended, because each would occupy another thread. The session is not
  // killed, because that would make visible a commit that the replica does not have. A server that has
  // restarted uses the id again, but for a session that has been busy for less time.
  void check_nothing_waits(connection& db) {
    const auto least =
        std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - stuck_since_.load())
            .count() -
        1;
    for (const session& each : list_sessions(db)) {
      if (std::cmp_equal(each.id, stuck_session_.load()) && each.command != "Sleep" && each.seconds >= least)
        refuse(store_fault::busy, "an earlier commit has not ended: " + each.state);
    }
    stuck_session_ = 0;
  }

  const knell::mysql_options options_;
  const duration timeout_ = options_.timeout.get();
  const duration lock_patience_ = timeout_;  // for how long work that meets a lock is retried
  settings how_{};
  bool may_change_schema_ = true;
  bool may_lose_writes_ = options_.may_lose_writes;  // join() changes it, on a borrowed store
  server_clock clock_;
  lock_retry retries_;
  std::atomic<bool> has_unchecked_write_{false};
  std::atomic<unsigned long> stuck_session_{0};
  std::atomic<steady_time> stuck_since_{};
  std::optional<pool<connection>> pool_;
  connection borrowed_{nullptr};
};

}  // namespace detail::mysql

KNELL_DETAIL_INLINE mysql_store::mysql_store(std::string_view url, const mysql_options& options)
    : store([text = std::string(url), options] {
        return std::make_shared<detail::mysql::backend>(text, options);
      }) {}

KNELL_DETAIL_INLINE mysql_store::mysql_store(MYSQL* theirs, const mysql_options& options)
    : store(std::make_shared<detail::mysql::backend>(theirs, options)) {}

KNELL_DETAIL_INLINE std::string mysql_store::schema_sql() { return detail::mysql::create_schema; }

}  // namespace knell::inline KNELL_DETAIL_ABI
