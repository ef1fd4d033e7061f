// The part that all drivers share: poll a slice, and work out how long to sleep.
//
// Threads: the driver makes one call at a time. release() may come from a handler inside turn().
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/detail/util/back_off.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/saturate.hpp>
#include <knell/pollable.hpp>

namespace knell::inline v1::detail {

// Timers add the sleep to their own clock, and would overflow on `never`.
inline constexpr duration longest_sleep = std::chrono::hours(365 * 24);

class poll_step {
 public:
  // Attaches `driver`, which may be woken from then on.
  template <pollable Source>
  poll_step(Source& source, driver_base& driver)
      : poll_([&source] { source.poll(access::port(source).slice); }),
        next_wake_([&source] { return source.next_wake(); }),
        now_([&source] { return source.now(); }),
        port_(&access::port(source)) {
    port_->attach(driver);
  }
  poll_step(const poll_step&) = delete;
  poll_step& operator=(const poll_step&) = delete;
  ~poll_step() { release(); }

  // The pollable is not touched again.
  void release() noexcept {
    if (port_ != nullptr) port_->detach();
    port_ = nullptr;
  }

  // Returns how long to sleep unless woken, or nothing if nothing is pending. An error is reported to the
  // pollable's on_error, and the turn is tried again after a pause that grows.
  std::optional<duration> turn() noexcept {
    std::optional<duration> sleep;
    const auto error = attempt([&] {
      if (port_ != nullptr) poll_();
      if (port_ != nullptr) sleep = plan();
    });
    if (!error || port_ == nullptr) {
      pauses_.reset();
      return sleep;
    }
    port_->errors.report(error);
    return pauses_.next();
  }

 private:
  std::optional<duration> plan() {
    port_->listen();
    const std::optional<time_point> wake = next_wake_();
    if (!wake) return std::nullopt;
    port_->sleep_until(*wake);
    return *wake == never ? longest_sleep : (std::min)(time_until(*wake, now_()), longest_sleep);
  }

  std::function<void()> poll_;
  std::function<std::optional<time_point>()> next_wake_;
  std::function<time_point()> now_;
  driver_port* port_;
  back_off pauses_;
};

}  // namespace knell::inline v1::detail
