// The step that every driver repeats: poll a slice, and work out how long to sleep.
//
// Threads: the driver makes one call at a time. release() may come from a handler inside turn().
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/poll_source.hpp>
#include <knell/detail/util/back_off.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/saturate.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

// Timers add the sleep to their own clock, and would overflow on `never`.
inline constexpr duration longest_sleep = std::chrono::hours(365 * 24);

constexpr duration sleep_for(time_point wake, time_point now) noexcept {
  return wake == never ? longest_sleep : (std::min)(time_until(wake, now), longest_sleep);
}

class poll_step {
 public:
  // Attaches `driver`, which may be woken from then on.
  poll_step(std::shared_ptr<poll_source> source, driver_base& driver)
      : source_(std::move(source)), port_(&source_->port()) {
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

  // For a driver that sleeps on a timer. Returns how long, unless woken, or nothing if nothing is pending.
  std::optional<duration> turn() noexcept {
    return turn([this](std::size_t /*done*/, const outlook& ahead) -> std::optional<duration> {
      const bool sweeps = port_->max_idle != (duration::max)();
      if (!ahead.work && !sweeps) return std::nullopt;
      const time_point wake =
          (std::min)(ahead.work.value_or(never), saturating_add(ahead.now, port_->max_idle));
      port_->sleep_until(wake);
      return sleep_for(wake, ahead.now);
    });
  }

  // Polls, and returns the sleep that `plan` chooses. An error is reported to the pollable's on_error, and
  // the turn is to be tried again after a pause that grows.
  std::optional<duration> turn(const std::invocable<std::size_t, const outlook&> auto& plan) noexcept {
    std::optional<duration> sleep;
    const auto error = attempt([&] {
      const std::size_t done = port_ != nullptr ? source_->poll() : 0;
      if (port_ == nullptr) return;
      port_->listen();
      sleep = plan(done, source_->look_ahead());
    });
    if (!error || port_ == nullptr) {
      pauses_.reset();
      return sleep;
    }
    port_->errors.report(error);
    return pauses_.next();
  }

  [[nodiscard]] bool released() const noexcept { return port_ == nullptr; }

 private:
  std::shared_ptr<poll_source> source_;
  driver_port* port_;
  back_off pauses_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
