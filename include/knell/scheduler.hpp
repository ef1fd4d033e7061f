// Thread-safe deadlines in one process. The scheduler owns no thread: a driver, or the program, polls it.
//
// Threads: every member is thread-safe, and may be called from a handler.
#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <stdexcept>
#include <utility>

#include <knell/clock.hpp>
#include <knell/deadline.hpp>
#include <knell/detail/scheduler/core.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/detail/util/no_limit.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// A call that fails to allocate throws and changes nothing.
class scheduler {
 public:
  scheduler() : core_(new detail::scheduler_core()) {}
  explicit scheduler(const any_clock& clock) : core_(new detail::scheduler_core(clock)) {}
  scheduler(const scheduler&) = delete;
  scheduler& operator=(const scheduler&) = delete;

  // Destroys the expiry handlers without running them, and aborts every async_wait. Existing handles still
  // answer requests.
  ~scheduler() { core_->close(); }

  // The same as at(now() + timeout, on_expiry). A timeout of zero or less is already due.
  template <detail::expiry_handler OnExpiry>
  deadline after(detail::saturating_duration timeout, OnExpiry&& on_expiry) {
    return at(detail::saturating_add(now(), timeout.get()), std::forward<OnExpiry>(on_expiry));
  }

  // Opens a deadline. `on_expiry()` runs once if the deadline expires, and otherwise never. It runs inside
  // poll(), under no lock. A null pointer or an empty std::function throws std::invalid_argument.
  template <detail::expiry_handler OnExpiry>
  deadline at(detail::saturating_time due, OnExpiry&& on_expiry) {
    if (detail::is_empty_handler(on_expiry))
      detail::fail<std::invalid_argument>("knell: the expiry handler is empty");
    return deadline({*core_, core_->open(due.get(), std::forward<OnExpiry>(on_expiry))});
  }

  // Runs up to `limit` handlers that are due, and returns how many. They run in order of due time, with ties
  // in scheduling order. A deadline that a handler opens waits for the next call.
  std::size_t poll(std::size_t limit = no_limit) { return core_->poll(limit); }

  // Returns when to poll next, or nothing if no deadline is pending and no handler is waiting to run. The
  // time may be early, but is never late.
  [[nodiscard]] std::optional<time_point> next_wake() const { return core_->next_wake(); }

  [[nodiscard]] time_point now() const { return core_->now(); }

  // Returns the number of deadlines that have not yet been decided by a request, a read or a poll.
  [[nodiscard]] std::size_t pending() const { return core_->pending(); }

  // Sets the function that receives the exceptions that handlers throw. The default writes one line to
  // stderr, and passing an empty function restores it.
  void on_error(std::function<void(std::exception_ptr)> report) { port().errors.set(std::move(report)); }

 private:
  friend detail::access;

  detail::driver_port& port() noexcept { return core_->port(); }

  detail::scheduler_core* core_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI
