// Polls a pollable from one thread of its own, which sleeps until the next wake-up.
#pragma once

#include <memory>

#include <knell/detail/driver/poll_source.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI {

// The destructor waits for the slice of handlers that is running, unless called from one. What is pending
// stays pending.
class thread_driver {
 public:
  // Throws std::logic_error if `source` has a driver already.
  explicit thread_driver(pollable auto& source) : thread_driver(detail::source_of(source)) {}
  thread_driver(const thread_driver&) = delete;
  thread_driver& operator=(const thread_driver&) = delete;
  ~thread_driver();

 private:
  class thread;

  explicit thread_driver(std::shared_ptr<detail::poll_source> source);

  std::unique_ptr<thread> thread_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI

#ifndef KNELL_SEPARATE_COMPILATION
#include <knell/detail/driver/thread_driver.ipp>
#endif
