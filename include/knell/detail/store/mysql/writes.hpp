// The statements that change knell_records. MySQL has no UPDATE ... RETURNING, so a batch locks its rows,
// compares their versions and writes them in one transaction. It locks them in key order, which makes a
// deadlock rare.
//
// Invariant: each write picks its version at random, so versions do not repeat, even after an erase or a
// failover.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <knell/detail/format/names.hpp>
#include <knell/detail/store/mysql/connection.hpp>
#include <knell/detail/store/mysql/errors.hpp>
#include <knell/detail/store/mysql/reads.hpp>
#include <knell/detail/store/mysql/statement.hpp>
#include <knell/detail/store/mysql/topics.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/entropy.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::mysql {

using batch = std::vector<const row*>;

// Applies the changes of one write() or erase() call to one topic.
//
// On knell's own connections, the statements check the topic's revision. On the user's that could lock the
// topic's row until they commit, so there the caller has checked it.
class writer {
 public:
  writer(connection& db, const topic_ref& to) noexcept : db_(db), to_(to.id), known_(to.revision) {}

  // If this is false, the reason may be that the revision has changed.
  [[nodiscard]] bool has_changed_any() const noexcept { return !done_.empty(); }

  // If another transaction has locked the row, this throws a lock error at once, as a wait for the lock would
  // when it timed out.
  void check_unlocked(const row& one) { lock({&one}, " FOR UPDATE NOWAIT"); }

  std::vector<row_version> write(std::span<const row* const> rows, if_locked locked) {
    const std::vector<batch> parts = split(rows);
    const auto write_parts = [&] {
      for (const batch& part : parts) write_part(part, locked);
    };
    try {
      if (rows.size() != 1 || locked != if_locked::wait) {
        db_.atomically(write_parts);
      } else if (rows.front()->version != row_version::none) {
        update(*rows.front());
      } else {
        db_.in_transaction() ? write_parts() : insert_alone(*rows.front());
      }
    } catch (const server_error& error) {
      const bool names_version = std::string_view(error.what()).find("'version'") != std::string_view::npos;
      if (error.code() != error_code::null_refused || !names_version) throw;
      done_.clear();
    }
    std::vector<row_version> versions;
    for (const row* const each : rows)
      versions.push_back(done_.contains(each) ? version_ : row_version::none);
    return versions;
  }

  std::vector<bool> erase(std::span<const row* const> rows, if_locked locked) {
    const std::vector<batch> parts = split(rows);
    db_.atomically([&] {
      for (const batch& part : parts) {
        const batch gone = lock_unchanged(part, locked);
        if (!gone.empty())
          db_.run(access::writes, "DELETE knell_records" + from_keys(gone.size()), keys_of(gone),
                  gone.size());
        done_.insert(gone.begin(), gone.end());
      }
    });
    std::vector<bool> erased;
    for (const row* const each : rows) erased.push_back(done_.contains(each));
    return erased;
  }

 private:
  // Splits the rows into parts that each fit in max_allowed_packet, because the server closes the connection
  // on a larger packet.
  [[nodiscard]] std::vector<batch> split(std::span<const row* const> rows) const {
    constexpr std::size_t room_for_sql = 2048;
    constexpr std::size_t other_columns = 192;
    const std::size_t room = (std::min)(db_.most_packet_bytes - room_for_sql, std::size_t{16} << 20U);
    batch in_order(rows.begin(), rows.end());
    std::ranges::sort(in_order, {}, &row::key);
    std::vector<batch> parts;
    std::size_t used = 0;
    for (const row* const each : in_order) {
      const std::size_t size = other_columns + to_.topic.size() + each->key.size() + each->body.size() +
                               (each->writes_payload() ? each->payload.size() : 0);
      if (size > room) {
        fail<std::length_error>("knell: a record has " + std::to_string(size) +
                                " bytes, which do not fit in the server's max_allowed_packet of " +
                                std::to_string(db_.most_packet_bytes));
      }
      if (parts.empty() || used + size > room || parts.back().size() == most_keys_in_a_statement) {
        parts.emplace_back();
        used = 0;
      }
      parts.back().push_back(each);
      used += size;
    }
    return parts;
  }

  [[nodiscard]] parameters keys_of(const batch& rows) const {
    parameters values;
    for (const row* const each : rows) values.add(to_.kind, to_.topic, each->key);
    return values;
  }

  // Returns a condition under which a statement may write, and adds its parameters to `values`.
  std::string guard(parameters& values) const {
    if (!db_.is_ours()) return "true";
    values.add(to_.kind, to_.topic, known_);
    return revision_sql() + " = ?";
  }

  // Returns the versions of the rows that it has locked, by key.
  std::map<std::string, row_version> lock(const batch& rows, const char* clause, bool is_guarded = false) {
    std::map<std::string, row_version> versions;
    if (rows.empty()) return versions;
    parameters values = keys_of(rows);
    const std::string sql = "SELECT `key`, version" + from_keys(rows.size()) +
                            (is_guarded ? " AND " + guard(values) : "") + clause;
    for (const auto& found : db_.run(access::reads, sql, values, rows.size()).rows)
      versions.emplace(found.at(0).bytes, row_version{found.at(1).number});
    return versions;
  }

  // Locks the rows, and returns those whose stored version still matches. On knell's own connection it throws
  // instead of waiting for a lock, so that the caller can wait without holding a lock or a connection.
  batch lock_unchanged(batch rows, if_locked locked) {
    const char* const to_wait = db_.is_ours() ? " FOR UPDATE NOWAIT" : " FOR UPDATE";
    auto versions = lock(rows, locked == if_locked::wait ? to_wait : " FOR UPDATE SKIP LOCKED", true);
    std::erase_if(rows, [&](const row* each) {
      return !versions.contains(each->key) || versions[each->key] != each->version;
    });
    return rows;
  }

  // If the guard of a new row fails, its version is NULL, and the server refuses the whole statement.
  result insert(const batch& rows, std::string_view on_duplicate) {
    if (rows.empty()) return {};
    parameters values;
    std::string sql = R"(
        INSERT INTO knell_records (version, kind, topic, `key`, lease, lane, wake_at, state, due, parked, wants, body,
                                   payload, payload_size, format_2) VALUES )";
    for (const row* const each : rows) {
      const bool is_first = each == rows.front();
      sql += is_first ? "(" : ", (";
      sql += is_first && each->version == row_version::none ? "IF(" + guard(values) + ", ?, NULL)" : "?";
      sql += ", ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)";
      const std::string_view payload = each->writes_payload() ? each->payload : std::string_view();
      values.add(version_, to_.kind, to_.topic, each->key, each->lease, each->in, each->wake_at, each->state,
                 each->due, each->parked, name_of(each->wants), each->body, payload, payload.size());
    }
    return db_.run(access::writes, sql.append(on_duplicate), values, rows.size());
  }

  void insert_alone(const row& fresh) {
    try {
      insert({&fresh}, "");
      done_.insert(&fresh);
    } catch (const server_error& error) {
      if (error.code() != error_code::duplicate_key) throw;
    }
  }

  // The version always changes, so the count of affected rows is the same with or without CLIENT_FOUND_ROWS.
  void update(const row& next) {
    std::string sql = R"(
        UPDATE knell_records FORCE INDEX (PRIMARY)
        SET version = ?, lease = ?, lane = ?, wake_at = ?, state = ?, due = ?, parked = ?, wants = ?, body = ?)";
    parameters values;
    values.add(version_, next.lease, next.in, next.wake_at, next.state, next.due, next.parked,
               name_of(next.wants), next.body);
    if (next.has_new_payload) {
      sql += ", payload = ?, payload_size = ?";
      values.add(next.payload, next.payload.size());
    }
    sql += " WHERE format_2 IS NULL AND kind = ? AND topic = ? AND `key` = ? AND version = ? AND ";
    sql += guard(values.add(to_.kind, to_.topic, next.key, next.version));
    if (db_.run(access::writes, sql, values).affected == 1) done_.insert(&next);
  }

  // A new key is inserted without being read first. Under REPEATABLE READ, a locking read of a missing key
  // would lock the gap that the key goes into, and two transactions that each open a key there would
  // deadlock. Existing rows are written with an upsert too, because that is the only way to give each of many
  // rows its own values in one statement.
  void write_part(const batch& part, if_locked locked) {
    batch fresh;
    batch known;
    for (const row* const each : part) (each->version == row_version::none ? fresh : known).push_back(each);

    batch plain;
    for (const row* const each : lock_unchanged(known, locked))
      each->has_new_payload ? update(*each) : plain.push_back(each);
    insert(plain, R"( ON DUPLICATE KEY UPDATE
        version = VALUES(version), lease = VALUES(lease), lane = VALUES(lane), wake_at = VALUES(wake_at),
        state = VALUES(state), due = VALUES(due), parked = VALUES(parked), wants = VALUES(wants), body = VALUES(body))");
    done_.insert(plain.begin(), plain.end());

    const std::uint64_t added = insert(fresh, " ON DUPLICATE KEY UPDATE version = version").affected;
    if (added != fresh.size() || !db_.counts_only_changes()) {
      auto versions = lock(fresh, " FOR UPDATE");
      std::erase_if(fresh, [&](const row* each) { return versions[each->key] != version_; });
    }
    done_.insert(fresh.begin(), fresh.end());
  }

  connection& db_;
  const topic_id& to_;
  const topic_revision known_;
  const row_version version_{random_id()};
  std::set<const row*> done_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::mysql
