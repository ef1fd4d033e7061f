// A driver that polls any number of schedulers, ledgers and offers on threads of its own. It makes them as
// they are needed, so a source that is idle costs none, and one that blocks holds up no other.
//
// Threads: thread-safe. The handlers of different sources may run at the same time.
#pragma once

#include <memory>

#include <knell/clock.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

class thread_driver {
 public:
  thread_driver();
  explicit thread_driver(pollable auto& first, pollable auto&... others) : thread_driver() {
    (add(first), ..., add(others));
  }
  thread_driver(const thread_driver&) = delete;
  thread_driver& operator=(const thread_driver&) = delete;

  // Stops the driver, and waits for the blocking handlers that are running, unless it is called from a
  // handler or a hook (on_error or on_attempt). It never waits for an asynchronous handler. Pending deadlines
  // stay pending, and every async_wait is aborted.
  ~thread_driver();

  // Drives `source` until either is destroyed. Throws std::logic_error if it has a driver already, or this
  // one has stopped.
  void add(pollable auto& source) { add_source(detail::source_of(source)); }

  // Starts no more work, and raises the stop_signal of every running attempt. Work that was claimed but not
  // started is released, and does not use up an attempt. Waits up to `patience`, and returns whether every
  // running attempt has ended and its result is stored. It may be called more than once, and from any thread.
  // From a handler or a hook it does not wait.
  //
  // A scheduler finishes its turn of up to 128 handlers. Waits are aborted, and a later one at once. So that
  // a loop which waits again on each abort ends, the handlers of those beyond about 10,000 a second are
  // destroyed, and on_error is told. If a result's row is locked, the destructors try to store it for a whole
  // lease.
  bool stop(detail::saturating_duration patience);

 private:
  void add_source(std::shared_ptr<detail::poll_source> source);

  std::shared_ptr<detail::source_set> sources_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/impl/thread_driver.ipp>
#endif
