// What passes between a store and the worker above it. A store keeps these fields, and reads no meaning into
// `state`, `due`, `payload` or `body`.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <knell/clock.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// One ledger's or one offers' records. Keys on different topics have nothing to do with one another.
struct topic_id {
  std::string kind;
  std::string topic;

  friend auto operator<=>(const topic_id&, const topic_id&) = default;
};

enum class row_version : std::int64_t { none = 0 };
enum class lease_id : std::int64_t { none = 0 };

constexpr row_version successor(row_version version) noexcept {
  return row_version{static_cast<std::int64_t>(version) + 1};
}

// What a record is waiting for, that the instance which last wrote it could not give.
enum class want { nothing, handler, reminders };

// Times are whole microseconds, or `never`.
struct row {
  std::string key;
  row_version version = row_version::none;
  lease_id lease = lease_id::none;
  time_point wake_at = never;  // under a lease, when that runs out
  std::string state{};
  time_point due = never;
  bool parked = false;
  want wants = want::nothing;
  std::string payload{};
  std::string body{};
  bool has_new_payload = false;  // of one that is to be written; a store does not keep it

  // Any other write leaves the stored payload as it is, and so need not have it.
  [[nodiscard]] bool writes_payload() const noexcept {
    return has_new_payload || version == row_version::none;
  }

  friend bool operator==(const row&, const row&) = default;
};

// What a load is for.
enum class intent {
  write,  // a write is likely to follow, so a store inside the user's transaction locks first
  read,   // one may follow, to record an expiry
  peek,   // none will
  watch,  // none will, and the rows come without their payloads
};

struct snapshot {
  std::vector<std::optional<row>> rows;  // one for each key asked for
  time_point now;                        // the store's clock, read no earlier than the rows
};

// What a write does about a row that somebody's transaction has locked. One that is skipped counts as
// refused.
enum class if_locked { wait, skip };

struct due_terms {
  time_point due_by;
  std::size_t limit;
  std::size_t most_bytes;     // no more rows follow once those before have this much payload and body
  bool skips_locked = false;  // leaves out what a transaction has locked, which may cost as much as a write
  std::size_t offset = 0;     // leaves out that many of the earliest
};

// As SQL takes a LIMIT.
constexpr std::int64_t to_limit(std::size_t limit) noexcept {
  return static_cast<std::int64_t>(
      std::min<std::uint64_t>(limit, (std::numeric_limits<std::int64_t>::max)()));
}

inline std::size_t bytes_of(const row& stored) noexcept { return stored.payload.size() + stored.body.size(); }

// The sets of rows that a store can list without reading the rest.
struct selection {
  enum class mark { state, parked, wants_handler, wants_reminders };

  mark by;
  std::string state{};

  // Those rows are looked through again and again, so they are listed without their payloads.
  [[nodiscard]] bool is_want() const noexcept {
    return by == mark::wants_handler || by == mark::wants_reminders;
  }

  // Of the last two marks.
  [[nodiscard]] want wanted() const noexcept {
    return by == mark::wants_handler ? want::handler : want::reminders;
  }

  friend auto operator<=>(const selection&, const selection&) = default;
};

// Lasts until the last copy is destroyed.
using subscription = std::shared_ptr<void>;

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
