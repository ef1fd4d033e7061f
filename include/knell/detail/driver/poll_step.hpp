// The step that every driver repeats, called a turn: poll a slice of the work, then work out how long to
// sleep. Every driver also stops through this class.
//
// Threads: the driver takes one turn at a time. The rest may be called from any thread, also from a handler
// or a hook, and a driver and its pollable may be destroyed at once. `mutex_` guards the members declared
// after it.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/checks.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/scope_exit.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/driver/driver_port.hpp>
#include <knell/detail/driver/poll_source.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail {

constexpr duration sleep_for(time_point wake, time_point now) noexcept {
  return wake == never ? longest_sleep : (std::min)(time_until(wake, now), longest_sleep);
}

inline void check_patience(duration patience) {
  require(patience >= duration::zero(), "a driver's patience must not be negative");
}

class poll_step {
 public:
  // `driver` may be woken from now on, but no turn does anything until this has returned.
  void attach(std::shared_ptr<poll_source> source, driver_base& driver, const driver_means& means) {
    source->port().attach(driver);
    scope_exit undo([&] { source->port().detach(); });
    source->begin(means);
    undo.dismiss();
    std::unique_lock lock(mutex_);
    max_idle_ = source->port().max_idle;
    source_ = std::move(source);
    const bool is_stopped = stopped_;
    lock.unlock();
    if (is_stopped) halt();
  }

  // Prevents further turns.
  void halt() noexcept {
    std::unique_lock lock(mutex_);
    stopped_ = true;
    const std::shared_ptr<poll_source> source = source_;
    if (!source || std::exchange(is_halted_, true)) return;
    halting_ = std::this_thread::get_id();
    lock.unlock();
    source->halt();
    lock.lock();
    halting_ = {};
    changed_.notify_all();
  }

  // Call this after halt(). Returns whether all the work in flight finished and was stored within the limit.
  bool drain(const time_limit& limit) {
    const std::shared_ptr<poll_source> source = current();
    return !source || (wait_for_turn(limit) && source->drain(limit));
  }

  // Call this after halt(). If `waits` is true, it waits for the blocking handlers. Returns false if the
  // pollable had been released already.
  bool release(bool waits) noexcept {
    if (waits) wait_for_turn(time_limit((duration::max)()));
    std::unique_lock lock(mutex_);
    const std::shared_ptr<poll_source> source = std::exchange(source_, nullptr);
    lock.unlock();
    if (!source) return false;
    source->end(waits);
    source->port().detach();
    return true;
  }

  // Whether the calling thread is in a handler or a hook, and so must not wait for them.
  bool is_inside() {
    if (const std::shared_ptr<poll_source> source = current(); source && source->is_inside()) return true;
    const std::scoped_lock lock(mutex_);
    return turning_ == std::this_thread::get_id() || halting_ == std::this_thread::get_id();
  }

  // Takes a turn for a driver that sleeps on a timer. Returns how long to sleep unless woken, or nothing if
  // the driver needs no timer.
  std::optional<duration> turn() noexcept {
    return turn([this](std::size_t /*done*/, const outlook& ahead) -> std::optional<duration> {
      if (!ahead.work && max_idle_ == (duration::max)()) return std::nullopt;
      const time_point wake = (std::min)(ahead.work.value_or(never), saturating_add(ahead.now, max_idle_));
      unless_stopped([wake](driver_port& port) { port.sleep_until(wake); });
      return sleep_for(wake, ahead.now);
    });
  }

  // Polls, and returns the sleep that `plan` chooses. If the turn fails, this reports the error to the
  // pollable's on_error and returns a back-off pause, which grows with each consecutive failure.
  std::optional<duration> turn(const std::invocable<std::size_t, const outlook&> auto& plan) noexcept {
    std::shared_ptr<poll_source> source;
    const auto enter = [&](driver_port& /*port*/) {
      source = source_;
      turning_ = std::this_thread::get_id();
    };
    if (!unless_stopped(enter)) return std::nullopt;

    std::optional<duration> sleep;
    const auto error = attempt([&] {
      const std::size_t done = source->poll();
      if (unless_stopped([](driver_port& port) { port.listen(); })) sleep = plan(done, source->look_ahead());
    });
    if (!error) pauses_.reset();
    if (error && current()) source->report(error);

    const std::scoped_lock lock(mutex_);
    turning_ = {};
    changed_.notify_all();
    if (stopped_) return std::nullopt;
    return error ? pauses_.next() : sleep;
  }

 private:
  bool unless_stopped(const std::invocable<driver_port&> auto& use) {
    const std::scoped_lock lock(mutex_);
    const bool may_go_on = source_ && !stopped_;
    if (may_go_on) use(source_->port());
    return may_go_on;
  }

  // Returns null once released.
  std::shared_ptr<poll_source> current() {
    const std::scoped_lock lock(mutex_);
    return source_;
  }

  bool wait_for_turn(const time_limit& limit) {
    std::unique_lock lock(mutex_);
    return wait_within(limit, changed_, lock,
                       [this] { return turning_ == std::thread::id() && halting_ == std::thread::id(); });
  }

  duration max_idle_{};
  back_off pauses_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<poll_source> source_;
  std::thread::id turning_;
  std::thread::id halting_;  // aborting a wait may run its handler
  bool stopped_ = false;
  bool is_halted_ = false;
};

// What takes the turns of one pollable. It must be released before it is destroyed.
class source_loop : public driver_base, public std::enable_shared_from_this<source_loop> {
 public:
  source_loop() = default;
  source_loop(const source_loop&) = delete;
  source_loop& operator=(const source_loop&) = delete;
  virtual ~source_loop() = default;

  poll_step step;

  void start(std::shared_ptr<poll_source> source, const driver_means& means) {
    scope_exit forget([this] {
      rest();
      end();
      is_released_ = true;
    });
    step.attach(std::move(source), *this, means);
    forget.dismiss();
    scope_exit undo([this] { leave(); });
    begin();
    undo.dismiss();
  }

  void halt() noexcept {
    step.halt();
    rest();
  }

  // Call this after halt().
  void release(bool waits) noexcept {
    if (!step.release(waits)) return;
    end();
    is_released_ = true;
  }

  [[nodiscard]] bool is_released() const noexcept { return is_released_; }
  [[nodiscard]] std::shared_ptr<driver_base> share() noexcept override { return weak_from_this().lock(); }

  void leave() noexcept override {
    halt();
    release(!step.is_inside());
  }

 private:
  virtual void begin() { wake(); }
  virtual void rest() noexcept = 0;  // there will be no more turns
  virtual void end() noexcept {}     // the pollable makes no more calls

  std::atomic<bool> is_released_{false};
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail
