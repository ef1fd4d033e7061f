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

  // Runs no handler, releases them all, and aborts every async_wait. Handles go on answering.
  ~scheduler() { core_->close(); }

  // As at(now() + timeout). A timeout of zero or less is already due.
  template <detail::expiry_handler OnExpiry>
  deadline after(detail::saturating_duration timeout, OnExpiry&& on_expiry) {
    return at(detail::saturating_add(now(), timeout.get()), std::forward<OnExpiry>(on_expiry));
  }

  // `on_expiry()` runs once if the deadline expires, and otherwise never: inside poll(), under no lock.
  // A null pointer or an empty std::function is refused with std::invalid_argument.
  template <detail::expiry_handler OnExpiry>
  deadline at(detail::saturating_time due, OnExpiry&& on_expiry) {
    if (detail::is_empty_handler(on_expiry))
      detail::fail<std::invalid_argument>("knell: the expiry handler is empty");
    return deadline({*core_, core_->open(due.get(), std::forward<OnExpiry>(on_expiry))});
  }

  // Runs up to `limit` handlers that are due, by due time, ties in scheduling order; returns how many.
  // A deadline that one of them opens waits for the next call.
  std::size_t poll(std::size_t limit = no_limit) { return core_->poll(limit); }

  // When to poll next; empty if no handler is pending or owed. It may be early, and is never late.
  [[nodiscard]] std::optional<time_point> next_wake() const { return core_->next_wake(); }

  [[nodiscard]] time_point now() const { return core_->now(); }

  // How many deadlines no request, read or poll has decided yet.
  [[nodiscard]] std::size_t pending() const { return core_->pending(); }

  // Receives what a handler throws. The default, which an empty function restores, is one line on stderr.
  void on_error(std::function<void(std::exception_ptr)> report) { port().errors.set(std::move(report)); }

 private:
  friend detail::access;

  detail::driver_port& port() noexcept { return core_->port(); }

  detail::scheduler_core* core_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI
