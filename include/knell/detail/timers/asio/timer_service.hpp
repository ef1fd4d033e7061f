// What an execution context has for its timers: a scheduler of its own, and an alarm for that and for each
// other scheduler that its timers use. So a timer needs no driver, and waits for no deadline's handler.
//
// Threads: thread-safe.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <knell/detail/base/access.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/timers/asio/alarm.hpp>
#include <knell/detail/timers/asio/context_link.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/loop.hpp>
#include <knell/detail/timers/scheduler/core.hpp>
#include <knell/detail/timers/scheduler/timer_queue.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>
#include <knell/scheduler.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

// What the timers of one context and one scheduler share. They may outlive both.
class timer_home final : public alarm {
 public:
  timer_home(aio::execution_context& context, const scheduler_core& source)
      : alarm(context, context_link::of(context)), core_(source.weak()) {
    link().add(source);
  }

  [[nodiscard]] scheduler_core& core() const noexcept { return *core_; }

  // Calls `change` with a function for the queue's `announce`, and sets the alarm if that calls for it. A
  // manual clock has no alarm, so its scheduler's poll alone expires its timers.
  KNELL_DETAIL_ALWAYS_INLINE bool announcing(const auto& change) {
    std::shared_ptr<alarm> kept;  // once the queue has changed, a handler may destroy the last timer
    steady_time sooner;
    const bool has_changed = change([&](steady_time due) {
      if (core().clock.is_manual()) {
        core().port().due_at(core().clock.from_steady(due));
        return;
      }
      if (!is_late_for(due)) return;
      kept = shared_from_this();
      sooner = due;
    });
    if (kept) ring_by(sooner);
    return has_changed;
  }

 private:
  // Real time does not follow a clock that steps, so such a clock is looked at once a second. A failure
  // cannot be thrown, because the wait has begun.
  KNELL_DETAIL_NEVER_INLINE void ring_by(steady_time due) noexcept {
    core().port().errors.report(attempt([&] {
      if (core().clock.is_default()) {
        set(due, due);
        return;
      }
      const steady_time::duration left = time_until(due, core().clock.steady_now());
      set(due,
          std::chrono::steady_clock::now() + std::min<steady_time::duration>(left, std::chrono::seconds(1)));
    }));
  }

  // The alarm's own handler stands in for the post of the first wait, so that run_one() completes a wait as
  // it does with Asio's timer. Thousands are instead deferred, which queues them all under one lock.
  void ring() override {
    const error_sink& errors = core().port().errors;
    timer_queue& timers = core().timers;
    held<waiter> first;
    bool is_first_group = true;
    steady_time now = (steady_time::min)();
    errors.report(attempt([&] { now = core().clock.steady_now(); }));
    timers.fire(now, no_limit, [&](waiter_ring& expired, bool is_last_group) {
      if (!std::exchange(is_first_group, false) || !is_last_group) {
        expired.defer_all(errors);
        return;
      }
      if (const waiter& front = expired.front(); front.bound_for == &link() && front.is_direct)
        first.reset(&expired.pop());
      expired.post_all(errors);
    });
    if (const auto next = timers.next_wake(); next && is_late_for(*next)) ring_by(*next);
    if (first) first.release()->call();
  }

  const std::shared_ptr<scheduler_core> core_;
};

class timer_service final : public aio::execution_context::service {
 public:
  using key_type = timer_service;
  // NOLINTNEXTLINE(bugprone-throwing-static-initialization): Asio asks for it, and its constructor is empty
  static inline aio::execution_context::id id;

  // Asio destroys the latest service first. Making one of its timers here puts their service before this.
  explicit timer_service(aio::execution_context& owner)
      : aio::execution_context::service(owner),
        own_(std::make_shared<timer_home>(owner, core_of(scheduler_))) {
    const inner_timer first(in_place_executor{&owner});
  }
  timer_service(const timer_service&) = delete;
  timer_service& operator=(const timer_service&) = delete;

  // A service that was made during the shutdown has not been shut down.
  ~timer_service() override { shutdown(); }

  static timer_service& of(const has_context auto& executor) {
    auto& found = aio::use_service<timer_service>(context_of(executor));
    found.own_->link().learn(executor);
    return found;
  }

  // A null `source` stands for the context's own scheduler.
  [[nodiscard]] std::shared_ptr<timer_home> home(scheduler* source) {
    if (source == nullptr || source == &scheduler_) return own_;
    const scheduler_core& core = core_of(*source);
    const std::scoped_lock lock(mutex_);
    const auto found =
        std::ranges::find_if(others_, [&](const auto& each) { return &each->core() == &core; });
    if (found != others_.end()) return *found;
    std::erase_if(others_, [](const std::shared_ptr<timer_home>& each) {
      if (each->core().closed()) each->shut_down();
      return each->core().closed();
    });
    others_.push_back(std::make_shared<timer_home>(context(), core));
    if (is_shut_down_) others_.back()->shut_down();
    return others_.back();
  }

  // The scheduler gets its driver when it is first asked for, because timers need none.
  scheduler& driven_scheduler(const aio::any_io_executor& executor) {
    const std::scoped_lock lock(mutex_);
    if (!driver_ && !is_shut_down_) {
      aio::io_context* const io = own_->link().io();
      auto made = asio_loop::of(
          scheduler_, io != nullptr ? io->get_executor()
                                    : aio::prefer(executor, aio::execution::outstanding_work_t::untracked));
      made->start(source_of(scheduler_), {});
      driver_ = std::move(made);
    }
    return scheduler_;
  }

 private:
  static scheduler_core& core_of(scheduler& source) noexcept { return *access::inside(source); }

  // Handlers are destroyed here, while every service that their destructors may use still exists.
  void shutdown() override {
    std::unique_lock lock(mutex_);
    if (std::exchange(is_shut_down_, true)) return;
    for (const auto& each : others_) each->shut_down();
    own_->shut_down();
    const std::shared_ptr<asio_loop> driver = std::move(driver_);
    lock.unlock();
    own_->link().shut_down();
    if (driver) driver->leave();
    core_of(scheduler_).close_early();
  }

  scheduler scheduler_;
  const std::shared_ptr<timer_home> own_;
  std::mutex mutex_;
  bool is_shut_down_ = false;
  std::vector<std::shared_ptr<timer_home>> others_;
  std::shared_ptr<asio_loop> driver_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
