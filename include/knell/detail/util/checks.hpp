// Refuses bad arguments and options, before anything is read or written.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>

#include <knell/clock.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/worker.hpp>

namespace knell::inline v1::detail {

inline void require(bool holds, std::string_view rule) {
  if (!holds) fail<std::invalid_argument>(std::string("knell: ").append(rule));
}

inline void check_size(const char* what, std::size_t size, std::size_t most, const char* unit = "bytes") {
  if (size <= most) return;
  fail<std::length_error>(std::string("knell: ") + what + " has " + std::to_string(size) + " " + unit +
                          ", over the limit of " + std::to_string(most));
}

inline void check_text(const char* what, std::string_view text, std::size_t most = max_key_size) {
  if (text.empty()) fail<std::invalid_argument>(std::string("knell: ") + what + " is empty");
  check_size(what, text.size(), most);
}

inline void check_payload(std::string_view payload) {
  check_size("the payload", payload.size(), max_payload_size);
}

inline constexpr std::size_t most_rows_at_once = 10'000;

constexpr bool is_positive_and_finite(duration span) noexcept {
  return span > duration::zero() && span != (duration::max)();
}

inline void check_options(const worker_options& options) {
  const retry_policy& retry = options.retry;
  require(is_positive_and_finite(options.lease.get()), "the lease must be positive and finite");
  require(options.max_idle.get() > duration::zero(), "max_idle must be positive");
  require(options.retention.get() >= duration::zero(), "retention must not be negative");
  require(retry.max_attempts >= 1, "retry.max_attempts must be at least 1");
  require(is_positive_and_finite(retry.first_delay.get()), "retry.first_delay must be positive and finite");
  require(retry.max_delay.get() >= retry.first_delay.get(), "retry.max_delay must be at least first_delay");
  require(options.batch_size >= 1 && options.batch_size <= most_rows_at_once,
          "batch_size must be from 1 to 10000");
}

}  // namespace knell::inline v1::detail
