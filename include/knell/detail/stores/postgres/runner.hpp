// Takes a store's statements to the server, on a connection from its pool or on the one that it has borrowed.
// It checks each answer's format and learns the server's time from it.
//
// Threads: thread-safe if the connections are its own. A borrowed connection is used only inside the user's
// calls, on the user's thread.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/stores/net/pool.hpp>
#include <knell/detail/stores/net/server_clock.hpp>
#include <knell/detail/stores/postgres/connection.hpp>
#include <knell/detail/stores/postgres/schema.hpp>
#include <knell/detail/stores/postgres/wire.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::postgres {

inline constexpr int time_column = 1;
inline constexpr int revision_column = 2;
inline constexpr int first_column = 3;

struct runner_terms {
  duration timeout;
  duration lock_patience;  // for how long a write that meets a lock is sent again
  std::string schema;
  bool is_durable;
};

class runner {
 public:
  runner(runner_terms terms, std::size_t most_connections, pool<connection>::opener open)
      : runner(std::move(terms), nullptr) {
    pool_ = std::make_unique<pool<connection>>("PostgreSQL", most_connections, std::move(open));
  }

  runner(runner_terms terms, PGconn* theirs)
      : is_durable(terms.is_durable),
        timeout_(terms.timeout),
        lock_patience_(terms.lock_patience),
        schema_(std::move(terms.schema)),
        borrowed_(theirs) {}

  bool is_durable;  // join() changes it, on a borrowed connection

  [[nodiscard]] bool is_own() const noexcept { return pool_ != nullptr; }
  [[nodiscard]] bool in_transaction() const noexcept { return !pool_ && borrowed_.in_transaction(); }
  [[nodiscard]] connection& borrowed() noexcept { return borrowed_; }

  pool<connection>::loan take_own() { return pool_->take(time_limit(timeout_)); }

  void make_schema_current(connection& db) {
    make_current(db, schema_, is_durable, time_limit(timeout_));
    run_on(db, select_time, {}, time_limit(timeout_));
  }

  // A borrowed connection changes the schema in its next call.
  void allow_schema_change() noexcept {
    if (!pool_) may_change_schema_ = true;
  }

  std::int64_t unprepared_format() {
    return pool_ || may_change_schema_ ? format : stored_format(borrowed_, schema_, time_limit(timeout_));
  }

  time_point now() {
    if (const std::optional<time_point> known = clock_.recent()) return *known;
    // A borrowed connection may have no schema yet.
    static constexpr statement bare_time{statement::access::reads, "SELECT 3, clock_timestamp()"};
    return run_once(pool_ ? select_time : bare_time, {}).time(0, time_column);
  }

  // Notes the revision that the statement returns. One that writes gets two more parameters: its
  // lock_timeout, or an empty string if it is part of the user's transaction, and whether it must be durable.
  result run(topic_ref& topic, const statement& what, parameters& values,
             if_locked locked = if_locked::wait) {
    const bool commits = what.does == statement::access::writes && !in_transaction();
    if (what.does == statement::access::writes)
      values.add(commits ? std::string_view(lock_timeout_) : "").add(is_durable);
    result found = commits ? commit(what, values, locked == if_locked::try_once ? duration() : lock_patience_)
                           : run_once(what, values);
    topic.revision = topic_revision{found.integer(0, revision_column)};
    return found;
  }

  result run_once(const statement& what, const parameters& values) {
    pool<connection>::loan own;
    connection& db = take(own);
    return run_on(db, what, values, time_limit(timeout_));
  }

 private:
  // The statement has a short lock_timeout, and is sent again each time that expires, until `patience`
  // passes.
  result commit(const statement& what, const parameters& values, duration patience) {
    std::optional<result> done = retries_.run(patience, [&] { return try_commit(what, values); });
    if (!done) connection::refuse(store_fault::busy, "a record was locked for longer than the timeout");
    return std::move(*done);
  }

  // Returns nothing if the statement met a lock, in which case it changed nothing.
  std::optional<result> try_commit(const statement& what, const parameters& values) {
    if (is_in_doubt_) check_nothing_waits();
    pool<connection>::loan own;
    connection& db = take(own);
    const steady_time asked = std::chrono::steady_clock::now();
    const time_limit limit(timeout_);
    answer got = db.try_run(what, values, limit);
    if (got.last.sqlstate() == "55P03") return std::nullopt;  // lock_not_available
    if (got.timed_out) is_in_doubt_ = true;
    return learn(check_in_format(db, what, std::move(got), limit), asked);
  }

  // A commit that timed out may still occupy a server process. No more commits are sent until it has ended,
  // because each would occupy another process. After a failover, the new primary has no such commit waiting,
  // so writes resume.
  void check_nothing_waits() {
    static constexpr statement waiting{statement::access::reads, R"(
        SELECT version, clock_timestamp(), NULL, (
          SELECT min(wait_event) FROM pg_stat_activity
          WHERE wait_event IN ('SyncRep', 'relation') AND datname = current_database()
            AND query LIKE '%knell_format%' AND query_start < clock_timestamp() - $1 * interval '1 ms')
        FROM knell_format)"};
    const std::int64_t half = std::chrono::floor<std::chrono::milliseconds>(timeout_ / 2).count();
    const result found = run_once(waiting, parameters().add(half));
    is_in_doubt_ = !found.is_null(0, first_column);
    if (!is_in_doubt_) return;
    const bool is_standby = found.bytes(0, first_column) == "SyncRep";
    connection::refuse(store_fault::busy,
                       std::string("an earlier commit is still waiting for ") +
                           (is_standby ? "the synchronous standby" : "a lock on the table"));
  }

  connection& take(pool<connection>::loan& own) {
    if (pool_) own = take_own();
    if (own) return *own;
    // A schema that was created or migrated in the user's transaction may still be rolled back, so it is
    // checked on every call until one finds it outside a transaction.
    if (may_change_schema_ && !has_schema_) {
      made_schema_ = !make_current(borrowed_, schema_, is_durable, time_limit(timeout_)) || made_schema_;
      has_schema_ = !made_schema_ || !in_transaction();
    }
    return borrowed_;
  }

  result run_on(connection& db, const statement& what, const parameters& values, const time_limit& limit) {
    const steady_time asked = std::chrono::steady_clock::now();
    return learn(check_in_format(db, what, db.try_run(what, values, limit), limit), asked);
  }

  result learn(result found, steady_time asked) {
    clock_.learn(found.time(found.rows() - 1, time_column), asked);
    return found;
  }

  const duration timeout_;
  const duration lock_patience_;
  const std::string schema_;
  const std::string lock_timeout_ =
      std::to_string(std::clamp<std::int64_t>(timeout_ / std::chrono::milliseconds(2), 1, 100)) + "ms";
  server_clock clock_;

  lock_retry retries_;
  std::atomic<bool> is_in_doubt_{false};  // a commit has timed out and may still be running

  std::unique_ptr<pool<connection>> pool_;

  connection borrowed_;
  bool may_change_schema_ = false;
  bool has_schema_ = false;
  bool made_schema_ = false;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::postgres
