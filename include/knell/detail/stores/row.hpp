// The types that pass between a store and the layers above it. A store indexes a row by its key, lane,
// wake-up time, state and marks, and only keeps the rest.
#pragma once

#include <algorithm>
#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/base/text.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Identifies the records of one ledger or one offers object. Keys in different topics are independent.
struct topic_id {
  std::string kind;
  std::string topic;

  friend auto operator<=>(const topic_id&, const topic_id&) = default;
};

// Identifies one version of a topic's row. It is drawn at random for each write, so a connection that reaches
// another schema, or a write that was rolled back, never shows the revision that a caller knows.
enum class topic_revision : std::int64_t { none = 0 };

struct topic_row {
  std::int64_t schema_identity = 0;                // drawn at random when the schema is made
  topic_revision revision = topic_revision::none;  // `none` if the topic has no row
  std::string body{};
  bool needs_own_write =
      false;  // the reader's transaction could not use a row that another connection writes
};

// The topic that a call to a store is about. The caller sets `revision` to the one that it knows, and the
// store replaces that with the stored one. If the two differ, the call writes nothing.
struct topic_ref {
  const topic_id& id;
  topic_revision revision = topic_revision::none;
  // The revision has just come with the rows to be written, from a load with intent::write. A store may then
  // leave out its check, if await_writers() makes up for that.
  bool is_fresh = false;
};

enum class row_version : std::int64_t { none = 0 };
enum class lease_id : std::int64_t { none = 0 };

constexpr row_version successor(row_version version) noexcept {
  return row_version{static_cast<std::int64_t>(version) + 1};
}

// The queue in which a row waits for a worker, which gives `wake_at` its meaning. The numbers are part of the
// stored format.
enum class lane : std::int32_t {
  none = 0,      // `wake_at` is `never`
  prompt = 1,    // it is due at once, and `wake_at` is when it was asked for
  leased = 2,    // `wake_at` is when the lease ends
  finished = 3,  // it is due once the topic's retention has passed since `wake_at`
  timed = 4,     // this and each higher number: it is due at `wake_at`; see timed_lane()
  last = (std::numeric_limits<std::int32_t>::max)(),
};

// Each edition of a topic's rules has a timed lane of its own. So the rows that a new reminder has yet to
// reach are those in the other timed lanes, whoever wrote them and whenever.
constexpr lane timed_lane(std::int64_t edition) noexcept {
  return static_cast<lane>(static_cast<std::int64_t>(lane::timed) + edition);
}

// The `wake_at` of a row that is in a timed lane only so that the next edition reaches it. A store indexes no
// row that wakes `never`, so this is the last time that can be stored.
inline constexpr time_point dormant = std::chrono::floor<std::chrono::microseconds>(time_point(never));

// Where a store last saw a row, which may spare its next write a search. It is only a hint: the row may have
// moved, or have come from another store.
struct row_address {
  std::optional<std::int64_t> place{};

  friend bool operator==(const row_address& /*one*/, const row_address& /*other*/) noexcept { return true; }
};

// Times are whole microseconds, or `never`.
struct row {
  std::string key;
  row_version version = row_version::none;
  lease_id lease = lease_id::none;
  lane in = lane::none;
  time_point wake_at = never;
  std::string state{};
  time_point due = never;
  bool parked = false;
  std::string wants{};  // see want.hpp
  std::string payload{};
  std::string body{};
  bool has_new_payload = false;   // applies only to a row that is being written; it is not stored
  mutable row_address address{};  // a write may update it

  // If this is false, a write leaves the stored payload unchanged, so the row need not carry the payload.
  [[nodiscard]] bool writes_payload() const noexcept {
    return has_new_payload || version == row_version::none;
  }

  friend bool operator==(const row&, const row&) = default;
};

inline std::vector<const row*> pointers_to(const std::vector<row>& rows) {
  std::vector<const row*> all;
  all.reserve(rows.size());
  for (const row& each : rows) all.push_back(&each);
  return all;
}

// What a load is for.
enum class intent {
  write,  // a write is likely to follow, so a store inside the user's transaction locks first
  probe,  // a write may follow that gives up on a locked row, so only SQLite locks first
  read,   // a write may follow, to record an expiry
  peek,   // no write will follow
  watch,  // no write will follow, and the rows come without their payloads
};

struct snapshot {
  std::vector<std::optional<row>> rows;  // one for each key asked for
  time_point now;                        // the store's clock, read no earlier than the rows
  bool is_provisional = false;  // a failover may lose these rows, until a write of them has succeeded
};

// What a write does about a row that another transaction has locked. A skipped row is reported as refused.
// SQLite locks the whole file, and there `skip` waits but `give_up` does not. Elsewhere they are the same.
// Both wait for an uncommitted insert of the same key. `try_once` is `skip`, but then soon fails as `busy`.
enum class if_locked { wait, skip, give_up, try_once };

// The rows of the lane `first` that wake from `since` to `until`, earliest first. A stretch may instead have
// every row of the lanes from `first` to `last`, in that order; a read of it may then stop at the end of a
// lane, and may leave out rows that never wake.
struct stretch {
  lane first;
  lane last;
  time_point since = (time_point::min)();
  time_point until = never;
  std::size_t offset = 0;  // a read leaves out this many of the earliest rows
};

// The limits apply to each stretch apart.
struct due_terms {
  std::span<const stretch> stretches;
  std::size_t limit;
  std::size_t most_bytes;     // a result ends once its payloads and bodies total this many bytes
  bool skips_locked = false;  // leaves out locked rows; the read may then cost as much as a write
};

// Clamps `limit` to the signed 64-bit range that SQL's LIMIT accepts.
constexpr std::int64_t to_limit(std::size_t limit) noexcept {
  return static_cast<std::int64_t>(
      std::min<std::uint64_t>(limit, (std::numeric_limits<std::int64_t>::max)()));
}

inline std::size_t bytes_of(const row& stored) noexcept { return stored.payload.size() + stored.body.size(); }

// The sets of rows that a store can list without reading the rest.
struct selection {
  // `any` can only be counted.
  enum class mark { state, parked, wants_handler, wants_recovery, wants_resume, queued, any };

  mark by;
  std::string state{};  // for `queued`, see queues_starting()

  // Rows that want something are scanned repeatedly, so they are listed without their payloads.
  [[nodiscard]] bool is_want() const noexcept { return by >= mark::wants_handler && by <= mark::queued; }

  friend auto operator<=>(const selection&, const selection&) = default;
};

// Thrown by a write, which has then written nothing, if the server cannot take one of its rows. A store that
// throws it keeps the stored body of a row that is written with an empty one.
class row_too_large : public std::length_error {
 public:
  row_too_large(const std::string& message, const row* culprit)
      : std::length_error(message), which(culprit) {}

  const row* which;
};

// A subscription lasts until its last copy is destroyed.
using subscription = std::shared_ptr<void>;

// Returns the name of a topic in Redis keys, RabbitMQ queues and hints, which is part of the stored format.
// Braces are encoded because a brace would end a Redis Cluster hash tag.
inline std::string name_of(const topic_id& place) {
  return place.kind + ':' + percent_encode(place.topic, "{}");
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
