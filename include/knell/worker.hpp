// What ledgers and offers have in common: limits, the options of the worker that runs their effects, and what
// an operator is shown.
#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <string>
#include <vector>

#include <knell/clock.hpp>

namespace knell::inline v1 {

// In bytes. Only a payload may be empty. What is over its limit is refused with std::length_error.
inline constexpr std::size_t max_key_size = 1024;  // also of an event id and of a contractor
inline constexpr std::size_t max_payload_size = std::size_t{256} * 1024;
inline constexpr std::size_t max_name_size = 128;  // of a topic and of an effect

// The pause after a failure starts at `first_delay` and doubles up to `max_delay`. By default the last try
// comes about four hours after the first.
struct retry_policy {
  int max_attempts = 16;
  detail::saturating_duration first_delay = std::chrono::seconds(1);
  detail::saturating_duration max_delay = std::chrono::hours(1);
};

struct worker_options {
  // How long a worker may be silent before another takes its work.
  detail::saturating_duration lease = std::chrono::seconds(30);
  // The longest that a driver sleeps, since another instance may write to the store at any time.
  detail::saturating_duration max_idle = std::chrono::seconds(1);
  // How long a record still answers, once nothing is owed or parked.
  detail::saturating_duration retention = std::chrono::days(30);
  retry_policy retry{};
  // Hears of what has no caller to be thrown to, under no lock. Default: one line on stderr.
  std::function<void(std::exception_ptr)> on_error{};
  // The most records that are claimed, and written, in one commit: 1 to 10,000.
  std::size_t batch_size = 500;
};

// Part of a list. Pass `next` as `after` for the following part; it is empty at the end. A page before the
// end may be short.
template <class Item>
struct page {
  std::vector<Item> items{};
  std::string next{};
};

// An effect that has used its last attempt. A corrupt record is listed as one too, with the `event` "corrupt"
// and no idempotency key.
struct parked_effect {
  std::string key{};
  std::string idempotency_key{};
  std::string
      event{};  // what it was owed for: "expired", "refused", "reminder", "last_check", "offered", ...
  std::string name{};
  int attempts = 0;
  std::string error{};  // the start of the last attempt's message
};

}  // namespace knell::inline v1
