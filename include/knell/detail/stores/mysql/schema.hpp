// The table, the format version that guards it, its migration, and the checks that the server is suitable.
// docs/formats.md explains each column.
//
// Invariant, for all versions: the format is the number in the name of the column format_N. Every statement
// names that column, so the check costs nothing. A schema-only dump includes the name, and renaming the
// column waits for every transaction that has used the table.
//
// A topic's rules and the schema's identity are rows of the same table, of kinds of their own. A second table
// would need a grant that a migration may be unable to give, and MySQL cannot create two in one commit.
// Threads: one owner, as for the connection.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/text.hpp>
#include <knell/detail/stores/mysql/connection.hpp>
#include <knell/detail/stores/mysql/fragments.hpp>
#include <knell/detail/stores/mysql/statement.hpp>
#include <knell/store.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

// Text is stored as binary, because collations ignore case and trailing spaces. Times are stored as integers,
// because TIMESTAMP depends on the session's time zone, and DATETIME may have a smaller range than
// time_point.
inline constexpr const char* create_schema = R"(CREATE TABLE IF NOT EXISTS knell_records (
  kind         VARBINARY(16)   NOT NULL,
  topic        VARBINARY(128)  NOT NULL,
  `key`        VARBINARY(1024) NOT NULL,
  state        VARBINARY(16)   NOT NULL,
  due          BIGINT          NOT NULL,
  lane         INT             NOT NULL,
  wake_at      BIGINT          NOT NULL,
  version      BIGINT          NOT NULL,
  lease        BIGINT          NOT NULL,
  parked       BOOLEAN         NOT NULL,
  wants        VARBINARY(16),
  format_3     BOOLEAN,
  payload_size INT             NOT NULL,
  `body`       LONGBLOB        NOT NULL,
  payload      LONGBLOB        NOT NULL,
  PRIMARY KEY (kind, topic, `key`),
  INDEX knell_by_wake (kind, topic, lane, wake_at),
  INDEX knell_by_state (kind, topic, state, `key`),
  INDEX knell_by_parked (kind, topic, parked, `key`),
  INDEX knell_by_wants (kind, topic, wants, `key`)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
)";

inline time_point read_time(connection& db) {
  return db.run(access::reads, std::string("SELECT ") + server_time).rows.at(0).at(0).time();
}

// `version` is the server's VERSION(), such as 8.0.36 or 10.11.6-MariaDB-log.
inline void check_version(std::string_view version) {
  for (const char* const other : {"TiDB", "OceanBase"}) {
    if (version.find(other) != std::string_view::npos)
      refuse(store_fault::unavailable,
             std::string("the server is ") + other + ", but knell needs InnoDB's row locks");
  }
  std::string_view rest = version;
  const auto next_number = [&rest] {
    const std::string_view digits = rest.substr(0, rest.find_first_not_of("0123456789"));
    rest.remove_prefix((std::min)(digits.size() + 1, rest.size()));
    return to_number<int>(digits).value_or(0);
  };
  const std::tuple found{next_number(), next_number(), next_number()};
  if (found >=
      (version.find("MariaDB") != std::string_view::npos ? std::tuple{10, 6, 0} : std::tuple{8, 0, 1}))
    return;
  refuse(store_fault::unavailable, "the server's version is " + std::string(version) +
                                       ", which lacks SKIP LOCKED; knell needs MySQL 8.0 or MariaDB 10.6");
}

// Returns 0 if the table is missing, or has no column that names a format.
inline std::int64_t stored_format(connection& db) {
  const result found = db.run(access::reads, R"(
      SELECT column_name FROM information_schema.columns
      WHERE table_schema = DATABASE() AND table_name = 'knell_records' AND column_name LIKE 'format_%')",
                              {}, 0);
  std::int64_t stored = 0;
  for (const auto& column : found.rows) {
    const std::string_view name = column.at(0).bytes;
    stored = (std::max)(stored, to_number<std::int64_t>(name.substr(name.find('_') + 1)).value_or(0));
  }
  if (stored > format) refuse(store_fault::newer_format, newer_format_cause(stored));
  return stored;
}

// Call this when a statement has named a column that the table lacks. It reports the table as either in
// another format or corrupt.
[[noreturn]] inline void refuse_format(connection& db, const server_error& error) {
  if (const std::int64_t stored = stored_format(db); stored > 0 && stored < format)
    refuse(store_fault::unavailable, older_format_cause(stored));
  fail<store_error>(store_fault::corrupt,
                    std::string(error.what()) + "; knell_records is not as knell made it");
}

// This refuses to run in the user's transaction, because DDL commits an open transaction even when it fails.
inline void change_schema(connection& db, const std::string& sql, const std::string& advice) {
  if (db.in_transaction())
    refuse(store_fault::unavailable, "this transaction cannot change a table; " + advice);
  try {
    db.run(access::reads, sql, {}, 0);
  } catch (const server_error& error) {
    if (met_a_lock(error.code())) throw;
    fail<store_error>(error.fault(),
                      error.what() + (error.fault() == store_fault::read_only ? "; " + advice : ""));
  }
}

// Checks the server and the table on a connection's first use, and creates the table if it is missing.
// Returns the server's time, and whether the table must be migrated.
inline std::pair<time_point, bool> inspect(connection& db) {
  enum column { version, packet, now, database, engine, is_old, hindered };
  const std::string sql = std::string("SELECT VERSION(), @@max_allowed_packet, ") + server_time +
                          R"(, DATABASE(), (
      SELECT engine FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = 'knell_records'), (
      SELECT COUNT(*) FROM information_schema.columns
      WHERE table_schema = DATABASE() AND table_name = 'knell_records' AND column_name IN ('format_1', 'format_2')),
      )" + hindrance_sql;
  auto found = db.run(access::reads, sql, {}, 0).rows.at(0);
  check_version(found[version].bytes);
  db.hindered_by = static_cast<hindrance>(found[hindered].number);
  const bool changes_schema = found[engine].bytes.empty() || found[is_old].number > 0;
  if (changes_schema || db.hindered_by != hindrance::read_only) db.check_may_write();
  if (found[database].bytes.empty())
    refuse(store_fault::unavailable, "the connection has no database selected");
  if (found[engine].bytes.empty()) {
    change_schema(db, create_schema,
                  "knell's table is missing, and a user who may create it can run `knell migrate` or apply "
                  "mysql_store::schema_sql()");
    found = db.run(access::reads, sql, {}, 0).rows.at(0);
  }
  if (found[engine].bytes != "InnoDB") {
    refuse(store_fault::unavailable, "the engine of knell_records is " + found[engine].bytes +
                                         ", but knell needs InnoDB's transactions and row locks");
  }
  db.most_packet_bytes = static_cast<std::size_t>(found[packet].number);
  return {found[now].time(), found[is_old].number > 0};
}

// Only MariaDB runs this comment. MySQL's own limit applies to nothing but SELECT.
inline constexpr const char* untimed = "/*M! SET STATEMENT max_statement_time = 0 FOR */ ";

// Every row of format 1 is put in the timed lane of edition 0, from which the workers move it.
inline std::string step_from(std::int64_t stored) {
  return untimed + std::string(stored == 1 ? R"(ALTER TABLE knell_records
  CHANGE format_1 format_3 BOOLEAN,
  ADD lane INT NOT NULL DEFAULT 4 AFTER due,
  DROP INDEX knell_by_wake,
  ADD INDEX knell_by_wake (kind, topic, lane, wake_at))"
                                           : "ALTER TABLE knell_records CHANGE format_2 format_3 BOOLEAN");
}

// A query of the names of what the step would break, or NULL. `stored` is an expression for the format. A
// view keeps the columns that its `*` meant, and a trigger's `*` gains `lane`. The server lists only the
// objects that the user may see.
inline std::string dependents_sql(const std::string& stored) {
  return R"(SELECT GROUP_CONCAT(name SEPARATOR ', ') FROM (
  SELECT CONCAT('view ', table_schema, '.', table_name) AS name FROM information_schema.views
  WHERE INSTR(view_definition, CONCAT('`', DATABASE(), '`.`knell_records`')) AND view_definition REGEXP '`format_[12]`'
  UNION ALL
  SELECT CONCAT('trigger ', trigger_name) FROM information_schema.triggers
  WHERE trigger_schema = DATABASE() AND CONCAT(event_object_table, action_statement) LIKE '%knell_records%'
    AND (LOWER(action_statement) REGEXP 'format_[12]'
         OR (LOWER(action_statement) REGEXP '[*][[:space:]]+from[[:space:]]+`?knell_records' AND )" +
         stored + " = 1))) dependents";
}

// Raises either older format to the current one. One statement does all, so it happens whole or not at all.
//
// Instances that start together take turns under a named lock. If its client dies, the server keeps that
// until the statement has ended. A cluster may forbid named locks, and then all but the first fail on the
// column that it has renamed.
inline void migrate(connection& db) {
  const auto try_to = [&](const char* call) {
    attempt([&] { db.run(access::reads, std::string(untimed) + "DO " + call, {}, 0); });
  };
  try_to("GET_LOCK(CONCAT('knell ', CRC32(DATABASE())), 86400)");
  const scope_exit unlock([&] { try_to("RELEASE_LOCK(CONCAT('knell ', CRC32(DATABASE())))"); });
  const std::int64_t stored = stored_format(db);
  if (stored == format) return;
  const result found = db.run(access::reads, untimed + dependents_sql(std::to_string(stored)), {}, 0);
  if (const std::string& names = found.rows.at(0).at(0).bytes; !names.empty()) {
    refuse(store_fault::unavailable,
           "the migration would break what depends on knell_records: " + names +
               "; nothing has changed. Make each again with a list of columns that leaves out format_" +
               std::to_string(stored));
  }
  const std::exception_ptr error =
      attempt([&] { change_schema(db, step_from(stored), older_format_cause(stored)); });
  if (error && stored_format(db) != format) std::rethrow_exception(error);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
