// What one ledger's or offers' requests and polls share: the store, the clock, the handlers, the counters.
//
// Threads: thread-safe, as its parts are. `wake_mutex_` is the lock of driver_port's protocol.
#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/util/checks.hpp>
#include <knell/detail/worker/handlers.hpp>
#include <knell/detail/worker/metrics.hpp>
#include <knell/detail/worker/worker_rules.hpp>
#include <knell/state.hpp>
#include <knell/store.hpp>
#include <knell/worker.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

inline constexpr std::size_t most_rows_at_once = 10'000;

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
  require(options.concurrency >= 1 && options.concurrency <= 10'000, "concurrency must be from 1 to 10000");
  require(options.timeout.get() > duration::zero(),
          "the timeout must be positive; for none, leave it at never");
  require(retry.jitter >= 0 && retry.jitter <= 1, "retry.jitter must be from 0 to 1");
}

class worker_context {
 public:
  worker_context(store& where, topic_id topic, const std::optional<any_clock>& clock, worker_options chosen)
      : storage(where), place(std::move(topic)), options(std::move(chosen)), clock_(clock) {
    check_text("the topic", place.topic, max_name_size);
    check_options(options);
    port.errors.set(options.on_error);
    port.max_idle = options.max_idle.get();
    port.while_driven = [this] {
      return storage.subscribe(place, [this](time_point wake) {
        if (wake == time_point()) is_wanted_ = true;
        prompt(wake);
      });
    };
  }

  store& storage;
  const topic_id place;
  const worker_options options;
  handlers declared;
  metrics counters;
  driver_port port;
  const worker_rules rules{place, declared, options};

  [[nodiscard]] time_point now() const { return clock_ ? clock_->now() : storage.now_at(place); }
  [[nodiscard]] time_point now(const snapshot& loaded) const { return clock_ ? clock_->now() : loaded.now; }

  // It never waits for a server, so it can time handlers during an outage. No verdict may rest on it.
  [[nodiscard]] time_point rough_now() const { return clock_ ? clock_->now() : storage.rough_now(place); }

  [[nodiscard]] bool driven() {
    bool attached = false;
    port.with_driver([&](driver_base& /*driver*/) { attached = true; });
    return attached;
  }

  // A request has written a record that needs a worker at `wake`.
  void announce(time_point wake, time_point now) {
    if (wake == never) return;
    if (is_due(wake, now)) made_due_.fetch_add(1, std::memory_order_relaxed);
    prompt(wake);
  }

  // How many records requests have made due at once, ever.
  [[nodiscard]] std::size_t made_due() const noexcept { return made_due_.load(std::memory_order_relaxed); }

  // Whether, since the last call, a hint has said that another instance left a record for lack of a handler.
  bool take_want() noexcept { return is_wanted_.exchange(false); }

  // A write announced before this lock is in the store. One announced after finds the port listening.
  std::optional<time_point> stored_wake(time_point now) {
    {
      const std::scoped_lock lock(wake_mutex_);
    }
    return storage.next_wake(place, now);
  }

 private:
  void prompt(time_point wake) {
    const std::scoped_lock lock(wake_mutex_);
    port.due_at(wake);
  }

  std::optional<any_clock> clock_;
  std::mutex wake_mutex_;
  std::atomic<std::size_t> made_due_{0};
  std::atomic<bool> is_wanted_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
