// What every store is to its user: a handle to pass to ledgers and offers, and the error that it throws.
// detail/stores/backend.hpp has what a store implements.
//
// Threads: a store is thread-safe, unless it has borrowed the user's connection.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <ostream>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/fork.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/stores/backend.hpp>
#include <knell/detail/stores/row.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

enum class store_fault {
  unavailable,   // the store cannot be opened or reached, or failed in some other way
  busy,          // another writer held a lock too long, or wrote between a transaction's read and write
  full,          // the store has no space left
  read_only,     // the store does not allow writes
  corrupt,       // the store is not a database, or the store or the requested record is damaged
  newer_format,  // a later version of knell wrote the store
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
      : std::runtime_error(may_have_written && !message.ends_with(doubt) ? message + doubt : message),
        fault_(fault),
        may_have_written_(may_have_written) {}

  [[nodiscard]] store_fault fault() const noexcept { return fault_; }

  // If this is false, nothing was changed. If it is true, the write may or may not have happened; repeat the
  // request to find out.
  [[nodiscard]] bool may_have_written() const noexcept { return may_have_written_; }

 private:
  static constexpr const char* doubt = " (the outcome is unknown: a retry tells which)";

  store_fault fault_;
  bool may_have_written_;
};

// Construct a concrete store and pass it to ledgers and offers. They share its backend, so either may be
// destroyed first.
//
// UNSTABLE: the member functions, and the types that they take, may change in any release.
class store {
 public:
  using connector = detail::per_process<detail::store_backend>::maker;

  // A forked child calls `in_a_child` for a backend of its own. Without one, it uses its copy of `backend`.
  explicit store(std::shared_ptr<detail::store_backend> backend, connector in_a_child = nullptr)
      : first_(*backend), current_(std::make_shared<backends>(std::move(backend), std::move(in_a_child))) {}
  explicit store(const connector& connect) : store(connect(), connect) {}
  store& operator=(const store&) = delete;
  virtual ~store() = default;

  // Returns another handle to the same backend.
  [[nodiscard]] store share() const { return *this; }
  [[nodiscard]] bool is(const store& other) const noexcept { return current_ == other.current_; }

  // Returns the backend of this process.
  detail::store_backend* operator->() { return &**current_; }

  time_point now() { return (*this)->now(); }

  // A request must never be decided from another key's record, even if answers have been mixed up, as they
  // can be on a shared connection.
  detail::snapshot load(detail::topic_ref& topic, std::span<const std::string_view> keys,
                        detail::intent purpose) {
    detail::snapshot loaded = (*this)->load(topic, keys, purpose);
    const auto answers = [](const std::optional<detail::row>& found, std::string_view key) {
      return !found || found->key == key;
    };
    if (!std::ranges::equal(loaded.rows, keys, answers))
      detail::fail<store_error>(store_fault::unavailable,
                                "knell: the store answered for another key; is its connection shared?");
    return loaded;
  }

  // These never connect, not even in a forked child.
  [[nodiscard]] time_point steady_now() const { return first_.steady_now(); }
  [[nodiscard]] detail::store_capabilities capabilities() const { return first_.capabilities(); }
  [[nodiscard]] detail::joinable* borrowed() const {
    return first_.borrowed();
  }  // null if the connections are its own

  [[nodiscard]] bool in_transaction() const {
    const detail::joinable* const theirs = borrowed();
    return theirs != nullptr && theirs->in_transaction();
  }

 private:
  using backends = detail::per_process<detail::store_backend>;

  store(const store&) = default;

  detail::store_backend& first_;  // `current_` owns it, and in a forked child never destroys it
  std::shared_ptr<backends> current_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI
