// The objects that the requests and polls of one ledger or offers share: the store, the clock, the handlers
// and the counters.
//
// Threads: thread-safe, because each part is. `wake_mutex` is the lock that the protocol in driver_port.hpp
// requires.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/format/encoding.hpp>
#include <knell/detail/handler/handlers.hpp>
#include <knell/detail/metrics/metrics.hpp>
#include <knell/detail/store/row.hpp>
#include <knell/detail/topic/key_waits.hpp>
#include <knell/detail/util/checks.hpp>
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

class topic_context {
  // Everything except the store. A context made by in() shares this with the context that it came from.
  struct common {
    common(topic_id topic, const std::optional<any_clock>& own_clock, worker_options chosen)
        : place(std::move(topic)), clock(own_clock), options(std::move(chosen)) {}

    const topic_id place;
    const std::optional<any_clock> clock;
    const worker_options options;
    handlers declared;
    metrics counters;
    driver_port port;
    key_waits waits{port};
    std::mutex wake_mutex;
    std::atomic<std::size_t> made_due{0};
  };

  const std::shared_ptr<common> common_;

 public:
  topic_context(store& where, topic_id topic, const std::optional<any_clock>& clock, worker_options chosen)
      : common_(std::make_shared<common>(std::move(topic), clock, std::move(chosen))), storage(where) {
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

  topic_context(store& borrowed, const topic_context& origin)
      : common_(origin.common_), storage(borrowed), is_joined(true) {}

  topic_context(const topic_context&) = delete;
  topic_context& operator=(const topic_context&) = delete;

  // Tells the driver of the work that was written inside the user's transaction, which has most likely ended
  // by now.
  ~topic_context() {
    if (uncommitted_wake_ != never) attempt([this] { prompt(uncommitted_wake_); });
  }

  store& storage;
  const bool is_joined = false;  // true for a context made by in()
  const topic_id& place = common_->place;
  const worker_options& options = common_->options;
  handlers& declared = common_->declared;
  metrics& counters = common_->counters;
  driver_port& port = common_->port;
  key_waits& waits = common_->waits;
  const worker_rules rules{place, declared, options};

  void check_not_joined() const {
    if (is_joined)
      fail<std::logic_error>("knell: what in() returns cannot be polled or driven; use its origin");
  }

  // The result shares ownership, because a wait may outlive the ledger.
  [[nodiscard]] std::shared_ptr<key_waits> share_waits() const noexcept { return {common_, &waits}; }

  [[nodiscard]] time_point now() const { return clock_ ? clock_->now() : storage.now_at(place); }
  [[nodiscard]] time_point now(const snapshot& loaded) const { return clock_ ? clock_->now() : loaded.now; }

  // This never waits for a server, so it can time handlers during an outage. It may be inaccurate, so no
  // verdict may depend on it.
  [[nodiscard]] time_point rough_now() const { return clock_ ? clock_->now() : storage.rough_now(place); }

  [[nodiscard]] bool driven() {
    bool attached = false;
    port.with_driver([&](driver_base& /*driver*/) { attached = true; });
    return attached;
  }

  // Tells the driver that a request has written a record that needs a worker at `wake`. Inside the user's
  // transaction, that is put off until this context is destroyed.
  void announce(time_point wake, time_point now) {
    if (wake == never) return;
    if (is_due(wake, now)) common_->made_due.fetch_add(1, std::memory_order_relaxed);
    if (is_joined && storage.in_transaction()) {
      uncommitted_wake_ = (std::min)(uncommitted_wake_, wake);
    } else {
      prompt(wake);
    }
  }

  // A running total of the writes by requests that left a record due immediately.
  [[nodiscard]] std::size_t made_due() const noexcept {
    return common_->made_due.load(std::memory_order_relaxed);
  }

  // Whether, since the last call, a hint has said that another instance left a record for lack of a handler.
  bool take_want() noexcept { return is_wanted_.exchange(false); }

  // Returns the store's next wake-up. Taking the lock first ensures that no wake-up is lost: a write
  // announced before the lock is already in the store, and a write announced after it finds the port
  // listening.
  std::optional<time_point> stored_wake(time_point now) {
    {
      const std::scoped_lock lock(common_->wake_mutex);
    }
    return storage.next_wake(place, now);
  }

 private:
  void prompt(time_point wake) {
    const std::scoped_lock lock(common_->wake_mutex);
    port.due_at(wake);
  }

  const std::optional<any_clock>& clock_ = common_->clock;
  time_point uncommitted_wake_ = never;  // not atomic, because only one thread uses a borrowed connection
  std::atomic<bool> is_wanted_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
