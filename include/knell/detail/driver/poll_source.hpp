// A pollable, as its driver sees it.
#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/net/time_limit.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Timers add the sleep to their own clock, and would overflow on `never`.
inline constexpr duration longest_sleep = std::chrono::hours(365 * 24);

struct outlook {
  time_point now{};
  std::optional<time_point> work{};  // when something pending is next due
  time_point chore = never;          // the part of that which only this instance can do
};

// One driver's view of its pollable. Between begin() and end(), the driver is attached to the port.
class poll_source {
 public:
  poll_source() = default;
  poll_source(const poll_source&) = delete;
  poll_source& operator=(const poll_source&) = delete;
  virtual ~poll_source() = default;

  virtual driver_port& port() noexcept = 0;
  virtual void begin() {}

  // Does a bounded slice of the work that is due, and returns how much.
  virtual std::size_t poll() = 0;

  virtual outlook look_ahead() = 0;
  virtual void report(const std::exception_ptr& error) noexcept { port().errors.report(error); }

  // Whether this thread is in one of its handlers or hooks, and so must not wait for them.
  virtual bool is_inside() { return false; }

  // Nothing more starts.
  virtual void halt() {}

  // After halt(). Returns whether all that had started has ended and is stored.
  virtual bool drain(const time_limit& /*limit*/) { return true; }

  // After halt(). If it waits, that is for the handlers that block.
  virtual void end(bool /*waits*/) noexcept {}
};

template <pollable Scheduler>
class scheduler_source final : public poll_source {
 public:
  explicit scheduler_source(Scheduler& timers) noexcept : timers_(timers) {}

  driver_port& port() noexcept override { return access::port(timers_); }
  std::size_t poll() override { return timers_.poll(slice); }

  outlook look_ahead() override {
    const std::optional<time_point> wake = timers_.next_wake();
    return {timers_.now(), wake};
  }

 private:
  static constexpr std::size_t slice = 128;

  Scheduler& timers_;
};

template <pollable Source>
std::shared_ptr<poll_source> source_of(Source& source) {
  if constexpr (stored_pollable<Source>) {
    return access::source(source);
  } else {
    return std::make_shared<scheduler_source<Source>>(source);
  }
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
