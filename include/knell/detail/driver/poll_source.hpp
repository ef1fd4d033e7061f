// A pollable, as its driver sees it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include <knell/clock.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/util/access.hpp>
#include <knell/pollable.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

struct outlook {
  time_point now;
  std::optional<time_point> work;  // when something pending is next due
};

class poll_source {
 public:
  poll_source() = default;
  poll_source(const poll_source&) = delete;
  poll_source& operator=(const poll_source&) = delete;
  virtual ~poll_source() = default;

  virtual driver_port& port() noexcept = 0;

  // Does a bounded slice of the work that is due, and returns how much.
  virtual std::size_t poll() = 0;

  virtual outlook look_ahead() = 0;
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
