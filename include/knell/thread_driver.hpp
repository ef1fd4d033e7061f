// Polls a pollable from one thread of its own, which sleeps until the next wake-up.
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

  // Stops, and waits for the blocking handlers that are running, unless it is called from a handler or a
  // hook. It never waits for an asynchronous one. What is pending stays pending.
  ~thread_driver();

  // Starts nothing more, raises the stop_signal of all that is in flight, and gives back the rest at no cost
  // in attempts. Returns whether all that was in flight has ended and is stored, for which it waits up to
  // `patience`. It may be called again, and from any thread. From a handler or a hook it does not wait.
  bool stop(detail::saturating_duration patience);

 private:
  class thread;

  explicit thread_driver(std::shared_ptr<detail::poll_source> source);

  std::unique_ptr<thread> thread_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/driver/thread_driver.ipp>
#endif
