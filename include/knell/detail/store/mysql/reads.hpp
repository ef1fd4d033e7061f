// The statements that read knell_records. Each names its index, because on a small table the planner would
// otherwise read, and lock, every row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/format/microseconds.hpp>
#include <knell/detail/format/names.hpp>
#include <knell/detail/store/mysql/connection.hpp>
#include <knell/detail/store/mysql/errors.hpp>
#include <knell/detail/store/mysql/schema.hpp>
#include <knell/detail/store/mysql/statement.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

// MariaDB turns an IN list of a thousand values or more into a join, so this limit stays below that.
inline constexpr std::size_t most_keys_in_a_statement = 500;

inline std::string repeated(std::string_view part, std::size_t times) {
  std::string all;
  for (std::size_t i = 0; i < times; ++i) all.append(i == 0 ? "" : ", ").append(part);
  return all;
}

// Each entry of the IN list is a whole primary key. If `kind = ? AND topic = ?` were a separate condition,
// the planner could scan the whole topic.
inline std::string from_keys(std::size_t count) {
  const std::string which = count == 1 ? "kind = ? AND topic = ? AND `key` = ?"
                                       : "(kind, topic, `key`) IN (" + repeated("(?, ?, ?)", count) + ")";
  return " FROM knell_records FORCE INDEX (PRIMARY) WHERE format_1 IS NULL AND " + which;
}

inline parameters on_keys(const topic_id& place, std::span<const std::string_view> keys) {
  parameters values;
  for (const std::string_view key : keys) values.add(place.kind, place.topic, key);
  return values;
}

inline std::string select_rows(bool with_payload) {
  return std::string("SELECT `key`, version, lease, wake_at, state, due, parked, wants, body, ") +
         (with_payload ? "payload" : "''");
}

inline row read_row(std::vector<cell>& found) {
  enum column { key, version, lease, wake_at, state, due, parked, wants, body, payload };
  return {std::move(found[key].bytes), row_version{found[version].number}, lease_id{found[lease].number},
          found[wake_at].time(),       std::move(found[state].bytes),      found[due].time(),
          found[parked].number != 0,   want_named(found[wants].bytes),     std::move(found[payload].bytes),
          std::move(found[body].bytes)};
}

inline std::vector<row> read_rows(result found) {
  std::vector<row> rows;
  rows.reserve(found.rows.size());
  for (std::vector<cell>& each : found.rows) rows.push_back(read_row(each));
  return rows;
}

// A plain read returns the server's time in an extra row, whose version is NULL. A locking read asks for the
// time in a second statement, because a statement reports the time at which it started, and this one may have
// waited for a lock since.
inline snapshot load_rows(connection& db, const topic_id& from, std::span<const std::string_view> keys,
                          bool with_payload, bool lock) {
  std::multimap<std::string_view, std::size_t> places;
  for (std::size_t i = 0; i < keys.size(); ++i) places.emplace(keys[i], i);
  std::vector<std::string_view> in_order;
  for (const auto& [key, place] : places) in_order.push_back(key);

  snapshot loaded{std::vector<std::optional<row>>(keys.size()), {}};
  const std::string ending =
      lock ? " FOR UPDATE"
           : std::string(" UNION ALL SELECT '', NULL, 0, ") + server_time + ", '', 0, 0, '', '', ''";
  const std::size_t most = std::clamp<std::size_t>(db.most_packet_bytes / 2048, 1, most_keys_in_a_statement);
  for (std::span<const std::string_view> rest = in_order; !rest.empty();) {
    const auto some = rest.first((std::min)(rest.size(), most));
    rest = rest.subspan(some.size());
    const std::string sql = select_rows(with_payload) + from_keys(some.size()) + ending;
    for (const row& found : read_rows(db.run(access::reads, sql, on_keys(from, some), some.size()))) {
      if (found.version == row_version::none) {
        loaded.now = found.wake_at;
        continue;
      }
      if (!places.contains(found.key))
        refuse(store_fault::corrupt,
               "knell_records takes two keys for one; its key column must be VARBINARY");
      for (auto [each, end] = places.equal_range(found.key); each != end; ++each)
        loaded.rows[each->second] = found;
    }
  }
  if (lock || keys.empty()) loaded.now = read_time(db);
  return loaded;
}

// A first query reads the stored sizes to find how many rows fit in `most_bytes`. It uses payload_size
// because InnoDB would read a whole payload to find its length.
inline std::vector<row> due_rows(connection& db, const topic_id& from, const due_terms& terms) {
  const std::string oldest = R"(
      FROM knell_records FORCE INDEX (knell_by_wake)
      WHERE format_1 IS NULL AND kind = ? AND topic = ? AND wake_at <= ? ORDER BY wake_at LIMIT ? OFFSET ?)" +
                             std::string(terms.skips_locked ? " FOR UPDATE SKIP LOCKED" : "");
  const auto read = [&](const std::string& select, std::size_t limit) {
    parameters values;
    values.add(from.kind, from.topic, round_down(terms.due_by), to_limit(limit), to_limit(terms.offset));
    return db.run(access::reads, select + oldest, values);
  };
  std::size_t fitting = 0;
  std::size_t bytes = 0;
  for (const auto& size : read("SELECT payload_size + LENGTH(body)", terms.limit).rows) {
    if (bytes >= terms.most_bytes) break;
    bytes += static_cast<std::size_t>(size.at(0).number);
    ++fitting;
  }
  return fitting == 0 ? std::vector<row>() : read_rows(read(select_rows(true), fitting));
}

inline std::optional<time_point> earliest_wake(connection& db, const topic_id& from) {
  const result found = db.run(access::reads, R"(
      SELECT wake_at FROM knell_records FORCE INDEX (knell_by_wake)
      WHERE format_1 IS NULL AND kind = ? AND topic = ? ORDER BY wake_at LIMIT 1)",
                              parameters().add(from.kind, from.topic));
  const time_point wake = found.rows.empty() ? time_point(never) : found.rows[0].at(0).time();
  return wake == never ? std::nullopt : std::optional(wake);
}

// Adds the selection's parameters to `values`.
inline std::string from_selection(const topic_id& place, const selection& which, parameters& values) {
  values.add(place.kind, place.topic);
  std::string column = "parked";
  if (which.by == selection::mark::parked) {
    values.add(true);
  } else {
    column = which.is_want() ? "wants" : "state";
    which.is_want() ? values.add(name_of(which.wanted())) : values.add(which.state);
  }
  return " FROM knell_records FORCE INDEX (knell_by_" + column +
         ") WHERE format_1 IS NULL AND kind = ? AND topic = ? AND " + column + " = ?";
}

inline std::vector<row> scan_rows(connection& db, const topic_id& from, const selection& which,
                                  std::string_view after, std::size_t limit) {
  parameters values;
  const std::string sql = select_rows(!which.is_want()) + from_selection(from, which, values) +
                          " AND `key` > ? ORDER BY `key` LIMIT ?";
  return read_rows(db.run(access::reads, sql, values.add(after, to_limit(limit))));
}

inline std::size_t count_rows(connection& db, const topic_id& from, const selection& which) {
  parameters values;
  const std::string sql = "SELECT COUNT(*)" + from_selection(from, which, values);
  return static_cast<std::size_t>(db.run(access::reads, sql, values).rows.at(0).at(0).number);
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
