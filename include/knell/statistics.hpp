// The statistics of a ledger or of offers, and their conversion to Prometheus text.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include <knell/clock.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// Measures how long after its due time each expiry was recorded.
struct lateness_histogram {
  static constexpr std::array<std::chrono::milliseconds, 7> bounds{
      std::chrono::milliseconds(1), std::chrono::milliseconds(10), std::chrono::milliseconds(100),
      std::chrono::seconds(1),      std::chrono::seconds(10),      std::chrono::minutes(1),
      std::chrono::minutes(10)};

  // For each bound, how many expiries were at most that late.
  std::array<std::uint64_t, bounds.size()> at_most{};
  std::chrono::duration<double> total{};
  duration worst{};
};

// One name that has or has had a limit, or has been throttled.
struct limit_statistics {
  std::string name{};
  std::size_t concurrency = 0;  // 0 if it has no slots of its own
  std::size_t starts = 0;       // its rate, or 0 if it has none
  duration per{};
  duration throttled_for{};  // how much longer it is held back
  std::size_t waiting_records = 0;
  duration longest_wait{};
};

struct statistics {
  std::string kind{};  // "ledger" or "offers"
  std::string topic{};

  // These are counted by one ledger or offers object, from its construction.
  std::uint64_t won = 0;
  std::uint64_t duplicate = 0;
  std::uint64_t conflict = 0;
  std::uint64_t late = 0;
  std::uint64_t unknown = 0;
  std::uint64_t expiries = 0;  // for offers, the number of missed offers
  lateness_histogram lateness{};
  std::uint64_t attempts = 0;  // runs of an effect, a last check or a pick
  std::uint64_t failures = 0;  // attempts that threw or timed out
  std::uint64_t retries = 0;   // attempts after the first
  std::uint64_t parked = 0;    // effects parked, and corrupt records set aside
  std::uint64_t leases_lost = 0;

  // These are read from the store, so they are the same on every instance.
  std::size_t parked_records = 0;     // records that have a parked effect or are corrupt
  std::size_t unhandled_records = 0;  // records that a poller skipped, for a missing or hung handler
  duration oldest_overdue{};          // how long the oldest due record has been waiting for a worker

  // These describe what this ledger or offers object is running now.
  std::size_t in_flight = 0;   // effects, last checks and picks that are running
  duration longest_running{};  // how long the oldest of them has been running

  // These are read from the store too.
  std::vector<std::string> paused{};  // the names that are paused
  std::size_t paused_records = 0;     // records that wait for one of them to be resumed
  std::size_t retrying_records = 0;   // records with an effect that has failed and will be tried again

  // This is counted by the object, like `expiries`: the reminders that were still owed when a deadline came.
  std::uint64_t dropped_reminders = 0;

  std::vector<limit_statistics> limits{};  // read from the store
};

// Formats statistics in Prometheus's text exposition format. A metric family may appear only once in a
// response, so pass everything that one endpoint serves in a single call.
[[nodiscard]] std::string to_prometheus(std::span<const statistics> all);

[[nodiscard]] inline std::string to_prometheus(std::initializer_list<statistics> all) {
  return to_prometheus(std::span(all));
}

[[nodiscard]] inline std::string to_prometheus(const statistics& one) {
  return to_prometheus(std::span(&one, 1));
}

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/impl/statistics.ipp>
#endif
