// A driver that polls a scheduler, a ledger or offers from a thread of its own. The thread sleeps until the
// next wake-up.
#pragma once

#include <memory>

#include <knell/clock.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

class thread_driver {
 public:
  // Throws std::logic_error if `source` has a driver already.
  explicit thread_driver(pollable auto& source) : thread_driver(detail::source_of(source)) {}
  thread_driver(const thread_driver&) = delete;
  thread_driver& operator=(const thread_driver&) = delete;

  // Stops the driver, and waits for the blocking handlers that are running, unless it is called from a
  // handler or a hook (on_error or on_attempt). It never waits for an asynchronous handler. Pending deadlines
  // stay pending, and every async_wait is aborted.
  ~thread_driver();

  // Starts no more work, and raises the stop_signal of every running attempt. Work that was claimed but not
  // started is released, and does not use up an attempt. Waits up to `patience`, and returns whether every
  // running attempt has ended and its result is stored. It may be called more than once, and from any thread.
  // From a handler or a hook it does not wait.
  bool stop(detail::saturating_duration patience);

 private:
  class thread;

  explicit thread_driver(std::shared_ptr<detail::poll_source> source);

  std::unique_ptr<thread> thread_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/impl/thread_driver.ipp>
#endif
