// The part of a timer that does not depend on its executor's type.
//
// Threads: one owner, as for a steady_timer. An alarm, a poll, a driver's stop or a context's shutdown may
// end its waits from another thread. Once a wait has begun or been aborted, such a thread may run its
// handler, which may destroy the timer, so no member touches the timer after that.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <memory>
#include <stdexcept>
#include <thread>
#include <tuple>
#include <utility>

#include <knell/clock.hpp>
#include <knell/detail/base/no_limit.hpp>
#include <knell/detail/base/platform.hpp>
#include <knell/detail/base/saturate.hpp>
#include <knell/detail/base/time_limit.hpp>
#include <knell/detail/timers/asio/context_link.hpp>
#include <knell/detail/timers/asio/executors.hpp>
#include <knell/detail/timers/asio/held_handler.hpp>
#include <knell/detail/timers/asio/library.hpp>
#include <knell/detail/timers/asio/timer_service.hpp>
#include <knell/detail/timers/asio/wait.hpp>
#include <knell/detail/timers/scheduler/timer_queue.hpp>
#include <knell/detail/timers/scheduler/waiter.hpp>
#include <knell/scheduler.hpp>

namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI {

class timer_state {
 public:
  timer_state(scheduler* source, const has_context auto& executor)
      : home_(timer_service::of(executor).home(source)) {
    entry_.is_plain = link().io() != nullptr && plain_context(executor) != nullptr;
    if (!clock().is_default()) entry_.due = (std::min)(entry_.due, now());  // so that it has expired
  }

  // `other` stays usable, as if it were new.
  // NOLINTNEXTLINE(performance-move-constructor-init)
  timer_state(timer_state&& other) noexcept : home_(other.home_) { take_waits(other); }
  timer_state& operator=(timer_state&& other) noexcept {
    abort();
    home_ = other.home_;
    take_waits(other);
    return *this;
  }
  ~timer_state() { abort(); }

  [[nodiscard]] context_link& link() const noexcept { return home_->link(); }
  [[nodiscard]] steady_time expiry() const noexcept { return entry_.due; }
  [[nodiscard]] steady_time now() const { return clock().steady_now(); }

  template <class Duration>
  [[nodiscard]] static steady_time expiry_of(
      std::chrono::time_point<std::chrono::steady_clock, Duration> time) {
    return steady_time(saturating_ceil<steady_time::duration>(time.time_since_epoch()));
  }
  [[nodiscard]] steady_time expiry_of(saturating_time time) const {
    return clock().to_steady(clock().from_user(time.get()));
  }
  template <class Rep, class Period>
  [[nodiscard]] steady_time expiry_of(std::chrono::duration<Rep, Period> span) const {
    return saturating_add(now(), saturating_ceil<steady_time::duration>(span));
  }

  // With many timers the wait is not in the cache, so it is fetched while the clock is read.
  KNELL_DETAIL_ALWAYS_INLINE std::size_t set(const auto& expiry) {
    entry_.prefetch();
    prefetch_waiter(last_wait_);
    const steady_time due = expiry_of(expiry);
    return abort_and(no_limit, [&] { entry_.due = due; });
  }

  std::size_t abort(std::size_t limit = no_limit) noexcept {
    entry_.prefetch();
    prefetch_waiter(last_wait_);
    return abort_and(limit, [] {});
  }

  KNELL_DETAIL_ALWAYS_INLINE bool move(const auto& expiry) {
    entry_.prefetch();
    const steady_time due = expiry_of(expiry);
    return home_->announcing([&](const auto& announce) { return queue().move(entry_, due, announce); });
  }

  void block() const {
    using namespace std::chrono_literals;
    // A clock that the user gave may step.
    const steady_time::duration longest = clock().is_default() ? 1h : 1s;
    for (steady_time::duration left; (left = time_until(entry_.due, now())) != 0s;) {
      if (clock().is_manual())
        fail<std::logic_error>(
            "knell: a timer's wait() cannot move a manual_clock; use async_wait, or virtual_time");
      std::this_thread::sleep_for((std::min)(left, longest));
    }
  }

  template <class Handler>
  void wait(Handler& handler, const auto& executor) {
    if (link().is_shut_down()) return;
    slot_link* const slot = listen(handler);
    if (link().io() != nullptr) {
      // Asking a polymorphic executor whether it is the io_context's own would cost a cache miss.
      held<for_expiry> made = entry_.is_plain && !has_executor<Handler>
                                  ? hold_by<for_expiry>(handler, &link(), direct(), at_entry())
                                  : hold_direct<for_expiry>(handler, executor, link());
      made->is_direct = true;
      begin(std::move(made), slot);
    } else {
      held<with_lease> made = hold_indirect<with_lease>(handler, executor, &link());
      made->lease = home_->lease();
      begin(std::move(made), slot);
    }
  }

 private:
  class for_expiry : public waiter {
   public:
    [[nodiscard]] std::tuple<aio_error> arguments() const noexcept { return {error_of(outcome)}; }

   protected:
    ~for_expiry() = default;
  };

  class with_lease : public for_expiry {
   public:
    std::shared_ptr<void> lease;

   protected:
    ~with_lease() = default;
  };

  [[nodiscard]] const scheduler_clock& clock() const noexcept { return home_->core().clock; }
  [[nodiscard]] timer_queue& queue() const noexcept { return home_->core().timers; }

  [[nodiscard]] slot_link* listen([[maybe_unused]] const auto& handler) const {
#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
    if (auto slot = aio::get_associated_cancellation_slot(handler); slot.is_connected())
      return &slot.template emplace<listener>(home_->core());
#endif
    return nullptr;
  }

#ifdef KNELL_DETAIL_CANCELLATION_SLOTS
  // While its wait is pending, the timer keeps the scheduler's core alive.
  class listener : public slot_link {
   public:
    explicit listener(scheduler_core& core) noexcept : core_(core) {}
    listener(const listener&) = delete;
    listener& operator=(const listener&) = delete;
    ~listener() {
      if (is_pending()) core_.timers.forget(*this);
    }

    void operator()(aio::cancellation_type type) const {
      if (type != aio::cancellation_type::none && is_pending())
        core_.timers.abort(*this).post_all(core_.port().errors);
    }

   private:
    [[nodiscard]] bool is_pending() const noexcept {
      return timer.load(std::memory_order_acquire) != nullptr;
    }

    scheduler_core& core_;
  };
#endif

  void begin(held<waiter> wait, slot_link* slot) {
    wait->slot = slot;
    last_wait_ = wait.get();
    if (home_->announcing([&](const auto& announce) { return queue().add(entry_, *wait, announce); })) {
      static_cast<void>(wait.release());  // NOLINT(bugprone-unused-return-value): the queue has it
    } else if (home_->core().port().admits_late_wait()) {
      wait.release()->post();
    }
  }

  KNELL_DETAIL_ALWAYS_INLINE std::size_t abort_and(std::size_t limit,
                                                   const std::invocable auto& change) noexcept {
    waiter_ring aborted{};
    const std::size_t count = last_wait_ != nullptr ? queue().abort(entry_, aborted, limit) : 0;
    if (limit == no_limit) last_wait_ = nullptr;
    change();
    if (count != 0) aborted.post_all(home_->core().port().errors);
    return count;
  }

  void take_waits(timer_state& other) noexcept {
    last_wait_ = std::exchange(other.last_wait_, nullptr);
    if (last_wait_ != nullptr) {
      queue().relocate(other.entry_, entry_);
      return;
    }
    entry_ = std::exchange(other.entry_, {});
  }

  std::shared_ptr<timer_home> home_;
  const void* last_wait_ = nullptr;  // null if no wait can be pending; it may dangle, and is never read
  timer_entry entry_;
};

}  // namespace knell::inline KNELL_DETAIL_ABI::detail::inline KNELL_DETAIL_ASIO_ABI
