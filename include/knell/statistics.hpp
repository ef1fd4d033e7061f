// The figures of a ledger or of offers, and their form as Prometheus text.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include <knell/clock.hpp>
#include <knell/state.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// How long after its time each expiry was recorded.
struct lateness_histogram {
  static constexpr std::array<std::chrono::milliseconds, 7> bounds{
      std::chrono::milliseconds(1), std::chrono::milliseconds(10), std::chrono::milliseconds(100),
      std::chrono::seconds(1),      std::chrono::seconds(10),      std::chrono::minutes(1),
      std::chrono::minutes(10)};

  std::array<std::uint64_t, bounds.size()> at_most{};  // how many were no later than each bound
  std::chrono::duration<double> total{};
  duration worst{};
};

struct statistics {
  std::string kind{};  // "ledger" or "offers"
  std::string topic{};

  // Counted by this object since it was made.
  std::uint64_t won = 0;
  std::uint64_t duplicate = 0;
  std::uint64_t conflict = 0;
  std::uint64_t late = 0;
  std::uint64_t unknown = 0;
  std::uint64_t expiries = 0;  // of offers: those missed
  lateness_histogram lateness{};
  std::uint64_t attempts = 0;  // runs of an effect, a last check or a pick
  std::uint64_t failures = 0;  // those that threw or timed out
  std::uint64_t retries = 0;   // those that were not the first
  std::uint64_t parked = 0;    // effects parked, and corrupt records set aside
  std::uint64_t leases_lost = 0;

  // Read from the store, so the same on every instance.
  std::size_t parked_records = 0;     // with an effect parked, or corrupt
  std::size_t unhandled_records = 0;  // left by a poller that lacked a handler
  duration oldest_overdue{};          // how long the oldest record that awaits a worker has done so

  // Of this object, now.
  std::size_t in_flight = 0;   // effects, last checks and picks that are running
  duration longest_running{};  // how long the oldest of them has been
};

// The text exposition format. Each family appears once, so pass all that one endpoint serves in one call.
[[nodiscard]] std::string to_prometheus(std::span<const statistics> all);

[[nodiscard]] inline std::string to_prometheus(std::initializer_list<statistics> all) {
  return to_prometheus(std::span(all));
}

[[nodiscard]] inline std::string to_prometheus(const statistics& one) {
  return to_prometheus(std::span(&one, 1));
}

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/worker/statistics.ipp>
#endif
