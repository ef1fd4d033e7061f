// A store holds versioned records and hands out those that are due. It knows nothing of the rule.
//
// Invariant: a key's versions never repeat, even after an erase.
// Threads: a store is thread-safe, unless it has borrowed the user's connection.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ostream>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <knell/clock.hpp>
#include <knell/detail/store/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

enum class store_fault {
  unavailable,   // it cannot be opened or reached, or it failed in some other way
  busy,          // another writer held it for too long, or came between a transaction's read and its write
  full,          // there is no room
  read_only,     // it may not be written
  corrupt,       // it is no database, or it or the record asked for is damaged
  newer_format,  // a later version of knell wrote it
};

[[nodiscard]] inline std::string to_string(store_fault value) {
  switch (value) {
    case store_fault::unavailable: return "unavailable";
    case store_fault::busy: return "busy";
    case store_fault::full: return "full";
    case store_fault::read_only: return "read_only";
    case store_fault::corrupt: return "corrupt";
    case store_fault::newer_format: return "newer_format";
  }
  return "invalid";
}

inline std::ostream& operator<<(std::ostream& out, store_fault value) { return out << to_string(value); }

class store_error : public std::runtime_error {
 public:
  store_error(store_fault fault, const std::string& message, bool may_have_written = false)
      : std::runtime_error(may_have_written ? message + " (the outcome is unknown: a retry tells which)"
                                            : message),
        fault_(fault),
        may_have_written_(may_have_written) {}

  [[nodiscard]] store_fault fault() const noexcept { return fault_; }

  // False: nothing was changed. True: the outcome is unknown, and repeating the request tells which.
  [[nodiscard]] bool may_have_written() const noexcept { return may_have_written_; }

 private:
  store_fault fault_;
  bool may_have_written_;
};

// Construct one and pass it to ledgers and offers, which it must outlive.
//
// UNSTABLE: the operations, and the types that they take, may change in any release. They throw store_error.
class store {
 public:
  store(const store&) = delete;
  store& operator=(const store&) = delete;
  virtual ~store() = default;

  // The clock that all users of this store share. It is read often, so it must be cheap.
  virtual time_point now() = 0;

  // The clock of the server that keeps this topic, for a store that spans several.
  virtual time_point now_at(const detail::topic_id& /*topic*/) { return now(); }

  // As now_at(), but it never asks a server, so it may be out by as much as the two clocks have drifted.
  virtual time_point rough_now(const detail::topic_id& topic) { return now_at(topic); }

  virtual detail::snapshot load(const detail::topic_id& topic, std::span<const std::string_view> keys,
                                detail::intent intent) = 0;

  // In one commit, writes each row whose stored version is still its `version`; `none` asks for a new key.
  // The keys differ. Returns each row's new version, or `none` where it was refused.
  virtual std::vector<detail::row_version> write(const detail::topic_id& topic,
                                                 std::span<const detail::row* const> rows,
                                                 detail::if_locked locked) = 0;

  // In one commit, erases each row whose stored version is still its `version`. Returns which.
  virtual std::vector<bool> erase(const detail::topic_id& topic, std::span<const detail::row* const> rows,
                                  detail::if_locked locked) = 0;

  // The rows with `wake_at <= due_by`, earliest first, within the limits. It changes none of them.
  virtual std::vector<detail::row> due(const detail::topic_id& topic, const detail::due_terms& terms) = 0;

  // The earliest `wake_at` other than `never`. If that is after `now`, any time between the two will do.
  virtual std::optional<time_point> next_wake(const detail::topic_id& topic, time_point now) = 0;

  // Up to `limit` of the selected rows whose keys follow `after` (empty: from the first), in a fixed order.
  // Those of a want come without their payloads. A search for a state may stop short. It then ends with a
  // bookmark: a row with no version, whose key is where to go on.
  virtual std::vector<detail::row> scan(const detail::topic_id& topic, const detail::selection& which,
                                        std::string_view after, std::size_t limit) = 0;

  virtual std::size_t count(const detail::topic_id& topic, const detail::selection& which) = 0;

  // Calls `hear`, from a thread of the store's, when another instance may have given the topic an earlier
  // wake-up. Any call may be missed. Null from a store that cannot tell.
  virtual detail::subscription subscribe(const detail::topic_id& /*topic*/,
                                         const std::function<void(time_point)>& /*hear*/) {
    return nullptr;
  }

  // Whether to write a new key without loading it first, as when a load costs a round trip and now() does
  // not.
  [[nodiscard]] virtual bool remote() const { return false; }

  // Whether the connection is the user's, and whether the user has a transaction open on it.
  [[nodiscard]] virtual bool borrowed() const { return false; }
  [[nodiscard]] virtual bool in_transaction() const { return false; }

 protected:
  store() = default;
};

namespace detail {

inline std::string newer_format_cause(std::int64_t stored, std::int64_t ours) {
  return "its format version is " + std::to_string(stored) + ", newer than the " + std::to_string(ours) +
         " that this version of knell reads; upgrade knell";
}

}  // namespace detail
}  // namespace knell::inline KNELL_DETAIL_ABI
