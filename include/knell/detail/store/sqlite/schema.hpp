// The tables, and the format version that guards them. docs/sqlite.md explains each column.
//
// Invariant, for all versions: the format is the `value` of the row of knell_meta whose `name` is 'format'.
// The file may also hold the user's tables, so knell does not touch its user_version.
#pragma once

#include <array>
#include <cstdint>

#include <knell/detail/store/sqlite/connection.hpp>
#include <knell/detail/store/sqlite/query.hpp>
#include <knell/detail/store/sqlite/transaction.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::sqlite {

inline constexpr std::int64_t format = 1;

inline constexpr const char* select_format =
    "SELECT value, typeof(value) = 'integer' FROM knell_meta WHERE name = 'format'";

inline void check_format(connection& db) {
  query stored(db, select_format);
  if (!stored.next() || stored.integer(1) == 0 || stored.integer(0) < 1) {
    db.refuse(store_fault::corrupt, "knell_meta holds no format version");
  }
  if (stored.integer(0) > format) {
    db.refuse(store_fault::newer_format, newer_format_cause(stored.integer(0), format));
  }
}

inline bool has_schema(connection& db) { return db.prepare_if_table_exists(select_format) != nullptr; }

inline void create_schema(connection& db) {
  static constexpr const char* create_meta = R"(
CREATE TABLE IF NOT EXISTS knell_meta (
  name  TEXT PRIMARY KEY,
  value INTEGER NOT NULL
) WITHOUT ROWID)";
  static constexpr std::array create_records{
      R"(
CREATE TABLE knell_records (
  id      INTEGER PRIMARY KEY,
  kind    TEXT NOT NULL,
  topic   TEXT NOT NULL,
  key     TEXT NOT NULL,
  state   TEXT NOT NULL,
  due     INTEGER,
  wake_at INTEGER CHECK (typeof(wake_at) = 'integer' OR wake_at IS NULL),
  version INTEGER NOT NULL CHECK (typeof(version) = 'integer' AND version > 0),
  lease   INTEGER NOT NULL,
  parked  INTEGER NOT NULL,
  wants   TEXT,
  body    BLOB NOT NULL,
  payload BLOB NOT NULL
))",
      "CREATE UNIQUE INDEX knell_by_key ON knell_records (kind, topic, key)",
      "CREATE INDEX knell_by_wake ON knell_records (kind, topic, wake_at) WHERE wake_at IS NOT NULL",
      "CREATE INDEX knell_by_state ON knell_records (kind, topic, state, key)",
      "CREATE INDEX knell_by_parked ON knell_records (kind, topic, key) WHERE parked",
      "CREATE INDEX knell_by_wants ON knell_records (kind, topic, wants, key) WHERE wants IS NOT NULL",
  };
  static constexpr const char* fill_meta =
      "INSERT INTO knell_meta (name, value) VALUES ('format', ?1), ('erased_version', 0)";

  transaction together(db);
  execute(db, create_meta);
  // Another process may have created the schema since the caller checked.
  if (!query(db, select_format).next()) {
    for (const char* const sql : create_records) execute(db, sql);
    execute(db, fill_meta, format);
  }
  together.commit();
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::sqlite
