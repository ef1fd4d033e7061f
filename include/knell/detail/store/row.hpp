// The types that pass between a store and the worker above it. A store keeps the fields of a row, and does
// not interpret `state`, `due`, `payload` or `body`.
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

// Identifies the records of one ledger or one offers object. Keys in different topics are independent.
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

// What a record is waiting for because the instance that last wrote it could not provide it.
enum class want { nothing, handler, reminders };

// Times are whole microseconds, or `never`.
struct row {
  std::string key;
  row_version version = row_version::none;
  lease_id lease = lease_id::none;
  time_point wake_at = never;  // for a leased row, this is when the lease expires
  std::string state{};
  time_point due = never;
  bool parked = false;
  want wants = want::nothing;
  std::string payload{};
  std::string body{};
  bool has_new_payload = false;  // applies only to a row that is being written; it is not stored

  // If this is false, a write leaves the stored payload unchanged, so the row need not carry the payload.
  [[nodiscard]] bool writes_payload() const noexcept {
    return has_new_payload || version == row_version::none;
  }

  friend bool operator==(const row&, const row&) = default;
};

// What a load is for.
enum class intent {
  write,  // a write is likely to follow, so a store inside the user's transaction locks first
  read,   // a write may follow, to record an expiry
  peek,   // no write will follow
  watch,  // no write will follow, and the rows come without their payloads
};

struct snapshot {
  std::vector<std::optional<row>> rows;  // one for each key asked for
  time_point now;                        // the store's clock, read no earlier than the rows
};

// What a write does about a row that another transaction has locked. A skipped row is reported as refused.
enum class if_locked { wait, skip };

struct due_terms {
  time_point due_by;
  std::size_t limit;
  std::size_t most_bytes;     // the result ends once its payloads and bodies total this many bytes
  bool skips_locked = false;  // leaves out locked rows; the read may then cost as much as a write
  std::size_t offset = 0;     // leaves out this many of the earliest rows
};

// Clamps `limit` to the signed 64-bit range that SQL's LIMIT accepts.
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

  // Rows that want a handler or reminders are scanned repeatedly, so they are listed without their payloads.
  [[nodiscard]] bool is_want() const noexcept {
    return by == mark::wants_handler || by == mark::wants_reminders;
  }

  // The result is meaningful only if is_want() is true.
  [[nodiscard]] want wanted() const noexcept {
    return by == mark::wants_handler ? want::handler : want::reminders;
  }

  friend auto operator<=>(const selection&, const selection&) = default;
};

// A subscription lasts until its last copy is destroyed.
using subscription = std::shared_ptr<void>;

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
