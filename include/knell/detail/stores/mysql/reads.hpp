// The statements that read knell_records. Each names its index, because on a small table the planner would
// otherwise read, and lock, every row.
// Threads: one owner, as for the connection.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/stores/mysql/connection.hpp>
#include <knell/detail/stores/mysql/fragments.hpp>
#include <knell/detail/stores/mysql/statement.hpp>
#include <knell/detail/stores/mysql/topics.hpp>
#include <knell/detail/stores/net/checks.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/detail/stores/want.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

inline std::string select_rows(bool with_payload) {
  return std::string("SELECT `key`, version, lease, wake_at, state, due, parked, wants, `body`, lane, ") +
         (with_payload ? "payload" : "x''");
}

inline row read_row(std::vector<cell>& found) {
  enum column { key, version, lease, wake_at, state, due, parked, wants, body, lane_number, payload };
  return {std::move(found[key].bytes),
          row_version{found[version].number},
          lease_id{found[lease].number},
          static_cast<lane>(found[lane_number].number),
          found[wake_at].time(),
          std::move(found[state].bytes),
          found[due].time(),
          found[parked].number != 0,
          std::move(found[wants].bytes),
          std::move(found[payload].bytes),
          std::move(found[body].bytes)};
}

inline std::vector<row> read_rows(result found) {
  std::vector<row> rows;
  rows.reserve(found.rows.size());
  for (std::vector<cell>& each : found.rows) rows.push_back(read_row(each));
  return rows;
}

[[noreturn]] inline void refuse_collation() {
  refuse(store_fault::corrupt, "knell_records takes two keys for one; its key column must be VARBINARY");
}

// These two are columns of every row, because a UNION with a row of their own would cost a temporary table.
inline void add_revision_and_time(const topic_id& place, std::string& select, parameters& values) {
  select.append(", ").append(revision_sql()).append(", ").append(server_time);
  values.add(place.kind, place.topic);
}

// Returns nothing if there is no row.
inline std::optional<time_point> take_revision_and_time(const result& found, topic_ref& from) {
  if (found.rows.empty()) return std::nullopt;
  const std::vector<cell>& first = found.rows.front();
  from.revision = topic_revision{first.at(first.size() - 2).number};
  return first.back().time();
}

// One statement answers even if the key is missing. Returns nothing if the schema has no row.
inline std::optional<snapshot> load_one(connection& db, topic_ref& from, std::string_view key) {
  static const std::string sql = R"(
      SELECT r.`key`, r.version, r.lease, r.wake_at, r.state, r.due, r.parked, r.wants, r.`body`, r.lane, r.payload, )" +
                                 revision_sql() + ", @@max_allowed_packet, " + server_time + R"(
      FROM knell_records s LEFT JOIN knell_records r ON r.kind = ? AND r.topic = ? AND r.`key` = ?
      WHERE s.kind = 'schema' AND s.topic = x'' AND s.`key` = x'')";
  enum column { revision = 11, packet, now };
  result found = db.run(access::reads, sql,
                        parameters().add(from.id.kind, from.id.topic, from.id.kind, from.id.topic, key));
  if (found.rows.empty()) return std::nullopt;
  std::vector<cell>& only = found.rows.front();
  from.revision = topic_revision{only.at(revision).number};
  db.most_packet_bytes = static_cast<std::size_t>(only.at(packet).number);
  const row stored = read_row(only);
  if (stored.key.empty()) return snapshot{{std::nullopt}, only.at(now).time()};
  if (stored.key != key) refuse_collation();
  return snapshot{{stored}, only.at(now).time()};
}

// A locking read asks for the time in a second statement, because a statement reports the time at which it
// started, and this one may have waited for a lock since.
inline snapshot load_rows(connection& db, topic_ref& from, std::span<const std::string_view> keys,
                          bool with_payload, bool lock) {
  if (keys.size() == 1 && with_payload && !lock) {
    if (std::optional<snapshot> one = load_one(db, from, keys.front())) return std::move(*one);
  }
  loaded_rows loaded(keys, refuse_collation);
  const std::vector<std::string_view> in_order = loaded.keys_in_order();
  std::optional<time_point> now;
  const std::size_t most = std::clamp<std::size_t>(
      db.most_packet_bytes == 0 ? 64 : db.most_packet_bytes / 2048, 1, most_keys_in_a_statement);
  for (std::span<const std::string_view> rest = in_order; !rest.empty();) {
    const auto some = rest.first((std::min)(rest.size(), most));
    rest = rest.subspan(some.size());
    std::string sql = select_rows(with_payload);
    parameters values;
    if (!lock) add_revision_and_time(from.id, sql, values);
    sql.append(from_keys(some.size())).append(unlimited).append(lock ? " FOR UPDATE" : "");
    for (const std::string_view key : some) values.add(from.id.kind, from.id.topic, key);
    result found = db.run(access::reads, sql, values, some.size());
    if (!lock) now = take_revision_and_time(found, from);
    for (const row& each : read_rows(std::move(found))) loaded.add(each);
  }
  return {std::move(loaded.rows), now ? *now : read_revision(db, from, lock ? gate::taken : gate::left)};
}

// Returns a query of up to `limit` rows of the stretch, for a UNION, and adds its parameters to `values`.
inline std::string from_stretch(const std::string& select, const topic_id& place, const stretch& part,
                                std::size_t limit, bool skips_locked, parameters& values) {
  const bool is_one_lane = part.first == part.last;
  values.add(place.kind, place.topic, part.first);
  is_one_lane ? values.add(part.since, part.until) : values.add(part.last);
  values.add(to_limit(limit), to_limit(part.offset));
  return "(" + select +
         " FROM knell_records FORCE INDEX (knell_by_wake) WHERE format_3 IS NULL AND kind = ? AND topic = ? "
         "AND " +
         (is_one_lane ? "lane = ? AND wake_at BETWEEN ? AND ? ORDER BY wake_at"
                      : "lane BETWEEN ? AND ? ORDER BY lane, wake_at") +
         " LIMIT ? OFFSET ?" + (skips_locked ? " FOR UPDATE SKIP LOCKED)" : ")");
}

// Returns `column` of the first rows of each stretch, and reads the topic's revision.
inline std::vector<std::vector<cell>> survey(connection& db, topic_ref& from, const std::string& column,
                                             const due_terms& terms) {
  parameters values;
  std::string sql;
  for (std::size_t i = 0; i < terms.stretches.size(); ++i) {
    sql += from_stretch("SELECT " + std::to_string(i) + ", " + column, from.id, terms.stretches[i],
                        terms.limit, terms.skips_locked, values) +
           " UNION ALL ";
  }
  std::vector<std::vector<cell>> found(terms.stretches.size());
  for (auto& each : db.run(access::reads, sql + "(SELECT -1, " + revision_sql() + ")" + unlimited,
                           values.add(from.id.kind, from.id.topic))
                        .rows) {
    if (each.at(0).number < 0) {
      from.revision = topic_revision{each.at(1).number};
    } else {
      found.at(static_cast<std::size_t>(each.at(0).number)).push_back(std::move(each.at(1)));
    }
  }
  return found;
}

// A first query reads the stored sizes to find how many rows fit in `most_bytes`. It uses payload_size
// because InnoDB would read a whole payload to find its length.
inline std::vector<std::vector<row>> due_rows(connection& db, topic_ref& from, const due_terms& terms) {
  const auto sizes = survey(db, from, "payload_size + LENGTH(`body`)", terms);
  parameters values;
  std::string sql;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    std::size_t fitting = 0;
    for (std::size_t bytes = 0; fitting < sizes[i].size() && bytes < terms.most_bytes; ++fitting)
      bytes += static_cast<std::size_t>(sizes[i][fitting].number);
    if (fitting == 0) continue;
    sql.append(sql.empty() ? "" : " UNION ALL ");
    sql += from_stretch(select_rows(true) + ", " + std::to_string(i), from.id, terms.stretches[i], fitting,
                        terms.skips_locked, values);
  }
  std::vector<std::vector<row>> all(sizes.size());
  if (sql.empty()) return all;
  if (sql.find("UNION") != std::string::npos)
    sql += unlimited;  // on a lone query, it would replace the limit
  for (auto& each : db.run(access::reads, sql, values).rows)
    all.at(static_cast<std::size_t>(each.back().number)).push_back(read_row(each));
  return all;
}

inline std::vector<time_point> first_wake_times(connection& db, topic_ref& from,
                                                std::span<const stretch> stretches) {
  std::vector<time_point> wakes;
  for (const std::vector<cell>& first : survey(db, from, "wake_at", {stretches, 1, 0}))
    wakes.push_back(first.empty() ? time_point(never) : first.front().time());
  return wakes;
}

// Adds the selection's parameters to `values`. The planner makes no range of a comparison of pairs. The
// statement's revision_sql() checks the format, since naming that column here would make a count read each
// row and not only the index.
inline std::string from_selection(const topic_id& place, const selection& which, std::string_view after,
                                  parameters& values) {
  values.add(place.kind, place.topic);
  if (which.by == selection::mark::any) return " FROM knell_records WHERE kind = ? AND topic = ?";
  const auto through = [](const std::string& index, const char* condition) {
    return " FROM knell_records FORCE INDEX (" + index + ") WHERE kind = ? AND topic = ? AND " + condition;
  };
  const auto [first, key, last] = bounds_of(which, after);
  if (which.is_want()) {
    values.add(first, key, first, last);
    return through("knell_by_wants", "((wants = ? AND `key` > ?) OR wants > ?) AND wants <= ?");
  }
  if (which.by == selection::mark::state) {
    values.add(first, key);
    return through("knell_by_state", "state = ? AND `key` > ?");
  }
  values.add(true, key);
  return through("knell_by_parked", "parked = ? AND `key` > ?");
}

inline std::vector<row> scan_rows(connection& db, topic_ref& from, const selection& which,
                                  std::string_view after, std::size_t limit) {
  parameters values;
  std::string sql = select_rows(!which.is_want());
  add_revision_and_time(from.id, sql, values);
  sql += from_selection(from.id, which, after, values);
  sql += which.is_want() ? " ORDER BY wants, `key` LIMIT ?" : " ORDER BY `key` LIMIT ?";
  result found = db.run(access::reads, sql, values.add(to_limit(limit)));
  if (!take_revision_and_time(found, from)) read_revision(db, from);
  return read_rows(std::move(found));
}

inline std::size_t count_rows(connection& db, topic_ref& from, const selection& which) {
  parameters values;
  values.add(from.id.kind, from.id.topic);
  const std::string sql = "SELECT COUNT(*), " + revision_sql() + from_selection(from.id, which, "", values);
  const auto found = db.run(access::reads, sql, values).rows.at(0);
  from.revision = topic_revision{found.at(1).number};
  return static_cast<std::size_t>(found.at(0).number);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
