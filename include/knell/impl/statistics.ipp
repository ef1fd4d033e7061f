// The body of to_prometheus: each figure's name, type and help text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include <knell/detail/records/admin/prometheus_writer.hpp>
#include <knell/statistics.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

KNELL_DETAIL_INLINE std::string to_prometheus(std::span<const statistics> all) {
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
  family("failures_total", "counter", "Attempts that threw or timed out.", &statistics::failures);
  family("retries_total", "counter", "Attempts after the first.", &statistics::retries);
  family("parked_total", "counter", "Effects parked and corrupt records set aside.", &statistics::parked);
  family("leases_lost_total", "counter", "Records that another worker took over.", &statistics::leases_lost);
  family("dropped_reminders_total", "counter", "Reminders still owed when their deadline came.",
         &statistics::dropped_reminders);
  family("retrying_records", "gauge", "Records with an effect that waits for a retry.",
         &statistics::retrying_records);
  family("parked_records", "gauge", "Records that wait for an operator.", &statistics::parked_records);
  family("unhandled_records", "gauge", "Records that wait for a handler.", &statistics::unhandled_records);
  family("paused_records", "gauge", "Records that wait for a resume.", &statistics::paused_records);
  text.family("paused", "gauge", "1 for each name that is paused.");
  for (const statistics& each : all) {
    for (const std::string& name : each.paused)
      text.sample("", each.kind, each.topic, std::uint64_t{1}, "name", detail::percent_encode(name));
  }
  const auto by_limit = [&](const char* name, const char* help, auto field) {
    text.family(name, "gauge", help);
    for (const statistics& each : all) {
      for (const limit_statistics& limit : each.limits)
        text.sample("", each.kind, each.topic, limit.*field, "name", detail::percent_encode(limit.name));
    }
  };
  by_limit("limited_records", "Records that wait for a name's limit.", &limit_statistics::waiting_records);
  by_limit("limited_seconds", "The longest such wait.", &limit_statistics::longest_wait);
  by_limit("throttled_seconds", "How much longer a name is held back.", &limit_statistics::throttled_for);
  family("oldest_overdue_seconds", "gauge", "Age of the oldest overdue record.", &statistics::oldest_overdue);
  family("in_flight", "gauge", "Attempts that are running.", &statistics::in_flight);
  family("longest_running_seconds", "gauge", "Age of the oldest running attempt.",
         &statistics::longest_running);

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

}  // namespace knell::inline KNELL_DETAIL_ABI
