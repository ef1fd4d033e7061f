// The statements on knell_records. Each operation is one statement, so it takes one round trip and one
// commit. The exception is a scan for a final state, which first asks whether an index covers that state.
//
// In each statement, $1 is the kind and $2 is the topic. The result has the format version, the server's
// time, and then the statement's own columns. If nothing matches, there is one row in which those columns are
// NULL. No statement writes unless the stored format is the one that this code uses. The last parameter of a
// statement that writes is its lock_timeout, or an empty string to keep the session's setting.
//
// A batch looks each row up in a subquery that the planner cannot flatten, and then changes the row by its
// ctid. With a plain join and stale statistics, the planner would read the whole topic. A batch takes its
// inserts in key order and its updates in key order, which makes a deadlock rare. The store's own connections
// retry after one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/format/names.hpp>
#include <knell/detail/net/hint.hpp>
#include <knell/detail/store/postgres/connection.hpp>
#include <knell/detail/store/postgres/schema.hpp>
#include <knell/detail/store/postgres/wire.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::postgres {

using runner = std::function<result(const statement&, parameters&)>;

inline constexpr int time_column = 1;
inline constexpr int first_column = 2;

inline parameters on(const topic_id& place) {
  parameters values;
  values.add(place.kind).add(bytea{place.topic});
  return values;
}

inline bytea key_of(const row* stored) { return {stored->key}; }

inline std::optional<row> read_row(const result& found, int at) {
  enum column { key = first_column, version, lease, wake_at, state, due, parked, wants, payload, body };
  if (found.is_null(at, key)) return std::nullopt;
  return row{std::string(found.bytes(at, key)),     row_version{found.integer(at, version)},
             lease_id{found.integer(at, lease)},    found.time(at, wake_at),
             std::string(found.bytes(at, state)),   found.time(at, due),
             found.integer(at, parked) != 0,        want_named(found.bytes(at, wants)),
             std::string(found.bytes(at, payload)), std::string(found.bytes(at, body))};
}

inline std::vector<row> read_rows(const result& found) {
  std::vector<row> rows;
  for (int at = 0; at < found.rows(); ++at) {
    if (std::optional<row> next = read_row(found, at)) rows.push_back(std::move(*next));
  }
  return rows;
}

// A writing statement in two variants: one waits for locked rows, and the other skips them. The SQL must
// contain exactly one FOR UPDATE.
class locking_statement {
 public:
  explicit locking_statement(const char* sql) : waiting_(sql), skipping_(sql) {
    constexpr std::string_view clause = "FOR UPDATE";
    skipping_.insert(skipping_.find(clause) + clause.size(), " SKIP LOCKED");
  }

  statement operator[](if_locked locked) const noexcept {
    return {statement::access::writes, locked == if_locked::wait ? waiting_ : skipping_.c_str()};
  }

 private:
  const char* waiting_;
  std::string skipping_;
};

// Returns a version for each of `rows`, or `none` for a row that was not changed. `changed` has the key and
// version of each row that was.
inline std::vector<row_version> read_versions(const result& changed, std::span<const row* const> rows) {
  std::unordered_map<std::string_view, row_version> by_key;
  for (int at = 0; at < changed.rows(); ++at) {
    by_key.emplace(changed.bytes(at, first_column), row_version{changed.integer(at, first_column + 1)});
  }
  std::vector<row_version> versions;
  versions.reserve(rows.size());
  for (const row* const each : rows) versions.push_back(by_key[each->key]);
  return versions;
}

// The time comes from clock_timestamp(), because now() would give the start of the user's transaction. It is
// evaluated for each row after that row has been locked.
inline snapshot load_rows(const runner& run, const topic_id& from, std::span<const std::string_view> keys,
                          intent purpose) {
  static constexpr statement plain{statement::access::reads, R"(
      SELECT f.version, clock_timestamp(), r.*, asked.position
      FROM knell_format f
      LEFT JOIN unnest($3) WITH ORDINALITY AS asked (key, position) ON true
      LEFT JOIN LATERAL (
        SELECT key, version, lease, wake_at, state, due, parked, wants, CASE WHEN $4 THEN payload ELSE '' END, body
        FROM knell_records WHERE kind = $1 AND topic = $2 AND key = asked.key LIMIT 1) r ON true)"};
  static constexpr statement locking{statement::access::reads, R"(
      SELECT f.version, clock_timestamp(), r.*, asked.position
      FROM knell_format f
      LEFT JOIN (SELECT * FROM unnest($3) WITH ORDINALITY AS a (key, position) ORDER BY key) asked ON true
      LEFT JOIN LATERAL (
        SELECT key, version, lease, wake_at, state, due, parked, wants, payload, body
        FROM knell_records WHERE kind = $1 AND topic = $2 AND key = asked.key FOR UPDATE) r ON true)"};
  static constexpr statement single{statement::access::reads, R"(
      SELECT f.version, clock_timestamp(), key, r.version, lease, wake_at, state, due, parked, wants, payload, body
      FROM knell_format f LEFT JOIN knell_records r ON kind = $1 AND topic = $2 AND key = $3)"};
  constexpr int position = first_column + 10;

  if (keys.size() == 1 && purpose != intent::write && purpose != intent::watch) {
    const result one = run(single, on(from).add(bytea{keys.front()}));
    return {{read_row(one, 0)}, one.time(0, time_column)};
  }
  parameters values = on(from);
  values.add_each(keys, [](std::string_view key) { return bytea{key}; });
  const result found =
      purpose == intent::write ? run(locking, values) : run(plain, values.add(purpose != intent::watch));
  snapshot loaded{std::vector<std::optional<row>>(keys.size()), found.time(found.rows() - 1, time_column)};
  for (int at = 0; at < found.rows() && !keys.empty(); ++at) {
    loaded.rows.at(static_cast<std::size_t>(found.integer(at, position)) - 1) = read_row(found, at);
  }
  return loaded;
}

// Like write_rows() for a single row, with a plan that the server sets up in a fraction of the time. It
// cannot replace the payload of an existing row.
inline row_version write_row(const runner& run, const topic_id& to, const row& next, const hint& news) {
  static constexpr statement insert{statement::access::writes, R"(
      WITH written AS (
        INSERT INTO knell_records (kind, topic, key, lease, wake_at, state, due, parked, wants, body, payload)
        SELECT $1, $2, $3, $4, $5, $6, $7, $8, nullif($9, ''), $10, $13
        WHERE (SELECT version FROM knell_format
               WHERE CASE WHEN $14 = '' THEN true ELSE set_config('lock_timeout', $14, true) <> '' END) = 1
        ON CONFLICT (kind, topic, key) DO NOTHING
        RETURNING version, CASE WHEN $11 < 'infinity' AND (
          SELECT wake_at FROM knell_records WHERE kind = $1 AND topic = $2 AND wake_at < 'infinity'
            AND wake_at BETWEEN least($11, statement_timestamp()) - interval '1 s' AND $11
          ORDER BY wake_at DESC LIMIT 1) IS NULL THEN pg_notify('knell', $12) END
      )
      SELECT f.version, clock_timestamp(), w.version FROM knell_format f LEFT JOIN written w ON true)"};
  static constexpr statement update{statement::access::writes, R"(
      WITH written AS (
        UPDATE knell_records
        SET version = DEFAULT, lease = $4, wake_at = $5, state = $6, due = $7, parked = $8,
            wants = nullif($9, ''), body = $10
        WHERE kind = $1 AND topic = $2 AND key = $3 AND version = $13
          AND (SELECT version FROM knell_format
               WHERE CASE WHEN $14 = '' THEN true ELSE set_config('lock_timeout', $14, true) <> '' END) = 1
        RETURNING version, CASE WHEN $11 < 'infinity' AND (
          SELECT wake_at FROM knell_records WHERE kind = $1 AND topic = $2 AND wake_at < 'infinity'
            AND wake_at BETWEEN least($11, statement_timestamp()) - interval '1 s' AND $11
          ORDER BY wake_at DESC LIMIT 1) IS NULL THEN pg_notify('knell', $12) END
      )
      SELECT f.version, clock_timestamp(), w.version FROM knell_format f LEFT JOIN written w ON true)"};
  parameters values = on(to);
  values.add(bytea{next.key})
      .add(next.lease)
      .add(next.wake_at)
      .add(next.state)
      .add(next.due)
      .add(next.parked);
  values.add(name_of(next.wants).value_or("")).add(bytea{next.body}).add(news.wake).add(news.text());
  const result written = next.version == row_version::none ? run(insert, values.add(bytea{next.payload}))
                                                           : run(update, values.add(next.version));
  return row_version{written.integer(0, first_column)};
}

// The hint is sent with the commit, unless a stored row was already due to wake at least as early. The search
// for such a row does not see the statement's own writes. It scans the index backwards and stops one second
// into the past, because until a vacuum the front of the index holds a dead entry for every record that has
// been processed.
inline std::vector<row_version> write_rows(const runner& run, const topic_id& to,
                                           std::span<const row* const> rows, if_locked locked,
                                           const hint& news) {
  static const locking_statement write{R"(
      WITH given AS MATERIALIZED (
        SELECT *
        FROM unnest($3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
             AS g (key, version, lease, wake_at, state, due, parked, wants, body, payload, has_new_payload)
        WHERE (SELECT version FROM knell_format
               WHERE CASE WHEN $16 = '' THEN true ELSE set_config('lock_timeout', $16, true) <> '' END) = 1
        ORDER BY key
      ), inserted AS (
        INSERT INTO knell_records (kind, topic, key, lease, wake_at, state, due, parked, wants, body, payload)
        SELECT $1, $2, key, lease, wake_at, state, due, parked, nullif(wants, ''), body, payload
        FROM given WHERE version = 0
        ON CONFLICT (kind, topic, key) DO NOTHING
        RETURNING key, version
      ), unchanged AS MATERIALIZED (
        SELECT g.*, r.place
        FROM given g, LATERAL (
          SELECT ctid AS place FROM knell_records
          WHERE kind = $1 AND topic = $2 AND key = g.key AND version = g.version FOR UPDATE) r
        WHERE g.version <> 0
      ), updated AS (
        UPDATE knell_records r
        SET version = DEFAULT, lease = g.lease, wake_at = g.wake_at, state = g.state, due = g.due,
            parked = g.parked, wants = nullif(g.wants, ''), body = g.body,
            payload = CASE WHEN g.has_new_payload THEN g.payload ELSE r.payload END
        FROM unchanged g WHERE r.ctid = g.place AND r.version = g.version
        RETURNING r.key, r.version
      ), written AS MATERIALIZED (
        SELECT * FROM inserted UNION ALL SELECT * FROM updated
      ), hinted AS MATERIALIZED (
        SELECT pg_notify('knell', $15)
        WHERE $14 < 'infinity' AND EXISTS (SELECT FROM written) AND (
          SELECT wake_at FROM knell_records WHERE kind = $1 AND topic = $2 AND wake_at < 'infinity'
            AND wake_at BETWEEN least($14, statement_timestamp()) - interval '1 s' AND $14
          ORDER BY wake_at DESC LIMIT 1) IS NULL
      )
      SELECT f.version, clock_timestamp(), w.key, w.version, (SELECT count(*) FROM hinted)
      FROM knell_format f LEFT JOIN written w ON true)"};
  if (rows.size() == 1 && locked == if_locked::wait && !rows.front()->has_new_payload)
    return {write_row(run, to, *rows.front(), news)};
  parameters values = on(to);
  values.add_each(rows, key_of).add_each(rows, &row::version).add_each(rows, &row::lease);
  values.add_each(rows, &row::wake_at).add_each(rows, &row::state).add_each(rows, &row::due);
  values.add_each(rows, &row::parked);
  values.add_each(rows, [](const row* each) { return name_of(each->wants).value_or(""); });
  values.add_each(rows, [](const row* each) { return bytea{each->body}; });
  values.add_each(rows,
                  [](const row* each) { return each->writes_payload() ? bytea{each->payload} : bytea{}; });
  values.add_each(rows, &row::has_new_payload);
  return read_versions(run(write[locked], values.add(news.wake).add(news.text())), rows);
}

inline std::vector<bool> erase_rows(const runner& run, const topic_id& from, std::span<const row* const> rows,
                                    if_locked locked) {
  static const locking_statement erase{R"(
      WITH unchanged AS MATERIALIZED (
        SELECT g.version, r.place
        FROM (SELECT * FROM unnest($3, $4) AS u (key, version) ORDER BY key) g, LATERAL (
          SELECT ctid AS place FROM knell_records
          WHERE kind = $1 AND topic = $2 AND key = g.key AND version = g.version FOR UPDATE) r
        WHERE (SELECT version FROM knell_format
               WHERE CASE WHEN $5 = '' THEN true ELSE set_config('lock_timeout', $5, true) <> '' END) = 1
      ), erased AS (
        DELETE FROM knell_records r USING unchanged g WHERE r.ctid = g.place AND r.version = g.version
        RETURNING r.key, r.version
      )
      SELECT f.version, clock_timestamp(), e.key, e.version FROM knell_format f LEFT JOIN erased e ON true)"};
  const result found = run(erase[locked], on(from).add_each(rows, key_of).add_each(rows, &row::version));
  std::vector<bool> erased;
  for (const row_version version : read_versions(found, rows)) erased.push_back(version != row_version::none);
  return erased;
}

// PostgreSQL knows a value's length without reading the value, so payloads beyond `most_bytes` are not read.
inline std::vector<row> due_rows(const runner& run, const topic_id& from, const due_terms& terms) {
  constexpr auto with = [](const std::string& locking) {
    return R"(
      SELECT f.version, clock_timestamp(), r.* FROM knell_format f LEFT JOIN (
        SELECT *, row_number() OVER earlier AS position,
               coalesce(sum(octet_length(payload) + octet_length(body)) OVER earlier, 0) AS bytes_before
        FROM (SELECT key, version, lease, wake_at, state, due, parked, wants, payload, body FROM knell_records
              WHERE kind = $1 AND topic = $2 AND wake_at <= $3 AND wake_at < 'infinity'
              ORDER BY wake_at LIMIT $4 OFFSET $6)" +
           locking + R"() oldest
        WINDOW earlier AS (ORDER BY wake_at ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
      ) r ON r.bytes_before < $5
      ORDER BY r.position)";
  };
  static const std::string plain = with("");
  static const std::string skipping = with(" FOR UPDATE SKIP LOCKED");
  const statement due{statement::access::reads, (terms.skips_locked ? skipping : plain).c_str()};
  parameters values = on(from);
  values.add(round_down(terms.due_by)).add(to_limit(terms.limit)).add(to_limit(terms.most_bytes));
  return read_rows(run(due, values.add(to_limit(terms.offset))));
}

inline std::optional<time_point> earliest_wake(const runner& run, const topic_id& from) {
  static constexpr statement earliest{statement::access::reads, R"(
      SELECT version, clock_timestamp(), coalesce((
        SELECT wake_at FROM knell_records WHERE kind = $1 AND topic = $2 AND wake_at < 'infinity'
        ORDER BY wake_at LIMIT 1), 'infinity')
      FROM knell_format)"};
  parameters values = on(from);
  const time_point wake = run(earliest, values).time(0, first_column);
  return wake == never ? std::nullopt : std::optional(wake);
}

// Each statement repeats the condition of the partial index that serves it. A state or a want is written as a
// range and not as an equality, so that only that index provides the requested order. With `wants = $3 ORDER
// BY key`, and statistics in which most rows have one want, the planner would scan the primary key even for a
// different want.
struct selection_sql {
  statement scan;
  statement count;
};

// A table has either knell_by_open_state or, if an earlier release created it, knell_by_state, which covers
// every state. IS TRUE stops the planner from using the IN list as a search key in knell_by_state, where
// PostgreSQL 18 would start its scan from that list.
inline constexpr selection_sql by_open_state{{statement::access::reads, R"(
      SELECT f.version, clock_timestamp(), r.* FROM knell_format f LEFT JOIN (
        SELECT key, version, lease, wake_at, state, due, parked, wants, payload, body FROM knell_records
        WHERE kind = $1 AND topic = $2 AND (state, key) > ($3, $4) AND state <= $3
          AND state <> '' AND (state IN ('pending', 'searching', 'offered')) IS TRUE
        ORDER BY state, key LIMIT $5) r ON true ORDER BY r.key)"},
                                             {statement::access::reads, R"(
      SELECT version, clock_timestamp(), (SELECT count(*) FROM (
        SELECT FROM knell_records
        WHERE kind = $1 AND topic = $2 AND (state, key) > ($3, '') AND state <= $3
          AND state <> '' AND (state IN ('pending', 'searching', 'offered')) IS TRUE
        ORDER BY state, key) r)
      FROM knell_format)"}};

inline constexpr selection_sql by_state{{statement::access::reads, R"(
      SELECT f.version, clock_timestamp(), r.* FROM knell_format f LEFT JOIN (
        SELECT key, version, lease, wake_at, state, due, parked, wants, payload, body FROM knell_records
        WHERE kind = $1 AND topic = $2 AND (state, key) > ($3, $4) AND state <= $3 AND state <> ''
        ORDER BY state, key LIMIT $5) r ON true ORDER BY r.key)"},
                                        {statement::access::reads, R"(
      SELECT version, clock_timestamp(), (SELECT count(*) FROM (
        SELECT FROM knell_records
        WHERE kind = $1 AND topic = $2 AND (state, key) > ($3, '') AND state <= $3 AND state <> ''
        ORDER BY state, key) r)
      FROM knell_format)"}};

inline constexpr selection_sql by_parked{{statement::access::reads, R"(
      SELECT f.version, clock_timestamp(), r.* FROM knell_format f LEFT JOIN (
        SELECT key, version, lease, wake_at, state, due, parked, wants, payload, body FROM knell_records
        WHERE kind = $1 AND topic = $2 AND parked AND key > $4
        ORDER BY key LIMIT $5) r ON true ORDER BY r.key)"},
                                         {statement::access::reads, R"(
      SELECT version, clock_timestamp(), (
        SELECT count(*) FROM knell_records WHERE kind = $1 AND topic = $2 AND parked)
      FROM knell_format)"}};

inline constexpr selection_sql by_wants{{statement::access::reads, R"(
      SELECT f.version, clock_timestamp(), r.* FROM knell_format f LEFT JOIN (
        SELECT key, version, lease, wake_at, state, due, parked, wants, ''::bytea, body FROM knell_records
        WHERE kind = $1 AND topic = $2 AND (wants, key) > ($3, $4) AND wants <= $3
        ORDER BY wants, key LIMIT $5) r ON true ORDER BY r.key)"},
                                        {statement::access::reads, R"(
      SELECT version, clock_timestamp(), (SELECT count(*) FROM (
        SELECT FROM knell_records WHERE kind = $1 AND topic = $2 AND (wants, key) > ($3, '') AND wants <= $3
        ORDER BY wants, key) r)
      FROM knell_format)"}};

inline const selection_sql& sql_for(const selection& which) {
  if (which.by == selection::mark::state) return is_open_state(which.state) ? by_open_state : by_state;
  return which.by == selection::mark::parked ? by_parked : by_wants;
}

inline parameters on(const topic_id& place, const selection& which) {
  parameters values = on(place);
  const std::string_view state = which.state;
  values.add(which.by == selection::mark::state ? state : name_of(which.wanted()).value_or(""));
  return values;
}

// The most keys that one page of a scan for a final state examines when no index covers that state.
inline constexpr std::int64_t longest_walk = 10'000;

// Scans the primary key for rows in `state`. If the scan examines `longest_walk` keys, the query returns the
// last one whatever its state. That key becomes the bookmark from which the next page starts.
inline std::vector<row> walk_keys(const runner& run, parameters& values, std::string_view state,
                                  std::size_t limit) {
  static constexpr statement walk{statement::access::reads, R"(
      SELECT f.version, clock_timestamp(), r.* FROM knell_format f LEFT JOIN (
        SELECT * FROM (
          SELECT key, version, lease, wake_at, state, due, parked, wants, payload, body,
                 row_number() OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS position
          FROM knell_records WHERE kind = $1 AND topic = $2 AND key > $4 ORDER BY key LIMIT $6) walked
        WHERE state = $3 OR position = $6 LIMIT $5) r ON true ORDER BY r.key)"};
  constexpr int position = first_column + 10;
  const result found = run(walk, values.add(longest_walk));
  std::vector<row> rows = read_rows(found);
  if (found.integer(found.rows() - 1, position) != longest_walk) return rows;
  row bookmark{rows.back().key};
  if (rows.back().state != state) rows.pop_back();
  if (rows.size() < limit) rows.push_back(std::move(bookmark));
  return rows;
}

inline std::vector<row> scan_rows(const runner& run, const topic_id& from, const selection& which,
                                  std::string_view after, std::size_t limit) {
  static constexpr statement has_every_state{statement::access::reads, R"(
      SELECT version, clock_timestamp(), EXISTS (
        SELECT FROM pg_index
        WHERE indexrelid = to_regclass('knell_by_state') AND indrelid = 'knell_records'::regclass AND indisvalid)
      FROM knell_format)"};
  parameters none;
  parameters values = on(from, which);
  values.add(bytea{after}).add(to_limit(limit));
  if (&sql_for(which) == &by_state && run(has_every_state, none).integer(0, first_column) == 0)
    return walk_keys(run, values, which.state, limit);
  return read_rows(run(sql_for(which).scan, values));
}

inline std::size_t count_rows(const runner& run, const topic_id& from, const selection& which) {
  parameters values = on(from, which);
  return static_cast<std::size_t>(run(sql_for(which).count, values).integer(0, first_column));
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::postgres
