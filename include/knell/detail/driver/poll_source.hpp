// The interface through which a driver uses its pollable.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

#include <knell/clock.hpp>
#include <knell/detail/base/access.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Every sleep is capped at this, because a timer adds the sleep to its own clock and would overflow on a
// sleep until `never`.
inline constexpr duration longest_sleep = std::chrono::hours(365 * 24);

struct outlook {
  time_point now{};
  std::optional<time_point> work{};  // when something pending is next due
  time_point chore = never;          // when the next work that only this instance can do is due
};

class crew;
class source_set;

// Has a function run on another thread, or later.
using poster = std::function<void(std::function<void()>)>;

// What a driver lends to a ledger or offers.
struct driver_means {
  std::shared_ptr<crew> helpers{};
  poster begins{};  // where to start asynchronous handlers, if not in the turn
};

// One driver's view of its pollable. Between begin() and end(), the driver is attached to the port.
class poll_source {
 public:
  poll_source() = default;
  poll_source(const poll_source&) = delete;
  poll_source& operator=(const poll_source&) = delete;
  virtual ~poll_source() = default;

  virtual driver_port& port() noexcept = 0;
  virtual void begin(const driver_means& /*means*/) {}

  // Does a bounded slice of the work that is due, and returns how much it did.
  virtual std::size_t poll() = 0;

  virtual outlook look_ahead() = 0;
  virtual void report(const std::exception_ptr& error) noexcept { port().errors.report(error); }

  // Returns whether the calling thread is in one of the pollable's handlers or hooks, and so must not wait
  // for them.
  virtual bool is_inside() { return false; }

  // After this call, the pollable starts no new work.
  virtual void halt() {}

  // Call this after halt(). Returns whether all the work that had started has finished and been stored.
  virtual bool drain(const time_limit& /*limit*/) { return true; }

  // Call this after halt(). If `waits` is true, it waits for the blocking handlers that are still running.
  virtual void end(bool /*waits*/) noexcept {}
};

// It shares the core, because a handler may destroy the scheduler during a turn.
template <class Core>
class scheduler_source final : public poll_source {
 public:
  explicit scheduler_source(Core& timers) : core_(timers.weak()) {}

  driver_port& port() noexcept override { return core().port(); }
  // A timer costs only a post, so all that are due go at once.
  std::size_t poll() override {
    const std::size_t fired = core().clock.is_manual() ? core().fire_timers(core().clock.now(), no_limit) : 0;
    return fired + core().poll(slice);
  }

  // The driver's sleep does not follow a clock that steps, so it looks at such a clock once a second. Timers
  // are woken by their own context, unless the clock is manual.
  outlook look_ahead() override {
    std::optional<time_point> wake = core().next_wake(core().clock.is_manual());
    const time_point now = core().clock.now();
    if (wake && *wake != never && !core().clock.is_default())
      wake = (std::min)(*wake, saturating_add(now, duration(std::chrono::seconds(1))));
    return {now, wake};
  }

  void halt() override { core().halt(); }
  void end(bool /*waits*/) noexcept override { core().resume(); }

 private:
  static constexpr std::size_t slice = 128;

  Core& core() noexcept { return *core_; }

  const std::shared_ptr<Core> core_;
};

template <pollable Source>
std::shared_ptr<poll_source> source_of(Source& source) {
  if constexpr (stored_pollable<Source>) {
    return access::source(source);
  } else {
    auto& core = *access::inside(source);
    return std::make_shared<scheduler_source<std::remove_reference_t<decltype(core)>>>(core);
  }
}

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
