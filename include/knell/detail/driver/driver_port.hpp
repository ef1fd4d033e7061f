// How a pollable tells its driver that the next wake-up moved, and how the driver reports errors back.
//
// The driver calls listen(), then the pollable's next_wake(), then sleep_until(). The pollable calls due_at()
// under the lock that next_wake() takes. So a change is either seen by next_wake() or finds the port
// listening: that lock orders the two, and `asleep_until_` needs no ordering of its own. Its one other race,
// a late write from wake(), is followed by the wake-up that makes the driver start again.
//
// Threads: thread-safe. `mutex_` guards `driver_` and `kept_`, so no call reaches a driver after detach().
#pragma once

#include <atomic>
#include <concepts>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/util/error_sink.hpp>
#include <knell/detail/util/fork.hpp>
#include <knell/detail/util/platform.hpp>
#include <knell/detail/util/scope_exit.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class driver_base {
 public:
  // Has the driver ask for the next wake-up again. Called under the pollable's lock, so it must not poll.
  virtual void wake() = 0;

  // As wake(), when a handler has ended and its slot stands idle until the next turn.
  virtual void resume() { wake(); }

  // The `any_io_executor` that a driver runs on, if it is of that Asio. It is untyped so that the core needs
  // no Asio.
  [[nodiscard]] virtual const void* asio_executor(std::string_view /*library*/) const noexcept {
    return nullptr;
  }

 protected:
  ~driver_base() = default;
};

class driver_port {
 public:
  error_sink errors;
  // Both are set before there is a driver.
  duration max_idle = (duration::max)();                // the longest that the driver may sleep
  std::function<std::shared_ptr<void>()> while_driven;  // makes what is kept for as long as there is a driver

  void attach(driver_base& driver) {
    std::shared_ptr<void> kept = while_driven ? while_driven() : nullptr;
    const std::scoped_lock lock(mutex_);
    if (driver_ != nullptr) fail<std::logic_error>("knell: a pollable can have only one driver at a time");
    driver_ = &driver;
    attached_ = {};
    kept_.swap(kept);
  }

  void detach() noexcept {
    std::shared_ptr<void> kept;  // released outside the lock: it may wait for a thread that is in wake()
    const std::scoped_lock lock(mutex_);
    if (attached_.is_inherited()) leave_alone(std::move(kept_));
    kept_.swap(kept);
    driver_ = nullptr;
    sleep_until(awake);
  }

  void with_driver(std::invocable<driver_base&> auto use) {
    const std::scoped_lock lock(mutex_);
    if (driver_ != nullptr) use(*driver_);
  }

  void listen() noexcept { sleep_until(never); }
  void sleep_until(time_point wake) noexcept { asleep_until_.store(wake, std::memory_order_relaxed); }

  // Something will be due then. Wakes the driver unless it is coming by that time anyway.
  void due_at(time_point due) {
    const time_point until = asleep_until_.load(std::memory_order_relaxed);
    if (due < until || until == never) wake();
  }

  void wake() {
    sleep_until(awake);
    scope_exit undo([this] { listen(); });
    with_driver([](driver_base& driver) { driver.wake(); });
    undo.dismiss();
  }

  void resume() {
    with_driver([](driver_base& driver) { driver.resume(); });
  }

 private:
  static constexpr time_point awake = (time_point::min)();

  std::mutex mutex_;
  driver_base* driver_ = nullptr;
  std::shared_ptr<void> kept_;
  birthplace attached_;
  std::atomic<time_point> asleep_until_{awake};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
