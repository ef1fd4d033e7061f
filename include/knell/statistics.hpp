// The figures of a ledger or of offers, and their form as Prometheus text.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/worker/prometheus_writer.hpp>
#include <knell/state.hpp>

namespace knell::inline v1 {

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
  std::uint64_t failures = 0;  // those that threw
  std::uint64_t retries = 0;   // those that were not the first
  std::uint64_t parked = 0;    // effects parked, and corrupt records set aside
  std::uint64_t leases_lost = 0;

  // Read from the store, so the same on every instance.
  std::size_t parked_records = 0;     // with an effect parked, or corrupt
  std::size_t unhandled_records = 0;  // left by a poller that lacked a handler
  duration oldest_overdue{};          // how long the oldest record that awaits a worker has done so
};

// The text exposition format. Each family appears once, so pass all that one endpoint serves in one call.
[[nodiscard]] inline std::string to_prometheus(std::span<const statistics> all) {
  detail::prometheus_writer text;
  const auto family = [&](const char* name, const char* type, const char* help, auto field) {
    text.family(name, type, help);
    for (const statistics& each : all) text.sample("", each.kind, each.topic, each.*field);
  };

  text.family("verdicts_total", "counter", "Requests answered, by verdict.");
  for (const statistics& each : all) {
    for (const auto& [answer, count] : {std::pair(verdict::won, each.won),
                                        {verdict::duplicate, each.duplicate},
                                        {verdict::conflict, each.conflict},
                                        {verdict::late, each.late},
                                        {verdict::unknown, each.unknown}}) {
      text.sample("", each.kind, each.topic, count, "verdict", to_string(answer));
    }
  }
  family("expiries_total", "counter", "Deadlines expired and offers missed.", &statistics::expiries);
  family("attempts_total", "counter", "Runs of an effect, last check or pick.", &statistics::attempts);
  family("failures_total", "counter", "Attempts that threw.", &statistics::failures);
  family("retries_total", "counter", "Attempts after the first.", &statistics::retries);
  family("parked_total", "counter", "Effects parked and corrupt records set aside.", &statistics::parked);
  family("leases_lost_total", "counter", "Records that another worker took over.", &statistics::leases_lost);
  family("parked_records", "gauge", "Records that wait for an operator.", &statistics::parked_records);
  family("unhandled_records", "gauge", "Records that wait for a handler.", &statistics::unhandled_records);
  family("oldest_overdue_seconds", "gauge", "Age of the oldest overdue record.", &statistics::oldest_overdue);

  text.family("lateness_seconds", "histogram", "How long after its time an expiry was recorded.");
  for (const statistics& each : all) {
    for (std::size_t i = 0; i < lateness_histogram::bounds.size(); ++i) {
      text.sample("_bucket", each.kind, each.topic, each.lateness.at_most[i], "le",
                  detail::prometheus_writer::number(lateness_histogram::bounds[i]));
    }
    text.sample("_bucket", each.kind, each.topic, each.expiries, "le", "+Inf");
    text.sample("_sum", each.kind, each.topic, each.lateness.total);
    text.sample("_count", each.kind, each.topic, each.expiries);
  }
  return text.str();
}

[[nodiscard]] inline std::string to_prometheus(std::initializer_list<statistics> all) {
  return to_prometheus(std::span(all));
}

[[nodiscard]] inline std::string to_prometheus(const statistics& one) {
  return to_prometheus(std::span(&one, 1));
}

}  // namespace knell::inline v1
