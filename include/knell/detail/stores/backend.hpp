// What a store implements. A backend holds versioned rows and returns those that are due. It does not
// interpret them, and knows nothing of the rule in state.hpp. Its members report failure by throwing
// store_error.
//
// Invariant: a key's versions never repeat, even after an erase.
// Threads: a backend is thread-safe, unless it has borrowed the user's connection.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

class store;

namespace detail {

// The format that this code writes. The SQL and Lua of each store name it too.
inline constexpr std::int64_t format = 3;

// Format 2 has the same tables, so it can be read before it is migrated.
inline constexpr std::int64_t oldest_readable_format = 2;

inline std::string newer_format_cause(std::int64_t stored) {
  return "its format version is " + std::to_string(stored) + ", newer than the " + std::to_string(format) +
         " that this version of knell reads; upgrade knell";
}

inline std::string older_format_cause(std::int64_t stored) {
  return "its format version is " + std::to_string(stored) + " and must be raised to " +
         std::to_string(format) + "; run `knell migrate` as a user who may change the schema";
}

inline std::string may_lose_cause(const std::string& setting, const std::string& remedy) {
  return setting + ", so a crash or a power cut can lose a payment that was told `won`; " + remedy +
         ", or accept that with the option may_lose_writes (--may-lose-writes)";
}

inline constexpr const char* no_schema_cause =
    "the connection reaches no schema of knell's; it must reach the same one as the ledger's own store";

// All that the layers above, and a store that joins this one, may know of how stores differ.
struct store_capabilities {
  bool has_server_clock = false;  // its time is not this process's
  // A new key is written without being loaded first. That pays when load() costs a round trip and now() does
  // not.
  bool inserts_unread = false;
  // It has connections of its own to a server, so it can write while a transaction of the user's is open.
  bool writes_beside_user = false;
  bool overlaps_commits = false;  // a second commit can be under way while the first waits for the server
  bool syncs_in_groups = false;   // it runs one commit at a time, and then syncs all that have piled up
  bool has_one_writer = false;    // a transaction locks the whole store
  // A request in the user's transaction asks this store the time, and not the ledger's own, because a pooler
  // may have no second connection to give while that transaction holds one.
  bool may_be_pooled = false;
  bool lists_text_first = false;  // a scan gives the keys of printable ASCII before all others
  bool sends_hints = false;
  bool may_lose_writes = false;
  std::string_view server{};  // "PostgreSQL" or "MySQL", if the store has connections of its own to one
  std::uint64_t file = 0;  // tells an SQLite file from any other, even from its copy; 0 if there is no file
};

// What a backend adds if it works on the user's connection, and so inside the user's transactions.
class joinable {
 public:
  [[nodiscard]] virtual bool in_transaction() const = 0;

  // in() calls this with the capabilities of the ledger's own store. It throws if it cannot serve that store.
  virtual void join(const store_capabilities& /*home*/) {}

  // Returns a store with connections of its own to the same database, or null if it cannot make one. That
  // store changes no schema, and waits for no lock of the user's transaction.
  virtual std::shared_ptr<store> open_aside() { return nullptr; }

  // A store that assumes a transaction finds out here whether there is one, from whether a row that it has
  // just loaded for writing is still locked.
  virtual bool still_locks(topic_ref /*topic*/, const row& /*loaded*/, store& /*home*/) { return true; }

 protected:
  ~joinable() = default;
};

// Before a topic is fenced, await_writers() need only wait for the transactions that are open.
enum class fence_stage { before, after };

class store_backend {
 public:
  store_backend(const store_backend&) = delete;
  store_backend& operator=(const store_backend&) = delete;
  virtual ~store_backend() = default;

  // These two use no connection, and a forked child may call them on its parent's backend.
  [[nodiscard]] virtual store_capabilities capabilities() const { return {}; }
  [[nodiscard]] virtual joinable* borrowed() { return nullptr; }

  // Reads the clock that all users of this store share. This is called often, so it must be cheap.
  virtual time_point now() = 0;

  // Reads the clock of the server that holds this topic, for a store that spans several servers.
  virtual time_point now_at(const topic_id& /*topic*/) { return now(); }

  // Reads a clock that never steps and never contacts a server, by which attempts are timed.
  [[nodiscard]] virtual time_point steady_now() const {
    return time_point(
        std::chrono::duration_cast<duration>(std::chrono::steady_clock::now().time_since_epoch()));
  }

  // Lets the store create or migrate what the topic needs, now or in a later call. A store with connections
  // of its own to an SQL database has done that already. Without this call, a store changes no schema.
  virtual void prepare(const topic_id& /*topic*/) {}

  // Returns the format that the topic has until prepare() is called, or 0 if knell's schema is missing.
  virtual std::int64_t unprepared_format(const topic_id& /*topic*/) { return format; }

  // `next` is the intent of the load that will follow.
  virtual topic_row load_topic(const topic_id& topic, intent next) = 0;

  // Creates or replaces the topic's row, and returns its new revision. Returns `none`, and changes nothing,
  // unless the stored revision is `expected`. No other member locks or writes that row.
  virtual topic_revision write_topic(const topic_id& topic, topic_revision expected,
                                     std::string_view body) = 0;

  // Returns once no write can succeed that rests on an earlier revision of the topic's row than the latest. A
  // store needs this if a transaction that has read the revision may commit after the row has changed.
  virtual void await_writers(const topic_id& /*topic*/, fence_stage /*stage*/) {}

  // Callers use store::load(), which checks the answer.
  virtual snapshot load(topic_ref& topic, std::span<const std::string_view> keys, intent purpose) = 0;

  // In one commit, writes each row whose stored version still equals its `version`. A version of `none` asks
  // to create the key, which a store may refuse if the topic has no row. The keys must be distinct. Returns
  // each row's new version, or `none` if its write was refused.
  virtual std::vector<row_version> write(topic_ref& topic, std::span<const row* const> rows,
                                         if_locked locked) = 0;

  // In one commit, erases each row whose stored version still equals its `version`. Returns, for each row,
  // whether it was erased.
  virtual std::vector<bool> erase(topic_ref& topic, std::span<const row* const> rows, if_locked locked) = 0;

  // Returns the first rows of each stretch in `terms`. It does not change them.
  virtual std::vector<std::vector<row>> due(topic_ref& topic, const due_terms& terms) = 0;

  // Returns the `wake_at` of the first row of each stretch, or `never` if it has none. Its offset must be 0.
  virtual std::vector<time_point> first_wakes(topic_ref& topic, std::span<const stretch> stretches) = 0;

  // Returns up to `limit` of the selected rows that follow `after`, which is the position_of() a row, in the
  // order of those bytes, but see `lists_text_first`. An empty `after` starts from the first row. Rows
  // selected by what they want come without their payloads. A scan by state may stop early. The result then
  // ends with a bookmark: a row with no version, whose key is the `after` with which to continue.
  virtual std::vector<row> scan(topic_ref& topic, const selection& which, std::string_view after,
                                std::size_t limit) = 0;

  virtual std::size_t count(topic_ref& topic, const selection& which) = 0;

  // Calls `hear`, on one of the store's threads, when another instance may have given the topic an earlier
  // wake-up. Any such notification may be lost. Returns null if the store does not support notifications.
  virtual subscription subscribe(const topic_id& /*topic*/, const std::function<void(time_point)>& /*hear*/) {
    return nullptr;
  }

 protected:
  store_backend() = default;
};

}  // namespace detail
}  // namespace knell::inline KNELL_DETAIL_ABI
