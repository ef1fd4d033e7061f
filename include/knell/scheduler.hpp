// Thread-safe deadlines in one process. The scheduler owns no thread: a driver, or the program, polls it.
//
// Threads: every member is thread-safe, and may be called from a handler.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <knell/clock.hpp>
#include <knell/deadline.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/handler_kinds.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/timers/scheduler/core.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// A call that fails to allocate throws and changes nothing.
class scheduler {
 public:
  scheduler() : inside_(detail::scheduler_core::make(nullptr)) {}
  explicit scheduler(const any_clock& clock) : inside_(detail::scheduler_core::make(&clock)) {}
  scheduler(const scheduler&) = delete;
  scheduler& operator=(const scheduler&) = delete;

  // Leaves its driver, destroys the expiry handlers without running them, and aborts every wait. Existing
  // handles still answer requests.
  ~scheduler() {
    port().dismiss_driver();
    inside_->close();
  }

  // The same as at(now() + timeout, on_expiry). A timeout of zero or less is already due.
  template <detail::expiry_handler OnExpiry>
  deadline after(detail::saturating_duration timeout, OnExpiry&& on_expiry) {
    return open(detail::saturating_add(inside_->clock.now(), timeout.get()),
                std::forward<OnExpiry>(on_expiry));
  }

  // Opens a deadline. `on_expiry()` runs once if the deadline expires, and otherwise never. It runs inside
  // poll(), under no lock. A null pointer or an empty std::function throws std::invalid_argument.
  template <detail::expiry_handler OnExpiry>
  deadline at(detail::saturating_time due, OnExpiry&& on_expiry) {
    return open(inside_->clock.from_user(due.get()), std::forward<OnExpiry>(on_expiry));
  }

  // These open a deadline that has no handler, for a caller that reads or awaits its outcome.
  [[nodiscard]] deadline after(detail::saturating_duration timeout) {
    return after(timeout, detail::no_handler());
  }
  [[nodiscard]] deadline at(detail::saturating_time due) { return at(due, detail::no_handler()); }

  // Runs up to `limit` handlers that are due, and returns how many. They run in order of due time, with ties
  // in scheduling order. A deadline that a handler opens waits for the next call. A timer that expires counts
  // as a handler.
  std::size_t poll(std::size_t limit = no_limit) { return inside_->poll(limit); }

  // Returns when to poll next, or nothing if no deadline or timer is pending and no handler is waiting to
  // run. The time may be early, but is never late.
  [[nodiscard]] std::optional<time_point> next_wake() const {
    const std::optional<time_point> wake = inside_->next_wake(true);
    return wake ? std::optional(inside_->clock.to_user(*wake)) : wake;
  }

  [[nodiscard]] time_point now() const { return inside_->clock.to_user(inside_->clock.now()); }

  // Returns the number of deadlines that have not yet been decided by a request, a read or a poll.
  [[nodiscard]] std::size_t pending() const { return inside_->pending(); }

  // Sets the function that receives the exceptions that handlers throw. The default writes one line to
  // stderr, and passing an empty function restores it.
  void on_error(std::function<void(std::exception_ptr)> report) { port().errors.set(std::move(report)); }

 private:
  friend detail::access;

  detail::driver_port& port() noexcept { return inside_->port(); }

  template <class OnExpiry>
  deadline open(time_point due, OnExpiry&& on_expiry) {
    using plain = std::decay_t<OnExpiry>;
    static_assert(
        !detail::coroutine_result<std::invoke_result_t<plain&>>,
        "knell: nothing would await this coroutine; co_await knell::async_wait(deadline, token) in it");
    static_assert(
        !detail::bound_to_executor<plain>,
        "knell: this handler's executor would be ignored; pass it to knell::async_wait(deadline, token)");
    if (detail::is_empty_handler(on_expiry))
      detail::fail<std::invalid_argument>("knell: the expiry handler is empty");
    detail::scheduler_core& core = *inside_;  // the handler may destroy this scheduler at once
    deadline opened({core, core.open(due, std::forward<OnExpiry>(on_expiry))});
    core.port().check_driver();
    return opened;
  }

  detail::scheduler_core* inside_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI
