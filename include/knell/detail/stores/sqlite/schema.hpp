// The tables, the format version that guards them, and the steps from each format to the next.
// docs/formats.md explains each column.
//
// Invariant, for all versions: the format is the `value` of the row of knell_meta whose `name` is 'format'.
// The file may also hold the user's tables, so knell does not touch its user_version.
// Threads: one owner, as for the connection.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <knell/detail/stores/sqlite/connection.hpp>
#include <knell/detail/stores/sqlite/query.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::sqlite {

// The user's views and triggers, which a change to knell's tables can break. SQLite looks at one only when it
// compiles a statement that uses it, so ALTER TABLE succeeds, and later statements fail.
class dependents {
 public:
  // Notes the views and triggers that work now. One that is broken already is no reason to refuse.
  explicit dependents(connection& db) : db_(db) {
    // SQLite binds no identifier, so it quotes them itself, with %w. The statements are never run.
    static constexpr const char* uses = R"(
        WITH fired AS (SELECT tbl_name AS target, 'the trigger ' || group_concat(printf('"%w"', name), ' or ') AS what
                       FROM sqlite_schema WHERE type = 'trigger' GROUP BY tbl_name)
        SELECT printf('the view "%w"', name), printf('SELECT * FROM main."%w"', name)
        FROM sqlite_schema WHERE type = 'view'
        UNION ALL SELECT what, printf('INSERT INTO main."%w" DEFAULT VALUES', target) FROM fired
        UNION ALL SELECT what, printf('DELETE FROM main."%w"', target) FROM fired
        UNION ALL SELECT what, printf('UPDATE main."%w" SET %s', target,
            (SELECT group_concat(printf('"%w" = NULL', name)) FROM pragma_table_info(target, 'main')))
        FROM fired WHERE target IN (SELECT name FROM sqlite_schema WHERE type = 'table'))";
    for (query each(db, uses); each.next();) working_.push_back({each.bytes(0), each.bytes(1)});
    std::erase_if(working_, [this](const use& each) { return !compiles(each); });
  }

  // Call this inside the transaction that made the change, so that the refusal undoes it.
  void check_none_is_broken() const {
    for (const use& each : working_) {
      if (compiles(each)) continue;
      db_.refuse(
          store_fault::unavailable,
          "the migration would break " + each.what + " (" + sqlite3_errmsg(db_.handle()) +
              "), so nothing was changed; drop it, migrate, and create it again to suit the new columns "
              "of knell_records");
    }
  }

 private:
  struct use {
    std::string what;
    std::string sql;
  };

  [[nodiscard]] bool compiles(const use& each) const {
    sqlite3_stmt* made = nullptr;
    if (sqlite3_prepare_v2(db_.handle(), each.sql.c_str(), -1, &made, nullptr) != SQLITE_OK) return false;
    sqlite3_finalize(made);
    return true;
  }

  connection& db_;
  std::vector<use> working_;
};

inline constexpr const char* select_format =
    "SELECT value, typeof(value) = 'integer' FROM knell_meta WHERE name = 'format'";

inline bool has_schema(connection& db) { return db.prepare_if_table_exists(select_format) != nullptr; }

// Throws if the format is newer than this code's.
inline std::int64_t stored_format(connection& db) {
  query stored(db, select_format);
  if (!stored.next() || stored.integer(1) == 0 || stored.integer(0) < 1) {
    db.refuse(store_fault::corrupt, "knell_meta holds no format version");
  }
  if (stored.integer(0) > format) db.refuse(store_fault::newer_format, newer_format_cause(stored.integer(0)));
  return stored.integer(0);
}

inline void check_format(connection& db, std::int64_t least = format) {
  if (const std::int64_t stored = stored_format(db); stored < least)
    db.refuse(store_fault::unavailable, older_format_cause(stored));
}

inline constexpr const char* create_meta = R"(CREATE TABLE IF NOT EXISTS knell_meta (
  name  TEXT PRIMARY KEY,
  value INTEGER NOT NULL
) WITHOUT ROWID)";

inline constexpr const char* create_topics = R"(CREATE TABLE knell_topics (
  kind     TEXT NOT NULL,
  topic    TEXT NOT NULL,
  revision INTEGER NOT NULL CHECK (typeof(revision) = 'integer' AND revision <> 0),
  body     BLOB NOT NULL,
  PRIMARY KEY (kind, topic)
) WITHOUT ROWID)";

inline constexpr const char* create_wake_index =
    "CREATE INDEX knell_by_wake ON knell_records (kind, topic, lane, wake_at) WHERE wake_at IS NOT NULL";

inline constexpr std::array creation{
    create_topics,
    R"(CREATE TABLE knell_records (
  id      INTEGER PRIMARY KEY,
  kind    TEXT NOT NULL,
  topic   TEXT NOT NULL,
  key     TEXT NOT NULL,
  state   TEXT NOT NULL,
  due     INTEGER,
  lane    INTEGER NOT NULL CHECK (typeof(lane) = 'integer'),
  wake_at INTEGER CHECK (typeof(wake_at) = 'integer' OR wake_at IS NULL),
  version INTEGER NOT NULL CHECK (typeof(version) = 'integer' AND version > 0),
  lease   INTEGER NOT NULL,
  parked  INTEGER NOT NULL,
  wants   TEXT,
  body    BLOB NOT NULL,
  payload BLOB NOT NULL
))",
    "CREATE UNIQUE INDEX knell_by_key ON knell_records (kind, topic, key)",
    create_wake_index,
    "CREATE INDEX knell_by_state ON knell_records (kind, topic, state, key)",
    "CREATE INDEX knell_by_parked ON knell_records (kind, topic, key) WHERE parked",
    "CREATE INDEX knell_by_wants ON knell_records (kind, topic, wants, key) WHERE wants IS NOT NULL",
    "INSERT INTO knell_meta (name, value) VALUES ('format', 3), ('erased_version', 0), ('identity', random() "
    "| 1)",
};

// Every row is put in the timed lane of edition 0, from which the workers move it.
inline constexpr std::array step_to_format_2{
    create_topics,
    "INSERT INTO knell_topics SELECT kind, topic, random() | 1, x'00' FROM knell_records GROUP BY kind, "
    "topic",
    "ALTER TABLE knell_records ADD COLUMN lane INTEGER NOT NULL DEFAULT 4",
    "UPDATE knell_records SET wants = NULL WHERE wants = 'reminders'",
    "DROP INDEX IF EXISTS knell_by_wake",
    create_wake_index,
    "INSERT OR REPLACE INTO knell_meta (name, value) VALUES ('format', 2), ('identity', random() | 1)",
};

inline constexpr std::array step_to_format_3{
    "UPDATE knell_meta SET value = 3 WHERE name = 'format' AND value = 2"};

inline void migrate_format_1(connection& db) {
  if (query(db, "SELECT 1 FROM sqlite_schema WHERE name = 'knell_topics' COLLATE NOCASE").next()) {
    db.refuse(
        store_fault::unavailable,
        "the migration needs the name knell_topics, which is taken, so nothing was changed; rename what "
        "has that name");
  }
  const dependents theirs(db);
  for (const char* const sql : step_to_format_2) {
    execute(db, sql);
    // The step's own UPDATE would fail on a broken trigger, without naming it.
    if (std::string_view(sql).starts_with("ALTER")) theirs.check_none_is_broken();
  }
  theirs.check_none_is_broken();
}

// Creates or migrates the schema, in one commit. Another process may have done so since the caller looked.
inline void make_current(connection& db) {
  transaction together(db);
  const auto run = [&](const auto& statements) {
    for (const char* const sql : statements) execute(db, sql);
  };
  execute(db, create_meta);
  if (!query(db, select_format).next()) run(creation);
  if (stored_format(db) == 1) migrate_format_1(db);
  if (stored_format(db) == 2) run(step_to_format_3);
  together.commit();
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::sqlite
