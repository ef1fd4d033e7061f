// The statements on knell_records. In each, ?1 is the kind and ?2 is the topic.
//
// Invariant: a new row's version is greater than `erased_version`, which is the highest version that any
// erased row had.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/format/names.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/store/sqlite/connection.hpp>
#include <knell/detail/store/sqlite/query.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::sqlite {

// The query must select every column, in the table's order.
inline row read_row(query& found) {
  enum column { key = 3, state, due, wake_at, version, lease, parked, wants, body, payload };
  return {found.bytes(key),
          row_version{found.integer(version)},
          lease_id{found.integer(lease)},
          found.time(wake_at),
          found.bytes(state),
          found.time(due),
          found.integer(parked) != 0,
          want_named(found.bytes(wants)),
          found.bytes(payload),
          found.bytes(body)};
}

std::vector<row> select_rows(connection& db, const char* sql, const topic_id& from, const auto&... values) {
  std::vector<row> rows;
  for (query found(db, sql, from.kind, from.topic, values...); found.next();) rows.push_back(read_row(found));
  return rows;
}

inline std::optional<row> load_row(connection& db, const topic_id& from, std::string_view key,
                                   intent purpose) {
  static constexpr const char* whole =
      "SELECT * FROM knell_records WHERE kind = ?1 AND topic = ?2 AND key = ?3";
  static constexpr const char* without_payload = R"(
      SELECT id, kind, topic, key, state, due, wake_at, version, lease, parked, wants, body, x''
      FROM knell_records WHERE kind = ?1 AND topic = ?2 AND key = ?3)";
  auto rows = select_rows(db, purpose == intent::watch ? without_payload : whole, from, key);
  return rows.empty() ? std::nullopt : std::optional(std::move(rows.front()));
}

inline row_version first_version(connection& db) {
  query erased(db, "SELECT value FROM knell_meta WHERE name = 'erased_version'");
  if (!erased.next()) db.refuse(store_fault::corrupt, "knell_meta holds no erased_version");
  return successor(row_version{erased.integer(0)});
}

inline bool insert_row(connection& db, const topic_id& to, const row& next, row_version version) {
  static constexpr const char* sql = R"(
      INSERT INTO knell_records
             (kind, topic, key, version, lease, wake_at, state, due, parked, wants, body, payload)
      VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)
      ON CONFLICT (kind, topic, key) DO NOTHING)";
  return execute(db, sql, to.kind, to.topic, next.key, version, next.lease, next.wake_at, next.state,
                 next.due, next.parked, name_of(next.wants), blob{next.body}, blob{next.payload});
}

// A row's marks are its `state`, `parked` and `wants` columns, which are indexed. SQLite rewrites an index
// entry for every column that an UPDATE sets, even to the same value. So with `same`, the update only
// compares the marks, and changes nothing if they differ.
enum class marks { same, any };

inline bool update_row(connection& db, const topic_id& to, const row& next, marks expected) {
  static constexpr const char* with_same_marks = R"(
      UPDATE knell_records SET version = version + 1, lease = ?5, wake_at = ?6, due = ?8, body = ?11
      WHERE kind = ?1 AND topic = ?2 AND key = ?3 AND version = ?4
        AND +state = ?7 AND +parked = ?9 AND +wants IS ?10)";
  static constexpr const char* with_any = R"(
      UPDATE knell_records
      SET version = version + 1, lease = ?5, wake_at = ?6,
          state = ?7, due = ?8, parked = ?9, wants = ?10, body = ?11
      WHERE kind = ?1 AND topic = ?2 AND key = ?3 AND version = ?4)";
  return execute(db, expected == marks::same ? with_same_marks : with_any, to.kind, to.topic, next.key,
                 next.version, next.lease, next.wake_at, next.state, next.due, next.parked,
                 name_of(next.wants), blob{next.body});
}

inline void replace_payload(connection& db, const topic_id& to, const row& next) {
  execute(db, "UPDATE knell_records SET payload = ?4 WHERE kind = ?1 AND topic = ?2 AND key = ?3", to.kind,
          to.topic, next.key, blob{next.payload});
}

// Updates are first tried with marks::same. The rows of a batch tend to be alike, so once that has failed for
// one row, the rest go straight to marks::any.
inline std::vector<row_version> write_rows(connection& db, const topic_id& to,
                                           std::span<const row* const> rows) {
  std::optional<row_version> first;
  marks expected = marks::same;
  std::vector<row_version> versions;
  versions.reserve(rows.size());
  for (const row* const each : rows) {
    if (each->version == row_version::none) {
      if (!first) first = first_version(db);
      versions.push_back(insert_row(db, to, *each, *first) ? *first : row_version::none);
      continue;
    }
    const bool written =
        update_row(db, to, *each, expected) ||
        (std::exchange(expected, marks::any) == marks::same && update_row(db, to, *each, expected));
    if (written && each->has_new_payload) replace_payload(db, to, *each);
    versions.push_back(written ? successor(each->version) : row_version::none);
  }
  return versions;
}

inline bool erase_row(connection& db, const topic_id& from, const row& gone) {
  static constexpr const char* sql =
      "DELETE FROM knell_records WHERE kind = ?1 AND topic = ?2 AND key = ?3 AND version = ?4";
  static constexpr const char* remember =
      "UPDATE knell_meta SET value = ?1 WHERE name = 'erased_version' AND value < ?1";
  if (!execute(db, sql, from.kind, from.topic, gone.key, gone.version)) return false;
  execute(db, remember, gone.version);
  return true;
}

inline std::vector<row> due_rows(connection& db, const topic_id& from, const due_terms& terms) {
  static constexpr const char* sql = R"(
      SELECT * FROM knell_records WHERE kind = ?1 AND topic = ?2 AND wake_at <= ?3
      ORDER BY wake_at, id LIMIT ?4 OFFSET ?5)";
  std::vector<row> rows;
  query found(db, sql, from.kind, from.topic, round_down(terms.due_by), to_limit(terms.limit),
              to_limit(terms.offset));
  for (std::size_t bytes = 0; bytes < terms.most_bytes && found.next();)
    bytes += bytes_of(rows.emplace_back(read_row(found)));
  return rows;
}

inline std::optional<time_point> earliest_wake(connection& db, const topic_id& from) {
  static constexpr const char* sql = R"(
      SELECT wake_at FROM knell_records WHERE kind = ?1 AND topic = ?2 AND wake_at IS NOT NULL
      ORDER BY wake_at LIMIT 1)";
  query first(db, sql, from.kind, from.topic);
  const time_point wake = first.next() ? first.time(0) : time_point(never);
  return wake == never ? std::nullopt : std::optional(wake);
}

// These statements name their index, because without statistics the planner would use knell_by_key and read
// every row of the topic.
struct selection_sql {
  const char* scan;
  const char* count;
  std::string_view value;  // for ?3
};

inline selection_sql sql_for(const selection& which) {
  if (which.by == selection::mark::state) {
    return {R"(SELECT * FROM knell_records INDEXED BY knell_by_state
               WHERE kind = ?1 AND topic = ?2 AND state = ?3 AND key > ?4 ORDER BY key LIMIT ?5)",
            R"(SELECT count(*) FROM knell_records INDEXED BY knell_by_state
               WHERE kind = ?1 AND topic = ?2 AND state = ?3)",
            which.state};
  }
  if (which.by == selection::mark::parked) {
    return {R"(SELECT * FROM knell_records INDEXED BY knell_by_parked
               WHERE kind = ?1 AND topic = ?2 AND parked AND ?3 = '' AND key > ?4 ORDER BY key LIMIT ?5)",
            R"(SELECT count(*) FROM knell_records INDEXED BY knell_by_parked
               WHERE kind = ?1 AND topic = ?2 AND parked AND ?3 = '')",
            ""};
  }
  return {R"(SELECT id, kind, topic, key, state, due, wake_at, version, lease, parked, wants, body, x''
             FROM knell_records INDEXED BY knell_by_wants
             WHERE kind = ?1 AND topic = ?2 AND wants = ?3 AND key > ?4 ORDER BY key LIMIT ?5)",
          R"(SELECT count(*) FROM knell_records INDEXED BY knell_by_wants
             WHERE kind = ?1 AND topic = ?2 AND wants = ?3)",
          name_of(which.wanted()).value_or("")};
}

inline std::vector<row> scan_rows(connection& db, const topic_id& from, const selection& which,
                                  std::string_view after, std::size_t limit) {
  const selection_sql sql = sql_for(which);
  return select_rows(db, sql.scan, from, sql.value, after, to_limit(limit));
}

inline std::size_t count_rows(connection& db, const topic_id& from, const selection& which) {
  const selection_sql sql = sql_for(which);
  query counted(db, sql.count, from.kind, from.topic, sql.value);
  counted.next();
  return static_cast<std::size_t>(counted.integer(0));
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::sqlite
