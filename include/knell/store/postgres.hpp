// A store in PostgreSQL, which instances on many machines may share. Link knell::postgres.
//
// Threads: with connections of its own it is thread-safe: each call takes one from a pool. A borrowed
// connection is used only inside the user's calls, on the user's thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/net/hint.hpp>
#include <knell/detail/net/limits.hpp>
#include <knell/detail/net/notification_listener.hpp>
#include <knell/detail/net/pool.hpp>
#include <knell/detail/net/server_clock.hpp>
#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/store/postgres/connection.hpp>
#include <knell/detail/store/postgres/conninfo.hpp>
#include <knell/detail/store/postgres/listener.hpp>
#include <knell/detail/store/postgres/rows.hpp>
#include <knell/detail/store/postgres/schema.hpp>
#include <knell/detail/store/postgres/wire.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/store.hpp>

namespace knell::inline v1 {

struct postgres_options {
  // For getting a connection, and again for each round trip. Keep it well under the workers' lease.
  detail::saturating_duration timeout = std::chrono::seconds(10);
  // They are opened as calls need them. While there is a driver, one more listens for hints.
  std::size_t max_connections = 8;
  // Whether to NOTIFY other instances of a new earliest deadline, and LISTEN for theirs.
  bool hints = true;
  // A connection string to LISTEN on, for a store behind a pooler, which would not pass hints on.
  std::string listen_on{};
};

// Its own clock is the server's.
class postgres_store final : public store {
 public:
  // Connects, with any string or URL that libpq takes, and creates the schema if it is missing.
  // Throws std::invalid_argument for a malformed string, and store_error if the database cannot be used.
  explicit postgres_store(const std::string& conninfo, const postgres_options& options = {})
      : timeout_(checked_timeout(options)), sends_hints_(options.hints) {
    using detail::postgres::checked_conninfo;
    std::string listen_on = checked_conninfo(options.listen_on.empty() ? conninfo : options.listen_on);
    pool_ = std::make_unique<detail::pool<connection>>(
        "PostgreSQL", options.max_connections,
        [to = checked_conninfo(conninfo)](const detail::time_limit& limit) {
          return std::make_unique<connection>(to, limit);
        });

    const auto db = pool_->take(detail::time_limit(timeout_));
    const detail::time_limit limit(timeout_);
    ensure_schema(*db, limit);
    run_on(*db, detail::postgres::select_time, {}, limit);
    // A LISTEN through a pooler would stay on a session that goes on to serve others.
    if (!options.hints || (!db->direct() && options.listen_on.empty())) return;
    listener_ = std::make_unique<detail::notification_listener<listener>>(
        [this, to = std::move(listen_on)] { return listener(to, timeout_); });
  }

  // Borrows a connection, and does nothing with it yet. A call made while the user has a transaction open
  // joins it, and its verdict is provisional until the user commits. No setting is changed, and no statement
  // is left prepared.
  explicit postgres_store(PGconn* theirs, const postgres_options& options = {})
      : timeout_(checked_timeout(options)), sends_hints_(options.hints), borrowed_(theirs) {
    if (theirs == nullptr) detail::fail<std::invalid_argument>("knell: the PostgreSQL connection is null");
  }

  // One statement that creates the schema, for a role that may. Applied again, it changes nothing.
  [[nodiscard]] static std::string schema_sql() { return detail::postgres::create_schema.sql; }

  time_point now() override {
    if (const std::optional<time_point> known = clock_.recent()) return *known;
    return run_(detail::postgres::select_time, {}).time(0, detail::postgres::time_column);
  }

  detail::snapshot load(const detail::topic_id& topic, std::span<const std::string_view> keys,
                        detail::intent intent) override {
    return load_rows(run_, topic, keys, intent == detail::intent::write && in_transaction());
  }

  std::vector<detail::row_version> write(const detail::topic_id& topic,
                                         std::span<const detail::row* const> rows) override {
    check_commit_size(rows);
    return write_rows(run_, topic, rows, detail::hint::about(topic, sends_hints_ ? rows : rows.first(0)));
  }

  std::vector<bool> erase(const detail::topic_id& topic, std::span<const detail::row* const> rows) override {
    return erase_rows(run_, topic, rows);
  }

  std::vector<detail::row> claim(const detail::topic_id& topic, const detail::claim_terms& terms) override {
    return claim_rows(run_, topic, terms);
  }

  std::optional<time_point> next_wake(const detail::topic_id& topic, time_point /*now*/) override {
    return earliest_wake(run_, topic);
  }

  std::vector<detail::row> scan(const detail::topic_id& topic, const detail::selection& which,
                                std::string_view after, std::size_t limit) override {
    return scan_rows(run_, topic, which, after, limit);
  }

  std::size_t count(const detail::topic_id& topic, const detail::selection& which) override {
    return count_rows(run_, topic, which);
  }

  detail::subscription subscribe(const detail::topic_id& topic,
                                 const std::function<void(time_point)>& hear) override {
    return listener_ ? listener_->subscribe(topic, hear) : nullptr;
  }

  [[nodiscard]] bool remote() const override { return !borrowed(); }
  [[nodiscard]] bool borrowed() const override { return !pool_; }
  [[nodiscard]] bool in_transaction() const override { return borrowed() && borrowed_.in_transaction(); }

 private:
  using connection = detail::postgres::connection;
  using listener = detail::postgres::listener;
  using parameters = detail::postgres::parameters;
  using result = detail::postgres::result;
  using statement = detail::postgres::statement;

  static duration checked_timeout(const postgres_options& options) {
    detail::check_server_options(options.timeout.get(), options.max_connections);
    return options.timeout.get();
  }

  result run(const statement& what, const parameters& values) {
    const auto own = pool_ ? pool_->take(detail::time_limit(timeout_)) : detail::pool<connection>::loan();
    const detail::time_limit limit(timeout_);
    if (own) return run_on(*own, what, values, limit);
    // A schema that was made in the user's transaction may yet be rolled back.
    if (!has_schema_) {
      made_schema_ = !ensure_schema(borrowed_, limit) || made_schema_;
      has_schema_ = !made_schema_ || !in_transaction();
    }
    return run_on(borrowed_, what, values, limit);
  }

  result run_on(connection& db, const statement& what, const parameters& values,
                const detail::time_limit& limit) {
    const detail::steady_time asked = std::chrono::steady_clock::now();
    result found = run_in_format(db, what, values, limit);
    clock_.learn(found.time(found.rows() - 1, detail::postgres::time_column), asked);
    return found;
  }

  const duration timeout_;
  const bool sends_hints_;
  const detail::postgres::runner run_ = std::bind_front(&postgres_store::run, this);
  detail::server_clock clock_;

  std::unique_ptr<detail::pool<connection>> pool_;
  std::unique_ptr<detail::notification_listener<listener>> listener_;

  connection borrowed_{nullptr};
  bool has_schema_ = false;
  bool made_schema_ = false;
};

}  // namespace knell::inline v1
