// The configuration that the worker's pure parts can read, and the intervals that are derived from the lease.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

#include <knell/clock.hpp>
#include <knell/detail/base/checks.hpp>
#include <knell/detail/records/model/attempts.hpp>
#include <knell/detail/records/model/outbox.hpp>
#include <knell/detail/records/model/topic_rules.hpp>
#include <knell/detail/records/topic/topic_context.hpp>
#include <knell/detail/records/worker/handlers.hpp>
#include <knell/detail/stores/row.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Each error starts with `whose`.
inline void check_attempts(const std::string& whose, const retry_policy& retry, std::size_t concurrency,
                           duration timeout) {
  require(retry.max_attempts >= 1, whose + "retry.max_attempts must be at least 1");
  require(is_positive_and_finite(retry.first_delay.get()),
          whose + "retry.first_delay must be positive and finite");
  require(retry.max_delay.get() >= retry.first_delay.get(),
          whose + "retry.max_delay must be at least first_delay");
  require(retry.jitter >= 0 && retry.jitter <= 1, whose + "retry.jitter must be from 0 to 1");
  require(concurrency >= 1 && concurrency <= 10'000, whose + "concurrency must be from 1 to 10000");
  require(timeout > duration::zero(), whose + "the timeout must be positive; for none, leave it at never");
}

inline worker_options checked(worker_options options) {
  require(is_positive_and_finite(options.lease.get()), "the lease must be positive and finite");
  require(options.max_idle.get() > duration::zero(), "max_idle must be positive");
  require(!options.retention || options.retention->get() >= duration::zero(),
          "retention must not be negative");
  require(options.batch_size >= 1 && options.batch_size <= most_rows_at_once,
          "batch_size must be from 1 to 10000");
  check_attempts("", options.retry, options.concurrency, options.timeout.get());
  return options;
}

inline retry_policy changed(const retry_policy& usual, const retry_changes& own) {
  return {own.max_attempts.value_or(usual.max_attempts), own.first_delay.value_or(usual.first_delay),
          own.max_delay.value_or(usual.max_delay), own.jitter.value_or(usual.jitter)};
}

// Gives the handler its options, and returns the limit of its name.
inline effect_limit take_options(task_handler& run, const effect_spec& what, const effect_options& own,
                                 const worker_options& usual) {
  const std::string whose = describe(what.on, what.name) + ": ";
  const retry_policy& retry = run.retry.emplace(changed(usual.retry, own.retry));
  check_attempts(whose, retry, own.concurrency.value_or(1),
                 run.timeout.emplace(own.timeout.value_or(usual.timeout).get()));
  effect_limit limit{.name = {}, .concurrency = static_cast<std::uint32_t>(own.concurrency.value_or(0))};
  if (own.rate.starts == no_limit) return limit;
  require(own.rate.starts >= 1 && own.rate.starts <= 1'000'000'000,
          whose + "rate.starts must be from 1 to 1000000000");
  require(own.rate.per.get() >= std::chrono::milliseconds(1) && own.rate.per.get() <= std::chrono::days(366),
          whose + "rate.per must be from 1 ms to 366 days");
  limit.starts = static_cast<std::uint32_t>(own.rate.starts);
  limit.per = round_up(own.rate.per.get());
  return limit;
}

// What a write is drafted from, besides the record.
struct draft_terms {
  moment now;
  shared_rules topic;

  [[nodiscard]] transition_context here() const noexcept { return {now.wall, *topic}; }
};

struct worker_setup {
  // The most bytes that one read returns, give or take one record. While the worker holds twice this much, it
  // claims nothing beyond its free slots.
  static constexpr std::size_t most_bytes_read = std::size_t{16} << 20U;
  // How soon a write is tried again when somebody's transaction has locked the row.
  static constexpr duration locked_pause = std::chrono::milliseconds(100);
  // How soon a poll is due again when the rows that are due could not be claimed.
  static constexpr duration stuck_pause = std::chrono::milliseconds(20);

  const topic_id& topic;
  const declaration& declared;
  const handlers& code;
  const worker_options& options;

  [[nodiscard]] duration lease() const noexcept { return options.lease.get(); }

  [[nodiscard]] const retry_policy& retry_of(const task_handler& by) const noexcept {
    return by.retry ? *by.retry : options.retry;
  }
  [[nodiscard]] duration timeout_of(const task_handler& by) const noexcept {
    return by.timeout.value_or(options.timeout.get());
  }

  // Whether two blocking handlers may run at once.
  [[nodiscard]] bool needs_threads() const {
    return options.concurrency > 1 || std::ranges::any_of(declared.limits, &effect_limit::concurrency);
  }

  // How far ahead the worker claims work beyond its free slots. It is also the longest that a result waits in
  // order to share a commit with others.
  [[nodiscard]] duration horizon() const noexcept {
    return (std::min)(duration(std::chrono::milliseconds(250)), part_of_lease(20));
  }

  // A claimed task that has not started within this time is released, so that a handler starts with nine
  // tenths of the lease left.
  [[nodiscard]] duration longest_in_queue() const noexcept { return part_of_lease(10); }

  [[nodiscard]] duration renewal_interval() const noexcept { return part_of_lease(4); }

 private:
  [[nodiscard]] duration part_of_lease(int parts) const noexcept {
    return (std::max)(lease() / parts, duration(1));
  }
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
