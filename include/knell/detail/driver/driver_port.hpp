// The link between a pollable and its driver. The pollable uses it to say that the next wake-up has moved,
// and the driver uses it to report errors.
//
// The driver calls listen(), then the pollable's next_wake(), then sleep_until(). The pollable calls due_at()
// under the lock that next_wake() takes. So either next_wake() sees a change, or due_at() sees that the port
// is listening. That lock orders the two, so `asleep_until_` needs no memory ordering of its own. The only
// other race on it is a late write from wake(). That write is harmless, because wake() then wakes the driver,
// which starts the sequence again.
//
// Threads: thread-safe. `mutex_` guards what is not atomic, so no call reaches a driver after detach().
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/failure.hpp>
#include <knell/detail/base/fork.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/scope_exit.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

class driver_base {
 public:
  // Makes the driver ask for the next wake-up again. It is called under the pollable's lock, so it must not
  // poll.
  virtual void wake() = 0;

  // Like wake(), but called when a handler has finished and its concurrency slot will stay unused until the
  // next turn.
  virtual void resume() { wake(); }

  // Returns a pointer to the driver's `any_io_executor` if the driver runs on the named Asio library, and
  // otherwise null. The pointer is untyped so that the core does not depend on Asio.
  [[nodiscard]] virtual const void* asio_executor(std::string_view /*library*/) const noexcept {
    return nullptr;
  }

  // Returns why the driver will take no turn, or null if it should. `waiting` identifies the execution
  // context that waits for one, if any does.
  [[nodiscard]] virtual const char* stall(const void* /*waiting*/) const { return nullptr; }

  // A pollable that is destroyed calls leave() on what share() returns, under no lock.
  [[nodiscard]] virtual std::shared_ptr<driver_base> share() noexcept { return nullptr; }
  virtual void leave() noexcept {}

 protected:
  ~driver_base() = default;
};

class driver_port {
 public:
  error_sink errors;
  // These two members are set before a driver attaches.
  duration max_idle = (duration::max)();                // the longest that the driver may sleep
  std::function<std::shared_ptr<void>()> while_driven;  // its result lives while a driver is attached

  void attach(driver_base& driver) {
    std::shared_ptr<void> kept = while_driven ? while_driven() : nullptr;
    const std::scoped_lock lock(mutex_);
    if (driver_ != nullptr) fail<std::logic_error>("knell: a pollable can have only one driver at a time");
    driver_ = &driver;
    attached_ = {};
    forks_ = fork_count();
    has_told_stall_ = false;
    kept_.swap(kept);
  }

  void detach() noexcept {
    // This is destroyed outside the lock, because its destructor may wait for a thread that is in wake().
    std::shared_ptr<void> kept;
    const std::scoped_lock lock(mutex_);
    if (attached_.is_inherited()) leave_alone(std::move(kept_));
    kept_.swap(kept);
    driver_ = nullptr;
    sleep_until(awake);
  }

  // The pollable calls this when it is destroyed.
  void dismiss_driver() noexcept {
    std::shared_ptr<driver_base> kept;
    with_driver([&](driver_base& driver) { kept = attached_.is_inherited() ? nullptr : driver.share(); });
    if (kept) kept->leave();
  }

  void with_driver(std::invocable<driver_base&> auto use) {
    const std::scoped_lock lock(mutex_);
    if (driver_ != nullptr) use(*driver_);
  }

  void listen() noexcept { sleep_until(never); }
  void sleep_until(time_point wake) noexcept { asleep_until_.store(wake, std::memory_order_relaxed); }

  // Announces work that is due at `due`. Wakes the driver unless it already plans to wake by then.
  KNELL_DETAIL_ALWAYS_INLINE void due_at(time_point due) {
    const time_point until = asleep_until_.load(std::memory_order_relaxed);
    if (due < until || until == never) wake();
  }

  void wake_if_asleep() { due_at(awake); }

  KNELL_DETAIL_NEVER_INLINE void wake() {
    sleep_until(awake);
    was_woken_.store(true, std::memory_order_relaxed);
    scope_exit undo([this] { listen(); });
    with_driver([](driver_base& driver) { driver.wake(); });
    undo.dismiss();
  }

  void resume() {
    with_driver([](driver_base& driver) { driver.resume(); });
  }

  // Call this after adding work, under no lock. It reports, once, a driver that will never do that work.
  void check_driver() {
    if (was_woken_.load(std::memory_order_relaxed) || forks_.load(std::memory_order_relaxed) != fork_count())
      report_stall(nullptr);
  }

  KNELL_DETAIL_NEVER_INLINE void report_stall(const void* waiting) {
    was_woken_.store(false, std::memory_order_relaxed);
    forks_ = fork_count();
    const char* cause = nullptr;
    with_driver([&](const driver_base& driver) { cause = driver.stall(waiting); });
    if (cause != nullptr && !has_told_stall_.exchange(true))
      errors.report(std::make_exception_ptr(std::logic_error(cause)));
  }

  // A wait that starts after the driver has stopped is aborted at once, so a loop that waits again on each
  // abort would spin. Once too many start within a second, this reports that and returns
  // false, and the caller destroys the handler instead.
  bool admits_late_wait() {
    const auto now = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    if (now >= late_.until) late_ = {now + std::chrono::seconds(1), 0, late_.most};
    const std::size_t count = ++late_.count;
    const std::size_t most = late_.most;
    lock.unlock();
    if (count == most + 1) {
      errors.report(std::make_exception_ptr(std::logic_error(
          "knell: waits keep starting after their driver has stopped, so their handlers are now destroyed; "
          "end a loop when its wait is aborted")));
    }
    return count <= most;
  }

  // Each wait that the stop has aborted may well be followed by a few more.
  void expect_late_waits(std::size_t aborted) noexcept {
    const std::scoped_lock lock(mutex_);
    late_.most = (std::max)(late_.most, late_waits().most + (4 * aborted));
  }

 private:
  static constexpr time_point awake = (time_point::min)();

  struct late_waits {
    std::chrono::steady_clock::time_point until{};
    std::size_t count = 0;
    std::size_t most =
        10'000;  // more than a service that is shutting down starts, and far fewer than a loop does
  };

  std::mutex mutex_;
  driver_base* driver_ = nullptr;
  std::shared_ptr<void> kept_;
  birthplace attached_;
  late_waits late_;
  std::atomic<unsigned> forks_{0};
  std::atomic<bool> was_woken_{false};
  std::atomic<bool> has_told_stall_{false};
  std::atomic<time_point> asleep_until_{awake};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
