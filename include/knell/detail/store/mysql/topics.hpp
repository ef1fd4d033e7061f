// The statements on the rows that hold a topic's rules and the schema's identity. Their key is empty, which
// no record's is, and their `version` is the revision or the identity.
//
// A revision is mixed with the database's name, so that a tenant's copy of a table differs from its original.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/store/mysql/connection.hpp>
#include <knell/detail/store/mysql/errors.hpp>
#include <knell/detail/store/mysql/schema.hpp>
#include <knell/detail/store/mysql/statement.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/entropy.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

inline constexpr const char* of_rules =
    " FROM knell_records FORCE INDEX (PRIMARY) WHERE format_2 IS NULL AND kind = CONCAT(?, ' rules') AND "
    "topic = ? AND `key` = ''";

// An expression that takes the kind and the topic. Its derived table lets a statement that writes read its
// own table. Such a statement would lock the topic's row under REPEATABLE READ, but not under READ COMMITTED.
inline std::string revision_sql() {
  return std::string("COALESCE((SELECT CAST(version ^ CRC32(DATABASE()) AS SIGNED) FROM (SELECT version") +
         of_rules + " LIMIT 1) rules), 0)";
}

// Reads the topic's revision, and returns the server's time. It learns the size of a packet too, because a
// connection that only joins transactions is never inspected.
inline time_point read_revision(connection& db, topic_ref& topic) {
  static const std::string sql = "SELECT " + revision_sql() + ", @@max_allowed_packet, " + server_time;
  const auto found = db.run(access::reads, sql, parameters().add(topic.id.kind, topic.id.topic)).rows.at(0);
  topic.revision = topic_revision{found.at(0).number};
  db.most_packet_bytes = static_cast<std::size_t>(found.at(1).number);
  return found.at(2).time();
}

inline topic_row load_topic_row(connection& db, const topic_id& of) {
  static const std::string sql = R"(
      SELECT CAST(CRC32(DATABASE()) ^ COALESCE((SELECT version FROM knell_records WHERE kind = 'schema' AND topic = '' AND `key` = ''), 0) AS SIGNED), )" +
                                 revision_sql() + ", (SELECT body" + of_rules + ")";
  const auto found =
      db.run(access::reads, sql, parameters().add(of.kind, of.topic, of.kind, of.topic)).rows.at(0);
  return {found.at(0).number, topic_revision{found.at(1).number}, found.at(2).bytes};
}

// Returns false if the row exists.
inline bool insert_own_row(connection& db, const std::string& kind, std::string_view topic,
                           std::int64_t version, std::string_view body) {
  try {
    db.run(access::writes, R"(
        INSERT INTO knell_records (kind, topic, `key`, state, due, lane, wake_at, version, lease, parked, body, payload, payload_size)
        VALUES (?, ?, '', '', 0, 0, 0, ? ^ CRC32(DATABASE()), 0, false, ?, '', 0))",
           parameters().add(kind, topic, version, body), 0);
    return true;
  } catch (const server_error& error) {
    if (error.code() != error_code::duplicate_key) throw;
    return false;
  }
}

// The SQL that creates the table is one statement, so it cannot draw the identity. A connection that cannot
// write leaves that to another.
inline void draw_identity(connection& db) {
  if (!db.run(access::reads, "SELECT 1 FROM knell_records WHERE format_2 IS NULL AND kind = 'schema'", {}, 0)
           .rows.empty())
    return;
  try {
    insert_own_row(db, "schema", "", random_id(), "");
  } catch (const server_error& error) {
    if (lost_the_connection(error.code()) || met_a_lock(error.code())) throw;
  }
}

inline topic_revision write_topic_row(connection& db, const topic_id& of, topic_revision expected,
                                      std::string_view body) {
  const std::int64_t next = random_id();
  const std::string kind = of.kind + " rules";
  const bool is_written = expected == topic_revision::none
                              ? insert_own_row(db, kind, of.topic, next, body)
                              : db.run(access::writes, R"(
      UPDATE knell_records FORCE INDEX (PRIMARY) SET version = ? ^ CRC32(DATABASE()), body = ?
      WHERE format_2 IS NULL AND kind = ? AND topic = ? AND `key` = '' AND version = ? ^ CRC32(DATABASE()))",
                                       parameters().add(next, body, kind, of.topic, expected), 0)
                                        .affected == 1;
  return is_written ? topic_revision{next} : topic_revision::none;
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
