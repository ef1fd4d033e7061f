// The operations of a postgres_store. Each is one statement, so it takes one round trip and one commit.
// statements.hpp has the rules that they keep, and the SQL that sql_store shares.
//
// A result has the format version, the server's time, the topic's revision, and then the statement's own
// columns. If nothing matches, there is one row in which those columns are NULL.
//
// Threads: as for its runner.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/entropy.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/real_time.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/stores/net/checks.hpp>
#include <knell/detail/stores/net/hint.hpp>
#include <knell/detail/stores/net/notification_listener.hpp>
#include <knell/detail/stores/postgres/connection.hpp>
#include <knell/detail/stores/postgres/conninfo.hpp>
#include <knell/detail/stores/postgres/runner.hpp>
#include <knell/detail/stores/postgres/statements.hpp>
#include <knell/detail/stores/postgres/wire.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/want.hpp>
#include <knell/store.hpp>
#include <knell/store/postgres.hpp>

namespace knell::inline KNELL_DETAIL_ABI {
namespace detail::postgres {

// A statement whose SQL is put together once. It may use the names in statements.hpp, and these:
//   :head     the result's first three columns
//   :allowed  a condition on `t`, under which a statement may write
//   :guard    the same, and it makes the settings for the statement's commit too
class topic_statement {
 public:
  // `parameters` is how many a statement that writes has, up to its lock_timeout.
  explicit topic_statement(std::string sql, int parameters = 0)
      : writes_(parameters > 0), sql_(expanded(std::move(sql))) {
    replace(":head", "t.version, clock_timestamp(), t.revision");
    // The settings last until the commit has ended. A cancelled wait for the standby is only a warning.
    replace(":guard", R"(:allowed AND CASE WHEN :timeout = '' THEN true ELSE
        concat(set_config('lock_timeout', :timeout, true), set_config('client_min_messages', 'warning', true),
               CASE WHEN :durable AND current_setting('synchronous_commit') = 'off'
                    THEN set_config('synchronous_commit', 'on', true) END) <> '' END)");
    replace(":allowed", "t.version = 3 AND coalesce(t.revision, 0) = $3 AND " + keeps_writes(":durable"));
    replace(":timeout", "$" + std::to_string(parameters));
    replace(":durable", "$" + std::to_string(parameters + 1));
  }

  // Returns a variant that skips locked rows. The SQL must contain exactly one FOR UPDATE.
  [[nodiscard]] topic_statement skipping_locked() const {
    topic_statement made = *this;
    made.replace("FOR UPDATE", "FOR UPDATE SKIP LOCKED");
    return made;
  }

  operator statement() const noexcept {
    return {writes_ ? statement::access::writes : statement::access::reads, sql_.c_str()};
  }

 private:
  void replace(std::string_view name, std::string_view text) { replace_all(sql_, name, text); }

  bool writes_;
  std::string sql_;
};

inline parameters on(const topic_id& place) { return naming<parameters>(place); }

inline constexpr int column_after_row = first_column + 11;

inline std::optional<row> read_row(const result& found, int at) {
  enum column {
    key = first_column,
    version,
    lease,
    lane_number,
    wake_at,
    state,
    due,
    parked,
    wants,
    body,
    payload
  };
  if (found.is_null(at, key)) return std::nullopt;
  return row{std::string(found.bytes(at, key)),
             row_version{found.integer(at, version)},
             lease_id{found.integer(at, lease)},
             static_cast<lane>(found.integer(at, lane_number)),
             found.time(at, wake_at),
             std::string(found.bytes(at, state)),
             found.time(at, due),
             found.integer(at, parked) != 0,
             std::string(found.bytes(at, wants)),
             std::string(found.bytes(at, payload)),
             std::string(found.bytes(at, body))};
}

inline std::vector<row> read_rows(const result& found) {
  std::vector<row> rows;
  for (int at = 0; at < found.rows(); ++at) {
    if (std::optional<row> next = read_row(found, at)) rows.push_back(std::move(*next));
  }
  return rows;
}

// The result's keys are those of the rows that were changed.
inline std::unordered_set<std::string_view> read_keys(const result& changed) {
  std::unordered_set<std::string_view> keys;
  for (int at = 0; at < changed.rows(); ++at) keys.insert(changed.bytes(at, first_column));
  return keys;
}

// Each stretch is a row `s` of the first of these, and the second reads it in order. Of several lanes it
// reads only the first that has a row, because the index scan stops at `until` only if the lane is an
// equality.
inline constexpr const char* each_stretch = R"(
      FROM :topic t
      LEFT JOIN unnest($3, $4, $5, $6, $7) WITH ORDINALITY AS s (first, last, since, until, skipped, position) ON true)";
inline constexpr const char* in_stretch = R"(
          FROM knell_rows
          WHERE topic_id = t.id AND wake_at BETWEEN s.since AND s.until AND wake_at < 'infinity'
            AND lane = CASE WHEN s.first = s.last THEN s.first ELSE (
              SELECT lane FROM knell_rows WHERE topic_id = t.id AND lane BETWEEN s.first AND s.last AND wake_at < 'infinity'
              ORDER BY lane, wake_at LIMIT 1) END
          ORDER BY wake_at )";

inline parameters on(const topic_id& place, std::span<const stretch> stretches) {
  parameters values = on(place);
  values.add_each(stretches, &stretch::first).add_each(stretches, &stretch::last);
  values.add_each(stretches, &stretch::since).add_each(stretches, &stretch::until);
  values.add_each(stretches, [](const stretch& each) { return to_limit(each.offset); });
  return values;
}

// `where` repeats the condition of the partial index that serves it. A state or a want is written as a range
// and not as an equality, so that only that index provides the requested order. With `wants = $3 ORDER BY
// key`, and statistics in which most rows have that want, the planner would scan the primary key.
struct selection_sql {
  selection_sql(const std::string& payload, const std::string& where, const std::string& order)
      : scan("SELECT :head, r.* FROM :topic t LEFT JOIN LATERAL (SELECT :columns, " + payload +
             " FROM knell_rows WHERE topic_id = t.id AND " + where + " ORDER BY " + order +
             " LIMIT $6) r ON true ORDER BY " + order),
        count("SELECT :head, (SELECT count(*) FROM (SELECT FROM knell_rows WHERE topic_id = t.id AND " +
              where + " ORDER BY " + order + ") r) FROM :topic t") {}

  topic_statement scan;
  topic_statement count;
};

// $3 is the state or the first want, $4 is the key after which to start, and $5 is the last want.
inline const selection_sql& sql_for(const selection& which) {
  static const selection_sql open(
      "payload", "(state, key) > ($3, $4) AND state <= $3 AND state IN ('pending', 'searching', 'offered')",
      "state, key");
  static const selection_sql rare(
      "payload",
      "(state, key) > ($3, $4) AND state <= $3 AND state IN ('cancelled', 'exhausted', 'withdrawn')",
      "state, key");
  static const selection_sql closed("payload", "state = $3 AND key > $4", "key");
  static const selection_sql parked("payload", "parked AND key > $4", "key");
  static const selection_sql wanting("''::bytea", "(wants, key) > ($3, $4) AND wants <= $5", "wants, key");
  static const selection_sql any("payload", "true", "key");
  if (which.by == selection::mark::any) return any;
  if (is_rare_state(which.state)) return rare;
  if (which.by == selection::mark::state) return is_open_state(which.state) ? open : closed;
  return which.is_want() ? wanting : parked;
}

inline parameters on(const topic_id& place, const selection& which, std::string_view after) {
  parameters values = on(place);
  const auto [first, key, last] = bounds_of(which, after);
  values.add(first).add(bytea{key}).add(last);
  return values;
}

// The most keys that one page of a scan for a state with no index examines.
inline constexpr std::int64_t longest_walk = 10'000;

class backend final : public store_backend, public joinable {
 public:
  backend(const std::string& conninfo, const postgres_options& options)
      : options_(options),
        db_(terms_with(timeout_), options.max_connections,
            [to = checked_conninfo(conninfo)](const time_limit& limit) {
              return std::make_unique<connection>(to, limit);
            }) {
    std::string listen_on = checked_conninfo(options.listen_on.empty() ? conninfo : options.listen_on);
    const auto first = db_.take_own();
    db_.make_schema_current(*first);
    // Through a connection pooler, a LISTEN would stay on a server session that goes on to serve other
    // clients.
    if (!options.hints || (!first->direct() && options.listen_on.empty())) return;
    listener_ = std::make_unique<notification_listener<listener>>(
        [this, to = std::move(listen_on)] { return listener(to, timeout_); });
  }

  // For open_aside(). The lock that a write meets may be the user's, so the write is not sent again.
  backend(const whereabouts& place, postgres_options options)
      : options_(std::move(options)), db_(terms_with(duration::zero()), 2, [place](const time_limit& limit) {
          return connect_to(place, limit);
        }) {
    db_.take_own();
  }

  backend(PGconn* theirs, postgres_options options)
      : options_(std::move(options)), db_(terms_with(timeout_), theirs) {
    if (theirs == nullptr) fail<std::invalid_argument>("knell: the PostgreSQL connection is null");
  }

  time_point now() override { return db_.now(); }
  void prepare(const topic_id& /*topic*/) override { db_.allow_schema_change(); }
  std::int64_t unprepared_format(const topic_id& /*topic*/) override { return db_.unprepared_format(); }

  topic_row load_topic(const topic_id& of, intent /*next*/) override {
    static const topic_statement load(std::string("SELECT :head, identity, body, reads_a_snapshot") +
                                      from_topic_row);
    topic_ref topic{of};
    parameters values = on(of);
    const result found = db_.run(topic, load, values);
    return {found.integer(0, first_column), topic.revision, std::string(found.bytes(0, first_column + 1)),
            found.integer(0, first_column + 2) != 0};
  }

  topic_revision write_topic(const topic_id& of, topic_revision expected, std::string_view body) override {
    static const topic_statement write(
        std::string(with_topic_written) + "SELECT :head, EXISTS (SELECT FROM written) FROM t", 6);
    const topic_revision next{random_id()};
    topic_ref topic{of};
    const result found = db_.run(topic, write, on(of).add(expected).add(next).add(bytea{body}));
    return found.integer(0, first_column) != 0 ? next : topic_revision::none;
  }

  // The first round lists the transactions that have a snapshot or have written records, and the rest see
  // which of those remain.
  void await_writers(const topic_id& /*topic*/, fence_stage /*stage*/) override {
    static constexpr statement remaining{statement::access::reads, R"(
        SELECT 3, clock_timestamp(), string_agg(DISTINCT virtualtransaction, ' '), string_agg(DISTINCT pid::text, ', ')
        FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
        WHERE pid IS DISTINCT FROM pg_backend_pid() AND (pid IS NULL OR (datname = current_database() AND usesysid IS NOT NULL))
          AND ($1 = '' OR pid IS NULL OR virtualtransaction = ANY (string_to_array($1, ' ')))
          AND (backend_xmin IS NOT NULL OR (relation = 'knell_rows'::regclass AND mode <> 'AccessShareLock')))"};
    const real_pause real(time_hold::kind::server);
    const time_limit limit(timeout_);
    std::string awaited;
    for (back_off pauses;; std::this_thread::sleep_for(pauses.next())) {
      const result found = db_.run_once(remaining, parameters().add(awaited));
      awaited = found.bytes(0, 2);
      if (awaited.empty()) return;
      if (limit.reached())
        connection::refuse(store_fault::busy,
                           "an older transaction has not ended within the timeout; its process is " +
                               std::string(found.bytes(0, 3)));
    }
  }

  // The time comes from clock_timestamp(), because now() would give the start of the user's transaction. It
  // is evaluated for each row after that row has been locked.
  snapshot load(topic_ref& topic, std::span<const std::string_view> keys, intent purpose) override {
    static const std::string select = "SELECT :head, r.*, asked.position";
    static const topic_statement plain(select + from_keys);
    static const topic_statement locking(select + from_keys_locked);
    static const topic_statement single(R"(
      SELECT :head, r.* FROM :topic t LEFT JOIN LATERAL (
        SELECT :columns, payload FROM knell_rows WHERE topic_id = t.id AND key = $3 OFFSET 0) r ON true)");

    // Outside a transaction, a lock would be released when the statement ends, so none is taken.
    const bool locks = purpose == intent::write && in_transaction();
    parameters values = on(topic.id);
    if (keys.size() == 1 && !locks && purpose != intent::watch) {
      const result one = db_.run(topic, single, values.add(bytea{keys.front()}));
      return {{read_row(one, 0)}, one.time(0, time_column)};
    }
    values.add_each(keys, [](std::string_view key) { return bytea{key}; });
    const result found =
        locks ? db_.run(topic, locking, values) : db_.run(topic, plain, values.add(purpose != intent::watch));
    snapshot loaded{std::vector<std::optional<row>>(keys.size()), found.time(found.rows() - 1, time_column)};
    for (int at = 0; at < found.rows() && !keys.empty(); ++at) {
      loaded.rows.at(static_cast<std::size_t>(found.integer(at, column_after_row)) - 1) = read_row(found, at);
    }
    return loaded;
  }

  std::vector<row_version> write(topic_ref& topic, std::span<const row* const> rows,
                                 if_locked locked) override {
    if (is_quiet_insert(topic.id, rows, locked)) return {insert_quietly(topic, rows)};
    static const std::string select = "SELECT :head, w.key FROM t LEFT JOIN written w ON true";
    static const topic_statement insert(with_rows_written(write_form::insert) + select, 18);
    static const topic_statement update(with_rows_written(write_form::update) + select, 20);
    static const topic_statement waiting(with_rows_written(write_form::batch) + select, 20);
    static const topic_statement skipping = waiting.skipping_locked();

    check_commit_size(rows);
    const row_version version{random_id()};
    const hint news = hint::about(topic.id, sends_hints_ ? rows : rows.first(0));
    if (locked == if_locked::skip && db_.is_own() && can_write_in_place(rows))
      return write_in_place(topic, rows, version, news);
    parameters values = on(topic.id);
    const write_form form = add_write(values, topic.revision, version, news, rows, locked);
    const topic_statement& batch = locked == if_locked::wait ? waiting : skipping;
    const topic_statement& single = form == write_form::insert ? insert : update;
    const result changed = db_.run(topic, form == write_form::batch ? batch : single, values, locked);
    const auto keys = read_keys(changed);
    std::vector<row_version> versions;
    versions.reserve(rows.size());
    for (const row* const each : rows)
      versions.push_back(keys.contains(each->key) ? version : row_version::none);
    return versions;
  }

  std::vector<bool> erase(topic_ref& topic, std::span<const row* const> rows, if_locked locked) override {
    static const topic_statement waiting(R"(
      WITH t AS MATERIALIZED :topic, unchanged AS MATERIALIZED (
        SELECT g.version, r.address
        FROM (SELECT * FROM unnest($4, $5) AS u (key, version) ORDER BY key) g, LATERAL (
          SELECT ctid AS address FROM knell_rows
          WHERE topic_id = (SELECT id FROM t WHERE :guard) AND key = g.key AND version = g.version FOR UPDATE) r
      ), erased AS (
        DELETE FROM knell_rows r USING unchanged g WHERE r.ctid = g.address AND r.version = g.version
        RETURNING r.key
      )
      SELECT :head, e.key FROM t LEFT JOIN erased e ON true)",
                                         6);
    static const topic_statement skipping = waiting.skipping_locked();
    const result changed = db_.run(topic, locked == if_locked::wait ? waiting : skipping,
                                   on(topic.id)
                                       .add(topic.revision)
                                       .add_each(rows, [](const row* each) { return bytea{each->key}; })
                                       .add_each(rows, &row::version));
    const auto keys = read_keys(changed);
    std::vector<bool> erased;
    for (const row* const each : rows) erased.push_back(keys.contains(each->key));
    return erased;
  }

  // PostgreSQL knows a value's length without reading the value, so payloads beyond `most_bytes` are not
  // read.
  std::vector<std::vector<row>> due(topic_ref& topic, const due_terms& terms) override {
    constexpr auto with = [](const std::string& locking) {
      return topic_statement(std::string("SELECT :head, r.*, s.position") + each_stretch + R"(
      LEFT JOIN LATERAL (
        SELECT *, row_number() OVER earlier AS number,
               coalesce(sum(octet_length(payload) + octet_length(body)) OVER earlier, 0) AS bytes_before
        FROM (SELECT :columns, payload, ctid AS address)" +
                             in_stretch + "LIMIT $8 OFFSET s.skipped" + locking + R"() oldest
        WINDOW earlier AS (ORDER BY wake_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
      ) r ON r.bytes_before < $9)");
    };
    static const topic_statement plain = with("");
    static const topic_statement skipping = with(" FOR UPDATE SKIP LOCKED");
    enum column { address = column_after_row, number, bytes_before, position };
    const result found =
        db_.run(topic, terms.skips_locked ? skipping : plain,
                on(topic.id, terms.stretches).add(to_limit(terms.limit)).add(to_limit(terms.most_bytes)));
    std::vector<std::vector<row>> all(terms.stretches.size());
    for (int at = 0; at < found.rows(); ++at) {
      std::optional<row> next = read_row(found, at);
      if (!next) continue;
      next->address.place = found.integer(at, address);
      std::vector<row>& rows = all.at(static_cast<std::size_t>(found.integer(at, position)) - 1);
      const auto place = static_cast<std::size_t>(found.integer(at, number));
      rows.resize((std::max)(rows.size(), place));
      rows[place - 1] = std::move(*next);
    }
    return all;
  }

  std::vector<time_point> first_wakes(topic_ref& topic, std::span<const stretch> stretches) override {
    static const topic_statement first(std::string("SELECT :head, s.position, coalesce((SELECT wake_at") +
                                       in_stretch + "LIMIT 1), 'infinity')" + each_stretch);
    parameters values = on(topic.id, stretches);
    const result found = db_.run(topic, first, values);
    std::vector<time_point> wakes(stretches.size());
    for (int at = 0; at < found.rows() && !wakes.empty(); ++at)
      wakes.at(static_cast<std::size_t>(found.integer(at, first_column)) - 1) =
          found.time(at, first_column + 1);
    return wakes;
  }

  std::vector<row> scan(topic_ref& topic, const selection& which, std::string_view after,
                        std::size_t limit) override {
    parameters values = on(topic.id, which, after);
    values.add(to_limit(limit));
    if (which.by == selection::mark::state && !is_open_state(which.state) && !is_rare_state(which.state))
      return walk_keys(topic, values, which.state, limit);
    return read_rows(db_.run(topic, sql_for(which).scan, values));
  }

  std::size_t count(topic_ref& topic, const selection& which) override {
    parameters values = on(topic.id, which, "");
    return static_cast<std::size_t>(db_.run(topic, sql_for(which).count, values).integer(0, first_column));
  }

  subscription subscribe(const topic_id& topic, const std::function<void(time_point)>& hear) override {
    return listener_ ? listener_->subscribe(topic, hear) : nullptr;
  }

  [[nodiscard]] store_capabilities capabilities() const override {
    const bool is_own = db_.is_own();
    return {.has_server_clock = true,
            .inserts_unread = true,
            .writes_beside_user = is_own,
            .overlaps_commits = is_own,
            .may_be_pooled = true,
            .sends_hints = sends_hints_,
            .may_lose_writes = !db_.is_durable,
            .server = is_own ? "PostgreSQL" : ""};
  }

  [[nodiscard]] joinable* borrowed() override { return db_.is_own() ? nullptr : this; }
  [[nodiscard]] bool in_transaction() const override { return db_.in_transaction(); }

  void join(const store_capabilities& home) override {
    sends_hints_ = options_.hints && home.sends_hints;
    db_.is_durable = !options_.may_lose_writes && !home.may_lose_writes;
  }

  std::shared_ptr<store> open_aside() override {
    const std::optional<whereabouts> place = whereabouts_of(db_.borrowed(), time_limit(timeout_));
    if (!place) return nullptr;
    const postgres_options options{
        .timeout = timeout_, .hints = sends_hints_, .may_lose_writes = !db_.is_durable};
    return std::make_shared<store>([to = *place, options] { return std::make_shared<backend>(to, options); });
  }

 private:
  // The server plans each statement in the user's transaction afresh, and half of that work is for the hint.
  // A wake-up this far ahead needs none, because every driver looks again after its `max_idle`.
  bool is_quiet_insert(const topic_id& into, std::span<const row* const> rows, if_locked locked) {
    constexpr duration hint_horizon = std::chrono::minutes(5);
    return in_transaction() && rows.size() == 1 && rows.front()->version == row_version::none &&
           locked == if_locked::wait &&
           (!sends_hints_ || time_until(hint::about(into, rows).wake, db_.now()) > hint_horizon);
  }

  row_version insert_quietly(topic_ref& topic, std::span<const row* const> one) {
    static const topic_statement insert(
        with_row_inserted(":allowed") + " key) SELECT :head, (TABLE written) FROM t", 18);
    const row_version version{random_id()};
    parameters values = on(topic.id);
    add_write(values, topic.revision, version, {never, ""}, one, if_locked::wait);
    return db_.run(topic, insert, values).is_null(0, first_column) ? row_version::none : version;
  }

  static duration checked_timeout(const postgres_options& options) {
    check_server_options(options.timeout.get(), options.max_connections);
    return options.timeout.get();
  }

  [[nodiscard]] runner_terms terms_with(duration lock_patience) const {
    return {timeout_, lock_patience, options_.schema, !options_.may_lose_writes};
  }

  // With few rows, a write is mostly the cost of its statement.
  static bool can_write_in_place(std::span<const row* const> rows) noexcept {
    constexpr std::size_t fewest = 16;
    const auto is_addressed = [](const row* each) { return each->address.place && !each->writes_payload(); };
    return rows.size() >= fewest && std::ranges::all_of(rows, is_addressed);
  }

  // Writes a batch that a worker has read, in half of the usual time: it neither searches the primary key nor
  // locks a row before it changes it. A row whose xmax is zero has no lock. Should it gain one in the next
  // instant, the statement's lock_timeout ends the wait. The rows that this misses are sought by their keys.
  // `IS TRUE` keeps the planner from the primary key.
  std::vector<row_version> write_in_place(topic_ref& topic, std::span<const row* const> rows,
                                          row_version version, const hint& news) {
    static const std::string update = R"(
        UPDATE knell_rows r
        SET version = $4, body = g.body, lease = coalesce(g.lease, $12[1]), lane = coalesce(g.lane, $13[1]),
            wake_at = coalesce(g.wake_at, $14[1]), state = coalesce(g.state, $15[1]), due = coalesce(g.due, $16[1]),
            parked = coalesce(g.parked, $17[1]), wants = nullif(coalesce(g.wants, $18[1]), '') )";
    static const std::string given = R"((
          SELECT generate_series(1, cardinality($8)) AS position, unnest($8) AS key, unnest($9) AS address,
                 unnest($10) AS body, unnest($11) AS version, unnest($12) AS lease, unnest($13) AS lane,
                 unnest($14) AS wake_at, unnest($15) AS state, unnest($16) AS due, unnest($17) AS parked,
                 unnest($18) AS wants) g )";
    static const std::string unchanged =
        "r.topic_id = (TABLE allowed) AND r.key = g.key AND r.version = coalesce(g.version, $11[1])";
    static const topic_statement write(R"(
      WITH t AS MATERIALIZED :topic, allowed AS MATERIALIZED (SELECT id FROM t WHERE :guard), found AS ()" +
                                           update + "FROM" + given +
                                           "WHERE r.ctid = g.address AND r.xmax = 0 AND (" + unchanged +
                                           R"() IS TRUE
        RETURNING g.position, r.ctid
      ), missed AS MATERIALIZED (
        SELECT g.*, r.ctid AS moved_to FROM)" +
                                           given + ", LATERAL (SELECT ctid FROM knell_rows r WHERE " +
                                           unchanged + R"(
          AND g.position NOT IN (SELECT position FROM found) FOR UPDATE SKIP LOCKED) r
        WHERE (SELECT count(*) FROM found) < cardinality($8)
      ), sought AS ()" + update + R"(FROM missed g WHERE r.ctid = g.moved_to RETURNING g.position, r.ctid)
      SELECT :head, w.places, CASE WHEN w.places IS NOT NULL AND )" +
                                           hint_is_news + R"( THEN pg_notify('knell', $7) END
      FROM t, (SELECT string_agg(int4send(position) || tidsend(ctid), '') AS places
               FROM (TABLE found UNION ALL TABLE sought) written) w)",
                                       19);

    parameters values = on(topic.id);
    values.add(topic.revision).add(version).add(news.wake).add(news.in).add(news.text());
    values.add_each(rows, [](const row* each) { return bytea{each->key}; }).add_each(rows, &row::address);
    values.add_each(rows, [](const row* each) { return bytea{each->body}; });
    // A value that all the rows share, as most are, is sent once.
    const auto add = [&](auto field) {
      const auto is_as_first = [&](const row* each) { return each->*field == rows.front()->*field; };
      values.add_each(std::ranges::all_of(rows, is_as_first) ? rows.first(1) : rows, field);
    };
    add(&row::version), add(&row::lease), add(&row::in), add(&row::wake_at);
    add(&row::state), add(&row::due), add(&row::parked), add(&row::wants);

    const result changed = db_.run(topic, write, values);
    std::vector<row_version> versions(rows.size(), row_version::none);
    constexpr std::size_t position_size = 4;
    constexpr std::size_t ctid_size = 6;
    for (std::string_view places = changed.bytes(0, first_column); !places.empty();
         places.remove_prefix(position_size + ctid_size)) {
      const auto at = static_cast<std::size_t>(get_integer(places.substr(0, position_size))) - 1;
      versions.at(at) = version;
      rows[at]->address.place = get_integer(places.substr(position_size, ctid_size));
    }
    return versions;
  }

  // Scans the primary key for rows in `state`. If the scan examines `longest_walk` keys, the query returns
  // the last one whatever its state. That key becomes the bookmark from which the next page starts. The limit
  // is hidden from the planner, which without statistics would expect fewer rows than that, and sort them
  // all.
  std::vector<row> walk_keys(topic_ref& topic, parameters& values, std::string_view state,
                             std::size_t limit) {
    static const topic_statement walk(R"(
      SELECT :head, r.* FROM :topic t LEFT JOIN LATERAL (
        SELECT * FROM (
          SELECT :columns, payload, row_number() OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS position
          FROM knell_rows WHERE topic_id = t.id AND key > $4 ORDER BY key LIMIT (SELECT $7)) walked
        WHERE state = $3 OR position = $7 LIMIT $6) r ON true ORDER BY r.key)");
    const result found = db_.run(topic, walk, values.add(longest_walk));
    std::vector<row> rows = read_rows(found);
    if (found.integer(found.rows() - 1, column_after_row) != longest_walk) return rows;
    row bookmark{rows.back().key};
    if (rows.back().state != state) rows.pop_back();
    if (rows.size() < limit) rows.push_back(std::move(bookmark));
    return rows;
  }

  const postgres_options options_;
  const duration timeout_ = checked_timeout(options_);
  bool sends_hints_ = options_.hints;  // join() changes it, on a borrowed connection
  runner db_;
  std::unique_ptr<notification_listener<listener>> listener_;
};

}  // namespace detail::postgres

KNELL_DETAIL_INLINE postgres_store::postgres_store(const std::string& conninfo,
                                                   const postgres_options& options)
    : store([conninfo, options] { return std::make_shared<detail::postgres::backend>(conninfo, options); }) {}

KNELL_DETAIL_INLINE postgres_store::postgres_store(PGconn* theirs, const postgres_options& options)
    : store(std::make_shared<detail::postgres::backend>(theirs, options)) {}

KNELL_DETAIL_INLINE std::string postgres_store::schema_sql() { return detail::postgres::create_schema(); }

}  // namespace knell::inline KNELL_DETAIL_ABI
